import json
import re
import subprocess
import sys

from conftest import ROOT, copy_of_the_code


def test_the_worked_examples_train_when_pasted_into_a_copy(film, tmp_path):
    copy_of_the_code(tmp_path)
    examples = re.findall(r"# at the end of (\S+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    assert len(examples) == 4
    for name, code in examples:
        with (tmp_path / name).open("a") as file:
            file.write(code)
    flags = "--learner simsiam --curriculum toddler --mode anti --preset smoke --steps-per-epoch 3 --nproc 1 --out run"
    subprocess.run([sys.executable, "pretrain.py", "--data", film, *flags.split()], cwd=tmp_path, check=True)
    log = [json.loads(line) for line in (tmp_path / "run/log.jsonl").read_text().splitlines()]
    assert [line["spacing"] for line in log[::4]] == [4, 2, 1] and log[0]["sharpness"] > log[-1]["sharpness"]
    assert log[-1]["loss"] < log[0]["loss"] - 0.1


def test_links_between_the_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
