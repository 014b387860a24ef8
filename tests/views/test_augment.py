import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as TF
from torchvision.transforms import RandomResizedCrop

from curricula import Setting
from presets import MOCO_V2
from visual_curricula.views import augment
from visual_curricula.views.factors import change_picture
from visual_curricula.views.pixels import blur_matrix

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def photos(n, side):
    rng = np.random.default_rng(side)
    coarse = rng.integers(0, 256, (n, 9, 9, 3), dtype=np.uint8)
    smooth = np.stack([cv2.resize(each, (side, side), interpolation=cv2.INTER_CUBIC) for each in coarse])
    return (smooth + rng.normal(0, 10, smooth.shape)).clip(0, 255).astype(np.uint8)


def torchvision_view(frame, draws, i, size):
    view = TF.resized_crop(torch.from_numpy(frame).permute(2, 0, 1) / 255, *draws.box[i].tolist(), [size, size])
    steps = (TF.adjust_brightness, TF.adjust_contrast, TF.adjust_saturation, TF.adjust_hue)
    for step in draws.order[i]:
        view = steps[step](view, float(draws.jitter[i, step]))
    if draws.grey[i]:
        view = TF.rgb_to_grayscale(view, 3)
    if sigma := float(draws.sigma[i]):
        view = TF.gaussian_blur(view, 2 * math.ceil(3 * sigma) + 1, sigma)
    view = TF.rotate(TF.hflip(view) if draws.flip[i] else view, float(draws.angle[i]))
    return 255 * view.permute(1, 2, 0).numpy()


def case(side, size, rotation=0.0, n=40):
    frames = photos(n, side)
    draws = augment.draw(np.random.default_rng(1), replace(MOCO_V2, rotation=rotation), np.full((n, 2), side), size)
    return frames, draws, np.stack([torchvision_view(frames[i], draws, i, size) for i in range(n)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("side", "size"), [(224, 224), (64, 32)])
def test_batched_views_equal_torchvisions(side, size, device):
    frames, draws, expected = case(side, size)
    views = augment.torch_views(torch.from_numpy(frames).permute(0, 3, 1, 2).to(device), draws, size).cpu().numpy()
    assert np.abs(views - expected).max() < 0.25


@pytest.mark.parametrize(("side", "size"), [(224, 224), (128, 64)])
def test_opencv_views_equal_torchvisions_to_8_bit_rounding(side, size):
    frames, draws, expected = case(side, size)
    error = np.stack([augment.opencv_view(frames[i], draws, i, size) for i in range(len(frames))]) - expected
    assert np.abs(error).mean() < 0.8 and abs(error.mean()) < 0.3
    assert np.abs(error).max() < 20  # an 8-bit hue is a step, 8.5 levels, out at worst; later jitter may double that


def test_rotations_turn_as_torchvisions_do():
    frames, draws, expected = case(64, 64, rotation=90.0)
    batched = augment.torch_views(torch.from_numpy(frames).permute(0, 3, 1, 2), draws, 64).numpy()
    single = np.stack([augment.opencv_view(frames[i], draws, i, 64) for i in range(len(frames))])
    for views in (batched, single):
        assert (np.abs(views - expected) > 10).mean() < 0.01


@pytest.mark.parametrize("kernel", [3, 17, 63, 223])
def test_the_curriculums_blur_is_opencvs_gaussian_and_comes_before_the_crop(kernel):
    frames = photos(2, 224)
    expected = np.stack(
        [cv2.GaussianBlur(f, (kernel, kernel), 0.3 * ((kernel - 1) / 2 - 1) + 0.8) for f in frames / 1.0]
    )
    assert np.abs(change_picture(frames[0], Setting(blur=kernel)) - expected[0]).max() < 0.51
    draws = augment.draw(np.random.default_rng(0), replace(MOCO_V2, jitter_p=0), np.full((2, 2), 224), 96)
    views = augment.torch_views(
        torch.from_numpy(frames).permute(0, 3, 1, 2), draws, 96, blur_matrix(kernel, 224)
    ).numpy()
    assert np.abs(views[1] - torchvision_view(expected[1].astype(np.float32), draws, 1, 96)).max() < 0.1


def test_blur_scales_with_the_frame():
    frame = photos(1, 224)[0]
    small = cv2.resize(frame, (56, 56), interpolation=cv2.INTER_AREA)
    expected = cv2.resize(change_picture(frame, Setting(blur=63)), (56, 56), interpolation=cv2.INTER_AREA)
    assert np.abs(change_picture(small, Setting(blur=63)) / 1.0 - expected)[4:-4, 4:-4].max() <= 3


@pytest.mark.parametrize("shape", [(224, 224), (100, 400)])
def test_crops_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    image = torch.empty(3, *shape)
    theirs = np.array([RandomResizedCrop.get_params(image, [0.2, 1], [3 / 4, 4 / 3]) for _ in range(3000)])
    ours = augment.draw(np.random.default_rng(0), MOCO_V2, np.tile(shape, (30_000, 1)), 224).box
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= shape).all()
    for column in range(4):  # Kolmogorov-Smirnov, at the 0.1% level
        cdfs = [np.searchsorted(np.sort(x[:, column]), np.arange(401)) / len(x) for x in (ours, theirs)]
        assert np.abs(cdfs[0] - cdfs[1]).max() < 1.95 * math.sqrt(1 / 3000 + 1 / 30_000)


def test_the_other_parameters_follow_moco_v2():
    draws = augment.draw(np.random.default_rng(0), MOCO_V2, np.full((40_000, 2), 224), 224)
    jittered, blurred = draws.jitter[:, 3] != 0, draws.sigma > 0
    chosen = np.array([jittered, draws.grey, blurred, draws.flip])
    assert chosen.mean(1) == pytest.approx([0.8, 0.2, 0.5, 0.5], abs=0.01)
    assert np.abs(np.corrcoef(chosen) - np.eye(4)).max() < 0.02
    quartiles = np.quantile(draws.jitter[jittered], [0, 0.25, 1], axis=0)
    assert quartiles == pytest.approx(np.array([[0.6] * 3 + [-0.1], [0.8] * 3 + [-0.05], [1.4] * 3 + [0.1]]), abs=0.01)
    assert np.quantile(draws.sigma[blurred], [0, 0.5, 1]) == pytest.approx([0.1, 1.05, 2], abs=0.02)
    assert np.unique(draws.order, axis=0, return_counts=True)[1] / 40_000 == pytest.approx([1 / 24] * 24, abs=0.005)


def test_views_are_normalised_by_channel_and_lie_channels_last():
    frames = torch.from_numpy(photos(2, 16))
    views = augment.normalise(frames, MOCO_V2)
    torch.testing.assert_close(views, TF.normalize(frames.permute(0, 3, 1, 2) / 255, MOCO_V2.mean, MOCO_V2.std))
    assert views.is_contiguous(memory_format=torch.channels_last)
