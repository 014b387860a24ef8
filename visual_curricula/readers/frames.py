"""A run's data, ready to draw from: frames by recording and time, with what its schedule needs beside them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from visual_curricula.machine.digests import bytes_digest, digest
from visual_curricula.machine.messages import UserError, say
from visual_curricula.readers.age_groups import Ages, ages_from_names, read_ages
from visual_curricula.readers.ages import is_saycam, is_saycam_name
from visual_curricula.readers.cache import Cache, Decoding, cached, cached_table, choose_encoding, expected_counts
from visual_curricula.readers.complexity import BUILT_IN, read_scores
from visual_curricula.readers.edges import EDGE_SIZE
from visual_curricula.readers.few_frames import FewFrames
from visual_curricula.readers.folders import DEFAULT_LIGHTING, Listing, alongside, find, scan
from visual_curricula.readers.images import Framing, with_margin
from visual_curricula.readers.labelled import open_labelled_set
from visual_curricula.readers.poses import PoseFile, halfway, read_poses, teleports
from visual_curricula.readers.tables import rows_by_file
from visual_curricula.readers.videos import SAYCAM_SHIFT
from visual_curricula.runfolder.settings import Config
from visual_curricula.seeds import random_stream

MAX_STEPS = 10**8
HALVES = ("simple", "complex")


@dataclass(frozen=True)
class Origin:
    """Where the data is. With no folder it is the built-in house."""

    folder: Path | None = None
    pattern: str | None = None
    poses: Path | None = None
    pose_offset: float = 0.0
    pose_tolerance: float = 0.02
    format_1: bool = False  # read the folder as it was read when a run of that format began
    scores: Path | None = None  # a table of each file's complexity
    ages: Path | None = None  # a table of each file's child and age


@dataclass(frozen=True)
class Frames:
    """n base frames. A *tick* names a frame: 2i is base frame i, and 2i + 1 the in-between frame after it."""

    recordings: list[str]
    recording: np.ndarray  # (n,) index into `recordings`, never falling
    rate: float  # base frames a second
    pixels: dict[str, Cache | FewFrames]  # by lighting
    between: Cache | FewFrames | None = None
    between_row: np.ndarray | None = None  # (n,) row in `between`, or -1
    poses: np.ndarray | None = None  # (n, 7)
    edges: np.ndarray | None = None  # (n,)
    fingerprint: dict[str, str] = field(default_factory=dict)  # of each part in use, by content
    complexity: np.ndarray | None = None  # (n,) by which the halves are told apart; by default, `edges`
    ages: Ages | None = None  # (n,) by default, from the recordings' names
    labels: np.ndarray | None = None  # each recording's class, for a learner that needs them

    def __post_init__(self) -> None:
        if self.complexity is None:
            object.__setattr__(self, "complexity", self.edges)

    @cached_property
    def _ages(self) -> Ages:
        return self.ages or ages_from_names(self.recordings)[self.recording]

    @property
    def age_groups(self) -> np.ndarray:
        """(n,) g0, g1, ..., adult, or "" for a frame in no group."""
        return self._ages.groups

    @property
    def people(self) -> np.ndarray:
        """(n,) a number for each person. A child who was filmed at several ages can be in several groups."""
        return self._ages.people

    def __len__(self) -> int:
        return len(self.recording)

    @property
    def stores(self) -> list[Cache | FewFrames]:
        return [*self.pixels.values(), *([self.between] if self.between else [])]

    @property
    def private(self) -> bool:
        """Whether copies of the frames must be kept from the machine's other users."""
        return any(store.private for store in self.stores)

    def keys(self) -> np.ndarray:
        """A key for each file in use, by which a copy of it in a test set is found."""
        return np.unique(np.concatenate([store.keys for store in self.stores]))

    def description(self) -> dict[str, Any]:
        return {"frames": len(self), "recordings": len(self.recordings), "fingerprint": self.fingerprint}

    def read(self, tick: int, lighting: str = DEFAULT_LIGHTING) -> np.ndarray:
        if tick % 2 == 0:
            return self.pixels[lighting].read(tick // 2)
        assert self.between is not None and self.between_row is not None
        return self.between.read(self.between_row[tick // 2])

    def poses_at(self, ticks: np.ndarray) -> np.ndarray:
        if self.poses is None:
            return np.full((len(ticks), 7), np.nan)
        return halfway(self.poses[ticks // 2], self.poses[(ticks + 1) // 2])


@dataclass(frozen=True)
class Needs:
    """The parts of a dataset that a run uses. No other part is read or rendered."""

    lightings: tuple[str, ...] = ()  # beside the default
    between: bool = False
    edges: bool = False
    poses: bool = False
    ages: bool = False
    complexity: str | None = None  # the measure, if the run uses the simple or the complex half


def needs_of(cfg: Config, settings: list[Any]) -> Needs:
    """`settings` are those of the run's epochs."""
    lightings = {name for setting in settings for name in setting.lightings}
    if lacking := sorted(lightings - set(cfg.lightings)):
        name = lacking[0]
        raise UserError(
            f"there is no lighting {name}: the data has {', '.join(cfg.lightings)}. "
            f"Add lightings/{name}/, with the same file names as the base frames"
        )
    if any(setting.speed == 0.5 and setting.lightings != (DEFAULT_LIGHTING,) for setting in settings):
        raise UserError("in-between frames exist under the default lighting only: use whole speeds (--speeds 1 2 4)")
    complexity = cfg.complexity_by if any(setting.subset in HALVES for setting in settings) else None
    return Needs(
        lightings=tuple(name for name in cfg.lightings[1:] if name in lightings),
        between=any(setting.speed == 0.5 for setting in settings),
        edges=cfg.match_edges or complexity == "edges",
        complexity=complexity,
        poses=cfg.needs_poses,
        ages=any(setting.subset not in ("all", *HALVES) for setting in settings),
    )


def list_folder(cfg: Config, origin: Origin) -> Listing:
    """The files of the base frames."""
    assert origin.folder is not None
    listing = scan(origin.folder, origin.pattern, format_1=origin.format_1)
    if not cfg.hold_out:
        return listing
    held_out = {name for name, _ in open_labelled_set(origin.folder, cfg.is_video, pattern=origin.pattern).test}
    names = [name for name in listing.names if name not in held_out]
    left_out = listing.left_out | {"held out for testing": len(listing.names) - len(names)}
    return replace(listing, names=names, left_out=left_out)


def load_frames(cfg: Config, origin: Origin, listing: Listing, needs: Needs, dry_run: bool) -> tuple[Config, Frames]:
    """The frames that the run needs, and its settings with those that the data decides filled in."""
    if cfg.rotate is None:
        cfg = replace(cfg, rotate=180 if is_saycam(listing) else 0)
        if cfg.rotate:
            say("the videos are named as SAYCam's, so they are turned by 180°; --rotate 0 leaves them as they are")
    if cfg.cache_encoding is None:
        versions = len(cfg.lightings) + (origin.folder is None or find(listing.root, "between") is not None)
        count = int(expected_counts(listing, cfg.fps).sum())
        cfg = replace(cfg, cache_encoding=choose_encoding(count * versions, cfg.frame_size))

    is_clock_hidden = cfg.rotate == 180 and not origin.format_1 and all(map(is_saycam_name, listing.names))
    frames = _open_frames(cfg, origin, listing, needs, dry_run, SAYCAM_SHIFT if is_clock_hidden else 0.0)
    if cfg.steps_per_epoch is None:
        cfg = replace(cfg, steps_per_epoch=max(len(frames) // cfg.batch_size, 1))
    if cfg.steps > MAX_STEPS:
        raise UserError(f"the run has {cfg.steps:,} steps, and the limit is {MAX_STEPS:,}")
    return cfg, frames


def _open_frames(cfg: Config, origin: Origin, listing: Listing, needs: Needs, dry_run: bool, shift: float) -> Frames:
    """Check all that is quick to check, and only then decode."""
    recordings, of_file = listing.recordings()
    ages = read_ages(listing, origin.ages, cfg.age_groups, expected_counts(listing, cfg.fps)) if needs.ages else None
    scores = _scores(listing, needs.complexity, origin.scores) if needs.complexity else None
    if needs.complexity == "motion":
        _require_neighbours(listing.root, recordings, np.repeat(of_file, expected_counts(listing, cfg.fps)))
    pose_file = PoseFile(origin.poses, origin.pose_offset, origin.pose_tolerance) if origin.poses else None
    poses = _poses(listing, needs, pose_file)
    listings = {DEFAULT_LIGHTING: listing}
    for name in needs.lightings:
        listings[name] = alongside(listing, (find(listing.root, "lightings") or listing.root) / name, listing.names)
    between, between_row = _between(listing, of_file, poses) if needs.between else (None, None)

    def store(files: Listing, size: int, encoding: str | None) -> Cache | FewFrames:
        framing = Framing(size, with_margin(size) if files.videos else size, cfg.rotate or 0, shift=shift)
        decoding = Decoding(framing, encoding or "raw", cfg.fps if files.videos else None)
        groups = ages.groups if ages and files is not between else None
        return FewFrames(files, decoding, groups) if dry_run else cached(files, decoding)

    edges = None
    if needs.edges and not listing.videos and (table := find(listing.root, "edges.csv")):
        edges = cached_table(table, listing.names, "edges", lambda: _read_edges(table, listing.names))
    pixels = {name: store(files, cfg.frame_size, cfg.cache_encoding) for name, files in listings.items()}
    if needs.edges and edges is None:
        edges = store(listing, EDGE_SIZE, "edges").measurements()
    between_pixels = store(between, cfg.frame_size, cfg.cache_encoding) if between else None

    base = pixels[DEFAULT_LIGHTING]
    recording, complexity = of_file[base.files], None
    if needs.complexity == "detail":
        complexity = store(listing, EDGE_SIZE, "detail").measurements()
    elif needs.complexity == "motion":
        _require_neighbours(listing.root, recordings, recording)  # again, since a video's header can be wrong
        complexity = base.motion(recording)
    elif needs.complexity == "random":
        complexity = random_stream(cfg.seed, "complexity").random(len(recording))
    elif scores is not None:
        complexity = scores[base.files]

    fingerprint = {
        "frames" if name == DEFAULT_LIGHTING else f"lightings/{name}": pixels[name].digest for name in pixels
    }
    if shift:  # the same files then give other frames
        fingerprint["frames"] += " shifted"
    if between_pixels:
        fingerprint["between"] = between_pixels.digest
    for name, values in (("poses", poses), ("edges", edges)):
        if values is not None:
            fingerprint[name] = _numbers_digest(values)
    if complexity is not None and needs.complexity != "random":  # which follows from the seed, and not from the data
        fingerprint[f"complexity by {needs.complexity}"] = digest(("complexity", _numbers_digest(complexity)))
    if ages and (origin.ages or cfg.age_groups):  # the files' names, which otherwise give the groups, count already
        fingerprint["ages"] = _numbers_digest(np.c_[np.nan_to_num(ages.months, nan=-1, posinf=-2), ages.people])
    rate = cfg.fps if listing.videos else cfg.source_fps
    frame_ages = ages[base.files] if ages else None
    return Frames(
        recordings,
        recording,
        rate,
        pixels,
        between_pixels,
        between_row,
        poses,
        edges,
        fingerprint,
        complexity,
        frame_ages,
    )


def _numbers_digest(values: np.ndarray) -> str:
    """They are rounded, as a spreadsheet might round them. Adding 0.0 makes -0.0 the same as 0.0."""
    return bytes_digest((values.round(6) + 0.0).tobytes())


def _scores(listing: Listing, measure: str, table: Path | None) -> np.ndarray | None:
    """Each file's score, if the measure is a column of the user's table."""
    if measure in BUILT_IN:
        if table:
            raise UserError(
                f"{measure} is a built-in measure, so {table} would not be read: give --complexity-by the name of "
                f"one of its columns, other than {', '.join(BUILT_IN)}"
            )
        return None
    if table is None:
        raise UserError(
            f"--complexity-by {measure} is none of {', '.join(BUILT_IN)}. For scores of your own, "
            f"give --scores a table with the columns file,{measure}"
        )
    settings = ("scores", measure, listing.root.resolve().name)
    return cached_table(table, listing.names, settings, lambda: read_scores(table, measure, listing))


def _require_neighbours(root: Path, recordings: list[str], recording: np.ndarray) -> None:
    if (alone := np.bincount(recording) == 1).any():
        raise UserError(
            f"motion is the change from one frame to the next, but {root / recordings[alone.argmax()]} gives a single "
            f"frame ({alone.sum():,} such recording(s) in all): leave those out, or choose another --complexity-by"
        )


def _read_edges(path: Path, names: list[str]) -> np.ndarray:
    lines, rows = rows_by_file(path, ["edge_ratio"], names)
    ratios = np.array(rows)[:, 0]
    if (wrong := (ratios < 0) | (ratios > 1)).any():
        row = wrong.argmax()
        raise UserError(f"{path}, line {lines[row]}: an edge ratio is a share from 0 to 1, not {ratios[row]:g}")
    return ratios


def _poses(listing: Listing, needs: Needs, file: PoseFile | None) -> np.ndarray | None:
    if listing.videos and (file or needs.poses):
        raise UserError(
            f"poses go with frames, but {listing.root} holds videos: save their frames as images, beside a poses.csv"
        )
    if file is None and (needs.poses or needs.between) and (path := find(listing.root, "poses.csv")):
        file = PoseFile(path)
    if file is None:
        if needs.poses:
            raise UserError(
                f"ESS needs the camera's poses: add {listing.root / 'poses.csv'} with the columns "
                "file,x,y,z,qx,qy,qz,qw, or give a TUM trajectory with --poses"
            )
        return None
    poses = cached_table(file.path, listing.names, file, lambda: read_poses(file, listing.names))
    if unknown := np.isnan(poses[:, 0]).sum():
        say(
            f"note: {unknown:,} of {len(poses):,} frames have no pose within {file.tolerance:g} s in {file.path}: "
            "under ESS their only positive is their own key"
        )
    # Distances are taken through squares, which coordinates as large as a map's would round away.
    poses[:, :3] -= np.nanmedian(poses[:, :3], axis=0).round()
    return poses


def _between(listing: Listing, recording: np.ndarray, poses: np.ndarray | None) -> tuple[Listing, np.ndarray]:
    folder = find(listing.root, "between")
    if folder is None:
        raise UserError(
            f"speed 0.5 needs in-between frames: add {listing.root / 'between'}/, with the frame halfway from "
            "each frame to the next under the first one's name"
        )
    has_next = recording[1:] == recording[:-1]
    if poses is not None:
        has_next &= ~teleports(poses)
        if jumps := np.count_nonzero((recording[1:] == recording[:-1]) & ~has_next):
            say(f"note: the poses show {jumps:,} teleport(s), which get no in-between frame")
    rows = np.flatnonzero(has_next)
    between_row = np.full(len(recording), -1)
    between_row[rows] = np.arange(len(rows))
    return alongside(listing, folder, [listing.names[row] for row in rows]), between_row
