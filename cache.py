"""Decoded frames on disk, made once and shared by all runs and processes.

A cache is a folder: `frames.bin` holds the frames end to end, `index.bin` a RECORD for each, and
`state.json` how much of both is whole. The files only grow and the state is replaced last, so a
killed build goes on where it stopped. The folder's name changes with the source files' names, sizes
and times, and each frame is checked against its checksum when it is first read.
"""

import hashlib
import os
import shutil
import struct
import tempfile
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np

from disk import cache_root, locked, read_json, require_space, write_json
from edges import edge_ratio
from media import Framing, Video, read_image
from messages import Progress, UserError, say, size_text
from sources import MAX_FRAMES, Listing
from workers import cores, in_order

VERSION = 1  # raise it when the same files would give other pixels
RAW_BUDGET = 50e9  # bytes of raw pixels; a dataset with more is kept as JPEG
JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
RECORD = np.dtype([("file", "<u4"), ("length", "<u4"), ("crc", "<u4"), ("height", "<u4")])


@dataclass(frozen=True)
class Decoding:
    """How files become a cache's entries."""

    framing: Framing
    encoding: str  # "raw", "jpeg", or "edges" to keep each frame's edge ratio in place of its pixels
    fps: float | None = None  # videos are sampled by time,
    stride: int = 1  # or else by count

    def encode(self, picture: np.ndarray) -> tuple[bytes, int]:
        frame = self.framing(picture)
        if self.encoding == "edges":
            return np.float64(edge_ratio(frame)).tobytes(), 0
        if self.encoding == "jpeg":
            return cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), JPEG)[1].tobytes(), len(frame)
        return frame.tobytes(), len(frame)


def choose_encoding(frames: int, size: int) -> str:
    """It depends on the dataset alone, not on the disk or the run, so that compared runs agree."""
    return "raw" if frames * size * size * 3 <= RAW_BUDGET else "jpeg"


def expected_counts(listing: Listing, fps: float | None, stride: int = 1) -> np.ndarray:
    """Frames in each file, going by the videos' headers."""
    if not listing.videos:
        return np.ones(len(listing.names), dtype=np.int64)

    def count(name: str) -> int:
        video = Video(listing.root / name)
        return int(np.ceil((video.length() - 0.5) * (fps / video.rate if fps else 1 / stride)))

    counts = np.array(list(in_order(count, listing.names, cores())))
    if counts.sum() > MAX_FRAMES:
        raise UserError(f"{listing.root} gives {counts.sum():,} frames, and the limit is {MAX_FRAMES:,}: lower --fps")
    return counts


