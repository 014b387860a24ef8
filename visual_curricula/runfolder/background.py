"""Writing a checkpoint on another thread, so that the steps go on meanwhile."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils._pytree import tree_map_only


class BackgroundWriter:
    """One write at a time. Its error is raised in the training thread, at the latest when the `with` block ends."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1)
        self.writing: Future[None] | None = None

    def start(self, write: Callable[[Any], None], state: Any) -> None:
        """The tensors are first copied on their own device, which is quick, and waits for no GPU."""
        self.wait()
        snapshot = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), state)
        self.writing = self.thread.submit(lambda: write(tree_map_only(torch.Tensor, torch.Tensor.cpu, snapshot)))

    def wait(self) -> None:
        writing, self.writing = self.writing, None
        if writing:
            writing.result()

    def raise_if_failed(self) -> None:
        if self.writing and self.writing.done():
            self.wait()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.thread.shutdown()
        self.wait()
