"""The folders of frames taken in the house: the avatar's walk, and people of four ages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from house.route import AVATAR, Gait, wander
from house.skies import DEFAULT, LIGHTINGS
from house.store import MAIN_PART, Files, Job, fill, image_bytes
from visual_curricula.machine.messages import UserError
from visual_curricula.readers.edges import EDGE_SIZE, edge_ratio
from visual_curricula.readers.images import encoded
from visual_curricula.readers.poses import halfway

FRAMES_A_JOB = 16
BETWEEN, POSES, EDGES = "between", "poses.csv", "edges.csv"
HEADERS = {POSES: b"file,x,y,z,qx,qy,qz,qw\n", EDGES: b"file,edge_ratio\n"}
SKY_OF = {MAIN_PART: DEFAULT} | {f"lightings/{name}": name for name in LIGHTINGS}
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


@dataclass(frozen=True)
class Recording:
    name: str  # of a frame's file, given its step
    gait: Gait
    walker: int  # picks the route


def rows(names: Sequence[str], values: np.ndarray) -> bytes:
    line = "{}" + ",{:.8f}" * values.shape[1] + "\n"
    return "".join(line.format(name, *row) for name, row in zip(names, values.tolist(), strict=True)).encode()


def write_recordings(
    folder: Path, recordings: Sequence[Recording], kept: range, size: int, extras: Sequence[str], seed: int
) -> Path:
    """The `kept` steps of each recording, with `extras` from SKY_OF, BETWEEN, POSES and EDGES."""
    parts = {part: 300 if part in HEADERS else image_bytes(size) for part in (MAIN_PART, *extras)}
    starts = range(0, len(kept), FRAMES_A_JOB)
    jobs = [(recording, kept[i : i + FRAMES_A_JOB]) for recording in recordings for i in starts]

    def prepare(missing: list[str]) -> Job:
        from house import indoors

        skies = {part: SKY_OF[part] for part in missing if part in SKY_OF}
        lit_house = indoors.prepare(seed, [DEFAULT, *skies.values()])
        paths = {recording: wander(kept.stop, seed, recording.gait, recording.walker) for recording in recordings}

        def make(job: int) -> Files:
            recording, taken = jobs[job]
            path, names = paths[recording], [recording.name.format(step) for step in taken]
            shots, tables = {}, {POSES: path[taken]}
            if skies:
                shots = dict(zip(skies, indoors.render(lit_house, path[taken], size, [*skies.values()]), strict=True))
            if BETWEEN in missing:
                steps = np.array([step for step in taken if step + 1 < len(path)], int)
                shots[BETWEEN] = indoors.render(lit_house, halfway(path[steps], path[steps + 1]), size)[0]
            if EDGES in missing:
                at_hand = size == EDGE_SIZE and MAIN_PART in shots
                frames = shots[MAIN_PART] if at_hand else indoors.render(lit_house, path[taken], EDGE_SIZE)[0]
                tables[EDGES] = np.array([[edge_ratio(frame)] for frame in frames])
            files = {
                (part, name): encoded(frame, Path(name).suffix)
                for part, frames in shots.items()
                for name, frame in zip(names, frames, strict=False)  # the last step has no frame between
            }
            for part in tables.keys() & missing:
                header = HEADERS[part] if job == 0 else b""
                files[part, f"{job:09d}"] = header + rows(names, tables[part])
            return files

        return make

    return fill(folder, parts, [len(taken) for _, taken in jobs], prepare)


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
    extras = [POSES, *(f"lightings/{name}" for name in lightings)]
    extras += [part for part, wanted in ((BETWEEN, between), (EDGES, edges)) if wanted]
    return write_recordings(folder, [Recording("{:06d}.png", AVATAR, 0)], range(0, steps, every), size, extras, seed)


def recordings_of_people(per_group: int) -> Iterator[Recording]:
    for group, (weeks, gait) in enumerate(GROUPS):
        for nth in range(per_group):
            age = f"{np.linspace(*weeks, per_group)[nth]:03.0f}" if weeks else ""
            person = age + ascii_uppercase[group] + ascii_uppercase[nth]
            yield Recording(person + "/{:06d}.jpg", gait, 1 + group + nth * len(GROUPS))


def write_people(folder: Path, size: int, frames: int, per_group: int, poses: bool, edges: bool, seed: int) -> Path:
    extras = [part for part, wanted in ((POSES, poses), (EDGES, edges)) if wanted]
    return write_recordings(folder, list(recordings_of_people(per_group)), range(frames), size, extras, seed)
