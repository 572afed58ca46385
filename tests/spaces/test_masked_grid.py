"""A mask's excluded positions are not sites, and what goes in and comes out is a map."""

import itertools

import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import InputError, MaskedGrid, initial, rules, schedules
from jaxca.reporting.listing.script import Script
from tests.observables.plain_structure import observed

NAN = np.nan
HEIGHTS = xr.DataArray(
    [[NAN, NAN, NAN, NAN], [3, 1, NAN, 2], [1, NAN, NAN, 4], [2, 5, 1, 1]],
    {"y": [35.0, 25, 15, 5], "x": [5.0, 15, 25, 35]},
    ("y", "x"),
)
LAND = HEIGHTS.notnull().values
COAST = MaskedGrid(HEIGHTS, "von-neumann")
# The sites form one path, from (1, 1) to (1, 3).
PATH = jaxca.Graph([(1, 0), (0, 3), (3, 5), (5, 6), (6, 7), (7, 8), (8, 4), (4, 2)], nodes=9)


def test_runs_are_those_of_the_graph_of_its_sites_and_come_as_maps():
    def run(space, heights):
        rule = rules.Contact(heights, recovery=heights / 4)
        model = jaxca.Model(rule, space, heights % 2)
        observe = ["state", "density", "opportunities_per_site"]
        return jaxca.simulate(model, "thinning", 2, 3, seed=1, observe=observe)

    on_map, on_graph = run(COAST, HEIGHTS), run(PATH, HEIGHTS.values[LAND])
    assert on_map["state"].dims == ("realization", "time", "y", "x")
    assert on_map["y"].equals(HEIGHTS["y"])
    for name in ("state", "opportunities_per_site"):
        np.testing.assert_array_equal(on_map[name].values[..., LAND], on_graph[name])
        assert np.isnan(on_map[name].values[..., ~LAND]).all()
    np.testing.assert_allclose(on_map["density"], on_map["state"].mean(["y", "x"]))
    assert on_map["density"][0, 0] == 6 / 9


def test_what_lies_off_the_sites_is_ignored_in_an_array():
    filled, flat = HEIGHTS.fillna(1000).values, HEIGHTS.values[LAND]
    model = jaxca.Model(rules.Contact(filled), COAST, filled % 2 + 7 * ~LAND)
    np.testing.assert_array_equal(model.initial.cells, flat % 2)
    assert model.rule.bound == 5
    for rates in (filled, HEIGHTS):
        assert schedules.Poisson(rates).on(COAST).clock(COAST) == schedules.Poisson(flat).clock(
            PATH
        )
    blocks = schedules.Blocks(np.arange(16).reshape(4, 4) // 4).on(COAST).event_process(COAST)
    assert np.asarray(blocks.blocks).tolist() == [0, 0, 0, 1, 1, 2, 2, 2, 2]


def test_a_seed_goes_by_its_place_on_the_map():
    assert COAST.place_of(initial.SingleSeed().site(COAST)) == (2, 3)
    assert initial.SingleSeed(at=(3, 1)).numbered(COAST).site(COAST.numbered()) == 6


def test_structure_is_measured_between_sites():
    states = np.array([[1] * 9, [0, 1, 1, 0, 1, 1, 0, 1, 1], [1, 1, 0, 1, 1, 0, 1, 1, 1]])
    observe = [
        "largest_cluster",
        "spanning:axis=y",
        "spanning:axis=x",
        "pair_correlation:2",
        "spread",
    ]
    model = jaxca.Model(rules.Voter(), COAST, initial.SingleSeed(at=(1, 1)))
    found = observed(model, {f"measure_{n}": name for n, name in enumerate(observe)}, states)
    largest, down, across, pairs, spread = found.values()
    assert largest.tolist() == [9, 4, 4]
    assert down.tolist() == [True, True, False]
    assert across.tolist() == [True, False, False]
    places, products = np.argwhere(LAND), [[], [], []]
    for a, b in itertools.product(range(9), repeat=2):
        for r in range(3):
            if tuple(places[b] - places[a]) in ((0, r), (r, 0)):
                products[r].append(np.where(states[:, a] == states[:, b], 1, -1))
    np.testing.assert_allclose(pairs.T, [np.mean(part, axis=0) for part in products])
    squares = np.sum((places - (1, 1)) ** 2, axis=1)
    np.testing.assert_allclose(spread, states @ squares / states.sum(1))


def test_a_picture_shows_the_map():
    figure = jaxca.pictures.snapshot(_voter(COAST, HEIGHTS % 2), "checkerboard", 0, seed=1)
    red = figure.axes[0].images[0].get_array()[..., 0]
    np.testing.assert_array_equal(red, np.where(LAND, np.where(HEIGHTS % 2, 11, 255), 196))
    assert figure.legends[0].texts[-1].get_text() == "no site"


def test_a_listing_makes_the_same_space():
    globe, script, namespace = MaskedGrid(LAND, boundary=("open", "periodic")), Script(), {}
    text = script.expression(globe)
    exec(script.text(), namespace)
    assert eval(text, namespace).describe() == globe.describe()


def _voter(space, start):
    return jaxca.Model(rules.Voter(), space, start)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: MaskedGrid(HEIGHTS - 1), "both missing values and zeros"),
        (lambda: MaskedGrid(np.zeros((3, 3))), "leaves no sites"),
        (lambda: MaskedGrid("map.asc"), "read_raster"),
        (lambda: MaskedGrid(LAND, boundary="fixed"), "open or periodic, not fixed"),
        (lambda: _voter(COAST, np.zeros((4, 5), int)), r"shape of the mask, \(4, 4\)"),
        (lambda: _voter(COAST, HEIGHTS[1:] % 2), r"has shape \(3, 4\)"),
        (lambda: _voter(COAST, HEIGHTS.where(HEIGHTS < 5) % 2), r"1 of the sites.*\(3, 1\)"),
        (lambda: _voter(jaxca.Grid((4, 4)), HEIGHTS % 2), "no data at 7 of the sites"),
        (lambda: _voter(COAST, initial.SingleSeed(at=(0, 0))), "not on a site"),
        (lambda: jaxca.observables.resolve(["structure_factor"], _voter(COAST, 0)), "no mask"),
    ],
)
def test_bad_input_is_refused(make, reason):
    with pytest.raises(InputError, match=reason):
        make()
