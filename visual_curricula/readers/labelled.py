"""Opening a labelled set: recognising its layout, and reading the usual one, which has a folder for each class."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from visual_curricula.machine.messages import UserError
from visual_curricula.readers.benchmark_layouts import UCF101_CLIP, cifar10, ssv2, toybox, ucf101
from visual_curricula.readers.companions import Tree
from visual_curricula.readers.examples import Examples, LabelledSet
from visual_curricula.readers.folders import (
    IMAGES,
    VIDEOS,
    Inventory,
    find,
    find_files,
    list_media,
    refuse_unreadable,
    subfolders,
)
from visual_curricula.readers.holdout import (
    Classes,
    examples_of,
    held_out_third,
    refuse_shared_sources,
)
from visual_curricula.readers.splits import PLAINLY_TEST, folders_down_to, parts, role_in_name, split_folders, split_of
from visual_curricula.readers.tables import file_key, read_lines, read_table


def open_labelled_set(
    root: Path, clips: bool = False, labels: str = "category", split: str | None = None, pattern: str | None = None
) -> LabelledSet:
    """`clips`, `labels` and `split` choose among Toybox's tasks. `pattern` picks files as it does for `scan`."""
    inventory, name = find_files(root), root.resolve().name

    def locate(*files: str, depth: int = 1) -> Path | None:
        near = sorted((folder for folder in inventory.others if folder.count("/") <= depth), key=lambda f: f.count("/"))
        return next((root / f / file for f in near for file in files if file in inventory.others[f]), None)

    if any(folder.lower().endswith("_pivothead/") and folder.count("/") <= 2 for folder in inventory.others):
        inventory.keep_matching(pattern)
        labelled = toybox(root, name, clips, labels, split, inventory)
    elif labels != "category" or split:
        raise UserError(f"--labels and --split choose among Toybox's tasks, and {root} is not laid out as Toybox")
    elif lists := locate("trainlist01.txt", "testlist01.txt", depth=2):
        inventory.keep_matching(pattern)
        labelled = ucf101(root, name, lists.parent, inventory)
    elif lists := locate("validation.json", "something-something-v2-validation.json"):
        inventory.keep_matching(pattern)
        labelled = ssv2(root, name, lists, inventory)
    elif batch := locate("test_batch.bin"):
        if pattern:
            raise UserError(f"--pattern picks among files, but CIFAR-10's images are all in {batch}: remove the flag")
        return cifar10(root, name, batch)
    elif len(inventory.tree) < 2 and (other := locate("test_batch", "cifar-10-python.tar.gz")):
        raise UserError(
            f"{other} is of CIFAR-10's Python version, whose pickles could run code when opened: download and unpack "
            "the binary version (cifar-10-binary.tar.gz), which has test_batch.bin"
        )
    elif len(inventory.tree) < 2 and (other := locate("test.bin", "meta", "cifar-100-python.tar.gz")):
        raise UserError(
            f"{other} looks like CIFAR-100, which is not read. Of CIFAR, only CIFAR-10's binary version "
            "(test_batch.bin) is: save any other as pictures in train/ and test/, with a folder a class"
        )
    else:
        labelled = class_folders(root, name, pattern, inventory)
    if unused := sum(map(len, inventory.tree.values())) - len(labelled.train) - len(labelled.test):
        inventory.left_out[f"not used by the task on {labelled.layout}"] = unused
    return replace(labelled, left_out=dict(inventory.left_out))


def by_class(root: Path, folder: Path) -> Examples:
    """Every picture or video under each subfolder of `folder`, labelled by that subfolder."""
    start = folder.relative_to(root)
    return [
        ((start / label / name).as_posix(), label)
        for label in subfolders(folder)
        for name in list_media(folder / label)
    ]


def _unlabelled(folder: Path, names: list[str]) -> UserError:
    return UserError(
        f"{folder} holds files such as {names[0]} outside any class folder: put each class in a folder of its own. "
        "A flat val/ needs LOC_val_solution.csv beside it, or val_annotations.txt in it. If the test images have "
        "no labels, give the training folder as --data"
    )


def _classes(inventory: Inventory, tree: Tree, splits: dict[str, str]) -> tuple[Classes, set[str]]:
    """The classes and their folders. They are at the first level, other than a split's, that has several names."""
    root = inventory.root
    levels = {folder: [above for above in folders_down_to(folder) if above not in splits] for folder in tree}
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
            inventory.leave_out(folder, "outside any class folder")
    return classes, {above[level] for above in levels.values() if len(above) > level}


