"""Time to accuracy: lightly's SimCLR at its published CIFAR-10 recipe for five minutes, against our demo run."""

import argparse
import math
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import linear_eval
from benchmarks import ours, peers
from benchmarks.child import run_python
from benchmarks.work import Work
from presets import PROTOCOLS
from visual_curricula.evaluation import probes
from visual_curricula.evaluation.frozen import Encoder, freeze
from visual_curricula.evaluation.inputs import open_split
from visual_curricula.evaluation.saved import SavedEncoder
from visual_curricula.machine import hardware
from visual_curricula.machine.hardware import CPU
from visual_curricula.nets.encoders import initial_encoder
from visual_curricula.readers.labelled import open_labelled_set

SECONDS = 300


def our_run(work: Work) -> dict[str, float]:
    """The seconds are of the whole command, with its start and its checks."""
    with tempfile.TemporaryDirectory() as run:
        flags = ["--learner", "simclr", "--preset", "demo", "--seed", "1", "--device", "cpu", "--out", run]
        seconds = run_python("pretrain.py", *flags, "--data", work.folder()).seconds
        return {"rate": ours.results_of(linear_eval, run, *ours.data_flags(work))[-1]["top1"], "seconds": seconds}


def lightly_run(work: Work, arch: str, workers: int, threads: int) -> dict[str, float]:
    """`arch` is the recipe's own resnet-18, or our `small`. The cosine is fitted to the time, which favours it."""
    from lightly.loss import NTXentLoss
    from lightly.models import ResNetGenerator
    from lightly.models.modules import SimCLRProjectionHead
    from lightly.transforms import SimCLRTransform

    torch.set_num_threads(threads)
    encoder, width = initial_encoder(work.cfg)
    if arch != "small":
        layers = list(ResNetGenerator(arch).children())[:-1]
        encoder, width = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 512
    model = nn.Sequential(encoder, SimCLRProjectionHead(width, width, 128))
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    criterion, optimizer = NTXentLoss(), torch.optim.SGD(model.parameters(), 0.06, 0.9, weight_decay=5e-4, fused=True)
    batches = peers.endless(work, True, workers)
    batches.dataset.both = SimCLRTransform(32, cj_strength=0.5, gaussian_blur=0.0)  # type: ignore[attr-defined]
    started, steps = time.perf_counter(), 0
    for pair in batches:
        if (spent := (time.perf_counter() - started) / SECONDS) >= 1:
            break
        optimizer.param_groups[0]["lr"] = 0.06 * (1 + math.cos(math.pi * spent)) / 2
        with hardware.autocast(CPU, hardware.pick_precision(CPU)):
            embeddings = model(torch.cat(pair).contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        criterion(*embeddings.float().chunk(2)).backward()
        optimizer.step()
        steps += 1
    return {"rate": quick_probe(work, encoder), "seconds": SECONDS, "steps": steps}


def quick_probe(work: Work, network: nn.Module) -> float:
    """What linear_eval.py gives, for a network that it could not build."""
    assert work.data is not None
    labelled, encoder = open_labelled_set(work.data), Encoder(SavedEncoder(Path(), work.cfg, None, 0))
    train, test = (open_split(labelled, examples, work.cfg) for examples in (labelled.train, labelled.test))
    encoder.network = network
    frozen = freeze([encoder], CPU, argparse.Namespace(workers=0, precision=None), refit_on=train)
    of_train, of_test = (frozen.features(split)[0].numpy() for split in (train, test))
    head = probes.solve(PROTOCOLS["quick"], of_train, train.labels, len(labelled.classes), CPU)
    return probes.accuracy(head, of_test, test.labels)["top1"]
