"""What the scripts' command lines share. Nothing here loads torch, so --help and flag errors are instant."""

import argparse
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from visual_curricula.machine.messages import UserError

MAX_IMAGE_SIZE = 1024


def ranged(kind: type, low: float, high: float) -> Callable[[str], float]:
    """A flag's type: a number from `low` to `high`. The limits lie well beyond real use."""

    def parse(text: str) -> float:
        try:
            if low <= kind(text) <= high:
                return kind(text)
        except ValueError:
            pass
        what = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {what} from {low:,} to {high:,}, not {text}")

    return parse


def path(text: str) -> Path:
    if not text:  # an unset shell variable, which would otherwise mean the current folder
        raise argparse.ArgumentTypeError("is empty")
    return Path(text).expanduser()


def file_name(text: str) -> str:
    if not text or "/" in text or text.startswith("."):
        raise argparse.ArgumentTypeError("must be a plain name, with no slash or leading dot")
    return text


def parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def require_each_flag_once(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    """Of a flag that is given twice, argparse would use the last value and ignore the first."""
    actions = [parser._option_string_actions.get(word.partition("=")[0]) for word in argv]
    for action, times in Counter(action for action in actions if isinstance(action, argparse._StoreAction)).items():
        if times > 1:
            raise UserError(f"{max(action.option_strings, key=len)} is given {times} times: give it once")


def add_machine_flags(parser: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    add = parser.add_argument_group("machine (these never count as other settings)").add_argument
    add("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    add("--precision", choices=("float32", "bfloat16"), help="default: bfloat16 where the hardware has it")
    add(
        "-j",
        "--workers",
        type=ranged(int, 0, 1024),
        help="threads a process that load data; default: by the cores",
    )
    add("--nproc", type=ranged(int, 1, 256), help="processes on this machine; default: one a GPU, or 1")
    add("--checkpoint-seconds", type=ranged(float, 0, 10**7), default=60.0, help="time between checkpoints (60)")
    return add
