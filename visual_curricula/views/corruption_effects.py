"""What each common corruption does to a batch of pictures. corruptions.py holds the strengths.

An effect returns uint8 pictures. Its lengths are given in pixels of the table's size, and amounts of light as shares
of white. No step mixes pictures, so a result is the same in any batch.
"""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import NormalDist

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

DRAWS = 2**16  # a random draw is a whole number below this
SHOT_DRAWS = 2**12  # shot noise has a table for each grey level, and so takes coarser draws


def scrambled(words: np.ndarray) -> np.ndarray:
    """The output function of the generator SplitMix64, on uint64."""
    words = words ^ (words >> 30)
    words *= 0xBF58476D1CE4E5B9
    words ^= words >> 27
    words *= 0x94D049BB133111EB
    words ^= words >> 31
    return words


@dataclass(frozen=True)
class Pictures:
    pixels: np.ndarray  # (n, size, size, 3) uint8 RGB
    keys: np.ndarray  # (n,) uint64: a picture's random numbers come from its key alone
    table_size: int

    @property
    def size(self) -> int:
        return self.pixels.shape[1]

    @property
    def scale(self) -> float:
        return self.size / self.table_size

    def floats(self) -> np.ndarray:
        return self.pixels.astype(np.float32)

    def draws(self, *shape: int, stream: int = 0) -> np.ndarray:
        """(n, *shape) uint16. A second set of draws needs another stream.

        SplitMix64 is run for all pictures at once, since starting a numpy generator for each would take as long as
        corrupting a small picture does.
        """
        count = math.prod(shape)
        steps = np.arange(math.ceil(count / 4), dtype=np.uint64) + (stream << 40)
        words = scrambled(scrambled(self.keys)[:, None] + steps * 0x9E3779B97F4A7C15)
        return words.view(np.uint16)[:, :count].reshape(-1, *shape)

    def uniform(self, low: float, high: float, *shape: int, stream: int = 0) -> np.ndarray:
        step = (high - low) / DRAWS
        return self.draws(*shape, stream=stream) * np.float32(step) + np.float32(low + step / 2)

    def normal(self, *shape: int) -> np.ndarray:
        return normal_quantiles().take(self.draws(*shape))

    def fitted(self, layers: np.ndarray) -> np.ndarray:
        """Layers drawn at the table's size, resized to the pictures', which scales every length in them."""
        if self.size == self.table_size:
            return layers
        method = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_LINEAR
        return np.stack([cv2.resize(layer, (self.size, self.size), interpolation=method) for layer in layers])


@cache
def normal_quantiles() -> np.ndarray:
    return np.fromiter(map(NormalDist().inv_cdf, (np.arange(DRAWS) + 0.5) / DRAWS), np.float32)


def truncated(levels: np.ndarray) -> np.ndarray:
    """Round down, as the published code does. The small margin keeps 99.99999 from becoming 99."""
    return (levels + np.float32(1e-4)).clip(0, 255).astype(np.uint8)


def in_three_channels(layers: np.ndarray) -> np.ndarray:
    """Much faster to compute with than an axis of length one that is broadcast."""
    return cv2.cvtColor(layers.reshape(-1, layers.shape[-1]), cv2.COLOR_GRAY2RGB).reshape(*layers.shape, 3)


# Noise


def gaussian_noise(pictures: Pictures, deviation: float) -> np.ndarray:
    return truncated(pictures.pixels + 255 * deviation * pictures.normal(*pictures.pixels.shape[1:]))


@cache
def shot_table(photons: int) -> np.ndarray:
    """(256, SHOT_DRAWS): for each grey level, the noisy level at evenly spaced quantiles of its Poisson count."""
    means = np.arange(256)[:, None] / 255 * photons
    ratios = np.hstack([np.exp(-means), means / np.arange(1, photons)])  # of each count's chance to the one before
    quantiles = (np.arange(SHOT_DRAWS) + 0.5) / SHOT_DRAWS
    counts = np.stack([np.searchsorted(row, quantiles) for row in ratios.cumprod(1).cumsum(1)])
    return truncated(counts * 255 / photons)


