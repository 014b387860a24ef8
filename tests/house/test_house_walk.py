"""The path through the house. Nothing here renders."""

import numpy as np
import pytest

import house
from house import building, recordings, route, solids


def angles(first, second):
    return np.degrees(2 * np.arccos(abs((first[..., 3:] * second[..., 3:]).sum(-1)).clip(0, 1)))


def test_steps_match_appendix_h_at_the_papers_length():
    poses = house.poses(102_196)
    moves, turns = np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1), angles(poses[1:], poses[:-1])
    assert poses.shape == (102_196, 7)
    assert np.allclose(np.linalg.norm(poses[:, 3:], axis=1), 1)
    assert (moves <= 0.2).mean() > 0.95 and moves.max() < 0.3 and moves.mean() > 0.03
    assert (turns < 5).mean() > 0.95 and 30 < turns.max() < 50
    assert 0.005 < (poses[:, 2] > poses[:, 2].min() + 0.01).mean() < 0.1  # small jumps, now and then
    assert np.array_equal(poses[:500], house.poses(500))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_short_walk_visits_every_room_and_returns_to_earlier_views(seed):
    poses = house.poses(2048, seed)
    assert set(building.room_at(poses[:, 0], poses[:, 1])) == set(range(len(building.ROOMS)))
    some = poses[::8]
    alike = (np.linalg.norm(some[:, None, :3] - some[:, :3], axis=-1) < 0.5) & (angles(some[:, None], some) < 15)
    assert np.triu(alike, 25).sum() >= 3  # at least 200 steps apart


@pytest.mark.parametrize("seed", [0, 1])
def test_nobody_comes_within_ten_centimetres_of_a_wall_or_furniture(seed):
    gaits = [route.AVATAR, *(gait for _, gait in recordings.GROUPS)]
    walks = [route.wander(4096, seed, gait)[:, :3] for gait in gaits]
    eyes = np.concatenate([*walks, (walks[0][1:] + walks[0][:-1]) / 2])
    points = np.concatenate([eyes, eyes * (1, 1, 0) + (0, 0, 0.2)])  # and their shins
    points = points[points[:, 0].argsort()]
    parts = building.build(seed).solids
    for solid, low, high in zip(parts, *solids.bounds(parts), strict=True):
        start, end = points[:, 0].searchsorted((low[0] - 0.2, high[0] + 0.2))
        assert not solids.contains(solid, points[start:end], margin=0.1).any()


def test_a_quarter_turn_about_z_faces_north_with_west_on_the_left():
    rotation = route.rotations(np.array([[0, 0, 0, 0, 0, 0.5**0.5, 0.5**0.5]]))[0]
    assert np.allclose(rotation.T, [(0, 1, 0), (-1, 0, 0), (0, 0, 1)])


def test_the_house_shows_every_category_and_the_walk_mostly_has_one_in_view():
    exhibits, poses = building.build(0).exhibits, house.poses(2048)
    assert len(exhibits) >= 48 and {exhibit.category for exhibit in exhibits} == set(house.CATEGORIES)
    centres = np.array([exhibit.centre for exhibit in exhibits])
    ahead, left, up = ((centres - poses[:, None, :3]) @ route.rotations(poses)).T
    same_room = building.room_at(*centres.T[:2])[:, None] == building.room_at(*poses.T[:2])
    assert (same_room & (ahead < 2) & (np.maximum(abs(left), abs(up)) < 0.6 * ahead)).any(0).mean() > 0.5


def test_older_groups_are_taller_and_faster():
    walks = [route.wander(3000, 0, gait) for _, gait in recordings.GROUPS]
    assert (np.diff([walk[:, 2].mean() for walk in walks]) > 0).all()
    assert (np.diff([np.linalg.norm(np.diff(walk[:, :3], axis=0), axis=1).mean() for walk in walks]) > 0).all()
    assert (np.diff([angles(walk[1:], walk[:-1]).mean() for walk in walks]) > 0).all()
