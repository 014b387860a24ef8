"""A result's files, and what identifies it: the weights, the images, the protocol and the code."""

import argparse
import ast
import inspect
import io
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from visual_curricula.evaluation import neighbours
from visual_curricula.evaluation.features import Features, encode
from visual_curricula.evaluation.frozen import Encoder, freeze
from visual_curricula.evaluation.inputs import Split
from visual_curricula.evaluation.saved import SavedEncoder
from visual_curricula.machine.digests import digest
from visual_curricula.machine.disk import cache_root, read_json, write_json
from visual_curricula.machine.hardware import CPU
from visual_curricula.machine.messages import say
from visual_curricula.nets.published import is_for_scoring_only
from visual_curricula.preflight.traces import MadeUp, length, trace_encoder
from visual_curricula.readers.images import Framing, with_margin
from visual_curricula.runfolder import checkpoints
from visual_curricula.runfolder.identity import (
    Stale,
    Trace,
    changed_parts,
    code_record,
    set_aside,
    source_digest,
    trace_numbers,
)
from visual_curricula.runfolder.settings import Augment, Config, Protocol, plain, whole_protocol

FORMAT = 2  # of a result's file
Result = dict[str, Any]
# Only its architecture, image size, seed and normalisation matter.
TINY = Config("", "", arch="small", sample="", augment=Augment(), epochs=0, batch_size=0, lr=0, wd=0, probe="")


@dataclass(frozen=True)
class Probe:
    """A protocol, with the parts of it that the scripts supply."""

    protocol: Protocol
    measure: Callable[[Protocol, Features, list[nn.Linear], float], Iterator[tuple[int, nn.Linear, Result]]]
    test_setting: Any  # a Setting of curricula.py, for the test images
    scripts: Path  # the scripts' folder

    @cached_property
    def trace(self) -> Trace:
        """The head and the scores of a tiny probe on three plain colours, with a quarter of the test labels wrong."""
        labels, colours = np.arange(24) % 3, np.array([[200, 0, 0], [0, 120, 0], [40, 90, 200]], np.uint8)

        def split(version: int, given: np.ndarray) -> Split:
            pictures = MadeUp(40, version)
            return Split(given, lambda i: [pictures.read(i) // 5 + colours[labels[i]]], Framing(32, with_margin(32)))

        train, test = split(1, labels), split(2, np.where(np.arange(24) < 6, (labels + 1) % 3, labels))
        protocol = self.protocol
        protocol = replace(protocol, epochs=min(protocol.epochs, 6), cache_views=min(protocol.cache_views, 2))
        encoder = Encoder(SavedEncoder(Path(), replace(TINY, image_size=32), None, 0))
        machine = argparse.Namespace(workers=0, precision="float32")
        with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
            frozen = freeze([encoder], CPU, machine, train if protocol.refit_norms else None)
            test = replace(test, setting=self.test_setting)
            features = encode(frozen, train, test, protocol.cache_views, Path(folder))
            ((_, head, scores),) = self.measure(protocol, features, [], math.inf)
            numbers = [length([torch.from_numpy(features.test[0][:8])]), length([head.weight.detach()])]
        numbers += [scores["top1"], scores["top5"], scores["retrieval"]["1"], scores["retrieval"]["5"]]
        # Plain colours are too easy to show an edit to the neighbours' vote, so random points are voted on too.
        points = np.random.RandomState(0).normal(size=(600, 16)).astype(np.float32)
        classes = points[:, :8].argmax(1)
        numbers += [
            scores["knn"],
            neighbours.scores(points[:100], classes[:100], points[100:], classes[100:], CPU)["knn"],
        ]
        return {"probe": trace_numbers(numbers)}

    def code(self, cfg: Config) -> dict[str, Any]:
        of_encoder = {} if is_for_scoring_only(cfg) else trace_encoder(cfg)
        return code_record(self.scripts, of_encoder | self.trace) | {"script": self.script}

    @cached_property
    def script(self) -> str | None:
        """For a probe that is quick to fit again: a digest of its script, without the comments and the layout.

        A trace cannot show an edit that acts only on large sets, such as a limit on the examples of a class.
        """
        return (
            None
            if self.protocol.epochs
            else digest(ast.dump(ast.parse(Path(inspect.getfile(self.measure)).read_bytes())))
        )

    def is_same_code(self, stored: dict[str, Any], cfg: Config) -> bool:
        """The traces are measured only if the source files have changed."""
        same_files = stored["source"] == source_digest(self.scripts)
        return same_files or not changed_parts(stored["trace"], self.code(cfg)["trace"])


def pixel_settings(cfg: Config) -> dict[str, Any]:
    return {"image_size": cfg.image_size, "mean": list(cfg.augment.mean), "std": list(cfg.augment.std)}


def stamp(saved: SavedEncoder, description: dict[str, Any], protocol: Protocol) -> Result:
    """All that decides a result, beside the code."""
    settings = plain(protocol) | pixel_settings(saved.cfg)
    return {"format": FORMAT, "encoder": saved.identity, "task": description, "protocol": settings}


def changed_inputs(stored: Result, wanted: Result) -> list[str]:
    stored, wanted = (each | {"protocol": whole_protocol(each.get("protocol", {}))} for each in (stored, wanted))
    return [part for part in wanted if stored.get(part) != wanted[part]]


def is_stored(saved: SavedEncoder, name: str, wanted: Result, probe: Probe, root: Path) -> bool:
    """Whether the result on the set in `root` is there already. Raises Stale if other inputs or code made it."""
    path = saved.result(name)
    if not path.exists():
        return False
    stored = read_json(path)
    if "format" not in stored:
        say(f"note: {path} is of format 1, which did not record its pixels or its code, so it is scored again")
        return False
    changed = changed_inputs(stored, wanted)
    is_built_in = root.is_relative_to(cache_root())  # so a release changed its pixels, and not the user
    if is_built_in and changed == ["task"] and stored["task"]["name"] == wanted["task"]["name"]:
        say(f"note: {path} is of another version of the house, so it is scored again")
        return False
    if changed:
        parts = " and ".join("labelled set" if part == "task" else part for part in changed)
        raise Stale(f"{path} holds a result with another {parts}: give a --name")
    if not probe.is_same_code(stored["code"], saved.cfg):
        raise Stale(f"the code of the probe or the encoder has changed since {path} was scored: give a --name")
    if "retrieval" in stored and stored["code"].get("script") != probe.script:
        say(f"note: linear_eval.py has been edited since {path} was scored, so it is scored again")
        return False
    return True


def write(path: Path, result: Result, head: dict[str, Any] | None = None) -> None:
    """An earlier result of this name is set aside."""
    earlier = [each for ending in (".json", ".pt", ".npz") if (each := path.with_suffix(ending)).exists()]
    if earlier:
        set_aside(*earlier)
    if head:
        checkpoints.save(path.with_suffix(".pt"), head)
    write_json(path, result)


def read_head(saved: SavedEncoder, name: str) -> dict[str, Any]:
    """A result's `weight`, `bias` and `classes`, and the `norms` and `short_side` of the features that it takes."""
    return checkpoints.load(saved.result(name).with_suffix(".pt"))


def line(saved: SavedEncoder, name: str) -> Result:
    """A stored result, as the scripts print it."""
    path = saved.result(name)
    return {"run": str(saved.folder), "name": path.stem, **read_json(path)}
