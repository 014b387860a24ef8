"""Time each command that users call, at a small input and at ten times that, with its peak memory.

    python -m benchmarks.commands [--only NAME ...]

Each is a whole process, start-up included, with an empty cache of its own. `pairs` gives each learner's rate
under each curriculum, at the demo preset.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import harmonic_mean

from visual_curricula import flags
from visual_curricula.machine.messages import UserError, exit_with, report, say

ROOT = Path(__file__).parent.parent
ONE_STEP = "pretrain.py --preset smoke --frame-size 224 --epochs 2 --nproc 1"
COMMANDS = {  # in order: some use what the one before has left. {n} is 1 or 10
    "help": ["pretrain.py --help", "linear_eval.py --help", "shape_bias.py --help", "-m study --help"],
    "frames": [
        f"{ONE_STEP} --data {{in}}/frames --out {{out}}/cold",
        f"{ONE_STEP} --data {{in}}/frames --out {{out}}/warm",
        f"{ONE_STEP} --data {{in}}/frames --out {{out}}/edges --curriculum complexity",
    ],
    "videos": [f"{ONE_STEP} --data {{in}}/videos --out {{out}}/videos"],
    "render": ["-m house --out {out}/house --parts walk --steps {n}00"],
    "evaluation": [
        "linear_eval.py --pretrained {in}/weights.pt --arch small --preset demo --data {in}/frames --out {out}/e",
        "shape_bias.py --pretrained {in}/weights.pt --arch small --stimuli {in}/stimuli --out {out}/e",
    ],
    "pca": ["patch_pca.py --data {in}/frames --out {out}/pca"],
    "study": [
        "-m study --preset smoke --tables fig7a --seeds {n} --out {out}/study",
        "-m study --report --out {out}/study",
    ],
}


def make_inputs(folder: Path, scale: int) -> None:
    """For each unit of scale: 512 JPEGs of 224 px in two classes, the same as a 17 s video, and 128 stimuli."""
    import cv2
    import torch

    from benchmarks.work import work_of
    from visual_curricula.nets.encoders import small_net

    files = sorted(work_of("views-224").folder().glob("*.jpg"))
    for name in ("frames/0", "frames/1", "videos", "stimuli"):
        (folder / name).mkdir(parents=True)
    video = cv2.VideoWriter(str(folder / "videos/0.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (224, 224))
    for i, file in enumerate(files * scale):
        shutil.copy(file, folder / f"frames/{i // 256 % 2}/{i}.jpg")
        video.write(cv2.imread(str(file)))  # type: ignore[arg-type]
        if i % 4 == 0:
            shutil.copy(file, folder / f"stimuli/cat{i}-dog1.jpg")
    video.release()
    head = {"fc.weight": torch.randn(1000, 256), "fc.bias": torch.zeros(1000)}
    torch.save(small_net().state_dict() | head, folder / "weights.pt")


def timed(words: list[str], cache: Path) -> dict[str, float]:
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        environment = os.environ | {"VISUAL_CURRICULA_CACHE": str(cache)}
        process = subprocess.Popen([sys.executable, *words], cwd=ROOT, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise UserError(f"{' '.join(words)} failed:\n{log.read()[-2000:]}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return {"seconds": round(time.perf_counter() - started, 2), "peak_mb": round(megabytes)}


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
            subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
        for name, template in ((row, each) for row in names for each in COMMANDS.get(row, [])):
            say(template)
            result = {}
            for scale, folder in folders.items():
                places = {"in": folder / "in", "out": folder / "out", "n": scale}
                result[f"{scale}x"] = timed([word.format(**places) for word in template.split()], folder / "cache")
            report({"name": name, "command": template, **result})
        for result in pairs(Path(scratch)) if "pairs" in names else ():
            report(result)


if __name__ == "__main__":
    exit_with(main)
