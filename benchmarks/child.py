"""A command in a process of its own, with the time and memory that it took."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from visual_curricula.machine.messages import UserError

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Finished:
    lines: list[str]  # of its standard output
    seconds: float
    cpu_seconds: float
    peak_mb: float


def run_python(*words: object, folder: Path = ROOT, **environment: str) -> Finished:
    command, started = [sys.executable, *map(str, words)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=out, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise UserError(f"{' '.join(command[1:])} failed:\n{errors.read()[-2000:]}")
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return Finished(out.readlines(), time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes)
