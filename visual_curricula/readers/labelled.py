"""Labelled sets for evaluation, recognised by their layout. Train and test share one class index."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from visual_curricula.machine.disk import read_json
from visual_curricula.machine.messages import UserError
from visual_curricula.readers.companions import Tree
from visual_curricula.readers.folders import IMAGES, VIDEOS, Contents, entries, find, gather, refuse_unreadable, walk
from visual_curricula.readers.holdout import (
    Classes,
    Examples,
    examples_of,
    held_out_third,
    random_third,
    refuse_shared_sources,
    shuffled_by_class,
)
from visual_curricula.readers.splits import PLAINLY_TEST, lineage, parts, read_name, split_folders, split_of
from visual_curricula.readers.tables import file_key, read_lines, read_table

TRANSFORMATION = re.compile(r"absent|present|hodgepodge|r[xyz](?:plus|minus)|(?<![a-z])t[xyz](?![a-z])")
CIFAR_RECORD = 3073  # a label, then three planes of 32 x 32

# The video study's ten classes of Something-Something v2. An underscore stands for "something".
SSV2_CLASSES = {
    "dropping": "_ falling like a rock; _ falling like a feather or paper; throwing _; throwing _ onto a surface; "
    "throwing _ in the air and letting it fall",
    "moving right to left": "pushing _ from right to left; pulling _ from right to left",
    "moving left to right": "pushing _ from left to right; pulling _ from left to right",
    "picking up": "picking _ up; lifting _ up completely without letting it drop down; moving _ up; "
    "lifting _ with _ on it; taking _ from somewhere; taking one of many similar things on the table; "
    "taking _ out of _",
    "putting": "putting _ next to _; putting _ onto _; putting _ on a surface; "
    "putting _ similar to other things that are already on the table; putting _ behind _; "
    "putting _, _ and _ on the table; putting _ and _ on the table; "
    "putting _ on a flat surface without letting it roll; "
    "putting _ that can't roll onto a slanted surface, so it stays where it is",
    "pouring": "pouring _ into _; pouring _ onto _; pouring _ out of _; pouring _ into _ until it overflows; "
    "trying to pour _ into _, but missing so it spills next to it",
    "poking": "poking _ so that it falls over; poking _ so lightly that it doesn't or almost doesn't move; "
    "poking a stack of _ so the stack collapses; poking a stack of _ without the stack collapsing",
    "tearing": "tearing _ into two pieces; tearing _ just a little bit",
    "holding": "holding _; holding _ in front of _",
    "showing": "showing _ on top of _; showing _ behind _; showing _ next to _",
}
SSV2_TEMPLATES = {
    template.replace("_", "something"): name for name, all in SSV2_CLASSES.items() for template in all.split("; ")
}


@dataclass(frozen=True)
class ClipRule:
    """Where a benchmark's one clip a video lies."""

    fps: tuple[float, float]  # for VideoMAE, and for the two-frame models
    start: float = 0.0  # as a share of the video
    overrun_to_zero: bool = False  # a clip that would overrun starts at 0, and not just early enough


SSV2_CLIP, UCF101_CLIP, TOYBOX_CLIP = ClipRule((6, 1), 1 / 4, True), ClipRule((10, 3)), ClipRule((5, 2), 1 / 5)


@dataclass(frozen=True)
class Task:
    name: str
    layout: str
    root: Path
    train: Examples
    test: Examples
    clip: ClipRule | None = None  # each file gives one clip;
    stride: int = 0  # or else each file is a video that gives every stride-th frame; or else it is an image
    whole: bool = False  # the images are framed already, so no margin is cropped
    left_out: dict[str, int] = field(default_factory=dict, compare=False)  # how many files, for each reason

    def __post_init__(self) -> None:
        if len(self.classes) < 2 or not self.test:
            raise UserError(
                f"{self.root}, read as {self.layout}, gives {len(self.classes)} training class(es) and "
                f"{len(self.test)} test examples: a probe needs two classes and a test set"
            )
        if unknown := sorted({label for _, label in self.test} - set(self.classes)):
            raise UserError(f"{self.root}: the test class {unknown[0]} is not among the training classes")
        if both := {name for name, _ in self.train} & {name for name, _ in self.test}:
            raise UserError(f"{self.root}: {min(both)} is in both the training and the test set")

    @property
    def classes(self) -> list[str]:
        """In plain sorted order, which for ImageNet's folders is the usual class index."""
        return sorted({label for _, label in self.train})


