"""Camera poses, as (n, 7) float64 rows of x, y, z, qx, qy, qz, qw. A frame with no pose has a row of NaN."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from messages import UserError
from tables import numbers, read_lines, rows_by_file

COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")


@dataclass(frozen=True)
class PoseFile:
    path: Path
    offset: float = 0.0  # seconds added to a trajectory's clock to give the frames'
    tolerance: float = 0.02  # seconds between a frame and its pose, at most


def read_poses(file: PoseFile, names: Sequence[str]) -> np.ndarray:
    """A pose for each frame, from a table with a `file` column or from a TUM trajectory."""
    lines = read_lines(file.path)
    is_table = any({"file", "qw"} <= set(re.split(r'[\s,;|"#]+', line.lower())) for line in lines[:100])
    if is_table or file.path.name.lower() == "poses.csv":
        where, values = rows_by_file(file.path, COLUMNS, names)
        return _unit_rotations(np.array(values), file.path, where)
    return _match_trajectory(file, lines, names)


def _unit_rotations(poses: np.ndarray, path: Path, lines: Sequence[int]) -> np.ndarray:
    length = np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
    # A spreadsheet that expects decimal commas reads 0.977076 as 977076, which must not be normalised away.
    for row in np.flatnonzero((length < 0.1) | (length > 10))[:1]:
        raise UserError(
            f"{path}, line {lines[row]}: the quaternion's length is {length[row, 0] or 'zero'}, "
            "but a rotation's is 1. Check qx, qy, qz and qw, and their decimal marks"
        )
    return np.hstack([poses[:, :3], poses[:, 3:] / length])


def _match_trajectory(file: PoseFile, lines: list[str], names: Sequence[str]) -> np.ndarray:
    """Each frame takes the nearest pose in time, if that is within the tolerance."""
    rows: dict[float, tuple[int, list[float]]] = {}
    for line, text in enumerate(lines, 1):
        text = text.split("#")[0].strip()
        if not re.search(r"\w", text) or (not rows and not re.match(r"[-+.\d]", text)):
            continue  # an empty row, or a title or header above the first pose
        cells = re.split(r"[\s;]+", text)
        cells = cells if len(cells) > 1 else text.split(",")
        if len(cells) != 8:
            raise UserError(f"{file.path}, line {line}: expected `time x y z qx qy qz qw`, found {len(cells)} values")
        time, *pose = numbers([cell.rstrip(",") for cell in cells], file.path, line)
        first_line, first = rows.setdefault(time, (line, pose))
        if first_line != line and not np.allclose(first, pose, rtol=0, atol=0.01):  # trackers repeat a time stamp
            raise UserError(f"{file.path}, line {line}: this time already has another pose, on line {first_line}")
    if not rows:
        raise UserError(
            f"{file.path} holds no poses: expected lines of `time x y z qx qy qz qw`, "
            f"or a table with the columns file,{','.join(COLUMNS)}"
        )
    times = np.array(sorted(rows))
    poses = _unit_rotations(np.array([rows[t][1] for t in times]), file.path, [rows[t][0] for t in times])
    times += file.offset
    try:
        shot = np.array([float(PurePosixPath(name).stem) for name in names])
    except ValueError as error:
        raise UserError(
            f"{file.path} is a trajectory, so frames must be named by their time, as in 1305031102.175304.png "
            f"({error}). For other names use a poses.csv"
        ) from None

    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, shot)
    unknown = ~(np.abs(times[nearest] - shot) <= file.tolerance)
    if unknown.mean() > 0.5:
        raise UserError(
            f"{unknown.sum():,} of {len(shot):,} frames have no pose within {file.tolerance:g} s in {file.path}. "
            f"The frames run from {shot.min():.2f} to {shot.max():.2f} s and the poses from "
            f"{times[0]:.2f} to {times[-1]:.2f} s: set --pose-offset or --pose-tolerance"
        )
    return np.where(unknown[:, None], np.nan, poses[nearest])


def step_lengths(poses: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1)


def teleports(poses: np.ndarray) -> np.ndarray:
    """(n - 1,) bool: steps of over a metre that are also ten times the usual step (Appendix H)."""
    steps = step_lengths(poses)
    moving = steps[steps > 0]
    return steps > max(1.0, 10 * np.median(moving) if len(moving) else 0.0)


def halfway(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Positions interpolate linearly. Slerp at one half is the normalised sum, along the shorter arc."""
    same_side = np.where((first[:, 3:] * second[:, 3:]).sum(1, keepdims=True) < 0, -1, 1)
    rotation = first[:, 3:] + same_side * second[:, 3:]
    return np.hstack([(first[:, :3] + second[:, :3]) / 2, rotation / np.linalg.norm(rotation, axis=1)[:, None]])
