"""What the house writes, and how it survives kills, company and bad input."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

import house
from benchmarks.answers import contrast_by_octave
from house import building, categories, finishes, indoors, labelled, store
from house.__main__ import main
from house.skies import DEFAULT
from visual_curricula.machine.messages import UserError
from visual_curricula.readers.edges import edge_ratio
from visual_curricula.readers.poses import halfway

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VISUAL_CURRICULA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def read(path):
    return cv2.imread(str(path))[..., ::-1]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python(code):
    return subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stderr=subprocess.PIPE, text=True)


def test_a_walk_holds_the_views_from_its_poses_and_from_halfway_between_them():
    folder = house.walk(18, 24, lightings=["7-lamplight"], between=True)
    names = [f"{step:06d}.png" for step in range(18)]
    expected = ["poses.csv", *names, *(f"lightings/7-lamplight/{n}" for n in names)]
    assert set(contents(folder)) == {*expected, *(f"between/{name}" for name in names[:-1])}
    header, *rows = (line.split(",") for line in (folder / "poses.csv").read_text().splitlines())
    poses = house.poses(18)
    assert header == ["file", "x", "y", "z", "qx", "qy", "qz", "qw"] and [row[0] for row in rows] == names
    assert np.allclose(np.array([row[1:] for row in rows], float), poses)
    for name, pose, lighting in (
        ("000016.png", poses[16:17], DEFAULT),
        ("lightings/7-lamplight/000016.png", poses[16:17], "7-lamplight"),
        ("between/000016.png", halfway(poses[16:17], poses[17:]), DEFAULT),
    ):
        assert np.array_equal(read(folder / name), indoors.render(indoors.lit_house(0), pose, 24, [lighting])[0, 0])


def test_every_kth_frame_is_that_frame_of_the_whole_walk():
    whole, sample = (contents(house.walk(41, 16, between=True, every=every)) for every in (1, 20))
    assert sample.pop("poses.csv").splitlines()[1:] == whole["poses.csv"].splitlines()[1::20]
    assert len(sample) == 3 + 2 and sample.items() <= whole.items()


def test_edge_ratios_are_those_of_224_px_frames_at_any_size():
    small, large = (house.walk(600, size, edges=True, every=300) for size in (16, 224))
    header, *rows = (line.split(",") for line in (small / "edges.csv").read_text().splitlines())
    assert header == ["file", "edge_ratio"] and len(rows) == 2
    assert [float(ratio) for _, ratio in rows] == pytest.approx(
        [edge_ratio(read(large / n)) for n, _ in rows], abs=1e-7
    )
    assert (small / "edges.csv").read_text() == (large / "edges.csv").read_text()


def test_adding_parts_leaves_the_files_already_there_alone():
    threads, folder = torch.get_num_threads(), house.walk(3, 16, lightings=["4-overcast"])
    files = [folder / name for name in contents(folder)]
    for path in files:
        os.utime(path, (1, 1))
    assert house.walk(3, 16, lightings=["4-overcast", "7-lamplight"], between=True) == folder
    assert len(contents(folder)) == len(files) + 3 + 2
    assert {path.stat().st_mtime for path in files} == {1}
    assert torch.get_num_threads() == threads


def test_a_killed_render_shows_nothing_and_resumes_to_the_same_bytes(cache, tmp_path, monkeypatch, capsys):
    killed = python("""
import os, house, house.store as store
store.SAVE_SECONDS, save = 0, store.write_text
def dying(path, text):
    save(path, text)
    if text == "2":  # between the parts' records of progress
        os.kill(os.getpid(), 9)
