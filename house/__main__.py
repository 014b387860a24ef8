"""Render the built-in house into a folder. The same command resumes, and other --parts can be added later."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from house import LIGHTINGS, LIMITS, VERSION, check_limits
from house.labelled import check_clip_size, write_clips, write_cues, write_objects
from house.overview import contact_sheet, floor_plan
from house.recordings import poses, write_people, write_walk
from house.store import one_thread_each
from visual_curricula import flags
from visual_curricula.machine.disk import locked, read_json, replacing, write_json
from visual_curricula.machine.messages import UserError, exit_with, report
from visual_curricula.readers.images import encoded

WALK_PARTS = ("walk", "lightings", "between", "edges")
PARTS = (*WALK_PARTS, "objects", "cues", "people", "clips")
SETTINGS = {
    "steps": (4096, "frames of the walk; the paper's has 102196"),
    "size": (64, "pixels a side; the paper's frames have 224. Even, for clips"),
    "seed": (0, "sets the objects, the furnishings and the walk"),
    "instances": (90, "of each category in objects, cues and clips; the last third are held out"),
    "views": (16, "of each instance in objects and cues"),
    "frames": (1200, "of each person, at 30 fps"),
    "per_group": (3, "people in each of the four age groups"),
}
CLIP_FRAMES = 16


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def parse(argv: list[str]) -> argparse.Namespace:
    parser = flags.parser(__doc__)
    parser.add_argument(
        "--out", type=flags.path, required=True, metavar="DIR", help="new, empty, or begun by this command"
    )
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=(*PARTS, "all"),
        default=["walk", "objects"],
        metavar="PART",
        help=f"any of {', '.join(PARTS)}, or all (default: walk objects)",
    )
    for name, (default, meaning) in SETTINGS.items():
        limits = "{} to {}".format(*LIMITS[name])
        parser.add_argument(
            flag(name),
            type=int,
            default=default,
            metavar="N",
            help=f"{meaning} ({limits}; default {default})",
        )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    return parser.parse_args(argv)


def record_settings(out: Path, settings: dict[str, int]) -> None:
    """Record the settings in a new folder, or check them against those of a begun one."""
    record = out / "house.json"
    if not record.exists():
        write_json(record, settings | {"version": VERSION})
    saved = read_json(record)
    if not isinstance(saved, dict) or saved.get("version") != VERSION:
        raise UserError(f"{out} was rendered by another version of the house. Choose another --out")
    if changed := [f"{flag(name)} {saved.get(name)}" for name in settings if saved.get(name) != settings[name]]:
        raise UserError(f"{out} was rendered with {' '.join(changed)}. Give the same, or choose another --out")


def main(argv: list[str]) -> None:
    args = parse(argv)
    out, size, seed = args.out.absolute(), args.size, args.seed
    parts = set(PARTS if "all" in args.parts else args.parts)
    settings = {name: getattr(args, name) for name in SETTINGS}
    check_limits(settings)
    if "clips" in parts:
        check_clip_size(size)
    if out.exists() and not (out / "house.json").exists() and any(p.name[0] != "." for p in out.iterdir()):
        raise UserError(f"{out} holds other files. Choose a new or empty folder for --out")

    from visual_curricula.machine.hardware import use_device

    use_device(args.device)
    with locked(out / ".lock", refuse=f"another process is rendering into {out}"):
        record_settings(out, settings)
        for name, draw in (("contact-sheet.jpg", contact_sheet), ("floor-plan.png", floor_plan)):
            if not (out / name).exists():
                with one_thread_each(), replacing(out / name) as file:
                    file.write(encoded(draw(poses(args.steps, seed), seed), Path(name).suffix))
        extras = (LIGHTINGS if "lightings" in parts else ()), "between" in parts, "edges" in parts
        if parts.intersection(WALK_PARTS):
            parts.add("walk")
        writers: dict[str, Callable[[Path], Path]] = {
            "walk": lambda to: write_walk(to, args.steps, size, *extras, every=1, seed=seed),
            "objects": lambda to: write_objects(to, size, args.instances, args.views, seed),
            "cues": lambda to: write_cues(to, size, args.instances, args.views, seed),
            "people": lambda to: write_people(
                to, size, args.frames, args.per_group, poses=True, edges=False, seed=seed
            ),
            "clips": lambda to: write_clips(to, size, args.instances, CLIP_FRAMES, seed),
        }
        for name, write in writers.items():
            if name in parts:
                report({"part": name, "folder": str(write(out / name))})


if __name__ == "__main__":
    sys.argv[0] = "python -m house"  # the name that --help shows
    exit_with(main)