class Cache:
    """Random access to the frames. Reads go through the system's file cache, not this process's memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        state = _state(folder)
        self.digest: str = state["digest"]  # of the source files' names and bytes
        self.encoding: str = state["encoding"]
        self.notes: list[str] = state["notes"]
        index = (folder / "index.bin").read_bytes() if (folder / "index.bin").exists() else b""
        if zlib.crc32(index) != state["index_crc"] or not (folder / "frames.bin").exists():
            raise _damaged(folder)
        self.index = np.frombuffer(index, RECORD)
        self.ends = np.cumsum(self.index["length"], dtype=np.int64)
        self.checked = np.zeros(len(self.index), dtype=bool)
        self.file = (folder / "frames.bin").open("rb", buffering=0)
        if os.fstat(self.file.fileno()).st_size != state["bytes"]:
            raise _damaged(folder)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Cache, (self.folder,)  # another process opens the files for itself

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()

    @cached_property
    def files(self) -> np.ndarray:
        """For each frame, the index of the file that it came from."""
        return self.index["file"].astype(np.int64)

    def entry(self, row: int) -> bytes:
        _, length, crc, _ = self.index[row].item()
        entry = os.pread(self.file.fileno(), length, self.ends.item(row) - length)
        if not self.checked[row]:
            if zlib.crc32(entry) != crc:
                raise _damaged(self.folder)
            self.checked[row] = True
        return entry

    def read(self, row: int) -> np.ndarray:
        entry = np.frombuffer(self.entry(row), np.uint8)
        if self.encoding == "jpeg":
            return cv2.cvtColor(cv2.imdecode(entry, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)  # type: ignore[arg-type]
        return entry.reshape(self.index[row]["height"], -1, 3)

    def edge_ratios(self) -> np.ndarray:
        whole = (self.folder / "frames.bin").read_bytes()
        if zlib.crc32(whole) != _state(self.folder)["edges_crc"]:
            raise _damaged(self.folder)
        return np.frombuffer(whole, np.float64)


def _damaged(folder: Path) -> UserError:
    return UserError(f"the cache {folder} is damaged: delete that folder, and the same command rebuilds it")


def _state(folder: Path) -> dict[str, Any]:
    try:
        return read_json(folder / "state.json")
    except UserError:
        raise _damaged(folder) from None


def cached(listing: Listing, decoding: Decoding) -> Cache:
    """The cache of these files, built or completed first if need be."""
    root = os.fspath(listing.root.resolve())
    names = _digest("\0".join(listing.names).encode(errors="surrogateescape"))
    stats = (os.stat(f"{root}/{name}") for name in listing.names)
    stamps = np.fromiter(((s.st_size, s.st_mtime_ns) for s in stats), (np.int64, 2), len(listing.names))
    family = _digest(repr((VERSION, root, decoding, names)).encode())
    folder = cache_root() / "frames" / f"{family}-{_digest(stamps.tobytes())}"

    def whole() -> bool:
        return (folder / "state.json").exists() and _state(folder)["files"] == len(listing.names)

    if not whole():
        with locked(folder.with_name(f"{family}.lock")):
            for stale in set(folder.parent.glob(f"{family}-*")) - {folder}:  # of files that have since changed
                shutil.rmtree(stale)
            if not whole():
                _build(listing, decoding, folder)
    cache = Cache(folder)
    for note in cache.notes if decoding.encoding != "edges" else []:
        say(f"note: {note}")
    return cache


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _decode(
    path: Path, video: bool, decoding: Decoding, spill: Path
) -> tuple[Iterator[tuple[bytes, int]], bytes, list[str]]:
    """One file's entries, a checksum of its bytes, and what the user should know about it."""
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha1").digest() if video else hashlib.sha1(file.read()).digest()
    if not video:
        return iter([decoding.encode(read_image(path, decoding.framing.short_side))]), checksum, []

    # A video's frames wait in a nameless file until their turn: an hour of them would not fit in memory.
    reader, waiting, shapes = Video(path), tempfile.TemporaryFile(dir=spill), []  # noqa: SIM115
    for picture in reader.at_rate(decoding.fps) if decoding.fps else reader.every(decoding.stride):
        entry, height = decoding.encode(picture)
        shapes.append((waiting.write(entry), height))
    notes = [note] if (note := reader.shortfall()) else []
    if decoding.fps and reader.rate < 0.95 * decoding.fps:
        notes.append(f"{path} has {reader.rate:.4g} frames a second, so at --fps {decoding.fps:g} some repeat")

    def entries() -> Iterator[tuple[bytes, int]]:
        with waiting:
            waiting.seek(0)
            yield from ((waiting.read(length), height) for length, height in shapes)

    return entries(), checksum, notes


def _build(listing: Listing, decoding: Decoding, folder: Path) -> None:
    state: dict[str, Any] = {
        "source": str(listing.root),
        "encoding": decoding.encoding,
        "notes": [],
        "digest": "",
    }
    state |= dict.fromkeys(("files", "frames", "bytes", "index_crc", "edges_crc"), 0)
    if (folder / "state.json").exists():
        state = _state(folder)
    pixels = decoding.framing.size**2 * (3 if decoding.framing.square else 5)
    each = {"raw": pixels, "jpeg": pixels // 5, "edges": 8}[decoding.encoding]
    size = int(expected_counts(listing, decoding.fps, decoding.stride).sum()) * each
    require_space(folder, size - state["bytes"], f"the cache of {listing.root}")
    label = "measuring edge ratios" if decoding.encoding == "edges" else "decoding"
    say(f"{label}: {len(listing.names):,} files of {listing.root}, once, into {folder} ({size_text(size)})")
    progress = Progress(label, len(listing.names), state["files"])

    def commit(*files: IO[bytes]) -> None:
        for file in files:
            file.flush()
            os.fsync(file.fileno())
        write_json(folder / "state.json", state)

    with (folder / "frames.bin").open("ab") as frames, (folder / "index.bin").open("ab") as index:
        frames.truncate(state["bytes"])
        index.truncate(state["frames"] * RECORD.itemsize)
        committed = time.monotonic()
        names = listing.names[state["files"] :]
        decoded = in_order(
            lambda name: _decode(listing.root / name, listing.videos, decoding, folder),
            names,
            cores(),
            chunk=1 if listing.videos else 16,
        )
        for name, (entries, checksum, notes) in zip(names, decoded, strict=True):
            for entry, height in entries:
                record = struct.pack("<4I", state["files"], len(entry), zlib.crc32(entry), height)
                index.write(record)
                state["bytes"] += frames.write(entry)
                state["frames"] += 1
                state["index_crc"] = zlib.crc32(record, state["index_crc"])
                if decoding.encoding == "edges":
                    state["edges_crc"] = zlib.crc32(entry, state["edges_crc"])
            state["files"] += 1
            state["notes"] += notes
            state["digest"] = _digest(state["digest"].encode() + os.fsencode(name) + checksum)
            progress.advance()
            if time.monotonic() - committed > 5:
                commit(frames, index)
                committed = time.monotonic()
        commit(frames, index)
