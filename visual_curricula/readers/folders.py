"""Which files a data folder holds, in which order, and to which recording each belongs."""

import fnmatch
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from visual_curricula.machine.messages import UserError
from visual_curricula.readers.companions import Tree, without_companions
from visual_curricula.readers.splits import folders_down_to, names_a_folder, parts, split_folders, split_of

IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".gif")
FORMAT_1_VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".3gp", ".ogv")
VIDEOS = (*FORMAT_1_VIDEOS, ".m2ts", ".m2t", ".ts", ".flv", ".f4v", ".vob", ".asf", ".mxf", ".3g2", ".dv", ".qt")
UNREADABLE = (".heic", ".heif", ".avif", ".jxl")  # formats of picture that cannot be read, and so are refused by name
NOT_PICTURES = re.compile(
    r"txt|csv|tsv|jsonl?|xml|ya?ml|toml|ini|cfg|md|html?|pdf|docx?|xlsx?|log|db|lock|py|pyc|ipynb|ts|js|sh|pth?|wav|mp3"
)
# Recycle bins, snapshots and thumbnail stores. Plain words such as trash and recycled may be classes.
SYSTEM_FOLDER = re.compile(
    r"(?i:[#@$~].*(recycle|snapshot|trash|thumb|eadir|sharebin|tmp|gmt-).*|__macosx|lost\+found|found\.\d{3}"
    r"|system volume information|network trash folder|temporary items|backups\.backupdb|recycle[ ._]?bin)"
    r"|RECYCLE[RD]"
)
DEFAULT_LIGHTING = "default"  # of the base frames
NOT_RECORDINGS = ("lightings", "between")
MAX_FRAMES = 100_000_000
MAX_COUNTED = 20_000  # files counted in system folders, since snapshots can hold the data many times over


@dataclass(frozen=True)
class Listing:
    """The files under `root`, in order."""

    root: Path
    names: list[str]  # relative, with forward slashes
    videos: bool = False
    left_out: dict[str, int] = field(default_factory=dict, compare=False)  # how many files, for each reason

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


def _is_media(folder: Path, name: str) -> bool:
    if name.lower().endswith(".ts"):  # an MPEG transport stream, unless it is TypeScript's text
        with open(folder / name, "rb") as file:
            return b"\0" in file.read(1024)
    return name.lower().endswith(IMAGES + VIDEOS + UNREADABLE)


def _is_system(folder: Path, name: str) -> bool:
    if name.lower() == "trash":  # as Linux desktops lay it out
        return (folder / name / "files").is_dir() and (folder / name / "info").is_dir()
    return name[0] == "." or SYSTEM_FOLDER.fullmatch(name) is not None


def _list(folder: Path) -> tuple[list[str], list[str], list[str], list[str]]:
    """A folder's pictures and videos, its subfolders, its other files, and its hidden or system folders."""
    files, folders, others, system = [], [], [], []
    with os.scandir(folder) as found:
        for entry in found:
            name = entry.name
            if entry.is_dir():
                if _is_system(folder, name):
                    system.append(name)
                else:
                    folders.append(name)
            elif name[0] != "." and (name.endswith(IMAGES) or _is_media(folder, name)):
                files.append(name)
            else:
                others.append(name)
    return natural_order(files), natural_order(folders), others, system


def subfolders(folder: Path) -> list[str]:
    """In natural order, and without hidden or system ones."""
    return _list(folder)[1]


def find(folder: Path, name: str) -> Path | None:
    """The subfolder or table `name` of `folder`, in any letter case."""
    if (folder / name).exists():
        return folder / name
    others = _beside_the_images(folder.absolute(), folder.stat().st_mtime_ns)
    return next((folder / other for other in others if other.lower() == name.lower()), None)


@lru_cache(maxsize=8)
def _beside_the_images(folder: Path, changed: int) -> list[str]:
    """The names that are not images. They are cached until the folder changes, since a large one is slow to list."""
    return sorted(name for name in os.listdir(folder) if not name.endswith(IMAGES))


def require_folder(path: Path) -> None:
    if not path.is_dir():
        raise UserError(f"{path} is not a folder" if path.exists() else f"there is no folder {path}")


