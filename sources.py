"""Which files a data folder holds, in which order, and to which recording and age each belongs."""

import fnmatch
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from messages import UserError

IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".gif")
VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".3gp", ".ogv")
UNREADABLE = (".heic", ".heif", ".avif", ".jxl")  # pictures for certain, so never passed over in silence
NOT_RECORDINGS = ("lightings", "between")
MAX_FRAMES = 100_000_000

SAYCAM = re.compile(r"[A-Z]_\d{8}_(\d\d)\d\d_\d+", re.IGNORECASE)
SAYCAM_MONTHS = {"g0": range(6, 15), "g1": range(15, 22), "g2": range(22, 31)}
HOMEVIEW = re.compile(r"(\d{3})?[A-Z]{1,3}", re.IGNORECASE)
HOMEVIEW_WEEKS = {"g0": range(8, 18), "g1": range(26, 35), "g2": range(43, 52)}


@dataclass(frozen=True)
class Listing:
    """The files under `root`, in order."""

    root: Path
    names: list[str]  # relative, with forward slashes
    videos: bool = False

    def recordings(self) -> tuple[list[str], np.ndarray]:
        """The recordings' names, and for each file the index of its own: a video, or a folder of frames."""
        if not self.videos and "/" not in "".join(self.names):  # quick, for one folder of millions
            return [""], np.zeros(len(self.names), np.int32)
        owners = self.names if self.videos else [name.rpartition("/")[0] for name in self.names]
        index = {owner: i for i, owner in enumerate(dict.fromkeys(owners))}
        return list(index), np.fromiter(map(index.__getitem__, owners), np.int32, len(owners))


def natural_order(names: list[str]) -> list[str]:
    """img_9999 before img_10000. Names that are all decimal numbers, as times are, go by their value."""
    # The two usual cases come first, because they are quick for millions of names.
    shapes = set("/".join(names).translate(str.maketrans("123456789", "0" * 9)).split("/"))
    if len(shapes) <= 1:  # one pattern, and numbers of one width
        return sorted(names)
    patterns = {tuple(re.split("0+", shape)) for shape in shapes}
    if len(patterns) == 1 and len(around := patterns.pop()) == 2:  # one pattern, with one number
        number = slice(len(around[0]), -len(around[1]) or None)
        values, lengths = np.array([int(name[number]) for name in names]), np.fromiter(map(len, names), int)
        if values.dtype == np.int64:
            return np.array(names, dtype=object)[np.lexsort((-lengths, values))].tolist()
    if all(re.fullmatch(r"\d+(\.\d+)?\.[a-zA-Z]\w*", name) for name in names):
        return sorted(names, key=lambda name: (float(name.rpartition(".")[0]), name))
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(24), name.casefold()), name))


def entries(folder: Path) -> tuple[list[str], list[str]]:
    """A folder's pictures and videos, and its subfolders, each in natural order and without hidden ones."""
    files, folders, kinds = [], [], IMAGES + VIDEOS + UNREADABLE
    with os.scandir(folder) as found:
        for entry in found:
            if (name := entry.name)[0] == ".":
                continue
            if entry.is_dir():
                folders += [name] * (name not in ("__MACOSX", "@eaDir"))
            elif name.lower().endswith(kinds):
                files.append(name)
    return natural_order(files), natural_order(folders)


def find(folder: Path, name: str) -> Path | None:
    """The subfolder or table `name` of `folder`, in any letter case."""
    if (folder / name).exists():
        return folder / name
    others = _beside_the_images(folder.absolute(), folder.stat().st_mtime_ns)
    return next((folder / other for other in others if other.lower() == name.lower()), None)


@lru_cache(maxsize=8)
def _beside_the_images(folder: Path, changed: int) -> list[str]:
    """Kept until the folder changes, since listing a million frames takes about a second."""
    return sorted(name for name in os.listdir(folder) if not name.endswith(IMAGES))


def require_folder(path: Path) -> None:
    if not path.is_dir():
        raise UserError(f"{path} is not a folder" if path.exists() else f"there is no folder {path}")