def open_task(
    root: Path, clips: bool = False, labels: str = "category", split: str | None = None, pattern: str | None = None
) -> Task:
    """`clips`, `labels` and `split` choose among Toybox's tasks. `pattern` picks files as it does for `scan`."""
    contents, name = gather(root), root.resolve().name

    def locate(*files: str, depth: int = 1) -> Path | None:
        near = sorted((folder for folder in contents.others if folder.count("/") <= depth), key=lambda f: f.count("/"))
        return next((root / f / file for f in near for file in files if file in contents.others[f]), None)

    if any(folder.lower().endswith("_pivothead/") and folder.count("/") <= 2 for folder in contents.others):
        contents.keep_matching(pattern)
        task = toybox(root, name, clips, labels, split, contents)
    elif labels != "category" or split:
        raise UserError(f"--labels and --split choose among Toybox's tasks, and {root} is not laid out as Toybox")
    elif lists := locate("trainlist01.txt", "testlist01.txt", depth=2):
        contents.keep_matching(pattern)
        task = ucf101(root, name, lists.parent, contents)
    elif lists := locate("validation.json", "something-something-v2-validation.json"):
        contents.keep_matching(pattern)
        task = ssv2(root, name, lists, contents)
    elif batch := locate("test_batch.bin"):
        if pattern:
            raise UserError(f"--pattern picks among files, but CIFAR-10's images are all in {batch}: remove the flag")
        return cifar10(root, name, batch)
    elif len(contents.tree) < 2 and (other := locate("test_batch", "cifar-10-python.tar.gz")):
        raise UserError(
            f"{other} is of CIFAR-10's Python version, whose pickles could run code when opened: download and unpack "
            "the binary version (cifar-10-binary.tar.gz), which has test_batch.bin"
        )
    elif len(contents.tree) < 2 and (other := locate("test.bin", "meta", "cifar-100-python.tar.gz")):
        raise UserError(
            f"{other} looks like CIFAR-100, which is not read. Of CIFAR, only CIFAR-10's binary version "
            "(test_batch.bin) is: save any other as pictures in train/ and test/, with a folder a class"
        )
    else:
        task = class_folders(root, name, pattern, contents)
    if unused := sum(map(len, contents.tree.values())) - len(task.train) - len(task.test):
        contents.left_out[f"not used by the task on {task.layout}"] = unused
    return replace(task, left_out=dict(contents.left_out))


def by_class(root: Path, folder: Path) -> Examples:
    """Every picture or video under each subfolder of `folder`, labelled by that subfolder."""
    start = folder.relative_to(root)
    return [((start / label / name).as_posix(), label) for label in entries(folder)[1] for name in walk(folder / label)]


def _unlabelled(folder: Path, names: list[str]) -> UserError:
    return UserError(
        f"{folder} holds files such as {names[0]} outside any class folder: put each class in a folder of its own. "
        "A flat val/ needs LOC_val_solution.csv beside it, or val_annotations.txt in it. If the test images have "
        "no labels, give the training folder as --data"
    )


def _classes(contents: Contents, tree: Tree, splits: dict[str, str]) -> tuple[Classes, set[str]]:
    """The classes and their folders. They are at the first level, other than a split's, that has several names."""
    root = contents.root
    levels = {folder: [above for above in lineage(folder) if above not in splits] for folder in tree}
    level = 0
    while len({parts(above[level])[-1] for above in levels.values() if len(above) > level}) == 1 and any(
        len(above) > level + 1 for above in levels.values()
    ):
        level += 1
    classes: Classes = defaultdict(dict)
    for folder, above in levels.items():
        if len(above) > level:
            classes[parts(above[level])[-1]][folder] = tree[folder]
        elif splits or len(tree) == 1:
            raise _unlabelled(root / folder, tree[folder])
        else:
            contents.leave_out(folder, "outside any class folder")
    return classes, {above[level] for above in levels.values() if len(above) > level}


