"""Every axis of every figure says what it shows."""

import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import initial, pictures, rules
from jaxca.cli import catalog
from jaxca.comparison.result import contents_of
from jaxca.reporting import calibration_figure, comparison_figure


def unlabelled(figure):
    """The visible axes that have no label, and share none with another panel."""
    missing = []
    for number, axes in enumerate(figure.axes):
        labels = {
            "x": [other.get_xlabel() for other in axes.get_shared_x_axes().get_siblings(axes)],
            "y": [other.get_ylabel() for other in axes.get_shared_y_axes().get_siblings(axes)],
        }
        # A colour bar has one axis, which runs upwards.
        for name in "y" if axes.get_label() == "<colorbar>" else "xy":
            if getattr(axes, f"{name}axis").get_visible() and not any(labels[name]):
                missing.append((number, name))
    assert figure.axes
    return missing


def test_the_figures_of_a_comparison():
    model = catalog.build({"rule": "two-agents"})
    study = jaxca.compare(model, ["synchronous", "random-permutation"], 4, orders=8, seed=0)
    for figure in (study.plot(), *comparison_figure.rows(contents_of(study)).values()):
        assert unlabelled(figure) == []
    assert study.plot().axes[0].get_ylabel() == "mean density"


@pytest.mark.parametrize(
    "shown",
    [
        {"fit": ("group", [0.1, 0.5]), "data": ("group", [0.2, 0.4]), "trials": ("group", [9, 5])},
        {name: (("time", "column"), [[0.1], [0.2]]) for name in ("fit", "data", "fit_deviation")}
        | {"time": [0, 1], "column": ["density"]},
    ],
    ids=["events", "series"],
)
def test_the_figure_of_a_calibration(shown):
    curves = xr.Dataset({"loss": ("step", [3.0, 2.0], {"long_name": "misfit"}), **shown})
    assert unlabelled(calibration_figure.draw({"synchronous": curves})) == []


@pytest.mark.parametrize("axes", [["beta"], ["beta", "field"]], ids=["lines", "map"])
def test_the_figures_of_a_sweep(axes):
    values = np.arange(6.0).reshape(3, 2)
    result = xr.Dataset(
        {"density_mean": (("beta", "field"), values), "complete": (("beta", "field"), values >= 0)},
        {"beta": [0.1, 0.2, 0.3], "field": [0.0, 1.0]},
        {"axes": "beta,field", "name": "Ising", "realizations": 4},
    )
    assert unlabelled(jaxca.plot_sweep(result, *axes)) == []


@pytest.mark.parametrize(
    ("view", "space", "states", "labels"),
    [
        (pictures.snapshot, jaxca.Grid((4, 6)), 9, ("x", "y")),
        (pictures.snapshot, jaxca.Grid((5, 3, 3)), 2, ("x, in the layer z = 2", "y")),
        (pictures.snapshot, jaxca.Graph([(0, 1), (1, 2)]), 2, ("column of nodes", "row of nodes")),
        (pictures.snapshot, jaxca.Grid(5), 2, ("site", "")),
        (pictures.spacetime, jaxca.Grid(5), 2, ("site", "time")),
    ],
    ids=["plane with a colour bar", "volume", "graph", "line", "space-time"],
)
def test_the_pictures(view, space, states, labels):
    rule = jaxca.local_rule(states=states)(lambda cell, neighbors: cell)
    figure = view(jaxca.Model(rule, space, initial.Uniform()), time=1, seed=0)
    assert unlabelled(figure) == []
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == labels


def test_a_reduced_picture_is_in_the_coordinates_of_the_sites():
    model = jaxca.Model(rules.Life(), jaxca.Grid((10, 12)), initial.Bernoulli(0.5))
    axes = pictures.snapshot(model, time=3, seed=1, pixels=3).axes[0]
    assert (axes.get_xlim(), axes.get_ylim()) == ((-0.5, 11.5), (9.5, -0.5))


def test_a_cropped_picture_is_in_the_coordinates_of_the_sites():
    model = jaxca.Pattern([[1, 1], [1, 1]], "B3/S23").model(room=12)
    state = jaxca.simulate(model, "synchronous", 1, seed=0, observe="state")["state"][0, -1]
    image = pictures.snapshot(model, time=1, seed=0).axes[-1].images[0]
    left, _, _, top = image.get_extent()
    assert image.get_array().shape[:2] == (8, 8)
    dark = np.argwhere(np.asarray(image.get_array())[..., 0] < 255) + np.array([top, left]) + 0.5
    np.testing.assert_array_equal(dark, np.argwhere(state.values))


@pytest.mark.parametrize("axes", [["price"], ["price", "field"]], ids=["lines", "map"])
def test_the_labels_of_an_axis_are_not_mathematics(axes):
    values = np.arange(6.0).reshape(3, 2)
    dims = ("price", "field")
    result = xr.Dataset(
        {"density_mean": (dims, values), "complete": (dims, values >= 0)},
        {"price": ["free", "1$_2$", "3$_$"], "field": [0.0, 1.0]},
        {"axes": "price,field", "name": "Market", "realizations": 4},
    )
    figure = jaxca.plot_sweep(result, *axes)
    figure.draw_without_rendering()
    assert not any(label.get_parse_math() for label in figure.axes[0].get_xticklabels())


def test_a_rule_with_one_state_is_drawn_by_its_field():
    opinions = np.linspace(0, 1, 16).reshape(4, 4)
    start = initial.Fields({"opinion": opinions})
    figure = pictures.snapshot(jaxca.Model(rules.Deffuant(), jaxca.Grid((4, 4)), start), time=0)
    assert figure.axes[-1].get_ylabel() == "opinion"
    assert len(np.unique(figure.axes[0].images[0].get_array().reshape(16, -1), axis=0)) == 16
