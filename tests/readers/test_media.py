"""Images and videos come out as a viewer shows them, and broken ones are named."""

import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from visual_curricula.machine.messages import UserError
from visual_curricula.readers import containers, images
from visual_curricula.readers.images import Framing, read_image
from visual_curricula.readers.videos import SAYCAM_SHIFT, Video

CORNERS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [200, 170, 140]]], np.uint8)
PICTURE = CORNERS.repeat(16, 0).repeat(32, 1)  # (32, 64, 3)
NOISE = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)


def corners(picture):
    """The colours at the centres of the four quarters."""
    height, width = picture.shape[:2]
    return picture[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("RGB", "PNG"), ("P", "PNG"), ("RGBA", "PNG"), ("LA", "PNG"), ("CMYK", "TIFF")],
)
def test_any_mode_is_read_as_rgb_whatever_the_files_name(tmp_path, mode, kind):
    image = Image.fromarray(PICTURE)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / "a.JPEG", kind)
    picture = read_image(tmp_path / "a.JPEG")
    expected = (CORNERS @ [0.299, 0.587, 0.114])[..., None].repeat(3, 2) if mode[0] == "L" else CORNERS
    assert (picture.shape, picture.dtype) == (PICTURE.shape, np.uint8)
    np.testing.assert_allclose(corners(picture), expected, atol=2)


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "grey.pgm", "colour.png", "colour.tif"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, name):
    grey = name.startswith("grey")
    cv2.imwrite(str(tmp_path / name), (PICTURE[..., 0] if grey else PICTURE[..., ::-1]).astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_image(tmp_path / name), PICTURE[..., [0, 0, 0]] if grey else PICTURE)


def test_transparent_pixels_are_white_whatever_colour_they_hide(tmp_path):
    Image.new("RGBA", (4, 4), (200, 0, 0, 0)).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_every_exif_orientation_is_shown_upright(tmp_path, suffix):
    turned = np.rot90(PICTURE)
    stored = [PICTURE, PICTURE[:, ::-1], PICTURE[::-1, ::-1], PICTURE[::-1]]
    stored += [turned[::-1], turned, turned[:, ::-1], turned[::-1, ::-1]]
    for orientation, pixels in enumerate(stored, 1):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(pixels).save(tmp_path / f"a.{suffix}", exif=exif)
        picture = read_image(tmp_path / f"a.{suffix}")
        assert picture.shape == PICTURE.shape
        np.testing.assert_allclose(corners(picture), CORNERS, atol=6)


def test_an_odd_tag_beside_the_orientation_does_no_harm(tmp_path):
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")  # a resolution given as text
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4))
    assert read_image(tmp_path / "a.jpg").shape == (64, 32, 3)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_any_bytes_as_exif_leave_the_pixels_as_they_are(tmp_path, suffix):
    rng, path = np.random.default_rng(0), tmp_path / f"a.{suffix}"
    Image.fromarray(PICTURE).save(path, dpi=(72, 72))
    expected = read_image(path)
    for start in [b"", b"II*\0", b"MM\0*\0\0\0\x08", b"II+\0"] * 5:
        Image.fromarray(PICTURE).save(path, dpi=(72, 72), exif=b"Exif\0\0" + start + rng.bytes(rng.integers(1, 60)))
        np.testing.assert_array_equal(read_image(path), expected)


def png_chunk(name, content, checksum=None):
    return struct.pack(">I4s", len(content), name) + content + struct.pack(">I", checksum or zlib.crc32(name + content))


