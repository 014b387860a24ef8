"""Which files a data folder holds, in which order, and to which recording and age each belongs."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from messages import UserError

IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".gif")
VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".3gp", ".ogv")
UNREADABLE = (".heic", ".heif")  # pictures for certain, so never passed over in silence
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
        index: dict[str, int] = {}
        owners = self.names if self.videos else (name.rpartition("/")[0] for name in self.names)
        of_file = np.array([index.setdefault(owner, len(index)) for owner in owners], dtype=np.int32)
        return list(index), of_file


def natural_order(names: list[str]) -> list[str]:
    """img_9999 before img_10000. Names that are all decimal numbers, as times are, go by their value."""
    if len(set("/".join(names).translate(str.maketrans("123456789", "0" * 9)).split("/"))) <= 1:
        return sorted(names)  # one pattern and one width: the usual case, and quick for a million names
    if all(re.fullmatch(r"\d+(\.\d+)?\.[a-zA-Z]\w*", name) for name in names):
        return sorted(names, key=lambda name: (float(name.rpartition(".")[0]), name))
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(24), name.casefold()), name))


def entries(folder: Path) -> tuple[list[str], list[str]]:
    """A folder's files and its subfolders, each in natural order, without hidden ones."""
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as found:
        for entry in found:
            if not entry.name.startswith(".") and entry.name not in ("__MACOSX", "@eaDir"):
                (folders if entry.is_dir() else files).append(entry.name)
    return natural_order(
        [name for name in files if name.lower().endswith(IMAGES + VIDEOS + UNREADABLE)]
    ), natural_order(folders)


def find(folder: Path, name: str) -> Path | None:
    """The entry `name` of `folder`, in any letter case."""
    if (folder / name).exists():
        return folder / name
    return next((folder / other for other in os.listdir(folder) if other.lower() == name.lower()), None)


def require_folder(path: Path) -> None:
    if not path.is_dir():
        raise UserError(f"{path} is not a folder" if path.exists() else f"there is no folder {path}")


def walk(root: Path, skip: tuple[str, ...] = (), above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every picture and video under `root`: a folder's own files, then its subfolders'."""
    if root.resolve() in above:
        raise UserError(f"{root} is a link to a folder that holds it: remove the link")
    files, folders = entries(root)
    yield from files
    for folder in folders:
        if folder.lower() not in skip:
            yield from (f"{folder}/{name}" for name in walk(root / folder, skip, (*above, root.resolve())))


def refuse_unreadable(root: Path, names: list[str]) -> None:
    for name in names:
        if name.lower().endswith(UNREADABLE):
            raise UserError(f"{root / name} is HEIF, which cannot be read: export the pictures as JPEG")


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
    refuse_unreadable(root, names)
    videos = [name for name in names if name.lower().endswith(VIDEOS)]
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
    depth = [name for name in names if "depth" in name.lower()]
    if 0 < len(depth) < len(names):
        return next(name for name in names if "depth" not in name.lower()), depth[0]
    by_number = defaultdict(list)
    for name in names[:200] + names[max(200, len(names) // 2 - 200) :][:400]:
        folder, _, file = name.rpartition("/")
        if digits := tuple(re.findall(r"\d+", file)):
            by_number[folder, digits].append(name)
    twins = [group for group in by_number.values() if len(group) > 1]
    return (twins[0][0], twins[0][1]) if len(twins) >= 3 else None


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
    return listing.videos and all(SAYCAM.fullmatch(Path(name).stem) for name in listing.names)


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