def shot_noise(pictures: Pictures, photons: int) -> np.ndarray:
    quantiles = pictures.draws(*pictures.pixels.shape[1:]) % SHOT_DRAWS
    return shot_table(photons).take(pictures.pixels * np.int32(SHOT_DRAWS) + quantiles)


def impulse_noise(pictures: Pictures, share: float) -> np.ndarray:
    draws = pictures.draws(*pictures.pixels.shape[1:])
    each_end = round(share / 2 * DRAWS)
    is_black, is_white = draws < each_end, draws >= DRAWS - each_end
    return np.maximum(pictures.pixels * ~is_black, is_white * np.uint8(255))


# Blur


@lru_cache(maxsize=64)
def disc_kernel(radius: float, sigma: float, scale: float) -> np.ndarray:
    """The published kernel, with its weights shared out by area among pixels of another size."""
    reach, smoothing = (8, 3) if radius <= 8 else (int(radius), 5)
    offsets = np.arange(-reach, reach + 1)
    disc = np.hypot(offsets, offsets[:, None]) <= radius
    # As published, a disc that touches the grid's mirrored border ends up about 1% too bright.
    kernel = cv2.GaussianBlur(disc / disc.sum(), (smoothing, smoothing), sigma)
    scaled_reach = math.ceil((min(int(radius) + 1, reach) + 0.5) * scale - 0.5)
    edges = (np.arange(-scaled_reach, scaled_reach + 2) - 0.5) / scale
    shares = np.diff(np.clip(edges[:, None] - offsets + 0.5, 0, 1), axis=0)  # (new pixels, old pixels)
    return (shares @ kernel @ shares.T).astype(np.float32)


def defocus_blur(pictures: Pictures, radius: float, sigma: float) -> np.ndarray:
    kernel = disc_kernel(radius, sigma, pictures.scale)
    return truncated(np.stack([cv2.filter2D(picture, -1, kernel) for picture in pictures.floats()]))


def gaussian_blurred(pixels: np.ndarray, sigma: float) -> np.ndarray:
    taps = cv2.getGaussianKernel(2 * int(4 * sigma + 0.5) + 1, sigma, cv2.CV_32F)
    floats = pixels.astype(np.float32)
    blurred = [cv2.sepFilter2D(picture, -1, taps, taps, borderType=cv2.BORDER_REPLICATE) for picture in floats]
    return truncated(np.stack(blurred))


def copied_backwards(sources: np.ndarray) -> np.ndarray:
    """Where each item comes from after `items[i] = items[sources[i]]` has run from the last i to the first.

    A source after i has been overwritten by then, so it is followed on, in jumps that double in length.
    """
    places = np.arange(len(sources))
    ends = np.maximum(sources, places)
    while not np.array_equal(further := ends.take(ends), ends):
        ends = further
    return sources.take(ends)


def glass_blur(pictures: Pictures, sigma: float, reach: int, passes: int) -> np.ndarray:
    """The published loop means to swap neighbours, but on numpy views its swap only copies one onto the other."""
    n, size, scale = len(pictures.pixels), pictures.size, pictures.scale
    # At the table's size, steps round to the whole numbers from -reach to reach - 1.
    low, high = -(reach + 0.5) * scale, (reach - 0.5) * scale
    back, forward = math.ceil(-low - 0.5), math.ceil(high - 0.5)
    inner, width = slice(back + 1, size - forward), size - forward - back - 1
    pixels = gaussian_blurred(pictures.pixels, sigma * scale).reshape(-1, 3)
    for stream in range(passes):
        steps = pictures.uniform(low, high, 2, width, width, stream=stream).round().astype(np.int32)
        sources = np.arange(len(pixels)).reshape(n, size, size)
        sources[:, inner, inner] += steps[:, 0] * size + steps[:, 1]
        pixels = pixels.take(copied_backwards(sources.ravel()), axis=0)
    return gaussian_blurred(pixels.reshape(pictures.pixels.shape), sigma * scale)


