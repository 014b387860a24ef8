import math
from concurrent.futures import ThreadPoolExecutor
from itertools import count, product

import cv2
import numpy as np
import pytest

from benchmarks import corruptions as benchmark
from benchmarks import plain_corruptions as plain
from benchmarks.corruptions import pictures_of
from visual_curricula.machine.messages import UserError
from visual_curricula.views import corruption_effects as effects
from visual_curricula.views.corruptions import CORRUPTIONS, FAMILIES, STRENGTHS, arguments_of, corrupt, table_size

RANDOM = [*FAMILIES["noise"], "glass_blur", "motion_blur", "snow", "fog", "elastic_transform"]


def seeds(n):
    return np.arange(n, dtype=np.uint64)


def resized(pictures, size):
    return np.stack([cv2.resize(picture, (size, size), interpolation=cv2.INTER_CUBIC) for picture in pictures])


def change(pictures, name, strength):
    """The mean absolute change, in grey levels."""
    return np.abs(corrupt(pictures, name, strength, seeds(len(pictures))) - pictures.astype(float)).mean()


class SameDraws:
    """Stands in for a numpy generator, and hands the plain version the numbers that the fast one draws."""

    def __init__(self, pictures):
        self.pictures, self.streams = pictures, count()

    def uniform(self, low, high, shape=()):
        return low + (high - low) * (self.pictures.draws(*shape, stream=next(self.streams))[0] + 0.5) / effects.DRAWS

    def normal(self, mean, deviation, shape):
        draws = self.pictures.draws(*shape, stream=next(self.streams))[0]
        return mean + deviation * effects.normal_quantiles()[draws].astype(float)


def test_the_families_are_the_published_ones_less_frost():
    assert FAMILIES == {
        "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
        "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
        "weather": ("snow", "fog", "brightness"),
        "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
    }


@pytest.mark.parametrize("size", [32, 224])
@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if name not in ("shot_noise", "impulse_noise")])
def test_with_the_same_draws_a_picture_matches_the_plain_version_but_for_rounding(name, size):
    picture = pictures_of(size, 1)
    picture[0, :3, :3], picture[0, -3:, :3] = 0, 255
    for strength in STRENGTHS:
        batch = effects.Pictures(picture, seeds(1) + strength, size)
        ours = CORRUPTIONS[name].effect(batch, *arguments_of(name, strength, size))[0]
        differences = np.abs(ours.astype(int) - plain.corrupt(picture[0], name, strength, SameDraws(batch)))
        assert differences.max() <= (2 if name == "snow" else 1) and differences.mean() < 0.05, strength


@pytest.mark.parametrize("size", [32, 224])
@pytest.mark.parametrize("name", FAMILIES["noise"])
def test_noise_has_the_distribution_that_numpy_draws_at_each_grey_level(name, size):
    pictures = np.empty((math.ceil(50_000 / size**2), size, size, 3), np.uint8)
    pictures[:] = (3, 120, 255)
    rng = np.random.default_rng(0)
    for strength in STRENGTHS:
        ours = corrupt(pictures, name, strength, seeds(len(pictures)))
        theirs = np.stack([plain.corrupt(picture, name, strength, rng) for picture in pictures])
        for channel in range(3):
            a, b = (np.bincount(each[..., channel].ravel(), minlength=256).cumsum() for each in (ours, theirs))
            assert np.abs(a - b).max() / a[-1] < 0.014  # Kolmogorov-Smirnov at p = 0.0001
        assert np.abs(ours - pictures.astype(int)).mean() == pytest.approx(
            np.abs(theirs - pictures.astype(int)).mean(), rel=0.1
        )


def test_draws_are_unrelated_between_neighbours_close_seeds_and_streams():
    batch = effects.Pictures(pictures_of(16, 3), seeds(3), 32)
    first, second = batch.uniform(-1, 1, 40_000), batch.uniform(-1, 1, 40_000, stream=1)
    series = [*first, *second, *(np.roll(first[0], lag) for lag in range(1, 9))]
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < 0.02  # four standard errors
    assert first.mean() == pytest.approx(0, abs=0.007) and first.var() == pytest.approx(1 / 3, abs=0.004)


def test_each_strength_draws_noise_of_its_own():
    grey = np.full((4, 32, 32, 3), 128, np.uint8)
    weak, strong = (corrupt(grey, "gaussian_noise", strength, seeds(4)).ravel() for strength in (1, 2))
    assert abs(np.corrcoef(weak, strong)[0, 1]) < 0.04


