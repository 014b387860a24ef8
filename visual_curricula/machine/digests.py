"""Short names for bytes, plain values and files. Stored runs hold them, so their formulas must not change."""

import hashlib
from pathlib import Path


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def digest(value: object) -> str:
    """Of plain values, such as tuples of numbers and strings."""
    return bytes_digest(repr(value).encode(errors="surrogateescape"))


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
