"""The renderer, against slow and obvious references."""

from dataclasses import replace

import numpy as np
import pytest

import house
from house import building, indoors, route, solids, surface, trace
from house.skies import DEFAULT, SKIES
from house.solids import Material
from visual_curricula.readers.edges import edge_ratio

WHITE = Material((1, 1, 1))
SHAPES = {
    "box": solids.box((2, 0.1, 0), (0.3, 0.5, 0.2), WHITE, solids.turn(2, 30) @ solids.turn(0, 40)),
    "ellipsoid": solids.ellipsoid((2, 0, 0.1), (0.3, 0.7, 0.4), WHITE, solids.turn(0, 25)),
    "cone": solids.rod((1.6, 0.3, -0.3), (2.3, -0.3, 0.5), 0.45, WHITE, 0.1),
    "cone from its tip": solids.rod((2.5, 0, 0), (1.6, 0.1, 0), 0.7, WHITE, 0.2),
    "box that passes the camera": solids.block((-2, 2.5), (0.3, 0.6), (-0.4, 0.4), WHITE),
}
AHEAD = trace.cameras(np.zeros((1, 3)), np.eye(3)[None], 0.5)


def rays(size, spread):
    """(samples, size, size, 3) as forward, left and up."""
    row, column = np.mgrid[:size, :size]
    plane = np.array([[column + x, row + y] for x, y in trace.SAMPLES]) / size * 2 - 1
    return np.stack([np.ones_like(plane[:, 0]), -spread * plane[:, 0], -spread * plane[:, 1]], -1)


@pytest.mark.parametrize("name", SHAPES)
def test_a_ray_stops_where_marching_along_it_first_enters_the_solid(name):
    depths = np.arange(0.05, 3, 0.002)
    inside = solids.contains(SHAPES[name], rays(14, 0.5)[..., None, :] * depths[:, None])
    hits = trace.trace(trace.geometry([SHAPES[name]]), AHEAD, 14)[:, 0].cpu()
    met = inside.any(-1)
    assert met.sum() > 50
    assert ((hits != trace.MISS).numpy() != met).sum() <= 1  # a march can step over a corner
    assert abs(trace.unpack(hits)[0].numpy() - depths[inside.argmax(-1)])[met].max() < 0.003


@pytest.mark.parametrize("name", SHAPES)
def test_normals_are_square_to_the_surface_and_point_out_of_it(name):
    points = surface.look(surface.scene([SHAPES[name]]), AHEAD, 24)
    position, normal = (v[:, points.hit > 0].T.cpu().numpy() for v in (points.position, points.normal))
    sideways = np.cross(normal, (0.6, 0.64, 0.48))
    for slide in (-0.004, 0.004):  # a tilted normal would carry one of these through the surface
        beside = position + slide * sideways
        assert not solids.contains(SHAPES[name], beside + 0.0005 * normal).any()
        assert solids.contains(SHAPES[name], beside - 0.0005 * normal).mean() > 0.95


@pytest.mark.parametrize("size", [18, 100])  # both sides of tile, and neither divides the picture
def test_culling_gives_the_picture_of_testing_every_ray_against_every_solid(size):
    world = trace.geometry(building.build(0).solids)
    poses = house.poses(2048)[100::330] if size < 50 else house.poses(2048)[[700]]
    rotations, stride = route.rotations(poses), 1 if size < 50 else 5
    hits = trace.trace(world, trace.cameras(poses[:, :3], rotations, 0.6), size)[..., ::stride, ::stride]
    for frame, (pose, rotation) in enumerate(zip(poses, rotations, strict=True)):
        directions = trace.tensor(rays(size, 0.6)[:, ::stride, ::stride].reshape(-1, 3) @ rotation.T)
        nearest = np.full(len(directions), trace.FAR)
        for kind, enter in enumerate(trace.ENTER):
            some = world.kind == kind
            to_local = (world.axes / world.half[:, None])[..., some]
            origin = (to_local * (trace.tensor(pose[:3, None]) - world.centre[:, some])).sum(1)
            depth = enter(origin[..., None], to_local.mT @ directions.T, world.taper[some, None]).cpu().numpy()
            nearest = np.minimum(nearest, np.where(depth > trace.NEAR, depth, trace.FAR).min(0))
        found = trace.unpack(hits[:, frame].flatten())[0].cpu().numpy()
        assert (abs(found - nearest) > 0.002).sum() <= 1  # rounding can decide a grazing ray


def test_a_pixel_is_the_mean_of_its_four_samples():
    world = surface.scene([SHAPES["box"]])
    points = surface.look(world, AHEAD, 32)
    covered = (trace.trace(world.geometry, AHEAD, 32) != trace.MISS).float().mean(0).cpu().numpy()
    assert set(covered.flat) == {0, 0.25, 0.5, 0.75, 1}
    assert abs(surface.pixels(points, points.hit[None])[..., 0] - 255 * covered).max() <= 0.5


def test_a_solid_casts_its_shadow_where_geometry_puts_it():
    floor, board = (
        solids.block((-3, 3), (-3, 3), (-1, 0), WHITE),
        solids.box((0.5, 0, 1), (0.2, 0.2, 0.01), WHITE),
    )
    above = trace.cameras(np.array([[0, 0, 2]]), solids.turn(1, 90)[None], 1.2)
    lamp = indoors.lights(surface.scene([floor, board]), above, 128, 3)
    x = np.array([-1, 0.45, 0.75, 1.25, 1.55])  # the shadow is twice the board's size: 0.6 to 1.4
    share = indoors.light_reaching(lamp, trace.tensor([x, 0 * x, 0 * x + 0.03]))[0]
    assert share.tolist() == pytest.approx([1, 1, 0, 0, 1], abs=0.02)


def test_lightings_are_in_order_of_their_distance_from_the_default():
    frames = indoors.render(indoors.prepare(0, SKIES), house.poses(4096)[::64], 16, [DEFAULT, *house.LIGHTINGS])
    distances = abs(frames.astype(int) - frames[0]).mean((1, 2, 3, 4))
    assert len(house.LIGHTINGS) == 9 and list(house.LIGHTINGS) == sorted(house.LIGHTINGS)
    assert np.diff(distances).min() > 1


def test_halves_by_edge_ratio_differ_as_the_papers_do():
    frames = indoors.render(indoors.prepare(0, [DEFAULT]), house.poses(4096)[::103], 224)[0]
    halves = np.sort([edge_ratio(frame) for frame in frames]).reshape(2, -1).mean(1)
    assert halves.tolist() == pytest.approx([0.073, 0.139], abs=0.02)


def test_a_far_pattern_fades_to_its_mean_instead_of_aliasing():
    checks = replace(WHITE, pattern="checks", repeat=0.2)
    wall = surface.scene([solids.block((8, 9), (-9, 9), (-9, 9), checks)])
    assert surface.look(wall, AHEAD, 16).albedo.std() < 0.01
    close = trace.cameras(np.array([[7.8, 0, 0]]), np.eye(3)[None], 0.5)
    assert surface.look(wall, close, 64).albedo.std() > 0.3