@dataclass
class Inventory:
    """What a folder holds. Narrowing it down counts each file that is left out."""

    root: Path
    tree: Tree = field(default_factory=dict)  # the folders that hold pictures or videos, in order
    others: Tree = field(default_factory=dict)  # every folder, with its other files
    left_out: Counter[str] = field(default_factory=Counter)

    def names(self) -> list[str]:
        return [folder + name for folder, names in self.tree.items() for name in names]

    def leave_out(self, folder: str, reason: str) -> None:
        self.left_out[reason] += len(self.tree.pop(folder))

    def keep_matching(self, pattern: str | None) -> None:
        """`pattern` picks by name, or by path if it has a slash."""
        if not pattern:
            return
        matches = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
        for folder, names in self.tree.items():
            start = folder if "/" in pattern else ""
            self.tree[folder] = [name for name in names if matches(start + name)]
            if count := len(names) - len(self.tree[folder]):
                self.left_out[f"not matched by --pattern '{pattern}'"] += count
        self.tree = {folder: names for folder, names in self.tree.items() if names}

    def leave_out_companions(self, pattern: str | None) -> None:
        if pattern != "*":
            self.tree, counts = without_companions(self.root, self.tree)
            self.left_out.update(counts)

    def require_files(self, pattern: str | None) -> None:
        if not self.tree:
            wanted = f" that match {pattern}" if pattern else ""
            found = "".join(f". Left out: {count:,} {reason}" for reason, count in self.left_out.items())
            raise UserError(f"{self.root} holds no images or videos{wanted}{found}")


def find_files(root: Path, skip: tuple[str, ...] = ()) -> Inventory:
    """Everything under `root`, except its own subfolders `skip`: a folder's files come before its subfolders'."""
    require_folder(root)
    inventory = Inventory(root)
    system_folders: list[str] = []

    def visit(folder: str, above: tuple[tuple[int, int], ...]) -> None:
        path = root / folder
        status = path.stat()
        if (identity := (status.st_dev, status.st_ino)) in above and path.is_symlink():
            raise UserError(f"{path} is a link to a folder that holds it: remove the link")
        files, folders, others, system = _list(path)
        if "schedule.csv" in others and "config.json" in others:
            return  # a run folder kept beside the data, whose preview.png is no frame
        if files:
            inventory.tree[folder] = files
        inventory.others[folder] = others
        system_folders.extend(folder + name for name in sorted(system))
        for name in folders:
            if folder or name.lower() not in skip:
                visit(f"{folder}{name}/", (*above, identity))

    visit("", ())
    inventory.left_out.update(_count_in_system_folders(root, system_folders) | _count_unread(inventory.others))
    return inventory


def _count_in_system_folders(root: Path, folders: list[str]) -> dict[str, int]:
    count, seen, example = 0, 0, ""
    for folder in folders:
        for _, _, names in os.walk(root / folder):
            count += sum(name.lower().endswith(IMAGES + VIDEOS + UNREADABLE) for name in names)
            seen += 1 + len(names)
            if count and not example:
                example = f"in recycle bins, snapshots or hidden folders, such as {folder}/"
            if seen > MAX_COUNTED:
                return {f"or more {example}": count} if count else {}
    return {example: count} if count else {}


def _count_unread(others: Tree) -> dict[str, int]:
    """Hidden pictures, and files of unknown kinds, which may be pictures or videos."""
    hidden, endings = 0, Counter[str]()
    for names in others.values():
        hidden += sum(name.lower().endswith(IMAGES + VIDEOS) for name in names if name[0] == ".")
        endings.update(name.rpartition(".")[2].lower() for name in names if name[0] != "." and "." in name)
    unknown = {ending: count for ending, count in sorted(endings.items()) if not NOT_PICTURES.fullmatch(ending)}
    commonest = ", ".join(f".{ending}" for ending, _ in Counter(unknown).most_common(5))
    counts = {"hidden files": hidden, f"of kinds that are not read ({commonest})": sum(unknown.values())}
    return {reason: count for reason, count in counts.items() if count}


def list_media(root: Path) -> list[str]:
    """Every picture and video under `root`: a folder's own files, then its subfolders'."""
    return find_files(root).names()


def _format_1_tree(root: Path) -> Tree:
    """What runs of format 1 saw: fewer kinds of video, recycle bins, and no between/ or lightings/ at any depth."""
    tree = {}
    for path, folders, files in os.walk(root, followlinks=True):
        if "schedule.csv" in files and "config.json" in files:
            folders[:], files = [], []
        visible = [name for name in folders if name[0] != "." and name not in ("__MACOSX", "@eaDir")]
        folders[:] = [name for name in natural_order(visible) if name.lower() not in NOT_RECORDINGS]
        if files := [n for n in files if n[0] != "." and n.lower().endswith(IMAGES + FORMAT_1_VIDEOS + UNREADABLE)]:
            tree["".join(f"{name}/" for name in Path(path).relative_to(root).parts)] = natural_order(files)
    return tree


def refuse_unreadable(root: Path, names: list[str]) -> None:
    for name in names:
        if name.lower().endswith(UNREADABLE):
            raise UserError(f"{root / name} is in a format that cannot be read: export the pictures as JPEG or PNG")


