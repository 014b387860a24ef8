"""Holding out a third of a labelled set for testing. No video or object lies on both sides of a split."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from visual_curricula.machine.messages import UserError
from visual_curricula.readers.companions import Picture, Tree
from visual_curricula.readers.examples import Examples
from visual_curricula.readers.folders import VIDEOS
from visual_curricula.readers.splits import GENERIC_WORDS, parts

Item = TypeVar("Item")
Classes = dict[str, Tree]  # for each class, its folders with their files' names
Series = dict[str, list[tuple[int, str]]]  # for each stem, the numbers that follow it, with the files' names

# A stem and then a counter, as in vid3_0001.jpg, vid3_frame12.jpg or v_Archery_g08_c01.avi.
NUMBERED = re.compile(r"(.+)(?:[-_. ](?:c|clip|part|seg|f|frame|img|view)?|frame)(\d+)\.\w+", re.IGNORECASE)
NUMBERED_CLIP = re.compile(r"(.*\d)[-_ ](?:c|clip|part|seg)[-_ ]?\d+(?:\.\w+)?", re.IGNORECASE)
PAIRS_EXAMINED = 8


def shuffled_by_class(examples: Examples) -> Iterable[Examples]:
    classes = defaultdict(list)
    for i in np.random.default_rng(0).permutation(len(examples)).tolist():
        classes[examples[i][1]].append(examples[i])
    return classes.values()


def first_third(shuffled: list[Item]) -> list[Item]:
    """The 33% that are held out, of one class's files or of its videos or objects."""
    return shuffled[: round(0.33 * len(shuffled))]


