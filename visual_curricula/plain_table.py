"""The small table for people that ends a command, on standard error."""

import shlex
import sys
from collections.abc import Sequence

from visual_curricula.machine.messages import say


def say_table(title: str, rows: Sequence[dict[str, str]], notes: Sequence[str] = ()) -> None:
    """Each row maps column names to texts, and may lack some. The notes follow the table, one a line."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    say("\n".join(["", title, *lines, *notes]))


def command_line(script: str, *words: object) -> str:
    """How to start a script such as "linear_eval", in the way that this one was started."""
    installed = sys.argv[0].startswith("visual-curricula ")
    start = ["visual-curricula", script.replace("_", "-")] if installed else ["python", f"{script}.py"]
    return shlex.join([*start, *map(str, words)])
