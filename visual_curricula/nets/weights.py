"""Find an encoder's tensors among all that a file holds, by their names and shapes."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from visual_curricula.machine.messages import UserError, say
from visual_curricula.nets.encoders import RESNETS, image_encoder

# Words in the name of a copy that follows the trained encoder, and gets no gradients of its own.
COPY_WORDS = {"k", "key", "momentum", "teacher", "target", "ema", "swa", "averaged", "shadow"}
TOP_LEVEL = "top-level"  # the name of an encoder whose tensors have no prefix


@dataclass(frozen=True)
class Candidate:
    """A place in the file that holds most of the encoder's names."""

    name: str
    tensors: dict[str, Tensor]  # under the encoder's own names
    head: dict[str, Tensor]
    fault: str | None  # why it does not fit


def named_tensors(state: Any) -> dict[str, Tensor]:
    """Every tensor in nested dicts and lists, under its path joined by dots."""
    tensors, seen, waiting = {}, set(), [("", state)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, Tensor):
            tensors[_todays_name(path.removesuffix("."))] = value
        elif isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += reversed([(f"{path}{key}.", item) for key, item in items])
    return tensors


def _todays_name(name: str) -> str:
    """Without torch.compile's word, and without the old names in torchvision's published DenseNets and ViTs."""
    name = re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", name.replace("_orig_mod.", ""))
    return name.replace(".mlp.linear_1.", ".mlp.0.").replace(".mlp.linear_2.", ".mlp.3.")


def find_encoder(encoder: nn.Module, tensors: dict[str, Tensor], path: Path, key: str | None) -> Candidate:
    """The one that fits. `key` is its name, or some whole parts of its name."""
    candidates = _candidates(encoder, tensors)
    if key is not None and candidates:
        named = [each for each in candidates if each.name == key]
        named = named or [each for each in candidates if f".{key.strip('.')}." in f".{each.name}."]
        if not named:
            raise UserError(f"{path} has no encoder named {key}: give --weights-key one of {_names(candidates)}")
        candidates = named
    fitting = [each for each in candidates if each.fault is None]
    if not fitting:
        raise UserError(f"{path} does not fit the encoder: {_misfit(candidates, tensors)}")

    words = [set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", each.name).lower())) for each in fitting]
    marks = COPY_WORDS - set.intersection(*words)
    trained = [each for each, its_words in zip(fitting, words, strict=True) if not its_words & marks] or fitting
    taken = trained[0]
    if not all(_same_weights(taken, each) for each in trained[1:]):
        raise UserError(
            f"{path} holds several encoders, and their names do not say which was trained: {_names(fitting)}. "
            "Choose one with --weights-key NAME"
        )
    if others := [each for each in candidates if each is not taken]:
        reason = "the only one that fits" if len(fitting) == 1 else "the trained one, going by the names"
        say(f"{path}: taking the encoder {taken.name}, {reason}. --weights-key NAME chooses another: {_names(others)}")
    return taken


def _names(candidates: list[Candidate]) -> str:
    return ", ".join(each.name for each in candidates)


def _same_weights(first: Candidate, second: Candidate) -> bool:
    return all(torch.equal(value, second.tensors[name]) for name, value in first.tensors.items())


def _candidates(encoder: nn.Module, tensors: dict[str, Tensor]) -> list[Candidate]:
    """Under the encoder's own names, and under the numbers that nn.Sequential(*encoder.children()) gives."""
    wanted = encoder.state_dict()
    own = {name: name for name, _ in encoder.named_children()}
    numbered = {str(number): name for number, name in enumerate(own)}
    candidates = []
    for parts in [own] if numbered == own else [own, numbered]:
        stored_as = {name: stored for stored, name in parts.items()}
        stored_names = {_renamed(name, stored_as) for name in wanted if not _is_counter(name)}
        votes = Counter(
            name[: boundary.end()]
            for name in tensors
            for boundary in re.finditer(r"^|[._/:]", name)
            if name[boundary.end() :] in stored_names
        )
        for prefix, count in votes.most_common():
            if count > len(stored_names) / 2:
                inside = {
                    _renamed(name.removeprefix(prefix), parts): value
                    for name, value in tensors.items()
                    if name.startswith(prefix)
                }
                candidates.append(
                    _compare(prefix[:-1] or TOP_LEVEL, inside, wanted, getattr(encoder, "head_name", "fc"))
                )
    return candidates


def _renamed(name: str, parts: dict[str, str]) -> str:
    first, dot, rest = name.partition(".")
    return parts.get(first, first) + dot + rest


def _is_counter(name: str) -> bool:
    return name.endswith("num_batches_tracked")  # older files lack it, and it changes no feature


def _compare(place: str, inside: dict[str, Tensor], wanted: dict[str, Tensor], head_name: str) -> Candidate:
    parts = {name.split(".")[0] for name in wanted}
    series = {part.rstrip("0123456789") for part in parts}

    def is_head(name: str) -> bool:
        """It lies beside the encoder's parts, and is no further convolution in their series, such as layer5."""
        part = name.split(".")[0]
        is_further_stage = part.rstrip("0123456789") in series and inside[name].dim() == 4
        return name.startswith(f"{head_name}.") or (part not in parts and not is_further_stage)

    found = {name: value for name, value in inside.items() if not is_head(name)}
    found |= {name: value for name, value in wanted.items() if _is_counter(name) and name not in found}
    shared = [name for name in wanted if name in found and not _is_counter(name)]
    faults = {
        "lacks": [name for name in wanted if name not in found],
        "has no place for": [name for name in found if name not in wanted],
        "has another shape for": [name for name in shared if found[name].shape != wanted[name].shape],
        "has quantised values in": [
            name for name in shared if found[name].is_floating_point() != wanted[name].is_floating_point()
        ],
    }
    fault = next((f"{fault} {names[0]} ({len(names)} keys)" for fault, names in faults.items() if names), None)
    head = {name.rpartition(".")[2]: value for name, value in inside.items() if name.rpartition(".")[0] == head_name}
    return Candidate(place, found, head, fault)


def _misfit(candidates: list[Candidate], tensors: dict[str, Tensor]) -> str:
    """Why nothing fits, and which architecture would."""
    if not tensors:
        return "it holds no tensors"
    cause = f"it {candidates[0].fault}" if candidates else "it lacks most of the encoder's keys"
    for arch in ("small", *RESNETS):
        with torch.device("meta"):  # shapes, without memory
            other, _ = image_encoder(arch)
        if any(each.fault is None for each in _candidates(other, tensors)):
            return f"{cause}. What it holds fits --arch {arch}"
    return (
        f"{cause}, and no other --arch fits among the ResNets. It must hold a whole network under torchvision's names; "
        f"its first key is {next(iter(tensors))}"
    )