def _keep_training_split(inventory: Inventory, splits: dict[str, str], pattern: str | None) -> None:
    """Leave out all but the training split and the folders that a path pattern names."""
    root, has_train = inventory.root, "train" in splits.values()
    parents = {folder[: -len(parts(folder)[-1]) - 1] for folder in splits}
    above_splits = {above for parent in parents for above in folders_down_to(parent)}
    in_splits = sum(len(names) for folder, names in inventory.tree.items() if split_of(folder, splits))
    elsewhere: Tree = {}
    for folder in list(inventory.tree):
        if split := split_of(folder, splits):
            name = parts(split)[-1]
            if splits[split] != "train" and not names_a_folder(pattern, [name]):
                inventory.leave_out(folder, f"in {name}/, which is held out for testing")
        elif has_train:
            own = [parts(above)[-1] for above in folders_down_to(folder) if above not in above_splits]
            if not names_a_folder(pattern, own[:1]):
                if parents.isdisjoint(["", *folders_down_to(folder)]):
                    elsewhere[folder] = inventory.tree[folder]
                inventory.leave_out(folder, "outside the training split")
    example = next(iter(splits))
    if sum(map(len, elsewhere.values())) > in_splits:
        raise UserError(
            f"{root} has split folders such as {example}, but most of its files lie elsewhere, as in "
            f"{root / next(iter(elsewhere))}: give one folder as --data, or name folders as in --pattern '{example}*'"
        )
    if not inventory.tree and not has_train:
        raise UserError(
            f"{root} holds only {example}, which is named as a test split. To train on it, give --data {root / example}"
        )


def _refuse_misplaced_parts(inventory: Inventory) -> None:
    """A deeper between/ or lightings/ is an ordinary folder, unless it repeats the names of the frames beside it."""
    for folder, names in inventory.tree.items():
        if found := re.fullmatch(r"(.+/)(between/|lightings/[^/]+/)(.*)", folder, re.IGNORECASE):
            parent, part, rest = found.groups()
            if not set(names).isdisjoint(inventory.tree.get(parent + rest, ())):
                raise UserError(
                    f"{inventory.root / folder} belongs directly under the data folder: move it to "
                    f"{inventory.root / part / parent / rest}, or give --data {inventory.root / parent}"
                )


def scan(root: Path, pattern: str | None = None, format_1: bool = False) -> Listing:
    """The base frames or the videos of a data folder. `pattern` picks by name, or by path if it has a slash.

    `format_1` lists the files that a run of that format began with.
    """
    require_folder(root)
    inventory = Inventory(root, _format_1_tree(root)) if format_1 else find_files(root, NOT_RECORDINGS)
    splits = split_folders(inventory.tree)
    inventory.keep_matching(pattern)
    if not format_1:
        if splits and inventory.tree:
            _keep_training_split(inventory, splits, pattern)
        _refuse_misplaced_parts(inventory)
        inventory.leave_out_companions(pattern)
    inventory.require_files(pattern)
    names = inventory.names()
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
    return Listing(root, names, bool(videos), dict(inventory.left_out))


def _two_kinds(names: list[str]) -> tuple[str, str] | None:
    """One file of each kind, if the frames are mixed with depth maps or with a second series of the same numbers."""
    depth = [name for name in names if "depth" in name.lower()] if "depth" in "/".join(names).lower() else []
    if 0 < len(depth) < len(names):
        return next(name for name in names if "depth" not in name.lower()), depth[0]
    folder = names[0].rpartition("/")[0]
    files = list(takewhile(lambda name: name.rpartition("/")[0] == folder, names)) if folder else names
    series = Counter("\0".join(files).translate(str.maketrans("", "", "0123456789")).split("\0"))
    if len(series) == 1 or sum(count >= 3 for count in series.values()) > 8:
        return None  # the names differ in their numbers alone, or in so many words that these name what is shown
    first: dict[tuple[str, ...], str] = {}
    twins = []
    for name in files:
        folder, _, file = name.rpartition("/")
        if (digits := re.findall(r"\d+", file)) and first.setdefault((folder, *digits), name) != name:
            twins.append((first[folder, *digits], name))
    return twins[0] if len(twins) >= 3 else None


def lighting_names(root: Path) -> list[str]:
    folder = find(root, "lightings")
    names = subfolders(folder) if folder else []
    if "default" in names:
        raise UserError(f"{folder}/default: the base frames are the default lighting, so rename this folder")
    return names


def alongside(base: Listing, folder: Path, names: list[str]) -> Listing:
    """The frames in `folder` that go with the base frames `names`."""
    if base.videos:
        raise UserError(f"{folder} goes with a folder of frames, but {base.root} holds videos")
    present = set(list_media(folder))
    if missing := [name for name in names if name not in present]:
        raise UserError(f"{folder / missing[0]} is missing ({len(missing):,} in all): it needs the base frames' names")
    return Listing(folder, names)
