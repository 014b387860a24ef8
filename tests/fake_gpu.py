"""A GPU that is not there. Its tensors have shapes but no values, while those on the CPU stay real."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
aten = torch.ops.aten


class Wait(Exception):
    """On a real GPU, the host would stop here until all the queued work is done."""


class Watch(TorchDispatchMode):
    """Sees every operation before torch's fake tensors do, which check that its devices and shapes agree."""

    def __init__(self):
        super().__init__()
        self.operations = 0  # on the GPU, but for views and allocations, which launch nothing
        self.may_wait = False
        self.pinned = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if torch._C._current_graph_task_id() >= 0:  # in a backward pass, torch's C++ must see a device with no streams
            if operation is torch.ops.prim.device.default and args[0].device == GPU:
                return torch.device("meta")
            if kwargs.get("device") == torch.device("meta"):
                kwargs = kwargs | {"device": GPU}
        if operation.namespace != "aten":
            return operation(*args, **kwargs)
        if not any(each.device == GPU for each in tensors) and kwargs.get("device", torch.device("cpu")).type != "cuda":
            return self.on_the_host(operation, args, kwargs)
        if reason := self.reason_to_wait(operation, args, kwargs):
            if not self.may_wait:
                raise Wait(f"{operation} {reason}")
            if kwargs.get("device", GPU).type == "cpu" or operation is aten._local_scalar_dense.default:
                with unset_fake_temporarily():  # made-up values, so that the caller can go on
                    zeros = torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
                    return zeros if kwargs else zeros.item() + 1
        if "_fused_" in str(operation):  # the optimisers' kernels change no shape, and torch has no fake ones
            assert all(each.device == GPU for each in tensors), f"{operation} is given tensors on the CPU"
            self.operations += 1
            return None
        self.operations += not operation.is_view and "empty" not in str(operation) and "_view" not in str(operation)
        return operation(*args, **kwargs)

    def on_the_host(self, operation, args, kwargs):
        with unset_fake_temporarily():
            if operation is aten.is_pinned.default:
                return self.is_pinned(args[0])
            if operation is not aten._pin_memory.default and not kwargs.get("pin_memory"):
                return operation(*args, **kwargs)
            self.pinned.append(operation(*args, **kwargs | {"pin_memory": False}) if kwargs else args[0].clone())
            return self.pinned[-1]

    def is_pinned(self, tensor):
        return any(tensor.data_ptr() == each.data_ptr() for each in self.pinned)

    def reason_to_wait(self, operation, args, kwargs):
        if operation in (aten._to_copy.default, aten.copy_.default):
            source, target = (args[0], kwargs.get("device", GPU)) if len(args) == 1 else (args[1], args[0].device)
            is_queued = (kwargs.get("non_blocking") or any(args[2:])) and source.device != GPU
            if source.device.type != target.type and not (is_queued and self.is_pinned(source)):
                return f"copies from {source.device} to {target}, and not from pinned memory with non_blocking"
        elif "index" in str(operation) and isinstance(args[1], list):
            if any(index is not None and (index.device != GPU or index.dtype == torch.bool) for index in args[1]):
                return "has a mask, or an index on the CPU"
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags):
            return "needs values from the GPU"
        return None

    @contextmanager
    def allowing_waits(self):
        self.may_wait = True
        try:
            yield
        finally:
            self.may_wait = False


def move(module, device=None, memory_format=torch.preserve_format):
    """Module.to, which itself cannot swap real weights for fake ones."""
    for part in module.modules():
        for table in (part._parameters, part._buffers):
            for name, old in table.items():
                if old is not None:
                    layout = memory_format if old.dim() == 4 else torch.preserve_format
                    new = torch.empty_like(old, device=device, memory_format=layout)
                    table[name] = torch.nn.Parameter(new, old.requires_grad) if table is part._parameters else new
    return module


@cache
def keep_autograd_off_the_driver():
    """Autograd asks the driver for the streams of torch's one accelerator, so that becomes another, absent one."""

    class Absent(backend_registration._DummyBackendModule):
        def is_available(self):
            return False

    backend_registration._setup_privateuseone_for_python_backend("absent", Absent())


@contextmanager
def fake_gpu():
    """It changes torch for the rest of the process, so use it in one of its own."""
    keep_autograd_off_the_driver()
    with (
        torch.autograd.set_multithreading_enabled(False),
        patch.object(torch.nn.Module, "to", move),
        patch.object(torch.cuda, "is_bf16_supported", lambda *_: True),
        patch.object(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False),
        FakeTensorMode(allow_non_fake_inputs=True),
        Watch() as watch,
    ):
        yield watch
