"""What identifies a stored run or result, and what becomes of one that no longer matches.

Code is identified by what it does: a *trace* is a list of numbers from a tiny job on made-up pictures. A new comment
or an unrelated learner leaves the trace as it was, while an edit to a loss changes it.
"""

import math
import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from visual_curricula.machine.digests import digest, file_digest
from visual_curricula.machine.messages import UserError, say

Trace = dict[str, list[float]]
# How far two traces may lie apart, as a share of each number. Float32 sums differ between processors and releases
# of torch, and more so the more steps of arithmetic lead to them.
TOLERANCES = {
    "optimiser": 1e-6,
    "losses": 5e-5,
    "encoder": 1e-3,
    "views": 2e-3,
    "updates": 1e-2,
    "factors": 1e-2,
    "probe": 1e-2,
}
SET_ASIDE = ".set-aside"  # hidden, so that runs/* does not take it in


class Stale(UserError):
    """Something stored was made by other code, data or settings than today's."""

    def __init__(self, what_changed: str) -> None:
        super().__init__(f"{what_changed}. To set the old work aside and start again, add --afresh")


def changed_parts(stored: Trace, measured: Trace) -> list[str]:
    """The parts in which two traces differ. A part that only one of them has is no difference."""

    def agree(part: str) -> bool:
        return len(stored[part]) == len(measured[part]) and all(
            math.isclose(a, b, rel_tol=TOLERANCES[part], abs_tol=1e-6)
            for a, b in zip(stored[part], measured[part], strict=True)
        )

    return [part for part in measured if part in stored and not agree(part)]


def trace_numbers(values: Iterable[Any]) -> list[float]:
    """Short plain numbers for JSON, which has no NaN: -1 stands for a value that is not finite."""
    return [float(f"{value:.7g}") if math.isfinite(value) else -1.0 for value in map(float, values)]


def source_digest(scripts: Path) -> str:
    """Of the package, and the Python files in the scripts' folder and one level down. Equal files give equal traces."""
    files = {*scripts.glob("*.py"), *scripts.glob("[!.]*/*.py"), *Path(__file__).parent.parent.rglob("*.py")}
    return digest([file_digest(file) for file in sorted(files)])


def code_record(scripts: Path, trace: Trace) -> dict[str, Any]:
    return {"commit": commit(scripts), "source": source_digest(scripts), "trace": trace}


def commit(scripts: Path) -> str | None:
    """The git commit of the scripts' folder, ending in -dirty if its files were edited since."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.run(command, cwd=scripts, capture_output=True, text=True, check=True).stdout.strip()
    return None


def set_aside(*paths: Path) -> None:
    """Move files or folders that lie side by side into a new, numbered folder of .set-aside/ beside them."""
    paths = tuple(path.resolve() for path in paths if path.exists())
    for number in count(1):
        target = paths[0].parent / SET_ASIDE / str(number)
        with suppress(FileExistsError):  # another process may take a number at the same moment
            target.mkdir(parents=True)
            break
    for path in paths:
        os.rename(path, target / path.name)
    say(f"{paths[0]} is set aside as {target / paths[0].name}")
