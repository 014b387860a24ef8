"""Labelled sets for evaluation, recognised by their layout. Train and test share one class index."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import house
from disk import read_json
from messages import UserError, say
from sources import VIDEOS, entries, find, refuse_unreadable, require_folder, walk
from tables import file_key, read_lines, read_table

Examples = list[tuple[str, str]]  # (file under the root, class)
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

    def describe(self) -> dict:
        examples = (self.train, self.test)
        sizes = [os.path.getsize(f"{self.root}/{name.split('//')[0]}") for each in examples for name, _ in each]
        fingerprint = hashlib.sha256(repr((examples, sizes, self.clip, self.stride)).encode()).hexdigest()[:16]
        return {"name": self.name, "layout": self.layout, "fingerprint": fingerprint, "classes": len(self.classes)}


def house_task(name: str, preset: str, image_size: int, labels: str = "category", split: str | None = None) -> Task:
    smoke = preset == "smoke"
    if name == "clips":
        size = image_size + image_size % 2
        return toybox(
            house.clips(size, instances=3, frames=8) if smoke else house.clips(size), name, True, labels, split
        )
    render = house.objects if name == "objects" else house.cues
    root = render(image_size, instances=6, views=4) if smoke else render(max(image_size, 64))
    return replace(class_folders(root, name), layout="house", whole=True)


def open_task(root: Path, clips: bool = False, labels: str = "category", split: str | None = None) -> Task:
    """`clips`, `labels` and `split` choose among Toybox's tasks."""
    require_folder(root)
    name = root.resolve().name
    near = [root, *(root / folder for folder in entries(root)[1][:20])]
    if any(folder.lower().endswith("_pivothead") for place in near for folder in entries(place)[1][:5]):
        return toybox(root, name, clips, labels, split)
    if labels != "category" or split:
        raise UserError(f"--labels and --split choose among Toybox's tasks, and {root} is not laid out as Toybox")

    def locate(*files: str) -> Path | None:
        found = (place / file for place in near for file in files)
        return next((path for path in found if path.is_file()), None)

    if lists := locate("trainlist01.txt", "testlist01.txt"):
        return ucf101(root, name, lists.parent)
    if lists := locate("validation.json", "something-something-v2-validation.json"):
        return ssv2(root, name, lists)
    return cifar10(root, name, batch) if (batch := locate("test_batch.bin")) else class_folders(root, name)


def by_class(root: Path, folder: Path) -> Examples:
    """Every picture or video under each subfolder of `folder`, labelled by that subfolder."""
    loose, classes = entries(folder)
    if loose and (folder != root or not classes):
        raise UserError(
            f"{folder} holds files such as {loose[0]} outside any class folder: put each class in a folder of its "
            "own. A flat ImageNet val/ needs LOC_val_solution.csv beside it"
        )
    examples = []
    for label in classes:
        prefix, names = (folder / label).relative_to(root).as_posix(), list(walk(folder / label))
        if not names:
            raise UserError(f"the class folder {folder / label} holds no images or videos: fill or remove it")
        refuse_unreadable(folder / label, names)
        examples += [(f"{prefix}/{name}", label) for name in names]
    return examples


def class_folders(root: Path, name: str) -> Task:
    """train/ and val/ with a folder a class, Kaggle's ImageNet, or class folders alone, which are split at random."""
    base = root / "ILSVRC/Data/CLS-LOC" if (root / "ILSVRC/Data/CLS-LOC").is_dir() else root
    train_folder = find(base, "train")
    test_folder = next(filter(None, (find(base, each) for each in ("val", "valid", "validation", "test"))), None)
    if not train_folder and not test_folder:
        layout, (train, test) = "class folders, a random third held out", random_third(by_class(root, root))
    elif not train_folder or not test_folder:
        raise UserError(
            f"{base} needs both train/ and val/, but has only {(train_folder or test_folder or base).name}/"
        )
    elif (table := find(root, "LOC_val_solution.csv")) and not entries(test_folder)[1]:
        layout, train, test = "Kaggle's ImageNet", by_class(root, train_folder), kaggle_val(root, test_folder, table)
    else:
        layout, train, test = "class folders", by_class(root, train_folder), by_class(root, test_folder)
        if odd := {label for _, label in train} ^ {label for _, label in test}:
            raise UserError(f"{train_folder} and {test_folder} must have the same classes, but only one has {min(odd)}")
    kinds = {file.lower().endswith(VIDEOS) for file, _ in train + test}
    if len(kinds) > 1:
        raise UserError(f"{root} holds both images and videos: keep one kind")
    return Task(name, layout, root, train, test, clip=UCF101_CLIP if True in kinds else None)


