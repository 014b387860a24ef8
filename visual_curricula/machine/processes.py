"""Several processes on one job: starting them, and passing tensors among them. With one process, nothing is sent."""

import gc
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException, spawn

from visual_curricula.machine.hardware import pick_device, tune
from visual_curricula.machine.messages import Stopped, UserError, explain
from visual_curricula.machine.threads import cores

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def place_in_launch(nproc: int) -> tuple[int, int]:
    """The rank and the number of processes that `launch` will give. Until then, each process works alone."""
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if under_torchrun() else (0, nproc)


def on_this_machine() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"]) if under_torchrun() else world()


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def own_rows(total: int) -> slice:
    """This process's share of `total` rows."""
    return slice(total * rank() // world(), total * (rank() + 1) // world())


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty(rows.shape, dtype=rows.dtype, device=rows.device) for _ in range(world())]
        dist.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return total(gradient.clone(memory_format=torch.contiguous_format))[own_rows(len(gradient))]


def gather(rows: Tensor) -> Tensor:
    """Every process's rows, in order of rank. Gradients flow back to the process that made each."""
    return _Gather.apply(rows) if world() > 1 else rows


def total(values: Tensor) -> Tensor:
    """The sum over the processes, in place."""
    if world() > 1:
        dist.all_reduce(values)
    return values


def in_any(*conditions: bool) -> list[bool]:
    """For each condition, whether it holds in any process."""
    return total(torch.tensor(conditions, dtype=torch.int32)).bool().tolist()


def data_parallel(learner: torch.nn.Module) -> torch.nn.Module:
    """The learner, with its gradients averaged over the processes."""
    if world() == 1:
        return learner
    return torch.nn.parallel.DistributedDataParallel(learner, broadcast_buffers=False, gradient_as_bucket_view=True)


def barrier() -> None:
    total(torch.zeros(1))


def from_each(value: Any) -> list[Any]:
    """Each process's plain `value`, in order of rank."""
    values = [value] * world()
    if world() > 1:
        dist.all_gather_object(values, value)
    return values


@contextmanager
def on_stop_signal(handler: Callable[[], object]) -> Iterator[None]:
    previous = [signal.signal(number, lambda *_: handler()) for number in STOP_SIGNALS]
    try:
        yield
    finally:
        for number, old in zip(STOP_SIGNALS, previous, strict=True):
            signal.signal(number, old)


def launch(work: Callable[..., None], args: tuple, nproc: int, device_kind: str | None) -> None:
    """Call `work(device, *args)` in this process, in `nproc` new ones, or as one of torchrun's."""
    if under_torchrun():
        _join(work, args, pick_device(device_kind, int(os.environ["LOCAL_RANK"])), {})
        return
    device = pick_device(device_kind, nproc - 1)
    if nproc == 1:
        tune(device)
        work(device, *args)
        return
    with tempfile.TemporaryDirectory() as folder:  # they find each other through a file, which needs no free port
        children = spawn(_child, (work, args, nproc, device_kind, folder, os.getpid()), nproc, join=False)
        assert children is not None

        def pass_on() -> None:
            for process in children.processes:
                process.terminate()

        try:
            with on_stop_signal(pass_on):
                while not children.join(grace_period=5):  # one failure ends them all
                    pass
        except (ProcessExitedException, ProcessRaisedException) as error:
            if os.path.exists(f"{folder}/error"):
                with open(f"{folder}/error") as file:
                    raise UserError(file.read()) from None
            if isinstance(error, ProcessExitedException) and error.exit_code in (130, -signal.SIGTERM):
                raise Stopped from None
            raise


def _child(
    index: int,
    work: Callable[..., None],
    args: tuple,
    nproc: int,
    device_kind: str | None,
    folder: str,
    parent: int,
) -> None:
    global _parent
    _parent = parent
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.set_num_threads(max(min(torch.get_num_threads(), cores() // nproc), 1))
    meeting = {"store": dist.FileStore(f"{folder}/store", nproc), "rank": index, "world_size": nproc}
    status = 0
    try:
        _join(work, args, pick_device(device_kind, index), meeting)
    except (Stopped, KeyboardInterrupt):
        status = 130
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        with open(f"{folder}/error", "w") as file:
            file.write(message)
        status = 2
    os._exit(status)  # all is written, and gloo's threads can abort an interpreter that shuts down around them


_parent: int | None = None


def exit_if_orphaned() -> None:
    """The parent holds the folder's lock, so once it is killed this process must write nothing more."""
    if _parent is not None and os.getppid() != _parent:
        os._exit(1)


def _join(work: Callable[..., None], args: tuple, device: torch.device, meeting: dict[str, Any]) -> None:
    tune(device)
    # Gloo carries the host's messages, such as when to save, so that they never wait for a GPU.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(hours=2), **meeting)
    work(device, *args)
    barrier()  # no process exits while another is still sending
    gc.collect()  # frees the learner, whose reference to the process group keeps its threads alive
    dist.destroy_process_group()
