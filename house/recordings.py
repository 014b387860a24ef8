"""The folders of frames taken in the house: the avatar's walk, and people of four ages."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from edges import EDGE_SIZE, edge_ratio
from house.route import AVATAR, Gait, halfway, wander
from house.skies import DEFAULT, LIGHTINGS
from house.store import WHOLE, Files, Job, encoded, fill, image_bytes
from messages import UserError

FRAMES_A_JOB = 16
BETWEEN, EDGES = "between", "edges.csv"
# Each group's ages in weeks, as in Homeview, and its gait at 30 steps a second. The gaits are invented.
GROUPS = (
    ((8, 17), Gait(0.35, speed=0.002, turn=0.2, pitch=0, distance=0.9, linger=400, sway=6, floor_only=True)),
    ((26, 34), Gait(0.5, speed=0.008, turn=0.7, pitch=3, distance=1.8, linger=150, sway=9)),
    ((43, 51), Gait(0.7, speed=0.02, turn=1.4, pitch=9, distance=3.2, linger=50, sway=12)),
    (None, Gait(1.55, speed=0.035, turn=2.2, pitch=17, distance=4.0, linger=25, sway=12)),
)


def poses(steps: int, seed: int = 0) -> np.ndarray:
    """The walk as (steps, 7): x y z qx qy qz qw, in metres, with z up."""
    return wander(steps, seed, AVATAR)


def batches(indices: range) -> list[range]:
    return [indices[start : start + FRAMES_A_JOB] for start in range(0, len(indices), FRAMES_A_JOB)]


def write_walk(
    folder: Path,
    steps: int,
    size: int,
    lightings: Sequence[str],
    between: bool,
    edges: bool,
    every: int,
    seed: int,
) -> Path:
    if unknown := [name for name in lightings if name not in LIGHTINGS]:
        raise UserError(f"the house has no lighting {unknown[0]!r}. Choose from {', '.join(LIGHTINGS)}")
    skies = {WHOLE: DEFAULT} | {f"lightings/{name}": name for name in lightings}
    parts = dict.fromkeys([*skies, *[BETWEEN] * between], image_bytes(size)) | ({EDGES: 300} if edges else {})
    kept = range(0, steps, every)
    jobs = batches(kept)

    def prepare(missing: list[str]) -> Job:
        from house import indoors

        wanted = {part: sky for part, sky in skies.items() if part in missing}
        stage = indoors.prepare(seed, [DEFAULT, *wanted.values()])
        path = poses(steps, seed)
        midway = halfway(path[:-1], path[1:])

        def make(job: int) -> Files:
            taken = jobs[job]
            shots = {}
            if wanted:
                shots = dict(
                    zip(wanted, indoors.render(stage, path[taken], size, [*wanted.values()]), strict=True)
                )
            if BETWEEN in missing:
                shots[BETWEEN] = indoors.render(stage, midway[taken.start : taken.stop : every], size)[0]
            files = {
                (part, f"{step:06d}.png"): encoded(frame)
                for part, frames in shots.items()
                for step, frame in zip(taken, frames, strict=False)  # the last step has no frame between
            }
            if EDGES in missing:
                at_hand = size == EDGE_SIZE and WHOLE in shots
                frames = shots[WHOLE] if at_hand else indoors.render(stage, path[taken], EDGE_SIZE)[0]
                ratios = rows(taken, np.array([[edge_ratio(frame)] for frame in frames]))
                files[EDGES, f"{job:09d}"] = b"file,edge_ratio\n" * (job == 0) + ratios
            if WHOLE in missing and job == 0:
                files[WHOLE, "poses.csv"] = b"file,x,y,z,qx,qy,qz,qw\n" + rows(kept, path[kept])
            return files

        return make

    return fill(folder, parts, [len(job) for job in jobs], prepare)


def rows(steps: range, values: np.ndarray) -> bytes:
    line = "{:06d}.png" + ",{:.8f}" * values.shape[1] + "\n"
    return "".join(line.format(step, *row) for step, row in zip(steps, values.tolist(), strict=True)).encode()


def cast(per_group: int) -> dict[str, tuple[Gait, int]]:
    """Each person's folder name, gait and number."""
    people = {}
    for group, (weeks, gait) in enumerate(GROUPS):
        for nth in range(per_group):
            age = f"{np.linspace(*weeks, per_group)[nth]:03.0f}" if weeks else ""
            people[age + ascii_uppercase[group] + ascii_uppercase[nth]] = gait, 1 + group + nth * len(GROUPS)
    return people


def write_people(folder: Path, size: int, frames: int, per_group: int, seed: int) -> Path:
    people = cast(per_group)
    jobs = [(name, taken) for name in people for taken in batches(range(frames))]

    def prepare(missing: list[str]) -> Job:
        from house import indoors

        stage = indoors.prepare(seed, [DEFAULT])
        paths = {name: wander(frames, seed, gait, number) for name, (gait, number) in people.items()}

        def make(job: int) -> Files:
            name, taken = jobs[job]
            shots = zip(taken, indoors.render(stage, paths[name][taken], size)[0], strict=True)
            return {(WHOLE, f"{name}/{step:06d}.jpg"): encoded(frame, ".jpg") for step, frame in shots}

        return make

    return fill(folder, {WHOLE: image_bytes(size)}, [len(taken) for _, taken in jobs], prepare)
