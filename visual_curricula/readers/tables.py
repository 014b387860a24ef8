"""Text tables as people and spreadsheets save them: poses, scores, ages and label lists."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from visual_curricula.machine.messages import UserError

Row = tuple[int, list[str]]  # a line's number, and its cells
Column = str | tuple[str, ...]  # a name, or several that the column may have, in order of preference


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}): save it again as UTF-8") from None


def read_table(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    """(line number, cells of `columns`) for each row below the first line that names them all.

    The separator, the columns' order and letter case, other columns and empty rows make no difference.
    """
    lines = read_lines(path)
    start, separator, header, names = _header(path, lines, columns)
    places = [header.index(_column_key(name)) for name in names]
    needed = max(places) + 1
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    last = start
    try:
        for cells in reader:
            line, last = last + 1, start + reader.line_num
            if not "".join(cells).strip() or (cells[0].startswith(("#", "```")) and len(cells) < needed):
                continue
            # Surplus cells mean that the columns have slid, as with decimal commas between commas.
            if len(cells) < needed or "".join(cells[len(header) :]).strip():
                raise UserError(f"{path}, line {line}: {len(cells)} cell(s) under a header of {len(header)}")
            yield line, [cells[place].strip() for place in places]
    except csv.Error as error:
        raise UserError(f"{path}, line {last + 1}: check the quotation marks ({error})") from None


def column_names(path: Path, columns: Sequence[tuple[str, ...]]) -> list[list[str]]:
    """For each of `columns`, all of its names that the table has."""
    header = _header(path, read_lines(path), columns)[2]
    return [[name for name in names if _column_key(name) in header] for names in columns]


def _column_key(name: str) -> str:
    """Age (months), age_months and AgeMonths are one name. numpy writes a header after a #."""
    return re.sub(r'[\s#"_.()\[\]-]', "", name.lower())


def _header(path: Path, lines: list[str], columns: Sequence[Column]) -> tuple[int, str, list[str], list[str]]:
    """The header's line number, its separator, its cells, and the name under which it has each of `columns`."""
    choices = [(column,) if isinstance(column, str) else column for column in columns]
    usual = [names[0] for names in choices]
    lacking, closest = usual, 0
    for line, text in enumerate(lines[:100], 1):
        for separator in ",;\t| ":
            cells = next(csv.reader([text.removeprefix("# ")[:100_000]], delimiter=separator, skipinitialspace=True))
            header = [_column_key(cell) for cell in cells]
            found = [next((name for name in names if _column_key(name) in header), "") for names in choices]
            if all(found):
                if twice := [name for name in found if header.count(_column_key(name)) > 1]:
                    raise UserError(f"{path}, line {line}: two columns are named {twice[0]}")
                return line, separator, header, found
            if found.count("") < len(lacking):
                lacking, closest = [name for name, present in zip(usual, found, strict=True) if not present], line
    if closest:
        raise UserError(f"{path}, line {closest}: the header lacks {', '.join(lacking)}; it needs {','.join(usual)}")
    raise UserError(f"{path} has no header line with the columns {','.join(usual)}, or is not UTF-8 text")


def numbers(cells: Sequence[str], path: Path, line: int) -> list[float]:
    """Finite numbers, written with decimal points or decimal commas."""
    values = []
    for cell in cells:
        try:
            value = float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise UserError(
                f"{path}, line {line}: expected a finite number, but found {cell or 'an empty cell'}. "
                "Write it as in -1250.75, with no unit and no thousands separator"
            )
        values.append(value)
    return values


def column_of_numbers(cells: Sequence[tuple[int, str]], path: Path) -> np.ndarray:
    """From (line number, cell) pairs. Beside a number such as 980, 1,095 may be either about 1 or about 1000."""
    marked = [(line, cell) for line, cell in cells if "," in cell or "." in cell]
    may_be_thousands = marked and all(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) for _, cell in marked)
    if may_be_thousands and any(re.fullmatch(r"-?\d{3}", cell) for _, cell in cells):
        raise UserError(
            f"{path}, line {marked[0][0]}: {marked[0][1]} may have a decimal mark or a thousands separator. "
            "Write the numbers without thousands separators, or with another number of decimals"
        )
    return np.array([numbers([cell], path, line)[0] for line, cell in cells])


def file_key(name: str) -> str:
    """A file's name without what systems disagree on: slashes, letter case and the encoding of accents."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


def rows_by_file(path: Path, columns: Sequence[str], names: Sequence[str]) -> tuple[list[int], list[list[float]]]:
    """The line and the numbers in `columns` for each of `names`, from a table with a `file` column.

    A row may give a longer path than the name, such as the full path on another machine.
    """
    keys = [file_key(name) for name in names]
    known = set(keys)
    if len(known) != len(set(names)):
        raise UserError(f"{path} cannot tell apart frames whose names differ only in letter case: rename them")
    lines: dict[str, int] = {}
    values: dict[str, list[float]] = {}
    for line, (name, *cells) in read_table(path, ["file", *columns]):
        key = file_key(name)
        while key not in known and "/" in key:
            key = key.split("/", 1)[1]
        if key in lines:
            raise UserError(f"{path}, line {line}: {name} already has a row, on line {lines[key]}")
        if key in known:  # other rows are of frames that --pattern leaves out
            lines[key], values[key] = line, numbers(cells, path, line)
    if len(lines) < len(known):
        first = next(i for i, key in enumerate(keys) if key not in lines)
        where = f", which would follow line {lines[keys[first - 1]]}" if first else ""
        raise UserError(
            f"{path} has no row for {names[first]}{where}. {len(known) - len(lines):,} frame(s) lack one: "
            "add rows that name them by their path within the data folder"
        )
    return [lines[key] for key in keys], [values[key] for key in keys]
