"""Shape bias (Appendix F): on images with one category's shape and another's texture, which does a model name?"""

import hashlib
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from visual_curricula.machine.messages import UserError
from visual_curricula.readers.folders import IMAGES, list_media, require_folder

# ImageNet's classes, by index, in each of the 16 categories of Geirhos et al. (2019), "ImageNet-trained
# CNNs are biased towards texture".
IMAGENET_CATEGORIES = {
    "airplane": "404",
    "bear": "294-297",
    "bicycle": "444 671",
    "bird": "8 10-16 18-20 22-24 80-83 87-96 98-100 127-133 135-145",
    "boat": "472 554 625 814 914",
    "bottle": "440 720 737 898-899 901 907",
    "car": "436 511 817",
    "cat": "281-286",
    "chair": "423 559 765 857",
    "clock": "409 530 892",
    "dog": "152-191 193-203 205-226 228-241 243-250 252-257 259 261-263 265-268",
    "elephant": "385-386",
    "keyboard": "508 878",
    "knife": "499",
    "oven": "766",
    "truck": "555 569 656 675 717 734 864 867",
}
IMAGENET_DIGEST = "791ce0333040dd24"  # of the 1,000 WordNet ids, sorted


def is_imagenet(classes: list[str]) -> bool:
    return hashlib.sha256(" ".join(classes).encode()).hexdigest().startswith(IMAGENET_DIGEST)


def members(category: str) -> list[int]:
    spans = [[int(end) for end in span.split("-")] for span in IMAGENET_CATEGORIES[category].split()]
    return [index for span in spans for index in range(span[0], span[-1] + 1)]


def imagenet_answers(logits: np.ndarray) -> list[str]:
    """(n, 1000) -> a category each. It scores its classes' mean probability: a sum would favour dogs and birds."""
    logits = logits.astype(np.float64)  # the softmax's denominator is the same for every category, so it drops out
    scores = [
        np.logaddexp.reduce(logits[:, each], axis=1) - math.log(len(each)) for each in map(members, IMAGENET_CATEGORIES)
    ]
    return [list(IMAGENET_CATEGORIES)[best] for best in np.argmax(scores, axis=0)]


def cues_of(name: str) -> tuple[str, str] | None:
    """(shape, texture) from a name like cat3-elephant2.png."""
    found = re.search(r"([a-z]+)\d+-([a-z]+)\d+$", Path(name).stem.lower())
    return (found[1], found[2]) if found else None


def stimuli(root: Path, categories: Sequence[str]) -> dict[str, tuple[str, str]]:
    require_folder(root)
    found = {}
    for name in (name for name in list_media(root) if name.lower().endswith(IMAGES)):
        cues = cues_of(name)
        if cues is None or not set(cues) <= set(categories):
            raise UserError(
                f"{root / name} is not named <shape><i>-<texture><j> with two of the categories {', '.join(categories)}"
            )
        found[name] = cues
    if not found:
        raise UserError(f"{root} holds no images")
    return found


def wilson(hits: int, n: int, z: float = 1.959964) -> list[float]:
    """The 95% interval of a proportion, in percent."""
    centre, half = hits + z * z / 2, z * math.sqrt(hits * (n - hits) / n + z * z / 4)
    return [100 * max(centre - half, 0) / (n + z * z), 100 * min((centre + half) / (n + z * z), 1)]


def count(cues: Sequence[tuple[str, str]], answers: Sequence[str]) -> dict[str, Any]:
    """Equation 6. A stimulus whose shape and texture agree holds no conflict, and does not count."""
    trials = [
        (shape, texture, answer) for (shape, texture), answer in zip(cues, answers, strict=True) if shape != texture
    ]
    shape, texture = (sum(trial[cue] == trial[2] for trial in trials) for cue in (0, 1))
    result = {"shape": shape, "texture": texture, "n_test": len(trials)}
    if shape + texture == 0:
        return withheld(result, "no answer matches either cue")
    return result | {"shape_bias": 100 * shape / (shape + texture), "interval": wilson(shape, shape + texture)}


def withheld(result: dict[str, Any], reason: str) -> dict[str, Any]:
    return result | {"shape_bias": None, "interval": None, "reason": reason}


def measure(cues: Sequence[tuple[str, str]], answers: Sequence[str], categories: Sequence[str]) -> dict[str, Any]:
    """The counts over all stimuli, and over those of each shape."""
    by_shape = {}
    for category in categories:
        rows = [i for i, (shape, _) in enumerate(cues) if shape == category]
        by_shape[category] = count([cues[i] for i in rows], [answers[i] for i in rows])
    return count(cues, answers) | {"categories": by_shape}


def with_single_cues(result: dict[str, Any], correct: dict[str, np.ndarray], chance: float) -> dict[str, Any]:
    """Add the accuracy on each cue alone. A preference means nothing unless the model can read both."""
    result = result | {cue.replace("-", "_"): 100 * float(hits.mean()) for cue, hits in correct.items()}
    blind = [cue for cue, hits in correct.items() if wilson(int(hits.sum()), len(hits))[0] <= chance]
    if not blind:
        return result
    reason = f"{' and '.join(blind)} accuracy does not beat chance ({chance:.1f}%)"
    categories = {name: withheld(each, reason) for name, each in result["categories"].items()}
    return withheld(result, reason) | {"categories": categories}