def test_motion_blur_trails_to_one_side_as_imagemagick_does():
    dot = np.zeros((1, 7, 7, 1), np.uint8)
    dot[0, 5, 5] = 255
    expected = np.zeros((7, 7), np.uint8)  # from ImageMagick 6.9: convert dot.png -motion-blur 2x2+25
    expected[[5, 5, 4, 4, 3], [5, 4, 3, 2, 1]] = [86, 76, 52, 28, 11]
    assert np.array_equal(effects.streaked(dot, 2, 2, np.array([25.0]))[0, :, :, 0], expected)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_result_is_the_same_alone_in_any_batch_and_from_any_thread(name):
    rng = np.random.default_rng(list(name.encode()))
    for size, n in ((32, 70), (int(rng.integers(16, 85)), 9), (int(rng.integers(85, 150)), 5)):
        pictures, keys = pictures_of(size, n), rng.integers(2**64, size=n, dtype=np.uint64)
        pictures[0] //= 4
        pictures.flags.writeable = False
        strength = int(rng.integers(1, 6))
        parts = [np.arange(n), rng.permutation(n), rng.permutation(n)[:3], [0], [n - 1]]
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(corrupt, pictures[part], name, strength, keys[part]) for part in parts]
        whole = corrupt(pictures, name, strength, keys)
        assert all(np.array_equal(job.result(), whole[part]) for job, part in zip(jobs, parts, strict=True))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_the_seed_matters_to_the_random_corruptions_alone(name):
    first, second = corrupt(pictures_of(32, 1).repeat(2, 0), name, 3, seeds(2))
    assert np.array_equal(first, second) == (name not in RANDOM)


@pytest.mark.parametrize("size", [16, 32, 64, 96, 224])
@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if name != "elastic_transform"])
def test_higher_strengths_change_pictures_more(name, size):
    # The published rows of these are not in order at every step. Those of the elastic transform are in none.
    uneven = {
        "glass_blur": (1, 5),
        "motion_blur": (1, 2, 3, 5),
        "snow": (1, 3, 5),
        "fog": (1, 5),
        "pixelate": (1, 3, 5),
    }
    pictures = resized(pictures_of(table_size(size) // 2, max(100_000 // size**2, 4)), size)
    changes = [change(pictures, name, strength) for strength in uneven.get(name, STRENGTHS)]
    assert np.all(np.diff([0, *changes]) > 0), changes


def test_a_size_takes_the_table_that_is_nearer_by_ratio():
    assert [table_size(size) for size in (16, 32, 84, 85, 224, 1024)] == [32, 32, 32, 224, 224, 224]


@pytest.mark.parametrize(("table", "size"), [(32, 64), (224, 112), (224, 448)])
@pytest.mark.parametrize("name", [*FAMILIES["blur"], *FAMILIES["weather"], "elastic_transform"])
def test_lengths_scale_so_that_a_scene_changes_alike_at_another_size(name, table, size):
    scenes = pictures_of(table // 4, 32 if table == 32 else 3)
    at_table, at_size = (change(resized(scenes, side), name, 5) for side in (table, size))
    assert at_size == pytest.approx(at_table, rel=0.25)


def test_pixelation_keeps_its_number_of_blocks_in_larger_pictures():
    ramp = np.broadcast_to(np.linspace(0, 255, 448).astype(np.uint8)[:, None], (1, 448, 448, 3))
    assert len(np.unique(corrupt(ramp, "pixelate", 5, seeds(1)))) == 224 * 0.25


@pytest.mark.parametrize("size", [16, 17, 84, 85, 1024])
def test_every_size_works_on_black_and_on_white(size):
    pictures = np.zeros((2, size, size, 3), np.uint8)
    pictures[1] = 255
    for name, strength in product(CORRUPTIONS, STRENGTHS if size < 100 else [5]):
        with np.errstate(invalid="raise", divide="raise"):
            corrupted = corrupt(pictures, name, strength, seeds(2))
        assert corrupted.shape == pictures.shape and corrupted.dtype == np.uint8
        if name in FAMILIES["blur"] + FAMILIES["digital"]:
            assert np.abs(corrupted - pictures.astype(int)).max() <= 2, (name, strength)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"name": "frost"}, "choose from gaussian_noise"),
        ({"strength": 0}, "1, 2, 3, 4 or 5"),
        ({"seeds": seeds(1)}, "one seed for each of the 2"),
        ({"pictures": np.zeros((2, 32, 32, 3))}, "not float64"),
        ({"pictures": np.zeros((2, 3, 32, 32), np.uint8)}, "size, size, 3"),
    ],
)
def test_bad_input_is_named(wrong, words):
    with pytest.raises(UserError, match=words):
        corrupt(**{"pictures": pictures_of(32, 2), "name": "fog", "strength": 1, "seeds": seeds(2)} | wrong)


def test_both_sides_of_the_benchmark_run(monkeypatch):
    monkeypatch.setattr(benchmark, "STRENGTHS", [1])
    monkeypatch.setattr(benchmark, "find_spec", lambda _: None)
    monkeypatch.setattr("time.process_time", count().__next__)  # each timed batch takes one second
    assert benchmark.ours(32) == {"rate": 256}
    assert benchmark.peer(32) == {"rate": 16, "peer": "plain"}