def streaked(pixels: np.ndarray, radius: float, sigma: float, degrees: np.ndarray) -> np.ndarray:
    """ImageMagick's motion blur of (n, size, size, channels): half a Gaussian, along a line to one side only."""
    distances = np.arange(2 * math.ceil(radius) + 1)
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    weights = weights[weights > 1e-5]  # the rest would add under a hundredth of a grey level
    weights = (weights / weights.sum()).astype(np.float32)
    angles, border = np.radians(degrees), len(weights)
    padded = np.stack(
        [cv2.copyMakeBorder(each, border, border, border, border, cv2.BORDER_REPLICATE) for each in pixels]
    )
    padded = padded.reshape(*padded.shape[:3], -1)
    shifted = sliding_window_view(padded, pixels.shape[1:], axis=(1, 2, 3))[:, :, :, 0]  # [picture, top, left]
    tops = border + np.ceil(distances[:, None] * np.sin(angles) - 0.5).astype(int)
    lefts = border + np.ceil(distances[:, None] * np.cos(angles) - 0.5).astype(int)
    total, each_picture = np.zeros(pixels.shape, np.float32), np.arange(len(pixels))
    for weight, top, left in zip(weights, tops, lefts, strict=False):
        total += weight * shifted[each_picture, top, left]
    return truncated(total)


def motion_blur(pictures: Pictures, radius: float, sigma: float) -> np.ndarray:
    return streaked(pictures.pixels, radius * pictures.scale, sigma * pictures.scale, pictures.uniform(-45, 45))


@lru_cache(maxsize=256)
def zoom_matrix(size: int, zoom: float) -> np.ndarray:
    """The published zoom: a centre crop of whole pixels is stretched corner to corner, and trimmed to size."""
    crop = math.ceil(size / zoom)
    stretched = round(crop * zoom)
    step = (crop - 1) / (stretched - 1)
    start = (size - crop) // 2 + (stretched - size) // 2 * step
    return np.array([[step, 0, start], [0, step, start]])