def kaggle_val(root: Path, folder: Path, table: Path) -> Examples:
    label_of: dict[str, str] = {}
    for line, (image, boxes) in read_table(table, ["ImageId", "PredictionString"]):
        key = Path(file_key(image)).stem
        if key in label_of or not boxes:
            raise UserError(f"{table}, line {line}: {image} " + ("already has a row" if boxes else "has no class"))
        label_of[key] = boxes.split()[0].lower()
    files = {Path(file_key(file)).stem: file for file in entries(folder)[0]}
    for odd in sorted(files.keys() ^ label_of.keys()):
        raise UserError(f"{table} has no row for {files[odd]}" if odd in files else f"{folder} lacks {odd}, of {table}")
    return [((folder / file).relative_to(root).as_posix(), label_of[key]) for key, file in files.items()]


def shuffled_by_class(examples: Examples) -> Iterable[Examples]:
    classes = defaultdict(list)
    for i in np.random.default_rng(0).permutation(len(examples)):
        classes[examples[i][1]].append(examples[i])
    return classes.values()


def random_third(examples: Examples) -> tuple[Examples, Examples]:
    """Hold out 33% of each class, the same for every run."""
    test = {example for each in shuffled_by_class(examples) for example in each[: round(0.33 * len(each))]}
    return [example for example in examples if example not in test], [each for each in examples if each in test]


def toybox(root: Path, name: str, clips: bool, labels: str, split: str | None) -> Task:
    """As images (section 5.3 of the main paper), or as clips (the video study)."""
    examples, instance, unnamed = [], {}, []
    for file in walk(root):
        # A few files are misnamed, so the object is read from the folder's name.
        of_object = re.fullmatch(r"([a-z]+)_(\d+)_pivothead", Path(file).parent.name.lower())
        if of_object and file.lower().endswith(VIDEOS):
            found = TRANSFORMATION.search(Path(file).stem.lower())
            if found is None:
                unnamed.append(file)
            elif clips or found[0] != "absent":
                examples.append((file, of_object[1] if labels == "category" else found[0]))
                instance[file] = int(of_object[2])
    if unnamed:
        say(f"note: {len(unnamed)} videos name no transformation and are left out: {', '.join(unnamed[:5])}")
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

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = {Path(file_key(file)).stem: file for file in walk(root) if file.lower().endswith(VIDEOS)}

    def get(self, name: str, where: str) -> str:
        if (file := self.files.get(Path(file_key(name)).stem)) is None:
            raise UserError(f"{where}: the video {name} is nowhere under {self.root}")
        return file


def ucf101(root: Path, name: str, lists: Path) -> Task:
    """Split 1. A video's class is in its name, so the lists' numbers, which only one has, are not needed."""
    videos, splits = Videos(root), []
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


def ssv2(root: Path, name: str, validation: Path) -> Task:
    """A random 1,000 videos a class from train, and 100 from validation."""
    videos, splits = Videos(root), []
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
    if len(records) % CIFAR_RECORD:
        raise UserError(f"{batch} is not whole: its size is no multiple of {CIFAR_RECORD} bytes")
    file = batch.relative_to(root).as_posix()
    examples = [(f"{file}//{row}", str(label)) for row, label in enumerate(records[::CIFAR_RECORD])]
    return Task(name, "CIFAR-10", root, *random_third(examples), whole=True)