def training_count(objects: int) -> int:
    """How many of a class's numbered objects are for training. The last third, and at least one, are held out."""
    return objects - max(1, objects // 3)


def random_third(examples: Examples) -> tuple[Examples, Examples]:
    """Hold out 33% of each class, the same for every run."""
    test = {example for each in shuffled_by_class(examples) for example in first_third(each)}
    return [example for example in examples if example not in test], [each for each in examples if each in test]


def examples_of(classes: Classes) -> Examples:
    return [(folder + name, label) for label, tree in classes.items() for folder in tree for name in tree[folder]]


def series_of(names: list[str]) -> Series:
    series = defaultdict(list)
    for name in names:
        if match := NUMBERED.fullmatch(name):
            series[match[1]].append((int(match[2]), name))
    return {stem: sorted(files) for stem, files in series.items() if len(files) > 1}


def _evenly_numbered(numbers: list[int]) -> bool:
    """Whether the numbers rise in equal steps, with perhaps a few missing, as those of frames do and photos' do not."""
    steps = Counter(later - earlier for earlier, later in pairwise(numbers))
    step, count = steps.most_common(1)[0]
    return count >= 0.75 * (len(numbers) - 1) and (step == 1 or (step > 1 and count > 1))


def _neighbours_look_alike(root: Path, triples: list[tuple[str, str, str]]) -> bool:
    """Whether, in nearly all of a sample, the first picture is far more like the second than like the third."""
    sample, unlike = random.Random(0).sample(triples, min(len(triples), PAIRS_EXAMINED)), 0
    try:
        for names in sample:
            picture, neighbour, stranger = (Picture(root / name) for name in names)
            if picture.size != neighbour.size or picture.distance(neighbour) >= 0.5 * picture.distance(stranger):
                unlike += 1
            if unlike > len(sample) // 4:
                return False
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False  # a video, or a broken picture, which is reported when the files are decoded
    return len(sample) > 1


def _named_series(classes: Classes) -> tuple[dict[str, dict[str, Series]], dict[str, dict[str, Series]]]:
    """By class and folder, files that share stems: those that names show to be of one source, and the doubtful."""
    certain: dict[str, dict[str, Series]] = defaultdict(dict)
    doubtful: dict[str, dict[str, Series]] = defaultdict(dict)
    for label, tree in classes.items():
        for folder, names in tree.items():
            # Most folders have a single stem or none, which a few names show.
            spread = [*names[:: max(1, len(names) // 8)], names[-1]]
            if len({match[1] for name in spread if (match := NUMBERED.fullmatch(name))}) < 2:
                continue
            series = series_of(names)
            shortest = 2 if names[0].lower().endswith(VIDEOS) else 3
            runs = [
                files
                for stem, files in series.items()
                if len(files) >= shortest and re.search(r"\d", stem) and _evenly_numbered([n for n, _ in files])
            ]
            restarted = len({files[0][0] for files in runs}) < len(runs)
            if restarted and 2 * sum(map(len, runs)) >= len(names):
                certain[label][folder] = series
            elif len(series) > 1:
                doubtful[label][folder] = series
    return certain, doubtful


def _stems(root: Path, classes: Classes) -> dict[str, str]:
    """The shared stem of each file that is a frame, a view or a clip of a larger source."""
    certain, doubtful = _named_series(classes)
    triples = [
        (folder + files[0][1], folder + files[1][1], folder + others[0][1])
        for tree in doubtful.values()
        for folder, series in tree.items()
        for files, others in pairwise([*series.values(), next(iter(series.values()))])
    ]
    chosen = [*certain.values(), *doubtful.values()] if _neighbours_look_alike(root, triples) else certain.values()
    stems = {
        folder + name: stem
        for tree in chosen
        for folder, series in tree.items()
        for stem, files in series.items()
        for _, name in files
    }
    for tree in classes.values():
        for folder, names in tree.items():
            if names[0].lower().endswith(VIDEOS):
                stems |= {folder + name: match[1] for name in names if (match := NUMBERED_CLIP.fullmatch(name))}
    return stems


def shared_levels(folders: Iterable[str]) -> int:
    """How many levels all of the folders have in common."""
    levels = list(zip(*map(parts, folders), strict=False))
    return next((level for level, names in enumerate(levels) if len(set(names)) > 1), len(levels))


def _sources(root: Path, classes: Classes, level: int) -> dict[str, dict[str, str]]:
    """For each class that has videos or objects, the one that each file is of. `level` is the class folders' own."""
    flat = {label: tree for label, tree in classes.items() if len(tree) == 1}
    stems = _stems(root, flat)
    sources: dict[str, dict[str, str]] = {}
    for label, tree in classes.items():
        if label not in flat:
            depth, sources[label] = shared_levels(tree), {}
            for folder, names in tree.items():
                below = parts(folder)[depth:]
                whole = NUMBERED_CLIP.sub(r"\1", below[0]) if below else None
                sources[label] |= {folder + name: whole or name for name in names}
            continue
        [(folder, names)] = tree.items()
        if stems and any(folder + name in stems for name in names):
            sources[label] = {folder + name: stems.get(folder + name, name) for name in names}
        elif lone := [name for name in parts(folder)[level + 1 :] if not _is_no_grouping(name, label, classes)]:
            sources[label] = {folder + name: lone[0] for name in names}
    if stems and 2 * len(sources) >= len(classes):  # then a class with a single stem is a single source
        for label in flat.keys() - sources.keys():
            [(folder, names)] = flat[label].items()
            if [len(files) for files in series_of(names).values()] == [len(names)]:
                sources[label] = {folder + name: names[0] for name in names}
    return sources


def _is_no_grouping(name: str, label: str, classes: Classes) -> bool:
    """Whether the only folder in a class folder is one like images/, rather than one video or object."""
    if name == label or re.fullmatch(GENERIC_WORDS, name.lower()):
        return True
    return name.isalpha() and all(len(tree) == 1 and name in parts(next(iter(tree))) for tree in classes.values())


def held_out_third(root: Path, classes: Classes, level: int) -> tuple[str, Examples, Examples]:
    """How the classes were split, the training examples and the test examples."""
    examples, sources = examples_of(classes), _sources(root, classes, level)
    train, test = random_third(examples)
    if not sources:
        return "a random third held out", train, test
    # One order for all classes, so that a person or a video that appears in each of them is held out of each.
    everything = sorted({source for of_file in sources.values() for source in of_file.values()})
    rank = dict(zip(everything, np.random.default_rng(0).permutation(len(everything)).tolist(), strict=True))
    held = {file for file, label in test if label not in sources}
    for label, of_file in sorted(sources.items()):
        ordered = sorted(set(of_file.values()), key=rank.__getitem__)
        if len(ordered) < 2:
            raise UserError(
                f"{root}: the class {label} has a single video or object ({next(iter(of_file))} and the rest), so "
                "none can be held out. Add another, or divide the files into train/ and val/ yourself"
            )
        chosen = set(first_third(ordered))
        held.update(file for file, source in of_file.items() if source in chosen)
    train, test = [each for each in examples if each[0] not in held], [each for each in examples if each[0] in held]
    return "a third of the videos or objects held out", train, test


def refuse_shared_sources(root: Path, train: Classes, test: Classes) -> None:
    """Refuse a given split that has divided one video or object between its two sides.

    A shared name alone is no proof, since each side may count its videos from 1.
    """
    _refuse_shared_folders(root, train, test)
    _refuse_shared_stems(root, train, test)
    _refuse_shared_clips(root, train, test)


def _refuse_shared_folders(root: Path, train: Classes, test: Classes) -> None:
    triples = []
    for label, tree in train.items():
        held = {parts(folder)[-1]: folder for folder in test[label]}
        for folder, stranger in pairwise([*tree, next(iter(tree))]):
            name = parts(folder)[-1]
            twin = held.get(name)
            if twin is None or name == label or not set(tree[folder]).isdisjoint(test[label][twin]):
                continue
            files = tree[folder] + test[label][twin]
            numbers = sorted(int(found[-1]) for file in files if (found := re.findall(r"\d+", file.rpartition(".")[0])))
            if re.search(r"\d", name) and len(numbers) == len(files) and _evenly_numbered(numbers):
                raise _divided(root, folder, twin)
            if stranger != folder:
                triples.append((folder + tree[folder][-1], twin + test[label][twin][0], stranger + tree[stranger][0]))
    if _neighbours_look_alike(root, triples):
        raise _divided(root, *triples[0][:2])


def _refuse_shared_stems(root: Path, train: Classes, test: Classes) -> None:
    triples = []
    for label in list(train)[:PAIRS_EXAMINED]:
        (folder, names), (twin, twins) = next(iter(train[label].items())), next(iter(test[label].items()))
        held = set(twins)
        series = series_of(names[:2000] + twins[:2000]) if held.isdisjoint(names) else {}
        for files, others in pairwise(series.values()):
            stranger = (twin if others[0][1] in held else folder) + others[0][1]
            for (_, earlier), (_, later) in pairwise(files):
                if earlier not in held and later in held:
                    triples.append((folder + earlier, twin + later, stranger))
    if _neighbours_look_alike(root, triples):
        raise _divided(root, *triples[0][:2])


def _refuse_shared_clips(root: Path, train: Classes, test: Classes) -> None:
    """Clips that are named by group and clip, as UCF's are, or folders of their frames."""
    clips: dict[tuple[str, str], tuple[int, str]] = {}
    for side, classes in enumerate((train, test)):
        for label, tree in classes.items():
            for folder, names in tree.items():
                for name in names if names[0].lower().endswith(VIDEOS) else parts(folder)[-1:]:
                    if group := re.fullmatch(r"(.*_g\d+)_c\d+(\.\w+)?", name):
                        first_side, first = clips.setdefault((label, group[1]), (side, name))
                        if first_side != side:
                            raise _divided(root, first, name)


def _divided(root: Path, trained: str, tested: str) -> UserError:
    return UserError(
        f"{root}: {trained} in the training split and {tested} in the test split are of one video or object, so the "
        "score would be too high. Move each one wholly to one side, or give class folders without a split"
    )