def _refuse_empty_classes(inventory: Inventory, class_paths: set[str], filled: set[str]) -> None:
    parents = {("", *folders_down_to(folder))[-2] for folder in class_paths}
    for folder in inventory.others:
        if folder and folder not in filled and ("", *folders_down_to(folder))[-2] in parents:
            raise UserError(f"the class folder {inventory.root / folder} holds no images or videos: fill or remove it")


def _refuse_half_a_split(root: Path, classes: Classes, class_paths: set[str]) -> None:
    """train/ may be a class, but not as the only folder, or as the only one that has folders inside."""
    for path in class_paths:
        for above in folders_down_to(path):
            name = parts(above)[-1]
            only_nested = above == path and [label for label, tree in classes.items() if len(tree) > 1] == [name]
            if role_in_name(name) == ("train", ()) and (above != path or only_nested):
                raise UserError(
                    f"{root} needs both train/ and val/, but has only {above}. To hold out a third of that, give "
                    f"--data {root / above}"
                )


def class_folders(root: Path, name: str, pattern: str | None = None, inventory: Inventory | None = None) -> LabelledSet:
    """Split folders with a folder a class or a table of labels, or class folders alone, with a third held out."""
    inventory = inventory or find_files(root)
    splits = split_folders(inventory.tree)
    filled = {above for folder in inventory.tree for above in folders_down_to(folder)}
    inventory.keep_matching(pattern)
    sides = _two_sides(inventory, splits) if splits else {}
    inventory.leave_out_companions(pattern)
    inventory.require_files(pattern)
    others = [file for file in inventory.names() if not file.endswith(IMAGES)]
    refuse_unreadable(root, others)
    videos = sum(file.lower().endswith(VIDEOS) for file in others)
    if 0 < videos < sum(map(len, inventory.tree.values())):
        raise UserError(f"{root} holds both images and videos: pick one kind, as in --pattern '*.jpg'")

    trained = {folder: names for folder, names in inventory.tree.items() if sides.get(folder, "train") == "train"}
    tested = {folder: names for folder, names in inventory.tree.items() if folder not in trained}
    if splits and not (trained and tested):
        raise UserError(f"{root} needs files in both train/ and val/: give a --pattern that matches some in each")
    classes, class_paths = _classes(inventory, trained, splits)
    if not pattern:
        _refuse_empty_classes(inventory, class_paths, filled)
    if not splits:
        _refuse_half_a_split(root, classes, class_paths)
        how, train, test = held_out_third(root, classes, min(class_paths).count("/") - 1)
        layout = f"class folders, {how}"
    elif listed := _listed_test(inventory, tested, classes, pattern):
        train, (layout, test) = examples_of(classes), listed
    elif len(tested) == 1 and classes.keys().isdisjoint(parts(flat := next(iter(tested)))):
        raise _unlabelled(root / flat, tested[flat])
    else:
        test_classes = _classes(inventory, tested, splits)[0]
        if odd := classes.keys() ^ test_classes.keys():
            both = " and ".join(str(root / (split_of(next(iter(side)), splits) or "")) for side in (trained, tested))
            raise UserError(f"{both} must have the same classes, but only one has {min(odd)}")
        _refuse_two_levels_of_classes(root, classes, test_classes, class_paths, splits)
        refuse_shared_sources(root, classes, test_classes)
        layout, train, test = "class folders", examples_of(classes), examples_of(test_classes)
    return LabelledSet(name, layout, root, train, test, clip=UCF101_CLIP if videos else None)


def _two_sides(inventory: Inventory, splits: dict[str, str]) -> dict[str, str]:
    """Keep the training split and one held-out split, val/ if there is one. Returns each kept folder's role."""
    roles = set(splits.values())
    if "train" not in roles:
        raise UserError(f"{inventory.root} needs both train/ and val/, but has only {next(iter(splits))}")
    held = [parts(folder)[-1] for folder, role in splits.items() if role == ("val" if "val" in roles else "test")]
    chosen, sides = min(held, key=lambda name: (not PLAINLY_TEST.fullmatch(name), len(name))).lower(), {}
    for folder in list(inventory.tree):
        split = split_of(folder, splits)
        if split is None:
            inventory.leave_out(folder, "outside the split folders")
        elif splits[split] == "train" or parts(split)[-1].lower() == chosen:
            sides[folder] = splits[split]
        else:
            inventory.leave_out(folder, f"in {parts(split)[-1]}/, since {chosen}/ is the test set")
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


def _listed_test(
    inventory: Inventory, tree: Tree, classes: Classes, pattern: str | None
) -> tuple[str, Examples] | None:
    """The layout and the examples of a flat test folder whose labels are in a table."""
    root, folder = inventory.root, next(iter(tree))
    if len(tree) > 1:
        return None
    above = [root / each for each in ("", *folders_down_to(folder)) if inventory.others[each]]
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
