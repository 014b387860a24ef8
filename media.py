"""Image and video files -> (height, width, 3) uint8 RGB frames, as a viewer would show them."""

import io
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # we name a broken video ourselves
os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms

from messages import UserError, say

cv2.setNumThreads(0)  # our own workers run side by side, one thread each
Image.MAX_IMAGE_PIXELS = 125_000_000  # Pillow refuses twice this, which is above any phone's 200 megapixels
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF")  # none that calls another program
# By EXIF orientation. Pillow's exif_transpose also rewrites the other tags, and fails on cameras' odd ones.
UPRIGHT: dict[Any, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
MAX_BAD_PACKETS = 300  # in a row. OpenCV answers a damaged packet as it does the end of the file


@dataclass(frozen=True)
class Framing:
    """How a picture becomes a frame: a turn, a resize to `short_side`, then the central `size` square."""

    size: int
    short_side: int
    rotate: int = 0  # degrees, clockwise
    square: bool = True  # False keeps the whole picture

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        if self.rotate:
            picture = cv2.rotate(picture, self.rotate // 90 - 1)
        height, width = picture.shape[:2]
        short = min(height, width)
        if self.square and max(height, width) > 4 * short:  # do not blow up a strip that the crop will drop
            return Framing(self.size, self.short_side)(_centre(picture, min(height, 2 * short), min(width, 2 * short)))
        picture = resize(picture, height * self.short_side // short, width * self.short_side // short)
        return np.ascontiguousarray(_centre(picture, self.size, self.size) if self.square else picture)


def _centre(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    top, left = round((picture.shape[0] - height) / 2), round((picture.shape[1] - width) / 2)
    return picture[top : top + height, left : left + width]


def with_margin(size: int) -> int:
    """The short side that a central `size` crop is cut from: 256 for 224."""
    return round(size * 256 / 224)


def resize(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear, and anti-aliased where it shrinks: torchvision's resize, to a grey level."""
    if picture.shape[:2] == (height, width):
        return picture
    if picture.shape[0] <= height and picture.shape[1] <= width:
        return cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR)
    import torch  # OpenCV has no such filter, and torch's is several times as fast as Pillow's

    batch = torch.from_numpy(np.require(picture, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    batch = torch.nn.functional.interpolate(batch, (height, width), mode="bilinear", antialias=True)
    return batch[0].permute(1, 2, 0).numpy()


def encoded(picture: np.ndarray, suffix: str = ".png", options: Sequence[int] = ()) -> bytes:
    """The content of a .png or .jpg file. OpenCV's JPEG has quality 95 unless `options` say otherwise."""
    return cv2.imencode(suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def read_image(path: Path | str, short_side: int | None = None) -> np.ndarray:
    """Upright sRGB. Given `short_side`, a JPEG several times as large is decoded at a fraction of its size."""
    with open(path, "rb") as file:
        try:
            image: Image.Image = Image.open(file, formats=IMAGE_FORMATS)
            if image.format == "JPEG":
                _require_end(file)
            if short_side:
                image.draft(None, (2 * short_side, 2 * short_side))
            image.load()  # which turns a TIFF, and then drops its tag
            turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation))
            return _to_rgb(image if turn is None else image.transpose(turn))
        except (OSError, SyntaxError, ValueError, struct.error, Image.DecompressionBombError) as error:
            cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
            raise UserError(f"cannot read {path} ({cause}): replace or remove it") from None


def _require_end(jpeg: IO[bytes]) -> None:
    """A broken copy can leave a file of full length that ends in zeros, which decode without complaint."""
    pixels = jpeg.tell()
    jpeg.seek(-16, os.SEEK_END)
    if not any(jpeg.read()):
        jpeg.seek(pixels)
        if b"\xff\xd9" not in jpeg.read():
            raise OSError("image file is truncated")


def _to_rgb(image: Image.Image) -> np.ndarray:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):  # deep grey, which Pillow's own conversion would clip to white
        full = 1.0 if image.mode == "F" else 65535.0
        image = Image.fromarray((np.asarray(image) * (255 / full)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        opaque = "L" if image.mode in ("L", "LA") else "RGB"  # the mode that its profile is for
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert(opaque)
    elif image.mode == "P":
        image = image.convert("RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@lru_cache(maxsize=64)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        flags = ImageCms.Flags.NOCACHE  # so that threads can share the transform
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None  # viewers, too, pass over a profile that does not fit the picture


@cache
def _warn_of_old_opencv() -> None:
    if (cv2.getVersionMajor(), cv2.getVersionMinor()) < (5, 1):
        say(
            f"warning: OpenCV {cv2.__version__} misreads some videos with no error (HD colours up to 4.12, "
            "interlaced video from 4.13 to 5.0). Install 5.1 or later, and then clear the cache"
        )


class Video:
    """One pass over a video. Its header's frame count is only a hint: frames are decoded to the end."""

    def __init__(self, path: Path | str) -> None:
        _warn_of_old_opencv()
        self.path = path
        # An absolute path, so that FFmpeg cannot take a file's name for an address. As bytes if it is not UTF-8.
        text = str(Path(path).absolute())
        name: Any = text if text.isprintable() else os.fsencode(text)
        self.capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        self.rate = self.capture.get(cv2.CAP_PROP_FPS)
        if not self.capture.isOpened() or not self.rate > 0:
            raise UserError(f"cannot read the video {path}: replace or remove it")
        self.capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.promised = max(int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self.decoded = self.damaged = self.repeated = 0

    def length(self) -> int:
        """The number of frames: the header's, or a count where it has none."""
        return self.promised or sum(1 for _ in Video(self.path).times())

    def times(self) -> Iterator[float]:
        """Step through the frames, giving each one's time in seconds. `picture` converts the current one."""
        first = time = 0.0
        while self._advance():
            stamp = self.capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if self.decoded == 0:
                first = stamp
            else:  # stamps carry a varying frame rate; a container without them has a steady one
                time = stamp - first if stamp - first > time else time + 1 / self.rate
            self.decoded += 1
            yield time
        if self.decoded == 0:
            raise UserError(f"the video {self.path} has no frame that can be decoded: replace or remove it")

    def _advance(self) -> bool:
        for failures in range(MAX_BAD_PACKETS):
            if self.capture.grab():
                self.damaged += failures
                return True
        return False

    def picture(self) -> np.ndarray:
        ok, picture = self.capture.retrieve()
        if not ok:
            raise UserError(f"frame {self.decoded} of {self.path} cannot be decoded: replace or remove the video")
        across, down = self.capture.get(cv2.CAP_PROP_SAR_NUM), self.capture.get(cv2.CAP_PROP_SAR_DEN)
        if across > 0 and down > 0 and across != down:  # pixels that are not square
            height, width = picture.shape[:2]
            if self.capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180:
                picture = resize(picture, round(height * across / down), width)
            else:
                picture = resize(picture, height, round(width * across / down))
        return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)

    def at_rate(self, fps: float, start: float = 0.0) -> Iterator[np.ndarray]:
        """What a player shows at the times start, start + 1/fps, ...: the nearest frame, held through a gap."""
        half = 0.5 / self.rate
        taken, shown, fresh = 0, None, False
        previous, longest = 0.0, 2 * half

        def until(end: float) -> Iterator[np.ndarray]:
            nonlocal taken, fresh
            while shown is not None and start + taken / fps < end:
                self.repeated += not fresh
                taken, fresh = taken + 1, False
                yield shown

        for time in self.times():
            yield from until(time - half)
            previous, longest = time, max(longest, time - previous)
            # Converting costs about as much as decoding, so pass over frames that the next will replace in time.
            if shown is None or start + taken / fps < time + longest - half + 1e-6:
                shown, fresh = self.picture(), True
        yield from until(previous + half)

    def every(self, stride: int) -> Iterator[np.ndarray]:
        return (self.picture() for i, _ in enumerate(self.times()) if i % stride == 0)

    def shortfall(self) -> str | None:
        """After a whole pass: a note if frames are missing. Headers are often one or two out."""
        if self.damaged:
            return f"{self.path} is damaged in {self.damaged:,} place(s): {self.decoded:,} frames could be decoded"
        if self.decoded >= self.promised - 2:
            return None
        return (
            f"{self.path} promises {self.promised:,} frames, but only {self.decoded:,} could be decoded: "
            "it is cut short or trimmed, its frame rate varies, or its sound runs longer"
        )

    def notes(self) -> list[str]:
        """After a whole pass: all that the user should know about the frames taken."""
        notes = [note] if (note := self.shortfall()) else []
        if self.repeated > 2:
            notes.append(f"{self.path} has gaps or a lower rate than --fps, so {self.repeated:,} frames are repeats")
        layout = int(self.capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)).to_bytes(8, "little", signed=True)
        if layout.startswith(b"Y3") and layout[3] > 8:  # FFmpeg's tag for deep YUV; OpenCV tells no more than this
            notes.append(f"{self.path} has {layout[3]}-bit colour. If it is HDR, it looks paler than in a player")
        return notes