def walk(root: Path, skip: tuple[str, ...] = (), above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every picture and video under `root`: a folder's own files, then its subfolders'."""
    if root.resolve() in above:
        raise UserError(f"{root} is a link to a folder that holds it: remove the link")
    if (root / "schedule.csv").exists() and (root / "config.json").exists():
        return  # a run folder kept beside the data, whose preview.png is no frame
    files, folders = entries(root)
    yield from files
    for folder in folders:
        if folder.lower() not in skip:
            yield from (f"{folder}/{name}" for name in walk(root / folder, skip, (*above, root.resolve())))


def refuse_unreadable(root: Path, names: list[str]) -> None:
    for name in names:
        if name.lower().endswith(UNREADABLE):
            raise UserError(f"{root / name} is in a format that cannot be read: export the pictures as JPEG or PNG")


def scan(root: Path, pattern: str | None = None) -> Listing:
    """The base frames or the videos of a data folder. `pattern` picks by name, or by path if it has a slash."""
    require_folder(root)
    names = list(walk(root, NOT_RECORDINGS))
    if pattern:
        matches = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
        names = [name for name in names if matches(name if "/" in pattern else name.rpartition("/")[2])]
    if not names:
        raise UserError(f"{root} holds no images or videos" + (f" that match {pattern}" if pattern else ""))
    if len(names) > MAX_FRAMES:
        raise UserError(f"{root} holds {len(names):,} files, and the limit is {MAX_FRAMES:,}")
    others = [name for name in names if not name.endswith(IMAGES)]  # usually none, of what may be millions
    refuse_unreadable(root, others)
    videos = [name for name in others if name.lower().endswith(VIDEOS)]
    if 0 < len(videos) < len(names):
        raise UserError(
            f"{root} holds both videos and images: pick one kind, as in --pattern '*{Path(videos[0]).suffix}'"
        )
    if not videos and not pattern and (pair := _two_kinds(names)):
        raise UserError(
            f"{root} seems to hold two kinds of picture, such as {pair[0]} and {pair[1]}: "
            "pick the frames with --pattern, or take all with --pattern '*'"
        )
    return Listing(root, names, bool(videos))


def _two_kinds(names: list[str]) -> tuple[str, str] | None:
    """Depth maps, or two series with the same numbers in one folder: as frames they would be a wrong film."""
    depth = [name for name in names if "depth" in name.lower()] if "depth" in "/".join(names).lower() else []
    if 0 < len(depth) < len(names):
        return next(name for name in names if "depth" not in name.lower()), depth[0]
    folder = names[0].rpartition("/")[0]
    files = list(takewhile(lambda name: name.rpartition("/")[0] == folder, names)) if folder else names
    if len(set("\0".join(files).translate(str.maketrans("", "", "0123456789")).split("\0"))) == 1:
        return None  # the names differ in their numbers alone
    first: dict[tuple[str, ...], str] = {}
    twins = []
    for name in files:
        folder, _, file = name.rpartition("/")
        if (digits := re.findall(r"\d+", file)) and first.setdefault((folder, *digits), name) != name:
            twins.append((first[folder, *digits], name))
    return twins[0] if len(twins) >= 3 else None


def lighting_names(root: Path) -> list[str]:
    folder = find(root, "lightings")
    names = entries(folder)[1] if folder else []
    if "default" in names:
        raise UserError(f"{folder}/default: the base frames are the default lighting, so rename this folder")
    return names


def alongside(base: Listing, folder: Path, names: list[str]) -> Listing:
    """The frames in `folder` that go with the base frames `names`."""
    if base.videos:
        raise UserError(f"{folder} goes with a folder of frames, but {base.root} holds videos")
    present = set(walk(folder))
    if missing := [name for name in names if name not in present]:
        raise UserError(f"{folder / missing[0]} is missing ({len(missing):,} in all): it needs the base frames' names")
    return Listing(folder, names)


def is_saycam(listing: Listing) -> bool:
    """Whether the videos are SAYCam's, which need a turn. A mixture would leave some upside down."""
    if not listing.videos:
        return False
    others = [name for name in listing.names if not SAYCAM.fullmatch(Path(name).stem)]
    if 0 < len(others) < len(listing.names):
        raise UserError(
            f"some videos in {listing.root} are named as SAYCam's, which are upside down, but {others[0]} is not: "
            "rename or remove it, or set --rotate for all"
        )
    return not others


def age_group(recording: str) -> tuple[str | None, str]:
    """(g0, g1, g2, adult or None; the person) from a SAYCam file's name or a Homeview folder's."""
    person = recording.split("/")[0]
    if match := SAYCAM.fullmatch(Path(recording).stem):
        age, groups, person = int(match[1]), SAYCAM_MONTHS, recording
    elif match := HOMEVIEW.fullmatch(person):
        if match[1] is None:
            return "adult", person
        age, groups = int(match[1]), HOMEVIEW_WEEKS
    else:
        return None, person
    return next((group for group, ages in groups.items() if age in ages), None), person