@pytest.mark.parametrize(
    ("suffix", "piece"),
    [
        ("png", png_chunk(b"tEXt", b"Title\0cat", checksum=1)),
        ("png", png_chunk(b"zTXt", b"Edits\0\0" + zlib.compress(bytes(3_000_000)))),
        ("png", png_chunk(b"iCCP", b"screen\0\7no profile")),
        ("png", png_chunk(b"pHYs", b"\1")),
        ("jpg", b"\xff\xe0\0\x07JFIF\0"),
        ("jpg", b"\xff\xe2\0\x0eICC_PROFILE\0"),
    ],
    ids=["checksum", "long text", "png profile", "resolution", "short JFIF", "jpeg profile"],
)
def test_broken_metadata_is_passed_over_and_the_orientation_beside_it_still_holds(tmp_path, suffix, piece):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[274] = 6
    Image.fromarray(PICTURE).save(path, exif=exif)
    expected, content, header = read_image(path), path.read_bytes(), {"png": 33, "jpg": 2}[suffix]
    path.write_bytes(content[:header] + piece + content[header:])
    assert expected.shape == (64, 32, 3)
    np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*export it"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1avif", "AVIF.*export it"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL.*export it"),
        (b"\xff\x0a\xfa\x7f", "JPEG XL.*export it"),
        (b"\0\0\0\x14ftypqt  ", "a video"),
        (b"<?xml version='1.0'?>\n<svg>", "SVG"),
        (b"\n<!DOCTYPE html><svg>", "web page: download it again"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"", "empty"),
    ],
)
def test_a_file_that_is_not_what_its_name_says_is_called_what_it_is(tmp_path, start, message):
    (tmp_path / "a.jpg").write_bytes(start)
    with pytest.raises(UserError, match=rf"a\.jpg.*{message}"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16"])
def test_a_picture_converted_in_bands_is_the_same_as_one_converted_whole(tmp_path, monkeypatch, mode):
    image = Image.fromarray(NOISE[..., 0] * np.uint16(257)) if mode == "I;16" else Image.fromarray(NOISE).convert(mode)
    image.save(tmp_path / "a.png", **({"transparency": image.getpixel((0, 47))} if mode == "P" else {}))
    whole = read_image(tmp_path / "a.png")
    monkeypatch.setattr(images, "BAND_PIXELS", 5 * 48)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), whole)


