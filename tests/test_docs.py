import csv
import json
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, save_photos, weights


def paste_the_examples(folder):
    examples = re.findall(
        r"```python\n# (.*?) (\S+\.py)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
    )
    assert len(examples) == 6
    for where, name, code in examples:
        text = (folder / name).read_text()
        place = len(text)
        if "Setting" in where:
            place = text.index("@dataclass(frozen=True)\nclass Setting")
        if "last field" in where:
            place = text.index("\n\n\n", place) + 1
        (folder / name).write_text(text[:place] + code + text[place:])


def test_the_worked_examples_train_when_pasted_into_a_copy_of_the_scripts_alone(film, tmp_path):
    for script in ROOT.glob("*.py"):
        shutil.copy(script, tmp_path)
    (tmp_path / "visual_curricula").symlink_to(ROOT / "visual_curricula")  # as if it were installed
    paste_the_examples(tmp_path)

    def train(out, flags):
        common = f"--preset smoke --steps-per-epoch 3 --nproc 1 --device cpu --out {out} {flags}".split()
        subprocess.run([sys.executable, "pretrain.py", "--data", film, *common], cwd=tmp_path, check=True)
        return [json.loads(line) for line in (tmp_path / out / "log.jsonl").read_text().splitlines()]

    log = train("toddler", "--learner simsiam --bottleneck 16 --curriculum toddler --mode anti")
    assert [line["spacing"] for line in log[::4]] == [4, 2, 1] and log[0]["sharpness"] > log[-1]["sharpness"]
    assert log[-1]["loss"] < log[0]["loss"] - 0.1
    assert len(weights(tmp_path / "toddler", "checkpoint.pt")["learner"]["predictor.0.bias"]) == 16

    brightness = [line["brightness"] for line in train("hazy", "--curriculum clearing")[::4]]
    assert brightness == pytest.approx([0.9, 0.7, 0.5], abs=0.07)
    with (tmp_path / "hazy/schedule.csv").open() as file:
        assert [row["haze"] for row in csv.DictReader(file)][::4] == ["0.8", "0.4", "0"]
    photos = save_photos(tmp_path / "photos", {"train": 4, "val": 2})
    subprocess.run([sys.executable, "linear_eval.py", "toddler", "--data", photos], cwd=tmp_path, check=True)


def test_links_between_the_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