def _refuse_empty_classes(contents: Contents, class_paths: set[str], filled: set[str]) -> None:
    parents = {("", *lineage(folder))[-2] for folder in class_paths}
    for folder in contents.others:
        if folder and folder not in filled and ("", *lineage(folder))[-2] in parents:
            raise UserError(f"the class folder {contents.root / folder} holds no images or videos: fill or remove it")


def _refuse_half_a_split(root: Path, classes: Classes, class_paths: set[str]) -> None:
    """train/ may be a class, but not as the only folder, or as the only one that has folders inside."""
    for path in class_paths:
        for above in lineage(path):
            name = parts(above)[-1]
            only_nested = above == path and [label for label, tree in classes.items() if len(tree) > 1] == [name]
            if read_name(name) == ("train", ()) and (above != path or only_nested):
                raise UserError(
                    f"{root} needs both train/ and val/, but has only {above}. To hold out a third of that, give "
                    f"--data {root / above}"
                )


def class_folders(root: Path, name: str, pattern: str | None = None, contents: Contents | None = None) -> Task:
    """Split folders with a folder a class or a table of labels, or class folders alone, with a third held out."""
    contents = contents or gather(root)
    splits = split_folders(contents.tree)
    filled = {above for folder in contents.tree for above in lineage(folder)}
    contents.keep_matching(pattern)
    sides = _two_sides(contents, splits) if splits else {}
    contents.leave_out_companions(pattern)
    contents.require_files(pattern)
    others = [file for file in contents.names() if not file.endswith(IMAGES)]
    refuse_unreadable(root, others)
    videos = sum(file.lower().endswith(VIDEOS) for file in others)
    if 0 < videos < sum(map(len, contents.tree.values())):
        raise UserError(f"{root} holds both images and videos: pick one kind, as in --pattern '*.jpg'")

    trained = {folder: names for folder, names in contents.tree.items() if sides.get(folder, "train") == "train"}
    tested = {folder: names for folder, names in contents.tree.items() if folder not in trained}
    if splits and not (trained and tested):
        raise UserError(f"{root} needs files in both train/ and val/: give a --pattern that matches some in each")
    classes, class_paths = _classes(contents, trained, splits)
    if not pattern:
        _refuse_empty_classes(contents, class_paths, filled)
    if not splits:
        _refuse_half_a_split(root, classes, class_paths)
        how, train, test = held_out_third(root, classes, min(class_paths).count("/") - 1)
        layout = f"class folders, {how}"
    elif listed := _listed_test(contents, tested, classes, pattern):
        train, (layout, test) = examples_of(classes), listed
    elif len(tested) == 1 and classes.keys().isdisjoint(parts(flat := next(iter(tested)))):
        raise _unlabelled(root / flat, tested[flat])
    else:
        test_classes = _classes(contents, tested, splits)[0]
        if odd := classes.keys() ^ test_classes.keys():
            both = " and ".join(str(root / (split_of(next(iter(side)), splits) or "")) for side in (trained, tested))
            raise UserError(f"{both} must have the same classes, but only one has {min(odd)}")
        _refuse_two_levels_of_classes(root, classes, test_classes, class_paths, splits)
        refuse_shared_sources(root, classes, test_classes)
        layout, train, test = "class folders", examples_of(classes), examples_of(test_classes)
    return Task(name, layout, root, train, test, clip=UCF101_CLIP if videos else None)


