"""A run's frames in the GPU's memory. A step then needs no reading and no upload, so few cores can feed it."""

import numpy as np
import torch

from visual_curricula.machine.threads import cores, in_order
from visual_curricula.readers.frames import Frames
from visual_curricula.runfolder.settings import Config

MOST_OF_MEMORY = 1 / 8  # so that several runs can share one GPU
CHUNK = 1024  # frames


def _counts(frames: Frames) -> list[int]:
    """Of each lighting, and then of the in-between frames."""
    between = [] if frames.between_row is None else [int(frames.between_row.max()) + 1]
    return [len(frames)] * len(frames.pixels) + between


def fits_on_gpu(cfg: Config, frames: Frames, device: torch.device) -> bool:
    """Also whether it pays, which it does not if the run draws fewer frames than it would upload."""
    count = sum(_counts(frames))
    if device.type != "cuda" or cfg.steps * cfg.batch_size < count:
        return False
    free, total = torch.cuda.mem_get_info(device)
    return count * cfg.frame_size**2 * 3 <= min(MOST_OF_MEMORY * total, free / 2)


class ResidentFrames:
    def __init__(self, frames: Frames, device: torch.device) -> None:
        counts = _counts(frames)
        starts = np.cumsum([0, *counts]).tolist()
        self.first_row, self.first_between = dict(zip(frames.pixels, starts, strict=False)), starts[-2]
        self.between_row = frames.between_row
        self.pixels = torch.empty(starts[-1], *frames.read(0).shape, dtype=torch.uint8, device=device)
        for store, start, count in zip(frames.stores, starts, counts, strict=False):
            chunks = [range(row, min(row + CHUNK, count)) for row in range(0, count, CHUNK)]
            read = in_order(lambda rows, store=store: np.stack([*map(store.read, rows)]), chunks, min(cores(), 8))  # type: ignore[misc]
            for rows, pictures in zip(chunks, read, strict=True):
                self.pixels[start + rows.start : start + rows.stop] = torch.from_numpy(pictures)

    def rows(self, ticks: np.ndarray, lighting: np.ndarray, lightings: tuple[str, ...]) -> np.ndarray:
        """Where these frames lie in `pixels`. `lighting` holds indices into `lightings`."""
        rows = np.array([self.first_row[name] for name in lightings])[lighting] + ticks // 2
        if self.between_row is None:
            return rows
        return np.where(ticks % 2, self.first_between + self.between_row[ticks // 2], rows)
