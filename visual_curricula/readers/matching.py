"""Which row of a table stands for each file, where a row may name a file or a whole folder."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from visual_curricula.machine.messages import UserError, say
from visual_curricula.readers.folders import IMAGES, VIDEOS, Listing
from visual_curricula.readers.splits import folders_down_to
from visual_curricula.readers.tables import Row, file_key

# The usual names of the column that says what a row is about. The first that a table has is used.
FILE_COLUMNS = (
    *("file", "path", "file_path", "filename", "video_name", "video_file", "video_path", "video"),
    *("image_path", "image_name", "image", "folder", "folder_name", "directory", "recording", "video_id"),
)


def _without_ending(path: str) -> str:
    """Only a picture's or a video's ending is dropped, since names such as BabyView's hold dates with dots."""
    return path.rpartition(".")[0] if path.endswith(IMAGES + VIDEOS) else path


def _tails(path: str) -> list[str]:
    """a/b/c gives a/b/c, b/c and c."""
    return [path, *(path.removeprefix(folder) for folder in folders_down_to(path))]


class _Paths:
    """The data's files and folders, each written from the data folder's own name down, as in data/day1/1.jpg."""

    def __init__(self, listing: Listing) -> None:
        self.top = file_key(listing.root.resolve().name) + "/"
        self.files = [self.top + file_key(name) for name in listing.names]
        parents = {file.rpartition("/")[0] + "/" for file in self.files}
        folders = {above[:-1] for parent in parents for above in folders_down_to(parent)}
        self.ending_in: dict[str, list[str]] = defaultdict(list)
        for path in dict.fromkeys([*self.files, *sorted(folders)]):
            for tail in _tails(_without_ending(path)):
                self.ending_in[tail].append(path)

    def named_by(self, name: str) -> tuple[list[str], int]:
        """The paths that a row's name fits best, and how doubtful that fit is, from 0 for an exact one."""
        key = file_key(name).removeprefix("./").rstrip("/")
        for dropped, tail in enumerate(_tails(_without_ending(key))):
            paths = self.ending_in.get(tail, [])
            whole = [path for path in paths if _without_ending(path) in (self.top + tail, tail)]
            # A name may be the last part of a path. A longer name, as from another machine, must end in a whole path.
            if fits := whole or (paths if dropped == 0 else []):
                same_ending = [path for path in fits if path.endswith(key.rpartition("/")[2])]
                is_in_another_folder = dropped > 0 and _without_ending(fits[0]) != tail
                return same_ending or fits, 2 * int(is_in_another_folder) + int(not same_ending)
        return [], 0


def match_rows(table: Path, rows: list[Row], listing: Listing) -> tuple[list[Row], np.ndarray]:
    """The rows that are used, and for each file the index of its own among them. A row's first cell is a name.

    A file takes the row that names it, or else that of the nearest folder above it.
    """
    paths = _Paths(listing)
    if len(set(paths.files)) != len(set(listing.names)):
        raise UserError(f"{table} cannot tell apart files whose names differ only in letter case: rename them")
    candidates: dict[str, list[tuple[int, int]]] = defaultdict(list)  # for each path: (doubt, index in `rows`)
    unmatched = []
    for index, (line, (name, *_)) in enumerate(rows):
        fits, doubt = paths.named_by(name)
        if len(fits) > 1:
            raise UserError(
                f"{table}, line {line}: {name} could be {fits[0]} or {fits[1]}. Give its path within the data folder"
            )
        if fits:
            candidates[fits[0]].append((doubt, index))
        else:
            unmatched.append(index)
    if not candidates:
        first = f"The first row names {rows[0][1][0]!r}" if rows else "The table has no rows"
        raise UserError(
            f"no row of {table} names a file or folder in {listing.root}. {first}, and the first file is "
            f"{listing.names[0]}: name each by its path within the data folder"
        )

    row_of_path = {}
    for path, found in candidates.items():
        (least_doubt, best), *others = sorted(found)
        row_of_path[path] = best
        for doubt, index in others:
            line, (name, *cells) = rows[index]
            if doubt > least_doubt:
                unmatched.append(index)
            elif cells != rows[best][1][1:]:
                raise UserError(f"{table}, line {line}: {name} already has another row, on line {rows[best][0]}")
    if unmatched:
        line, (name, *_) = rows[min(unmatched)]
        say(f"note: {len(unmatched):,} row(s) of {table} name no file that is used, such as {name!r} on line {line}")

    def nearest_row(path: str) -> int:
        while path and path not in row_of_path:
            path = path.rpartition("/")[0]
        return row_of_path.get(path, -1)

    row_of_file = np.array([nearest_row(file) for file in paths.files])
    if (lacking := row_of_file < 0).any():
        raise UserError(
            f"{table} has no row for {listing.names[lacking.argmax()]}. {lacking.sum():,} file(s) lack one: "
            "add rows for them or for their folders, or leave them out with --pattern"
        )
    used, row_of_file = np.unique(row_of_file, return_inverse=True)
    return [rows[index] for index in used], row_of_file