def _two_sides(contents: Contents, splits: dict[str, str]) -> dict[str, str]:
    """Keep the training split and one held-out split, val/ if there is one. Returns each kept folder's role."""
    roles = set(splits.values())
    if "train" not in roles:
        raise UserError(f"{contents.root} needs both train/ and val/, but has only {next(iter(splits))}")
    held = [parts(folder)[-1] for folder, role in splits.items() if role == ("val" if "val" in roles else "test")]
    chosen, sides = min(held, key=lambda name: (not PLAINLY_TEST.fullmatch(name), len(name))).lower(), {}
    for folder in list(contents.tree):
        split = split_of(folder, splits)
        if split is None:
            contents.leave_out(folder, "outside the split folders")
        elif splits[split] == "train" or parts(split)[-1].lower() == chosen:
            sides[folder] = splits[split]
        else:
            contents.leave_out(folder, f"in {parts(split)[-1]}/, since {chosen}/ is the test set")
    return sides


def _refuse_two_levels_of_classes(
    root: Path, train: Classes, test: Classes, class_paths: set[str], splits: dict[str, str]
) -> None:
    """a/train/cat with a/val/cat may be the class a, or the class cat of one of several datasets."""
    for path in sorted(class_paths):
        label = parts(path)[-1]
        inner = [{parts(folder)[-1] for folder in side[label] if folder not in splits} for side in (train, test)]
        counted_from_one = all(re.fullmatch(r"\D*\d{1,4}", name) for name in inner[0])
        if not split_of(path, splits) and len(inner[0]) > 1 and inner[0] == inner[1] and not counted_from_one:
            raise UserError(
                f"{root} has folders both above and below its splits that could be the classes, such as {label} and "
                f"{min(inner[0])}: give one dataset, as in --data {root / path}"
            )


def _listed_test(contents: Contents, tree: Tree, classes: Classes, pattern: str | None) -> tuple[str, Examples] | None:
    """The layout and the examples of a flat test folder whose labels are in a table."""
    root, folder = contents.root, next(iter(tree))
    if len(tree) > 1:
        return None
    above = [root / each for each in ("", *lineage(folder)) if contents.others[each]]
    if table := next(filter(None, (find(each, "LOC_val_solution.csv") for each in above)), None):
        layout, rows = "Kaggle's ImageNet", list(read_table(table, ["ImageId", "PredictionString"]))
    elif table := next(filter(None, (find(each, "val_annotations.txt") for each in above)), None):
        layout, rows = "Tiny ImageNet", []
        for line, text in enumerate(read_lines(table), 1):
            image, *rest = re.findall(r'[^\s,;|"]+', text) or [""]
            if image.lower().endswith(IMAGES):
                rows.append((line, [image, " ".join(rest)]))
    else:
        return None
    spelling, label_of = {label.lower(): label for label in classes}, {}
    for line, (image, cells) in rows:
        key = Path(file_key(image)).stem
        if key in label_of or not cells:
            raise UserError(f"{table}, line {line}: {image} " + ("already has a row" if cells else "has no class"))
        if (label := cells.split()[0].lower()) not in spelling:
            raise UserError(f"{table}, line {line}: the class {label} is not among the training classes")
        label_of[key] = spelling[label]
    files = {file_key(file).rpartition(".")[0]: file for file in tree[folder]}
    if unlisted := files.keys() - label_of.keys():
        raise UserError(f"{table} has no row for {files[min(unlisted)]}: add one, with the name and then the class")
    if not pattern and (absent := label_of.keys() - files.keys()):
        raise UserError(f"{root / folder} lacks {min(absent)}, of {table}")
    return layout, [(folder + file, label_of[key]) for key, file in files.items()]


def toybox(
    root: Path, name: str, clips: bool, labels: str, split: str | None, contents: Contents | None = None
) -> Task:
    """As images (section 5.3 of the main paper), or as clips (the video study)."""
    examples, instance = [], {}
    for file in (contents or gather(root)).names():
        # A few files are misnamed, so the object is read from the folder's name.
        of_object = re.fullmatch(r"([a-z]+)_(\d+)_pivothead", Path(file).parent.name.lower())
        if of_object and file.lower().endswith(VIDEOS):
            found = TRANSFORMATION.search(Path(file).stem.lower())
            if found and (clips or found[0] != "absent"):
                examples.append((file, of_object[1] if labels == "category" else found[0]))
                instance[file] = int(of_object[2])
    if (split or ("objects" if labels == "category" else "random")) == "random":
        train, test = random_third(examples)
    else:
        count = max(instance.values(), default=0)
        last_trained = count - count // 3 if clips else 27
        train = [example for example in examples if instance[example[0]] <= last_trained]
        test = [example for example in examples if instance[example[0]] > last_trained]
    if not clips:
        return Task(name, "Toybox", root, train, test, stride=5)
    return Task("-".join(filter(None, (name, labels, split))), "Toybox clips", root, train, test, clip=TOYBOX_CLIP)