store.write_text = dying
house.walk(90, 16, between=True)
""")
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL
    assert all(path.name.startswith(".") for path in (cache / "house").iterdir())
    next((cache / "house").glob(".*between.draft")).joinpath("000020.png").write_bytes(b"cut short")
    house.walk(90, 16, between=True)
    assert "74 frames" in capsys.readouterr().err
    monkeypatch.setenv("VISUAL_CURRICULA_CACHE", str(tmp_path / "fresh"))
    house.walk(90, 16, between=True)
    assert contents(cache) == contents(tmp_path / "fresh")


def test_a_table_made_in_pieces_resumes_and_is_joined_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SAVE_SECONDS", 0)
    made = []

    def make(job, broken):
        made.append((job, broken))
        if job == broken:
            raise KeyboardInterrupt
        return {("t.csv", f"{job:02d}"): b"%d," % job}

    with pytest.raises(KeyboardInterrupt):
        store.fill(tmp_path / "a", {"t.csv": 1}, [1] * 12, lambda _: lambda job: make(job, 7))
    assert not (tmp_path / "a").exists()
    store.fill(tmp_path / "a", {"t.csv": 1}, [1] * 12, lambda _: lambda job: make(job, None))
    assert sorted(job for job, broken in made if broken is None) == [7, 8, 9, 10, 11]
    assert (tmp_path / "a/t.csv").read_text() == "0,1,2,3,4,5,6,7,8,9,10,11,"


def test_two_processes_render_a_set_once_and_a_third_needs_no_torch():
    call = "import sys, house, house.__main__; house.objects(8, instances=2, views=1)"
    messages = [process.communicate()[1] for process in [python(call), python(call)]]
    assert sorted("rendering" in message for message in messages) == [False, True]
    assert not any("Traceback" in message for message in messages)
    assert python(call + "; sys.exit('torch' in sys.modules or 7)").wait() == 7


def test_a_render_too_large_for_the_disk_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    with pytest.raises(UserError, match="needs about"):
        house.walk(102_196, 224)


def test_objects_hold_out_the_last_third_and_fill_the_frame():
    names = set(contents(house.objects(16, instances=3, views=2)))
    assert names == {
        f"{split}/{category}/{category}_{number}_{view}.png"
        for split, number in (("train", "01"), ("train", "02"), ("val", "03"))
        for category in house.CATEGORIES
        for view in ("00", "01")
    }
    assert len(house.CATEGORIES) == 12
    for category in house.CATEGORIES:
        covered = labelled.portraits(categories.instance(category, 0, 0), np.random.default_rng(0), 6, 40)[..., 3] > 0
        spans = np.maximum(covered.any(1).mean(1), covered.any(2).mean(1))
        assert 0.75 < spans.mean() <= 1


def test_no_held_out_instance_is_in_training_or_in_the_house(tmp_path):
    seen = {False: set(), True: set()}

    def note(subject):
        seen[subject.held_out].add(subject.solids[0].material.colour)
        return {}

    for instances in (3, 15):
        labelled.write_set(tmp_path / str(instances), instances, 0, 0, 1, 8, note)
    furnished = {solid.material.colour for solid in building.build(0).solids}
    assert len(seen[True]) == 12 * 5 and not seen[True] & (seen[False] | furnished)
    assert len(seen[False] & furnished) >= 48


def test_colour_and_surface_are_evidence_of_the_category_and_no_proof():
    rng = np.random.default_rng(0)
    materials = {name: [finishes.materials(name, rng)[0] for _ in range(40)] for name in house.CATEGORIES}
    colours = np.array([[each.colour for each in row] for row in materials.values()])
    nearest = np.linalg.norm(colours[:, 20:, None] - np.median(colours[:, :20], 1), axis=-1).argmin(-1)
    assert 0.25 < (nearest == np.arange(12)[:, None]).mean() < 0.65  # chance is 0.083
    usual = [each.pattern == finishes.FINISHES[name].pattern for name, row in materials.items() for each in row]
    assert 0.7 < np.mean(usual) < 0.85


def test_the_walk_and_the_objects_have_the_contrast_of_photos_in_every_octave():
    of_imagenette = [35.1, 24.4, 21.5, 19.1, 14.7]
    for folder in (house.walk(4096, 64, every=32), house.objects(64, instances=4, views=4)):
        pictures = np.array([read(path) for path in folder.rglob("*.png")])
        assert contrast_by_octave(pictures) == pytest.approx(of_imagenette, rel=0.25)


def test_cue_conflicts_cross_every_shape_with_every_other_texture_and_show_it_at_32_px(monkeypatch):
    monkeypatch.setattr(labelled, "backdrop", lambda views, rng, size: np.full((size, size, 3), 0.5))
    folder = house.cues(32, instances=2, views=8)
    found = [re.fullmatch(r"([a-z]+)/\1[2]-([a-z]+)2\.png", n) for n in contents(folder / "conflict")]
    assert {match.groups() for match in found} == {(a, b) for a in house.CATEGORIES for b in house.CATEGORIES if a != b}

    def spectrum(path):
        grey = read(path).mean(-1)
        power = abs(np.fft.fft2((grey - grey.mean()) * np.outer(*[np.hanning(32)] * 2)))
        return power.ravel() / np.linalg.norm(power)

    spectra = {
        split: np.array([[spectrum(p) for p in sorted((folder / split / c).iterdir())] for c in house.CATEGORIES])
        for split in ("train", "val", "texture-only", "shape-only")
    }
    templates = spectra["texture-only"].mean(1) - spectra["texture-only"].mean((0, 1))
    templates /= np.linalg.norm(templates, axis=1, keepdims=True)
    right = {
        split: (((values - values.mean((0, 1))) @ templates.T).argmax(-1) == np.arange(12)[:, None]).mean()
        for split, values in spectra.items()
    }
    assert min(right["train"], right["val"]) > 0.6 and right["shape-only"] < 0.3


def test_people_are_named_and_stored_as_in_homeview():
    names = contents(house.people(16, frames=2, per_group=2))
    people = ("008AA", "017AB", "026BA", "034BB", "043CA", "051CB", "DA", "DB")
    assert set(names) == {f"{person}/00000{frame}.jpg" for person in people for frame in (0, 1)}
    assert len(set(names.values())) == 16


def test_people_gain_poses_and_edge_ratios_on_request():
    folder = house.people(16, frames=1, per_group=1)
    names = sorted(contents(folder))
    house.people(16, frames=1, per_group=1, poses=True, edges=True)
    poses, edges = (np.loadtxt(folder / name, str, delimiter=",")[1:] for name in ("poses.csv", "edges.csv"))
    assert list(poses[:, 0]) == list(edges[:, 0]) == names
    assert list(poses[:, 3].astype(float)) == [0.35, 0.5, 0.7, 1.55]


def decoded(path):
    capture = cv2.VideoCapture(str(path))
    assert capture.get(cv2.CAP_PROP_FPS) == 5
    return np.array([capture.read()[1][..., ::-1] for _ in range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))])


def test_clips_are_lossless(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    (tmp_path / "a.avi").write_bytes(labelled.video(frames))
    assert np.array_equal(decoded(tmp_path / "a.avi"), frames)
    assert labelled.video(frames) == (tmp_path / "a.avi").read_bytes()


def test_clips_are_named_as_in_toybox_and_move_as_named(monkeypatch):
    monkeypatch.setattr(labelled, "backdrop", lambda views, rng, size: np.ones((size, size, 3)))
    folder = house.clips(24, instances=2, frames=4)
    assert len(contents(folder)) == 12 * 2 * 10

    def drift(transformation):
        clip = decoded(folder / f"households/ball_01_pivothead/ball_01_pivothead_{transformation}.avi")
        assert clip.shape == (4, 24, 24, 3)
        mask = clip.min(-1) < 255
        return abs(np.argwhere(mask[3]).mean(0) - np.argwhere(mask[0]).mean(0))

    assert drift("present").max() < 1
    assert drift("tx")[0] < 1 < 3 < drift("tx")[1]
    assert drift("ty")[1] < 1 < 3 < drift("ty")[0]
    for axis in "xyz":
        plus, minus = (labelled.motion(f"r{axis}{way}", 4, np.random.default_rng(0))[0] for way in ("plus", "minus"))
        assert np.allclose(plus @ minus, np.eye(3)) and not np.allclose(plus, minus)


def test_the_command_writes_what_the_cache_holds_and_refuses_other_settings(tmp_path, capsys):
    command = ["--out", str(tmp_path / "out"), "--steps", "5", "--size", "16", "--parts", "between"]
    main(command)
    assert '"part": "walk"' in capsys.readouterr().out
    assert contents(tmp_path / "out/walk") == contents(house.walk(5, 16, between=True))
    assert all(read(tmp_path / "out" / name).std() > 20 for name in ("contact-sheet.jpg", "floor-plan.png"))
    with pytest.raises(UserError, match="rendered with --seed 0"):
        main([*command, "--seed", "1"])
    with pytest.raises(UserError, match="holds other files"):
        main(["--out", str(tmp_path)])


@pytest.mark.parametrize("flags", ["--steps 0", "--size 4", "--seed -1", "--instances 1", "--size 33 --parts all"])
def test_bad_flags_exit_with_status_2_and_write_nothing(flags, tmp_path):
    command = [sys.executable, "-m", "house", "--out", str(tmp_path / "out"), *flags.split()]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.startswith("error: ") and flags.split()[1] in result.stderr
    assert not (tmp_path / "out").exists()


def test_an_unknown_lighting_is_refused_with_the_choices():
    with pytest.raises(UserError, match="1-noon"):
        house.walk(4, 16, lightings=["noon"])
