"""What files hold: a digest of each, a key by which copies of a picture are found, and who may read them."""

import hashlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from itertools import chain
from operator import attrgetter
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from visual_curricula.machine.digests import bytes_digest, digest
from visual_curricula.machine.disk import cache_root, locked, replacing
from visual_curricula.machine.messages import Progress, UserError
from visual_curricula.machine.threads import cores, in_order
from visual_curricula.readers.folders import Listing
from visual_curricula.readers.images import read_image

VERSION = 1  # raise it when the same files would give other keys
JPEG_START, JPEG_SCAN = b"\xff\xd8\xff", 0xDA


@dataclass(frozen=True)
class Status:
    """What the file system says of some files, without opening them."""

    stamp: str  # changes when any file does
    private: bool  # whether some of them cannot be read by every user of the machine


def names_digest(names: list[str]) -> str:
    return bytes_digest(os.fsencode("\0".join(names)))


def status_of(listing: Listing) -> Status:
    """The stamp includes each file's status time, which changes even if a new file has the old size and date."""
    root = os.open(listing.root, os.O_RDONLY)
    try:
        stats = (os.stat(name, dir_fd=root) for name in listing.names)
        fields = map(attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_mode"), stats)
        table = np.fromiter(chain.from_iterable(fields), np.int64).reshape(-1, 4)
    except OSError as error:
        raise UserError(f"cannot read {listing.root / error.filename} ({error.strerror})") from None
    finally:
        os.close(root)
    readable = bool((table[:, 3] & stat.S_IROTH).all()) and _folders_are_open(listing)
    return Status(bytes_digest(table.tobytes()), private=not readable)


def _folders_are_open(listing: Listing) -> bool:
    """Whether every user may enter each folder on the way to the files, also where links lead."""
    folders = set()
    for name in {name.rpartition("/")[0] for name in listing.names}:
        folder = os.path.realpath(f"{listing.root}/{name}")
        with os.scandir(folder) as entries:
            linked = [os.path.dirname(os.path.realpath(entry)) for entry in entries if entry.is_symlink()]
        folders.update([folder, *linked])
    on_the_way = {above for folder in map(Path, folders) for above in (folder, *folder.parents)}
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in on_the_way)


def _key(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha1(content, usedforsecurity=False).digest()[:8])


def pixels_key(picture: np.ndarray) -> int:
    return _key(np.ascontiguousarray(picture).data)


def picture_key(content: bytes, decode: Callable[[], np.ndarray]) -> int:
    """Equal for copies of a picture, also with other metadata or in another lossless format.

    A JPEG's key is made from its compressed pixels, which spares decoding it. For any other file, `decode` is called.
    """
    if not content.startswith(JPEG_START):
        return pixels_key(decode())
    place = 2
    while place + 4 <= len(content) and content[place + 1] != JPEG_SCAN:  # each segment gives its length
        place += 2 + int.from_bytes(content[place + 2 : place + 4])
    return _key(memoryview(content)[place if place < len(content) else 0 :])


def checksum_and_key(path: Path, decode: Callable[[], np.ndarray] | None) -> tuple[bytes, int]:
    """The SHA-1 of a file's bytes, and the key by which its copies are found. `decode` is None for a video."""
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha1").digest()
    return checksum, picture_key(path.read_bytes(), decode) if decode else int.from_bytes(checksum[:8])


def file_keys(listing: Listing) -> np.ndarray:
    """(files, 2) uint64: a digest of each file's bytes, and its key for finding copies. Read once, then kept."""

    def keys(name: str) -> tuple[int, int]:
        path = listing.root / name
        checksum, key = checksum_and_key(path, None if listing.videos else lambda: read_image(path))
        return int.from_bytes(checksum[:8]), key

    def read() -> np.ndarray:
        progress, rows = Progress(f"reading {listing.root}", len(listing.names)), []
        for row in in_order(keys, listing.names, cores(), chunk=1 if listing.videos else 64):
            rows.append(row)
            progress.advance()
        return np.array(rows, np.uint64)

    return kept_array((VERSION, listing.root.resolve(), names_digest(listing.names), status_of(listing).stamp), read)


def kept_array(inputs: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """`compute()`, which is called once for these `inputs` and then read from the cache, by this user alone."""
    path = cache_root() / "tables" / digest((os.getuid(), inputs)) / "rows.npz"
    if not path.exists():
        rows = compute()
        with locked(path.with_name(".lock")), replacing(path, private=True) as file:
            np.savez(file, rows=rows)
    try:
        with ZipFile(path) as archive:  # which checks what it reads against a checksum
            return np.load(BytesIO(archive.read("rows.npy")))
    except (BadZipFile, ValueError, KeyError, EOFError):
        raise damaged_cache(path.parent) from None


def damaged_cache(folder: Path) -> UserError:
    return UserError(f"the cache {folder} is damaged: delete that folder, and the same command rebuilds it")
