"""What the machine offers: the device, the precision, and the settings that make torch fast on it."""

import ctypes
import os
import platform
from importlib.metadata import version

import cv2
import numpy as np
import torch
from torch import Tensor

from visual_curricula.machine.messages import UserError

CPU = torch.device("cpu")


def pick_device(kind: str | None, index: int = 0) -> torch.device:
    if kind == "cpu" or (kind is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    if index >= torch.cuda.device_count():
        raise UserError(
            f"torch sees {torch.cuda.device_count()} GPUs, and each process needs its own: "
            "lower --nproc, or use --device cpu"
        )
    return torch.device("cuda", index)


def default_processes(kind: str | None) -> int:
    return 1 if kind == "cpu" else max(torch.cuda.device_count(), 1)


def pick_precision(device: torch.device) -> str:
    """bfloat16 where the hardware has instructions for it: emulated, it is ten times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def memory() -> int:
    """The machine's physical memory, in bytes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.get_num_threads()} threads)"


def machine_record(kind: str | None, precision: str | None, processes: int) -> dict[str, object]:
    """What a run was started on, for its config.json."""
    device = pick_device(kind)
    record = {"device": describe(device), "processes": processes, "precision": precision or pick_precision(device)}
    record |= {"python": platform.python_version(), "opencv": cv2.__version__}
    return record | {name: version(name) for name in ("torch", "torchvision", "numpy", "pillow")}


def tune(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory in the process. Otherwise each step's tensors are fresh pages, which the kernel
        # must map and zero: a fifth of a ResNet-50 step on a CPU.
        ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX: large blocks come from the heap too
        ctypes.CDLL(None).mallopt(-1, -1)  # M_TRIM_THRESHOLD: the heap never shrinks


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy from the host to `device`, without waiting for the work that a GPU has queued."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