def zoomed(picture: np.ndarray, zoom: float) -> np.ndarray:
    size = len(picture)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, zoom_matrix(size, zoom), (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def zoom_blur(pictures: Pictures, count: int, step: float) -> np.ndarray:
    floats = pictures.floats()
    total = floats.copy()
    for zoom in np.arange(1, 2, step)[:count].tolist():
        total += np.stack([zoomed(picture, zoom) for picture in floats])
    return truncated(total / (count + 1))


# Weather


def snow(
    pictures: Pictures, mean: float, deviation: float, zoom: float, cut: float, radius: int, sigma: float, kept: float
) -> np.ndarray:
    noise = mean + deviation * pictures.normal(pictures.table_size, pictures.table_size)
    flakes = np.stack([zoomed(layer, zoom) for layer in noise])
    flakes = truncated(255 * flakes * (flakes >= cut))
    streaks = streaked(flakes[..., None], radius, sigma, pictures.uniform(-135, -45, stream=1))
    streaks = pictures.fitted(streaks[..., 0].astype(np.float32))
    floats = pictures.floats()
    grey = np.stack([cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in floats])
    whitened = kept * floats + (1 - kept) * np.maximum(floats, in_three_channels(1.5 * grey + 127.5))
    return truncated(whitened + in_three_channels(streaks + streaks[:, ::-1, ::-1]))


def clouds(noise: np.ndarray, decay: float) -> np.ndarray:
    """Diamond-square maps from 0 to 1 that wrap around, from (n, side, side) noise whose side is a power of two."""
    heights = np.zeros_like(noise)
    step, amplitude = noise.shape[1], 1.0
    while step > 1:
        on, between = slice(0, None, step), slice(step // 2, None, step)
        corners = heights[:, on, on]
        across, down = corners + np.roll(corners, -1, 2), corners + np.roll(corners, -1, 1)
        centres = (across + np.roll(across, -1, 1)) / 4 + amplitude * noise[:, between, between]
        heights[:, between, between] = centres
        heights[:, on, between] = (across + centres + np.roll(centres, 1, 1)) / 4 + amplitude * noise[:, on, between]
        heights[:, between, on] = (down + centres + np.roll(centres, 1, 2)) / 4 + amplitude * noise[:, between, on]
        step, amplitude = step // 2, amplitude / decay**2
    heights -= heights.min((1, 2), keepdims=True)
    return heights / heights.max((1, 2), keepdims=True)


def fog(pictures: Pictures, amount: float, decay: float) -> np.ndarray:
    side = 2 ** math.ceil(math.log2(pictures.table_size))
    maps = clouds(pictures.uniform(-1, 1, side, side), decay)[:, : pictures.table_size, : pictures.table_size]
    brightest = pictures.pixels.max((1, 2, 3), keepdims=True).astype(np.float32)
    fogged = pictures.pixels + in_three_channels(255 * amount * pictures.fitted(maps))
    return truncated(fogged * (brightest / (brightest + 255 * amount)))


def brightness(pictures: Pictures, amount: float) -> np.ndarray:
    """Raising HSV's value, the largest channel, scales all three alike. Black becomes grey."""
    red, green, blue = np.moveaxis(pictures.pixels, 3, 0)
    value = in_three_channels(np.maximum(np.maximum(red, green), blue))
    is_black = value == 0
    raised = np.minimum(value + np.float32(255 * amount), 255)
    return truncated((pictures.pixels + is_black) * raised / (value + is_black))


# Digital


def contrast(pictures: Pictures, kept: float) -> np.ndarray:
    means = np.array([cv2.mean(picture)[:3] for picture in pictures.pixels])
    rows = np.tile((1 - kept) * means, pictures.size).astype(np.float32).reshape(-1, 1, pictures.size, 3)
    return truncated(kept * pictures.floats() + rows)


@cache
def smoothing_matrix(size: int, sigma: float) -> np.ndarray:
    """A Gaussian blur along one axis, cut at 3 sigma, with mirrored borders. It may be wider than the picture."""
    taps = cv2.getGaussianKernel(2 * int(3 * sigma + 0.5) + 1, sigma)
    return cv2.sepFilter2D(np.eye(size), -1, np.ones(1), taps, borderType=cv2.BORDER_REFLECT).astype(np.float32)


def elastic_transform(pictures: Pictures, gain: float, sigma: float, jitter: float) -> np.ndarray:
    """An affine map that moves three corners of a central square by up to `jitter`, then smooth random shifts."""
    size, scale, table_size = pictures.size, pictures.scale, pictures.table_size
    corners = (size // 2 + size // 3 * np.array([[1, 1], [1, -1], [-1, -1]])).astype(np.float32)
    moved_corners = corners + pictures.uniform(-jitter * scale, jitter * scale, 3, 2)
    smoothing = smoothing_matrix(table_size, sigma)
    shifts = (
        smoothing @ pictures.uniform(-gain * scale, gain * scale, 2, table_size, table_size, stream=1) @ smoothing.T
    )
    places = np.arange(size, dtype=np.float32)
    columns, rows = pictures.fitted(shifts[:, 0]) + places, pictures.fitted(shifts[:, 1]) + places[:, None]
    results = []
    for picture, moved, column, row in zip(pictures.floats(), moved_corners, columns, rows, strict=True):
        affine = cv2.getAffineTransform(corners, moved)
        warped = cv2.warpAffine(picture, affine, (size, size), borderMode=cv2.BORDER_REFLECT_101)
        results.append(cv2.remap(warped, column, row, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT))
    return truncated(np.stack(results))


def pixelate(pictures: Pictures, share: float) -> np.ndarray:
    """Blocks grow with pictures above the table's size. Below it they do not shrink, or they would vanish."""
    size, box = pictures.size, Image.Resampling.BOX
    blocks = int(min(size, pictures.table_size) * share)
    shrunk = [Image.fromarray(picture).resize((blocks, blocks), box) for picture in pictures.pixels]
    return np.stack([np.asarray(picture.resize((size, size), box)) for picture in shrunk])


def jpeg_compression(pictures: Pictures, quality: int) -> np.ndarray:
    results = []
    for picture in pictures.pixels:
        _, file = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
        results.append(np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB)))
    return np.stack(results)
