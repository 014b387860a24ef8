"""Writing to disk so that a kill, a full disk or a second process leaves nothing half done."""

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from visual_curricula.machine.messages import UserError, say, size_text


def cache_root() -> Path:
    """The folder for all that can be made again: decoded frames and the house's renders."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "visual-curricula"
    return Path(os.environ.get("VISUAL_CURRICULA_CACHE") or usual).absolute()


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole. The caller holds the folder's lock.

    Only its owner can read a `private` file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)  # a partial file left by a killed process would keep its old permissions
    try:
        with open(partial, "wb", opener=lambda name, how: os.open(name, how, 0o600 if private else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, private: bool = False) -> None:
    with replacing(path, private) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None


@contextmanager
def locked(path: Path, refuse: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`. If another process has it, wait, or raise the message `refuse`.

    The system frees the lock of a process that dies, so a kill leaves none behind.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        # A POSIX lock, because child processes do not inherit it and network file systems honour it.
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            if refuse:
                raise UserError(refuse) from None
            say(f"waiting for another process that is writing in {path.parent}")
            fcntl.lockf(file, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP):
                raise
            setting = "VISUAL_CURRICULA_CACHE" if path.is_relative_to(cache_root()) else "--out"
            raise UserError(
                f"the disk of {path.parent} has no file locks ({error.strerror}), so two jobs could spoil each "
                f"other's files there. Put {setting} on another disk, such as your home or the node's own, or ask "
                "for locks to be turned on (Lustre's mount option flock, or NFS's lock service)"
            ) from None
        yield


def require_space(folder: Path, size: int, what: str) -> None:
    """Refuse a job of about `size` bytes before it starts, if the disk of `folder` cannot hold it."""
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if size > free:
        hint = " or set VISUAL_CURRICULA_CACHE to a larger disk" if folder.is_relative_to(cache_root()) else ""
        raise UserError(
            f"{what} needs about {size_text(size)}, but {folder} has {size_text(free)} free. Free space{hint}"
        )
