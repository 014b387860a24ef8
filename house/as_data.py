"""The house as a run's training data, and as a labelled set."""

from dataclasses import replace

import numpy as np

import house
from house.recordings import GROUPS, recordings_of_people
from house.route import wander
from visual_curricula.machine.messages import UserError
from visual_curricula.readers.benchmark_layouts import toybox
from visual_curricula.readers.examples import LabelledSet
from visual_curricula.readers.few_frames import SAMPLE
from visual_curricula.readers.folders import Listing, find_files, scan
from visual_curricula.readers.frames import Needs
from visual_curricula.readers.labelled import class_folders
from visual_curricula.runfolder.settings import Config


def list_frames(cfg: Config, needs: Needs, dry_run: bool) -> Listing:
    """Render what is missing. A dry run renders a few frames, and repeats each one's name in place of the rest."""
    if needs.ages:
        if needs.lightings or needs.between:
            raise UserError("the house's people are filmed under one lighting and at whole speeds only")
        count = cfg.house_person_frames
        listing = scan(
            house.people(cfg.frame_size, frames=4 if dry_run else count, poses=needs.poses, edges=needs.edges)
        )
        picks = np.arange(count * len(listing.names) // 4) * 4 // count
    elif dry_run and needs.complexity == "motion":  # which takes consecutive frames, so the first few are rendered
        listing = scan(
            house.walk(SAMPLE + 1, cfg.frame_size, lightings=needs.lightings, between=needs.between, edges=needs.edges)
        )
        picks = np.arange(cfg.house_steps) * SAMPLE // cfg.house_steps
    else:
        every = max(cfg.house_steps // SAMPLE, 1) if dry_run else 1
        folder = house.walk(
            cfg.house_steps,
            cfg.frame_size,
            lightings=needs.lightings,
            between=needs.between,
            edges=needs.edges,
            every=every,
        )
        listing = scan(folder)
        picks = np.minimum(np.arange(cfg.house_steps) // every, len(listing.names) - 2)
    return replace(listing, names=[listing.names[i] for i in picks]) if dry_run else listing


def all_poses(cfg: Config, needs: Needs, recordings: list[str]) -> np.ndarray:
    """Every frame's pose, so that a dry run gives the run's own share of positives."""
    if not needs.ages:
        return house.poses(cfg.house_steps)
    people = {person.name.split("/")[0]: person for person in recordings_of_people(len(recordings) // len(GROUPS))}
    return np.vstack([wander(cfg.house_person_frames, 0, people[r].gait, people[r].walker) for r in recordings])


def labelled_set(
    name: str, preset: str, image_size: int, labels: str = "category", split: str | None = None
) -> LabelledSet:
    """The house's objects, cues or clips, rendered first if need be. `labels` and `split` apply to the clips."""
    smoke = preset == "smoke"
    if name == "clips":
        size = image_size + image_size % 2
        root = house.clips(size, instances=3, frames=8) if smoke else house.clips(size)
        return toybox(root, name, True, labels, split, find_files(root))
    render = house.objects if name == "objects" else house.cues
    root = render(image_size, instances=6, views=4) if smoke else render(max(image_size, 64))
    return replace(class_folders(root, name), layout="house", whole=True)