class Videos:
    """The videos under a folder, by name without the ending, wherever they were unpacked."""

    def __init__(self, contents: Contents) -> None:
        self.root = contents.root
        self.files = {Path(file_key(file)).stem: file for file in contents.names() if file.lower().endswith(VIDEOS)}

    def get(self, name: str, where: str) -> str:
        if (file := self.files.get(Path(file_key(name)).stem)) is None:
            raise UserError(f"{where}: the video {name} is nowhere under {self.root}")
        return file


def ucf101(root: Path, name: str, lists: Path, contents: Contents | None = None) -> Task:
    """Split 1. A video's class is in its name, so the lists' numbers, which only one has, are not needed."""
    videos, splits = Videos(contents or gather(root)), []
    for path in (lists / "trainlist01.txt", lists / "testlist01.txt"):
        examples: dict[str, str] = {}
        for line, text in enumerate(read_lines(path), 1):
            if found := re.search(r"v_([a-z]+)_g\d+_c\d+", text.lower()):
                file = videos.get(found[0], f"{path}, line {line}")
                if file in examples:
                    raise UserError(f"{path}, line {line}: {file} is listed twice")
                examples[file] = found[1]
            elif examples and re.search(r"\w", text):
                raise UserError(f"{path}, line {line}: expected a name like Archery/v_Archery_g08_c01.avi")
        splits.append(sorted(examples.items()))
    return Task(name, "UCF101", root, splits[0], splits[1], clip=UCF101_CLIP)


def ssv2_class(template: str) -> str | None:
    return SSV2_TEMPLATES.get(re.sub(r"[][]", "", template).lower())


def ssv2(root: Path, name: str, validation: Path, contents: Contents | None = None) -> Task:
    """A random 1,000 videos a class from train, and 100 from validation."""
    videos, splits = Videos(contents or gather(root)), []
    for path, most in ((validation.with_name(validation.name.replace("validation", "train")), 1000), (validation, 100)):
        try:
            rows = sorted((str(row["id"]), ssv2_class(row["template"]) or "") for row in read_json(path))
        except (KeyError, TypeError):
            raise UserError(f"{path} must be a list of rows, each with an id and a template") from None
        for video, count in Counter(video for video, _ in rows).most_common(1):
            if count > 1:
                raise UserError(f"{path}: the id {video} has {count} rows")
        chosen = (row for each in shuffled_by_class([row for row in rows if row[1]]) for row in each[:most])
        splits.append(sorted((videos.get(video, str(path)), label) for video, label in chosen))
    return Task(name, "Something-Something v2", root, splits[0], splits[1], clip=SSV2_CLIP)


def cifar10(root: Path, name: str, batch: Path) -> Task:
    """The test images of the binary version. An example's name is the file's, two slashes and its row."""
    records = np.fromfile(batch, np.uint8)
    if len(records) % CIFAR_RECORD or (records[::CIFAR_RECORD] > 9).any():
        raise UserError(
            f"{batch} is not whole, or is not CIFAR-10's: it must hold records of {CIFAR_RECORD} bytes, each with a "
            "label from 0 to 9. CIFAR-100 is not read"
        )
    file = batch.relative_to(root).as_posix()
    examples = [(f"{file}//{row}", str(label)) for row, label in enumerate(records[::CIFAR_RECORD])]
    return Task(name, "CIFAR-10", root, *random_third(examples), whole=True)
