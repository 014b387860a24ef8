"""Jobs side by side, each in the next worker that is free."""

import os
import time
from collections import deque
from collections.abc import Generator, Sequence
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from study import jobs
from study.inputs import Inputs
from study.plan import failure_file, log_file, read_plan
from study.values import Values
from study.workers import Worker, WorkerDied
from visual_curricula.machine.disk import write_text
from visual_curricula.machine.messages import say

HEARTBEAT = 60.0  # seconds of silence before the running jobs' last lines are shown


@cache
def inputs_of(out: Path) -> Inputs:
    return Inputs(out, read_plan(out))


def attempt_with_log(out: Path, job: str, machine: Values, afresh: bool) -> str | None:
    """This runs in a worker, whose output goes to the job's log from here on."""
    log_file(out, job).parent.mkdir(exist_ok=True)
    with log_file(out, job).open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    return jobs.attempt(inputs_of(out), job, machine, afresh)


def estimate(*args: Any) -> Any:
    """This runs in a worker too, so that the study's own process never loads torch or holds a GPU."""
    from study.estimate import measure

    return measure(*args)


def run_jobs(
    out: Path, todo: Sequence[str], environments: Sequence[dict[str, str]], machine: Values, afresh: bool
) -> Generator[tuple[str, str | None, float], None, None]:
    """Yields each job as it ends, with its error if any and its seconds. A stale run stops them all."""
    waiting, workers = deque(todo), [Worker(environment) for environment in environments[: len(todo)]]
    busy: dict[Worker, tuple[str, float]] = {}
    try:
        while waiting or busy:
            for worker in workers:
                if waiting and worker not in busy:
                    busy[worker] = waiting.popleft(), time.monotonic()
                    worker.begin(attempt_with_log, out, busy[worker][0], machine, afresh)
            ready = wait([worker.connection for worker in busy], HEARTBEAT)
            if not ready:
                for job, _ in busy.values():
                    say(f"  {job}: {last_line(log_file(out, job))}")
            for worker in [worker for worker in busy if worker.connection in ready]:
                job, began = busy.pop(worker)
                try:
                    error = worker.result()
                except WorkerDied as death:
                    error = str(death)
                    write_text(failure_file(out, job), error)
                on_gpu = "CUDA_VISIBLE_DEVICES" in worker.environment  # whose state cannot be trusted after a failure
                if error and (on_gpu or not worker.process.is_alive()):
                    worker.close()
                    workers[workers.index(worker)] = Worker(worker.environment)
                yield job, error, time.monotonic() - began
    finally:
        for worker in busy:
            worker.process.terminate()  # so that all save their checkpoints at the same time
        for worker in workers:
            worker.close()


def last_line(path: Path) -> str:
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    return lines[-1] if lines else "starting"
