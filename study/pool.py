"""Long-lived worker processes, one a core or GPU. Importing torch takes longer than a small run does.

A worker reads a request a line and answers each with a line. It ends when its input closes, which the
system sees to even if the study is killed outright.
"""

import gc
import json
import os
import queue
import select
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from study import jobs, plan
from study.inputs import Inputs
from visual_curricula.machine.messages import Stopped, UserError, exit_with, explain, say
from visual_curricula.machine.threads import cores
from visual_curricula.runfolder.identity import Stale

ROOT = Path(__file__).resolve().parent.parent
HEARTBEAT = 60.0  # seconds of silence before the running jobs' last lines are shown


def lanes(gpus: int, count: int | None, preset: str) -> list[dict[str, str]]:
    """Each worker's environment. Small runs gain little from threads, and large ones fill a CPU's memory."""
    count = count or gpus or (1 if preset == "paper" else cores())
    shared = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(cores() // count, 1))}
    if not gpus:
        return [shared] * count
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",") if visible else [str(index) for index in range(gpus)]
    return [shared | {"CUDA_VISIBLE_DEVICES": devices[lane % gpus]} for lane in range(count)]


class Worker:
    def __init__(self, plan_file: Path, lane: dict[str, str]) -> None:
        self.lane = lane
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "study.pool", str(plan_file)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | lane | {"PYTHONPATH": path},
            bufsize=0,
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout

    def fileno(self) -> int:
        return self.answers.fileno()

    def ask(self, **request: Any) -> None:
        with suppress(BrokenPipeError):  # `answer` finds that it died
            self.requests.write(json.dumps(request).encode() + b"\n")

    def answer(self) -> dict[str, Any]:
        if line := self.answers.readline():
            return json.loads(line)
        status = self.process.wait()
        how = f"was killed by signal {-status}, perhaps for lack of memory" if status < 0 else f"ended with {status}"
        return {"error": f"its process {how}", "died": True}

    def close(self) -> None:
        self.requests.close()
        self.process.wait()
        self.answers.close()


def staff(out: Path, scout: Worker, environments: Sequence[dict[str, str]]) -> list[Worker]:
    """A worker for each lane. The one that made the estimate has torch loaded, and stays on if it fits the first."""
    if scout.lane != environments[0]:
        scout.close()
        scout = Worker(out / plan.FILE, environments[0])
    return [scout, *(Worker(out / plan.FILE, lane) for lane in environments[1:])]


def run(
    out: Path, todo: Sequence[str], idle: list[Worker], machine: list[str], afresh: bool
) -> Generator[tuple[str, str | None, float], None, None]:
    """Do the jobs in order, side by side. Yields each as it ends, with its error if any and its seconds."""
    waiting = deque(todo)
    busy: dict[Worker, tuple[str, float]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                worker, job = idle.pop(0), waiting.popleft()
                busy[worker] = job, time.monotonic()
                worker.ask(job=job, machine=machine, afresh=afresh)
            ready = select.select(list(busy), [], [], HEARTBEAT)[0]
            for job, _ in [] if ready else busy.values():
                say(f"  {job}: {_last_line(plan.log_file(out, job))}")
            for worker in ready:
                answer, (job, began) = worker.answer(), busy.pop(worker)
                if answer.get("stale"):  # more runs would only add to a study that cannot be finished
                    idle.append(worker)
                    raise UserError(answer["error"])
                if answer.get("died"):
                    jobs.record_failure(out, job, answer["error"])
                on_gpu = "CUDA_VISIBLE_DEVICES" in worker.lane  # whose state cannot be trusted after a failure
                if answer.get("died") or (answer["error"] and on_gpu):
                    worker.close()
                    worker = Worker(out / plan.FILE, worker.lane)
                idle.append(worker)
                yield job, answer["error"], time.monotonic() - began
    finally:
        for worker in busy:
            worker.process.terminate()  # a run that is training saves a checkpoint first
        for worker in busy:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(30)
        for worker in [*busy, *idle]:
            worker.close()


def _last_line(path: Path) -> str:
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    return lines[-1] if lines else "starting"


def serve(argv: list[str]) -> None:
    out, answers = Path(argv[0]).parent, os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what the scripts print must not be taken for an answer
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def listen() -> None:
        # Its own reader: the interpreter cannot shut down while a thread holds sys.stdin's lock.
        for line in os.fdopen(os.dup(0), "rb", buffering=0):
            requests.put(json.loads(line))
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    inputs = Inputs(out, plan.load(out, Path(argv[0]).name))
    while True:
        request = requests.get()
        try:
            answer = _handle(inputs, request)
        except (KeyboardInterrupt, Stopped):
            os._exit(130)
        except Exception as error:
            answer = {"error": explain(error) or f"{type(error).__name__}: {error}", "stale": isinstance(error, Stale)}
        answers.write(json.dumps(answer) + "\n")
        gc.collect(1)


def _handle(inputs: Inputs, request: dict[str, Any]) -> dict[str, Any]:
    if "job" not in request:
        from study.estimate import measure

        return {"error": None, **measure(inputs.out, inputs.plan, **request)}
    path = plan.log_file(inputs.out, request["job"])
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    return {"error": jobs.attempt(inputs, **request)}


if __name__ == "__main__":
    exit_with(serve)
