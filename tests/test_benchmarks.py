"""That both sides run and do the same work. How fast is for `python -m benchmarks` to say."""

from dataclasses import replace

import pytest
import torch
from conftest import settings

import models
from benchmarks import ours, peers
from benchmarks.work import Work


@pytest.fixture
def work(film, monkeypatch):
    monkeypatch.setattr(Work, "folder", lambda _: film / "a")
    return Work(settings(), 64, warm_up=2, steps=4)


def test_only_the_steps_after_the_warm_up_are_timed(work, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def steps():
        for seconds in (100, 100, 1, 1, 1, 1, 100):
            clock[0] += seconds
            yield

    assert work.rate(steps()) == work.cfg.batch_size


def test_both_sides_take_the_same_steps_on_the_same_views_and_weights(work, monkeypatch):
    seen, step = [], torch.optim.SGD.step

    def watched(optimizer):
        seen.append([tuple(weight.shape) for weight in optimizer.param_groups[0]["params"]])
        return step(optimizer)

    monkeypatch.setattr(torch.optim.SGD, "step", watched)
    assert ours.train(work)["rate"] > 0 and peers.train(work, lightly=False)["rate"] > 0
    weights = [tuple(each.shape) for each in models.build(work.cfg).parameters() if each.requires_grad]
    assert seen == [weights] * (4 + 12)  # the first four identify our code
    first, second = next(iter(peers.endless(replace(work, blur=9), False, 0)))
    assert first.shape == second.shape == (12, 3, 32, 32) and not torch.equal(first, second)
