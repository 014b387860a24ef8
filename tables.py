"""Text tables as people and spreadsheets save them: poses, edge ratios and label lists."""

import csv
import math
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from messages import UserError


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}): save it again as UTF-8") from None


def read_table(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """(line number, cells of `columns`) for each row below the first line that names them all.

    The separator, the columns' order and letter case, other columns and empty rows make no difference.
    """
    lines = read_lines(path)
    wanted = [column.lower() for column in columns]
    try:
        for start, line in enumerate(lines[:100], 1):
            for separator in ",;\t|":
                header = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator), [])]
                if set(wanted) <= set(header):
                    yield from _rows(path, lines, start, separator, header, wanted)
                    return
    except csv.Error as error:
        raise UserError(f"{path} is not a readable table: {error}") from None
    raise UserError(f"{path} has no header line with the columns {', '.join(columns)}, or is not UTF-8 text")


def _rows(
    path: Path, lines: list[str], start: int, separator: str, header: list[str], wanted: list[str]
) -> Iterator[tuple[int, list[str]]]:
    for name in wanted:
        if header.count(name) > 1:
            raise UserError(f"{path}, line {start}: two columns are named {name}")
    places = [header.index(name) for name in wanted]
    needed = max(places) + 1
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if not "".join(cells).strip() or (cells[0].startswith("#") and len(cells) < needed):
            continue
        # Surplus cells mean that the columns have slid, as with decimal commas between commas.
        if len(cells) < needed or "".join(cells[len(header) :]).strip():
            raise UserError(
                f"{path}, line {start + reader.line_num}: {len(cells)} cells under a header of {len(header)}"
            )
        yield start + reader.line_num, [cells[place].strip() for place in places]


def numbers(cells: Sequence[str], path: Path, line: int) -> list[float]:
    """Finite numbers, written with decimal points or decimal commas."""
    try:
        values = [float(cell.replace(",", ".").replace("−", "-")) for cell in cells]
        if math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    raise UserError(f"{path}, line {line}: every value must be a finite number, but found {' | '.join(cells)}")


def file_key(name: str) -> str:
    """A file's name without what systems disagree on: slashes, letter case and the encoding of accents."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


def rows_by_file(path: Path, columns: Sequence[str], names: Sequence[str]) -> tuple[list[int], list[list[float]]]:
    """The line and the numbers in `columns` for each of `names`, from a table with a `file` column.

    A row may give a longer path than the name, such as the full path on another machine.
    """
    known = {file_key(name) for name in names}
    if len(known) != len(set(names)):
        raise UserError(f"{path} cannot tell apart frames whose names differ only in letter case: rename them")
    found: dict[str, tuple[int, list[float]]] = {}
    for line, (name, *cells) in read_table(path, ["file", *columns]):
        key = file_key(name)
        while key not in known and "/" in key:
            key = key.split("/", 1)[1]
        if key in found:
            raise UserError(f"{path}, line {line}: {name} already has a row, on line {found[key][0]}")
        if key in known:  # other rows are of frames that --pattern leaves out
            found[key] = line, numbers(cells, path, line)
    if len(found) < len(known):
        missing = next(name for name in names if file_key(name) not in found)
        raise UserError(f"{path} has no row for {missing} ({len(known) - len(found):,} frames lack one)")
    rows = [found[file_key(name)] for name in names]
    return [line for line, _ in rows], [values for _, values in rows]