UNDER_A_CAP = """
import resource, sys, cv2, numpy, torch
from visual_curricula.readers.images import enough_memory_for, read_image
from visual_curricula.machine.messages import UserError

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 30_000_000,) * 2)
dot = numpy.zeros((1, 1, 3), "uint8")
for work in (lambda: numpy.ones(10**9), lambda: torch.ones(10**9), lambda: cv2.resize(dot, (20000, 20000))):
    try:
        with enough_memory_for("huge.png"):
            work()
    except UserError as error:
        print(error)
try:
    read_image(sys.argv[1])
except UserError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_running_out_of_memory_in_any_library_names_the_picture(tmp_path):
    Image.new("1", (10000, 10000)).save(tmp_path / "huge.png")
    command = [sys.executable, "-c", UNDER_A_CAP, tmp_path / "huge.png"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.count("not enough memory") == done.stdout.count("huge.png") == 4


def test_another_error_is_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="shapes"), images.enough_memory_for("a.png"):
        raise RuntimeError("the shapes differ")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied(tmp_path, mode):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"swap").replace(b"gXYZ", b"rXYZ").replace(b"swap", b"gXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    image = Image.fromarray(PICTURE)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_allclose(corners(read_image(tmp_path / "a.png")), CORNERS[..., [1, 0, 2]], atol=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "webp", "gif"])
def test_an_image_cut_short_at_any_point_is_named(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(NOISE).save(path)
    whole = path.read_bytes()
    for length in np.linspace(0, 0.95 * len(whole), 12).astype(int):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match=path.name):
            read_image(path, 8)


def test_a_jpeg_whose_end_became_zeros_is_named_but_a_padded_one_is_read(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(NOISE).save(path)
    whole = path.read_bytes()
    path.write_bytes(whole + bytes(4096))
    assert read_image(path).shape == NOISE.shape
    path.write_bytes(whole[: len(whole) // 2] + bytes(4096))
    with pytest.raises(UserError, match=r"a\.jpg .*truncated"):
        read_image(path)


def test_framing_is_torchvisions_resize_and_centre_crop():
    from torchvision.transforms import functional

    rng = np.random.default_rng(0)
    for _ in range(30):
        picture = rng.integers(0, 256, (*rng.integers(30, 120, 2), 3), np.uint8)
        size = int(rng.integers(16, 64))
        short_side = size + int(rng.integers(9))
        expected = functional.center_crop(functional.resize(Image.fromarray(picture), short_side), size)
        np.testing.assert_allclose(Framing(size, short_side)(picture).astype(int), np.asarray(expected), atol=2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 3)])
def test_a_dot_or_a_strip_still_fills_the_frame(shape):
    np.testing.assert_array_equal(Framing(32, 36)(np.full((*shape, 3), 7, np.uint8)), np.full((32, 32, 3), 7))


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotate_turns_clockwise(degrees):
    np.testing.assert_array_equal(Framing(48, 48, degrees)(NOISE), np.rot90(NOISE, -degrees // 90))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_saycams_crop_drops_the_bottom_32_rows_of_the_stored_picture_whatever_the_turn(degrees):
    stored = np.random.default_rng(0).integers(0, 256, (256, 340, 3), np.uint8)
    frame = Framing(224, 256, degrees, shift=SAYCAM_SHIFT)(stored)
    np.testing.assert_array_equal(frame, np.rot90(stored[:224, 58:282], -degrees // 90))


def test_a_shift_stops_at_the_pictures_edge():
    np.testing.assert_array_equal(Framing(40, 48, shift=0.5)(NOISE), NOISE[:40, 4:44])


def write_video(path, pictures, rate=30):
    codec = {".mp4": "mp4v", ".avi": "FFV1", ".mkv": "FFV1"}[path.suffix]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), rate, pictures[0].shape[1::-1])
    for picture in pictures:
        writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def numbered(count):
    """Frames that show their number as eight black or white bars, which survive compression."""
    bits = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1)
    return (255 * bits)[:, None, :, None].repeat(16, 1).repeat(8, 2).repeat(3, 3)


def numbers(pictures):
    return [int(np.packbits(picture[8, 4::8, 0] > 128)[0]) for picture in pictures]


@pytest.mark.parametrize(("rate", "fps"), [(29.97, 5), (25, 4), (12, 5), (59.94, 30), (30, 30), (12, 31)])
def test_videos_are_sampled_by_time_and_not_by_a_whole_stride(tmp_path, rate, fps):
    taken = numbers(Video(write_video(tmp_path / "a.avi", numbered(250), rate)).at_rate(fps))
    assert abs(len(taken) - 250 * fps / rate) <= 1.5
    np.testing.assert_allclose(taken, np.arange(len(taken)) * rate / fps, atol=0.501)


def retime(path, durations):
    """Give each frame of an MP4 file its own duration, in frames of its rate, by rewriting the `stts` box."""
    data = bytearray(path.read_bytes().replace(b"edts", b"free"))
    box = data.rindex(b"stts") - 4
    size, tick = struct.unpack_from(">I16xI", data, box)
    table = b"".join(struct.pack(">II", 1, duration * tick) for duration in durations)
    data[box + 12 : box + size] = struct.pack(">I", len(durations)) + table
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stts"):
        at = data.rindex(name) - 4
        struct.pack_into(">I", data, at, struct.unpack_from(">I", data, at)[0] + len(table) + 16 - size)
    path.write_bytes(data)


def test_a_varying_frame_rate_is_followed_and_a_gap_holds_the_frame_before_it(tmp_path):
    durations = [1] * 12 + [31] + [1] * 100 + [9] * 4 + [1] * 101
    retime(write_video(tmp_path / "a.mp4", numbered(len(durations))), durations)
    video = Video(tmp_path / "a.mp4")
    on_screen = np.repeat(np.arange(len(durations)), durations)
    assert numbers(video.at_rate(5)) == on_screen[::6].tolist()
    assert "repeats" in video.notes()[-1]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize(("stretch", "box"), [(1, b"tkhd"), (2, b"tkhd"), (1, b"mvhd")])
def test_a_containers_turn_mirror_and_pixel_aspect_are_applied(tmp_path, degrees, mirror, stretch, box):
    path = write_video(tmp_path / "phone.mp4", [PICTURE] * 3)
    data = bytearray(path.read_bytes().replace(b"pasp", b"free"))
    cos, sin = (round(65536 * part(np.radians(degrees))) for part in (np.cos, np.sin))
    matrix = [mirror * cos, mirror * sin, 0, -sin, cos, 0, 0, 0, 1 << 30]  # left for right, and then the turn
    struct.pack_into(">9i", data, data.rindex(box) + {b"tkhd": 44, b"mvhd": 40}[box], *matrix)
    struct.pack_into(">2i", data, data.rindex(b"tkhd") + 80, 64 * stretch << 16, 32 << 16)
    path.write_bytes(data)
    picture, expected = next(Video(path).every(1)), np.rot90(PICTURE[:, ::mirror].repeat(stretch, 1), -degrees // 90)
    assert picture.shape == expected.shape
    np.testing.assert_allclose(corners(picture), corners(expected), atol=8)


def element(name, content):
    return bytes.fromhex(name) + (1 << 56 | len(content)).to_bytes(8) + content


@pytest.mark.parametrize("yaw", [0, 180])
def test_a_matroska_files_mirror_is_applied(tmp_path, yaw):
    size = element("b0", b"\x40") + element("ba", b"\x20")
    video = element("e0", size + element("7670", element("7671", b"\0") + element("7673", struct.pack(">f", yaw))))
    track = element("d7", b"\1") + element("83", b"\1") + element("86", b"V_MJPEG") + video
    frame = element("a3", b"\x81\0\0\x80" + images.encoded(PICTURE, ".jpg"))
    tracks, cluster = element("1654ae6b", element("ae", track)), element("1f43b675", element("e7", b"\0") + frame)
    segment = element("18538067", element("1549a966", b"") + tracks + cluster)
    (tmp_path / "a.mkv").write_bytes(element("1a45dfa3", element("4282", b"matroska")) + segment)
    picture = next(Video(tmp_path / "a.mkv").every(1))
    np.testing.assert_allclose(corners(picture), CORNERS[:, ::-1] if yaw else CORNERS, atol=8)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_video_cut_at_any_byte_is_not_taken_for_a_mirrored_one(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", [PICTURE])
    for length in range(path.stat().st_size, 0, -1):
        os.truncate(path, length)
        assert not containers.is_mirrored(path)


def pq_signal(light):
    """SMPTE ST 2084, with white at 203 cd/m² (ITU-R BT.2408)."""
    power = (light * 203 / 10000) ** (2610 / 16384)
    return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)


def hlg_signal(light):
    """ITU-R BT.2100, on a screen of 1,000 cd/m² with the same white."""
    scene = (light * 203 / 1000) ** (1 / 1.2)
    return np.sqrt(3 * scene) if scene <= 1 / 12 else 0.17883277 * np.log(12 * scene - 0.28466892) + 0.55991073


@pytest.mark.parametrize(("transfer", "signal"), [(16, pq_signal), (18, hlg_signal)])
def test_hdr_video_comes_out_as_its_sdr_source(tmp_path, transfer, signal):
    greys = [32, 96, 160, 224]
    stored = [np.full((16, 16, 3), round(255 * signal((grey / 255) ** 2.4)), np.uint8) for grey in greys]
    path = write_video(tmp_path / "hdr.mp4", stored)
    data = bytearray(path.read_bytes())
    struct.pack_into(">8s3Hx", data, data.rindex(b"btrt"), b"colrnclx", 9, transfer, 9)  # 9 is BT.2020
    path.write_bytes(data)
    video = Video(path)
    np.testing.assert_allclose([picture.mean() for picture in video.every(1)], greys, atol=12)
    assert video.notes() == []


@pytest.mark.parametrize("claimed", [0, 10, 90])
def test_a_video_is_decoded_to_its_end_whatever_its_header_says(tmp_path, claimed):
    path = write_video(tmp_path / "a.avi", numbered(40))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"avih") + 24, claimed)
    struct.pack_into("<I", data, data.index(b"strh") + 40, claimed)
    path.write_bytes(data)
    video = Video(path)
    assert numbers(video.every(1)) == list(range(40))
    assert ("promises 90 frames, but only 40" in str(video.shortfall())) == (claimed == 90)


def test_decoding_goes_on_past_a_damaged_frame_and_says_so(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(60))
    data = bytearray(path.read_bytes())
    start = len(b"\0\0\1\xb6".join(data.split(b"\0\0\1\xb6")[:21]))  # of frame 20
    data[start : start + 8] = bytes(8)
    path.write_bytes(data)
    video = Video(path)
    assert numbers(video.every(1))[-20:] == list(range(40, 60))
    assert "a.mp4 is damaged" in video.shortfall()


def test_a_file_that_is_no_video_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match=r"a\.mp4"):
        Video(tmp_path / "a.mp4")


def test_a_videos_name_may_hold_spaces_accents_colons_and_percent_signs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.rename(write_video(tmp_path / "a.avi", numbered(3)), "take:1 café 100%d.avi")
    assert numbers(Video("take:1 café 100%d.avi").every(1)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("function", "answer"), [("getVersionMajor", 4), ("getBuildInformation", "swscale:      YES (8.3.100)")]
)
def test_an_opencv_that_misreads_videos_is_refused_with_the_version_needed(tmp_path, monkeypatch, function, answer):
    monkeypatch.setattr(cv2, function, lambda: answer)
    with pytest.raises(UserError, match=r"a\.avi needs OpenCV 5\.1 or later.*pip install"):
        Video(write_video(tmp_path / "a.avi", numbered(3)))
