"""What is measured on a grid whose axes have different boundaries."""

import itertools

import numpy as np
import pytest

import jaxca
from jaxca import Grid, InputError, rules
from jaxca.spaces import geometry
from tests.observables.plain_structure import observed

CYLINDER = Grid((3, 4), "von-neumann", boundary=("open", "periodic"))


def test_one_boundary_for_all_axes_is_the_same_grid_however_it_is_given():
    listed = Grid((3, 4), boundary=["fixed", "Fixed"], outside=1)
    assert listed == Grid((3, 4), boundary="fixed", outside=1)
    assert listed.describe() == "3x4 grid (moore radius 1, fixed at 1)"
    assert CYLINDER.describe().endswith("(von-neumann radius 1, open along y, periodic along x)")


def test_only_a_periodic_axis_has_a_shortest_side_and_a_seam():
    Grid((1, 4), boundary=("open", "periodic"))
    with pytest.raises(InputError, match="side 1 is too short"):
        Grid((1, 4), boundary=("periodic", "open"))
    with pytest.raises(InputError, match="one for each of 2 axes, not 3"):
        Grid((4, 4), boundary=["open"] * 3)
    jaxca.schedules.Checkerboard().event_process(CYLINDER)
    with pytest.raises(InputError, match="odd side 3"):
        turned = Grid((3, 4), "von-neumann", boundary=("periodic", "open"))
        jaxca.schedules.Checkerboard().event_process(turned)


def test_clusters_and_pairs_go_around_a_cylinder_but_not_over_its_ends():
    states = np.array(
        [
            [[1, 0, 0, 1], [0, 0, 0, 0], [1, 0, 0, 1]],
            [[0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 0, 0]],
            [[1, 0, 0, 0], [1, 0, 0, 1], [0, 0, 0, 1]],
        ]
    )
    observe = ["largest_cluster", "spanning:axis=x", "spanning:axis=y", "pair_correlation:1"]
    model = jaxca.Model(rules.Voter(), CYLINDER, 0)
    found = observed(model, {f"measure_{n}": name for n, name in enumerate(observe)}, states)
    largest, around, along, pairs = found.values()
    assert largest.tolist() == [2, 4, 4]
    assert around.tolist() == [False, True, False]
    assert along.tolist() == [False, False, True]
    spins = 2 * states - 1
    links = (spins * np.roll(spins, 1, 2)).sum((1, 2)) + (spins[:, 1:] * spins[:, :-1]).sum((1, 2))
    np.testing.assert_allclose(pairs[:, 1], links / 20)


def test_the_energy_of_a_channel_counts_the_links_to_its_walls():
    channel = Grid((3, 4), "von-neumann", boundary=("fixed", "periodic"), outside=1)
    states = np.random.default_rng(1).integers(2, size=(4, 3, 4))
    spins = 2 * states - 1
    walled = np.pad(spins, [(0, 0), (1, 1), (0, 0)], constant_values=1)
    links = (spins * np.roll(spins, 1, 2)).sum((1, 2))
    links += (walled[:, 1:] * walled[:, :-1]).sum((1, 2))
    found = observed(jaxca.Model(rules.Glauber(0.3), channel, 0), ["energy"], states)
    np.testing.assert_allclose(found["energy"], -links / 12, atol=1e-6)


def test_distances_on_a_hexagonal_tube_take_the_shortest_way_around():
    tube = Grid((30, 3), "hexagonal", boundary=("open", "periodic"))
    expected = [
        min(y * y + other * other - y * other for other in range(x - 60, x + 60, 3))
        for y, x in itertools.product(range(30), range(3))
    ]
    np.testing.assert_allclose(geometry.squared_distances(tube, 0), expected)
