"""A stored run or score stands for the code, weights, pixels and labels that made it, and for no others."""

import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import field, make_dataclass, replace

import numpy as np
import pytest
import torch
from conftest import call_script, copy_of_the_code, edit, save_image, save_photos, settings, weights

import curricula
import data
import linear_eval
import models
import presets
import pretrain
from curricula import Setting
from study.__main__ import main as study
from visual_curricula.evaluation import probes, results
from visual_curricula.machine.messages import UserError
from visual_curricula.nets import encoders
from visual_curricula.preflight import traces
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.identity import Stale, changed_parts
from visual_curricula.runfolder.settings import Protocol
from visual_curricula.views import pixels
from visual_curricula.views.factors import pixel_factor


@pytest.fixture
def train(film, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_photos(tmp_path / "photos", {"train": 8, "val": 4})
    yield lambda flags="": call_script(pretrain, "--preset smoke --epochs 7 --out run --data", film, flags)
    pixels.blur_matrix.cache_clear()


def scaled_loss(monkeypatch):
    forward = models.MoCo.forward
    monkeypatch.setattr(models.MoCo, "forward", lambda *args: (1.001 * (out := forward(*args))[0], *out[1:]))


def frozen_key_encoder(monkeypatch):
    monkeypatch.setattr(torch, "_foreach_lerp_", lambda *_: None)


def falling_rate(monkeypatch):
    monkeypatch.setattr(pretrain, "learning_rate", lambda cfg, step: cfg.lr * (0.5 if step > 5 else 1))


def no_weight_decay(monkeypatch):
    prepare = pretrain.prepare
    monkeypatch.setattr(pretrain, "prepare", lambda cfg, device: prepare(replace(cfg, wd=0), device))


def weaker_blur(monkeypatch):
    gaussian = pixels.gaussian_matrices
    monkeypatch.setattr(pixels, "gaussian_matrices", lambda sigma, *rest: gaussian(0.8 * sigma, *rest))
    pixels.blur_matrix.cache_clear()


def other_activation(monkeypatch):
    monkeypatch.setattr(encoders.nn, "ReLU", lambda inplace: torch.nn.LeakyReLU(0.1))


EDITS = [scaled_loss, frozen_key_encoder, falling_rate, no_weight_decay, weaker_blur, other_activation]


@pytest.mark.parametrize("change", EDITS)
def test_an_edit_to_what_the_code_does_is_refused_and_afresh_keeps_the_old_run(change, train, tmp_path, monkeypatch):
    train("--curriculum blur")
    before = (tmp_path / "run/backbone.pt").read_bytes()
    change(monkeypatch)
    with pytest.raises(Stale, match=r"the code has changed.*--afresh"):
        train("--curriculum blur")
    train("--curriculum blur --afresh")
    assert (tmp_path / ".set-aside/1/run/backbone.pt").read_bytes() == before
    assert (tmp_path / "run/backbone.pt").read_bytes() != before
    train("--curriculum blur")


def test_an_edit_to_the_labels_is_refused(train, tmp_path, monkeypatch):
    flags = "--learner supervised --data photos"
    train(flags)
    forward, labels_of = models.Supervised.forward, data.labels_of
    with monkeypatch.context() as patch:
        patch.setattr(models.Supervised, "forward", lambda net, b: forward(net, replace(b, labels=b.labels.roll(1))))
        with pytest.raises(Stale, match="losses"):
            train(flags)
    monkeypatch.setattr(data, "labels_of", lambda *args: (labels_of(*args)[0], labels_of(*args)[1] % 2))
    with pytest.raises(Stale, match="views"):
        train(flags)


def test_an_edit_to_a_factor_is_refused_however_short_its_window(train, monkeypatch):
    flags = "--curriculum blur --mode early --epochs 40 --window 0.1 0.15"
    train(flags)
    weaker_blur(monkeypatch)
    with pytest.raises(Stale, match="views"):
        train(flags)


def test_a_learner_may_read_a_factor_of_its_own_and_an_edit_to_its_use_is_refused(train, monkeypatch):
    hot = make_dataclass("Setting", [("heat", float, field(default=1.0))], bases=(Setting,), frozen=True)
    monkeypatch.setattr(curricula, "Setting", hot)
    monkeypatch.setattr(data, "Setting", hot)
    monkeypatch.setitem(curricula.CURRICULA, "cooling", lambda epoch, cfg: hot(heat=4.0 if epoch < 3 else 1.0))
    forward = models.MoCo.forward

    def with_power(power):
        def heated(net, batch):
            net.temperature = 0.2 * batch.drawn.setting.heat**power
            return forward(net, batch)

        monkeypatch.setattr(models.MoCo, "forward", heated)

    with_power(1)
    train("--curriculum cooling")
    with_power(-1)
    with pytest.raises(Stale, match="factors"):
        train("--curriculum cooling")


def test_a_random_factor_repeats_with_its_generator_and_is_refused_without(train, tmp_path, monkeypatch):
    def declare(function):
        declared = pixel_factor(0.0, function, measure=torch.std)
        noisy = make_dataclass("Setting", [("noise", float, declared)], bases=(Setting,), frozen=True)
        monkeypatch.setattr(curricula, "Setting", noisy)
        monkeypatch.setitem(curricula.CURRICULA, "noisy", lambda epoch, cfg: noisy(noise=0.3 * (epoch < 3)))

    declare(lambda frames, amounts: frames + amounts * torch.randn_like(frames))
    with pytest.raises(UserError, match="third parameter, `generator`"):
        train("--curriculum noisy")
    drawn = []

    def add_noise(frames, amounts, generator):
        drawn.append(generator.initial_seed())
        return frames + amounts * frames.clone().normal_(generator=generator)

    declare(add_noise)
    assert train("--curriculum noisy")[0]["loss"] == train("--curriculum noisy --afresh")[0]["loss"]
    assert len(set(drawn[-3:])) == 3
    train("--curriculum noisy")


def test_a_quick_probe_is_fitted_again_after_an_edit_that_its_trace_cannot_show(train, tmp_path):
    train()
    code = copy_of_the_code(tmp_path / "code")

    def score():
        words = [sys.executable, code / "linear_eval.py", "run", "--data", "photos"]
        return subprocess.run(words, capture_output=True, text=True, check=True).stderr

    call_script(linear_eval, "run --data photos")
    edit(code / "linear_eval.py", "    curves = None\n", "    curves = None  # a comment\n")
    assert "scored again" not in score()
    edit(code / "linear_eval.py", "probes.solve(protocol, train,", "probes.solve(protocol, train[:1000],")
    assert "scored again" in score()


def test_afresh_moves_nothing_when_the_new_run_is_refused(train, tmp_path):
    train()
    with pytest.raises(UserError, match="too few for a batch"):
        train("--afresh -b 600 --moco-k 600")
    assert runs.is_finished(tmp_path / "run") and not (tmp_path / ".set-aside").exists()


@pytest.mark.parametrize("learner", presets.PAPER)
def test_a_trace_survives_other_arithmetic(learner):
    def trace(seed):
        return traces.trace_learner(
            settings(learner, seed=seed), pretrain.prepare, pretrain.train, data.Loader, Setting()
        )[0]

    usual = trace(0)
    with torch.backends.mkldnn.flags(enabled=False):
        assert changed_parts(usual, trace(5)) == []


def test_a_setting_that_is_newer_than_a_run_or_a_score_does_not_outdate_it(train, tmp_path, monkeypatch, capsys):
    train()
    (first,) = call_script(linear_eval, "run --data photos")
    config = json.loads((tmp_path / "run/config.json").read_text())
    del config["moco_t"]  # as if the temperature had been a constant in the code
    (tmp_path / "run/config.json").write_text(json.dumps(config))
    train()
    assert "nothing to do" in capsys.readouterr().err
    longer = make_dataclass("Protocol", [("new", int, field(default=3))], bases=(Protocol,), frozen=True)
    monkeypatch.setattr("visual_curricula.runfolder.settings.Protocol", longer)
    monkeypatch.setitem(presets.PROTOCOLS, "quick", longer(**vars(presets.PROTOCOLS["quick"])))
    assert call_script(linear_eval, "run --data photos") == [first]


def test_a_score_is_of_the_pixels_and_not_of_the_files_names_and_sizes(train, tmp_path):
    train()
    rng = np.random.default_rng(0)
    records = rng.integers(0, 40, (60, 3073), np.uint8)
    records[:, 0] = np.arange(60) % 2
    records[:, 1:1025] += 200 * records[:, :1]
    (tmp_path / "cifar").mkdir()
    records.tofile(tmp_path / "cifar/test_batch.bin")
    assert call_script(linear_eval, "run --data cifar")[0]["top1"] == 100
    records[:, 1:] = rng.integers(0, 256, (60, 3072))
    records.tofile(tmp_path / "cifar/test_batch.bin")
    with pytest.raises(Stale, match="another labelled set"):
        call_script(linear_eval, "run --data cifar")
    assert call_script(linear_eval, "run --data cifar --afresh")[0]["top1"] < 80
    assert json.loads((tmp_path / "run/eval/.set-aside/1/cifar.json").read_text())["top1"] == 100

    for path in (tmp_path / "photos").rglob("*.png"):
        save_image(path.with_suffix(".bmp"), rng.integers(0, 256, (40, 48, 3)))
        path.unlink()
    call_script(linear_eval, "run --data photos")
    swapped, before = tmp_path / "photos/val/blocks4/0.bmp", os.stat(tmp_path / "photos/val/blocks4/0.bmp")
    save_image(swapped, rng.integers(0, 256, (40, 48, 3)))
    os.utime(swapped, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Stale, match="another labelled set"):
        call_script(linear_eval, "run --data photos")


def test_an_edited_probe_or_encoder_gets_no_stored_score(train, monkeypatch):
    train()
    (first,) = call_script(linear_eval, "run --data photos")
    monkeypatch.setattr(results, "source_digest", lambda _: "after an edit")
    assert call_script(linear_eval, "run --data photos") == [first]
    with monkeypatch.context() as patch:
        patch.setattr(probes, "accuracy", lambda *_: {"top1": 50.0, "top5": 100.0})
        with pytest.raises(Stale, match="the code of the probe"):
            call_script(linear_eval, "run --data photos")
    other_activation(monkeypatch)
    with pytest.raises(UserError, match="the small encoder has changed"):
        call_script(linear_eval, "run --data photos --afresh")


def seeds_and_note(out):
    with (out / "tables/table-3.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["Mode"] == "dev")
    return row["House objects (%): seeds"], row["House objects (%): note"]


def test_a_study_outlives_a_comment_and_never_averages_across_an_edited_loss(tmp_path):
    code, out = copy_of_the_code(tmp_path / "code"), tmp_path / "study"

    def run(*flags):
        words = [sys.executable, "-m", "study", "--out", out, "--device", "cpu", *flags]
        return subprocess.run(words, cwd=code, capture_output=True, text=True)

    chosen = ["--preset", "smoke", "--tables", "3", "--learners", "moco", "--curve-points", "1", "--jobs", "1"]
    first, second = (f"house-moco-complexity-dev-seed{seed}" for seed in (0, 1))
    run(*chosen, "--list")
    assert run("--job", first).returncode == 0
    edit(code / "models.py", "class BYOL(", "# A comment.\nclass BYOL(")
    edit(code / "models.py", "2 * (2 - 2 *", "3 * (2 - 2 *")
    assert first in run(*chosen, "--list").stdout
    assert "nothing to do" in run("--job", first).stderr and first not in run(*chosen, "--list").stdout

    edit(code / "models.py", "logsumexp(1)) - positive", "logsumexp(1)) - 0.9 * positive")
    refused = run(*chosen)
    assert refused.returncode == 2 and "the code has changed" in refused.stderr and not (out / "runs" / second).exists()
    assert run("--job", second).returncode == run("--report").returncode == 0
    assert seeds_and_note(out)[1] == "not averaged: seeds differ in code"
    assert run("--job", first, "--afresh").returncode == run("--report").returncode == 0
    assert seeds_and_note(out)[0] == "2" and (out / "runs/.set-aside/1" / first / "backbone.pt").exists()


def test_a_study_notices_replaced_frames_test_images_and_weights(film, tmp_path, capsys):
    frames, out = shutil.copytree(film / "a", tmp_path / "frames"), tmp_path / "study"
    photos, job = save_photos(tmp_path / "photos", {"train": 8, "val": 4}), "walk-moco-complexity-dev-seed0"
    chosen = (
        f"--preset smoke --tables 3 --learners moco --seeds 1 --curve-points 1 --house {frames} --imagenet {photos}"
    )
    folder = out / "runs" / job

    def is_listed():
        study([*chosen.split(), "--out", str(out), "--list"])
        return job in capsys.readouterr().out

    def redo():
        assert is_listed() and study(["--out", str(out), "--job", job]) == 0
        capsys.readouterr()
        assert not is_listed()
        return json.loads((folder / "eval/imagenet.json").read_text())

    def note():
        study(["--out", str(out), "--report"])
        return seeds_and_note(out)[1]

    first = redo()
    save_photos(photos, {"val": 4}, seed=1)
    assert "1 unchecked" in note()
    second = redo()
    assert second["task"] != first["task"] and "unchecked" not in note()
    torch.save({key: 2 * value for key, value in weights(folder).items()}, folder / "backbone.pt")
    assert note() == "1 scored with other weights"
    assert redo()["encoder"] != second["encoder"]
    save_image(frames / "3.png", np.zeros((32, 32, 3)))
    with pytest.raises(Stale, match="changed: edges, frames"):
        redo()
