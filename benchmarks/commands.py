"""Time each command that users call, at a small input and at ten times that, with its peak memory.

    python -m benchmarks.commands [--only NAME ...]

Each is a whole process, start-up included, with an empty cache of its own. `pairs` gives each learner's rate
under each curriculum, at the demo preset.
"""

import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import harmonic_mean

from benchmarks.child import run_python
from visual_curricula import flags
from visual_curricula.machine.messages import exit_with, report, say

BRIEF = "pretrain.py --preset smoke --frame-size 224 --epochs 3 --nproc 1"
ON_FRAMES = f"{BRIEF} --data {{in}}/frames"
OUTSIDE = "--pretrained {in}/weights.pt --arch small --out {out}/outside"
STUDY = "-m study --test house:objects --learners simclr --curricula dvd --modes dev anti mixed --seeds {n}"
COMMANDS = {  # in order: some use what the one before has left. {n} is 1 or 10
    "help": ["pretrain.py --help", "linear_eval.py --help", "shape_bias.py --help", "-m study --help"],
    "frames": [
        f"{ON_FRAMES} --out {{out}}/cold",
        f"{ON_FRAMES} --out {{out}}/warm",
        f"{ON_FRAMES} --out {{out}}/dry --curriculum dvd --dry-run",
        *(
            f"{ON_FRAMES} --out {{out}}/{i} --curriculum complexity --complexity-by {measure}"
            for i, measure in enumerate(["edges", "detail", "motion --film", "clutter --scores {in}/table.csv"])
        ),
        f"{ON_FRAMES} --out {{out}}/ages --curriculum age --ages {{in}}/table.csv",
    ],
    "videos": [f"{BRIEF} --data {{in}}/videos --out {{out}}/videos"],
    "render": ["-m house --out {out}/house --parts walk --steps {n}00"],
    "evaluation": [
        f"{ON_FRAMES} --out {{out}}/held --learner supervised --hold-out",
        "linear_eval.py {out}/held --data {in}/frames --save-features",
        "linear_eval.py {out}/held --data {in}/frames --robustness",
        """-c "import glob, visual_curricula as v; v.load_encoder('{out}/held').features(glob.glob('{in}/*/?/*'))" """,
        f"linear_eval.py {OUTSIDE} --preset demo --data {{in}}/frames",
        f"shape_bias.py {OUTSIDE} --stimuli {{in}}/stimuli --observers {{in}}/observers",
    ],
    "pca": ["patch_pca.py --data {in}/frames --out {out}/pca"],
    "study": [
        f"{STUDY} --out {{out}}/plan --plan",
        f"{STUDY} --out {{out}}/study --preset smoke",
        "-m study --report --out {out}/study",
        "-m study --report --out {out}/study/runs",
    ],
}


def make_inputs(folder: Path, scale: int) -> None:
    """Inputs that grow with the scale.

    For each unit: 512 JPEGs of 224 px in two classes, with a table of their ages and scores; the same as a 17 s video;
    and 128 stimuli, with the answers of ten observers.
    """
    import cv2
    import numpy as np
    import torch

    from benchmarks.work import work_of
    from visual_curricula.nets.encoders import small_net

    files = sorted(work_of("views-224").folder().glob("*.jpg"))
    for name in ("frames/0", "frames/1", "videos", "stimuli", "observers"):
        (folder / name).mkdir(parents=True)
    video = cv2.VideoWriter(str(folder / "videos/0.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (224, 224))
    table, stimuli = ["file,child,age_months,clutter"], []
    for i, file in enumerate(files * scale):
        picture = np.roll(np.asarray(cv2.imread(str(file))), i // len(files), 1)  # copies would count as a leak
        name = f"{i // 256 % 2}/{i}.jpg"
        cv2.imwrite(str(folder / "frames" / name), picture)
        table.append(f"{name},child{i % 9},{3 + i % 9},{i * 0.618 % 1:.6f}")
        video.write(picture)
        if i % 4 == 0:
            stimuli.append(f"cat{i // 32}-dog{i % 32}.jpg")
            cv2.imwrite(str(folder / "stimuli" / stimuli[-1]), picture)
    video.release()
    (folder / "table.csv").write_text("\n".join(table))
    for observer in range(10):
        answers = np.random.default_rng(observer).choice(["cat", "dog"], len(stimuli))
        trials = ["imagename,object_response", *map(",".join, zip(stimuli, answers, strict=True))]
        (folder / f"observers/{observer}.csv").write_text("\n".join(trials))
    head = {"fc.weight": torch.randn(1000, 256), "fc.bias": torch.zeros(1000)}
    torch.save(small_net().state_dict() | head, folder / "weights.pt")


def pairs(out: Path) -> Iterator[dict]:
    import house
    import pretrain
    from benchmarks.ours import results_of
    from curricula import CURRICULA
    from presets import PAPER
    from visual_curricula.runfolder import runs

    walk = house.walk(512, 64, lightings=house.LIGHTINGS, between=True, edges=True)
    people = house.people(64, frames=120, poses=True)
    for learner in PAPER:
        rates = {}
        for curriculum in CURRICULA:
            if PAPER[learner].get("needs_labels") and curriculum in ("movement", "lighting", "age"):
                continue
            run, data = out / f"{learner}-{curriculum}", people if curriculum == "age" else walk
            words = f"--preset demo --learner {learner} --curriculum {curriculum} --epochs 10 --steps-per-epoch 2"
            data_flags = [] if PAPER[learner].get("needs_labels") else ["--data", data]
            results_of(pretrain, *words.split(), *data_flags, "--out", run)
            rates[curriculum] = round(harmonic_mean(line["pairs_per_s"] for line in runs.read_log(run)[1:]))
        yield {"name": "pairs", "learner": learner, **rates}


def main(argv: list[str]) -> None:
    parser = flags.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*COMMANDS, "pairs"], default=[*COMMANDS, "pairs"], metavar="NAME")
    names = parser.parse_args(argv).only
    with tempfile.TemporaryDirectory() as scratch:
        folders = {scale: Path(scratch) / str(scale) for scale in (1, 10)}
        for scale, folder in folders.items():  # in another process: a child's peak memory starts at its parent's
            code = f"from benchmarks.commands import *; make_inputs(Path({str(folder / 'in')!r}), {scale})"
            run_python("-c", code)
        for name, template in ((row, each) for row in names for each in COMMANDS.get(row, [])):
            say(template)
            result = {}
            for scale, folder in folders.items():
                places = {"in": folder / "in", "out": folder / "out", "n": scale}
                words = [word.format(**places) for word in shlex.split(template)]
                done = run_python(*words, VISUAL_CURRICULA_CACHE=str(folder / "cache"))
                result[f"{scale}x"] = {"seconds": round(done.seconds, 2), "peak_mb": round(done.peak_mb)}
            report({"name": name, "command": template, **result})
        for result in pairs(Path(scratch)) if "pairs" in names else ():
            report(result)


if __name__ == "__main__":
    exit_with(main)
