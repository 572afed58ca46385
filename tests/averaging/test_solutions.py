"""Mean fields in use: their solutions, their fixed points, and the studies that take them."""

import json

import jax
import numpy as np
import pytest
import xarray as xr
from scipy import optimize, stats

import jaxca
from jaxca import Graph, Grid, Model, initial, mean_field, rules
from jaxca.odes import solve
from tests.statistics import ERRORS, assert_mean

SQUARE = Grid((8, 8), "von-neumann")


def epidemic(space, infected):
    return Model(rules.SIR(2.0, 1.0), space, initial.Bernoulli([1 - infected, infected, 0]))


def test_the_final_size_of_sir_and_the_observables_of_the_lattice_model():
    observe = ["counts", "density", "population", "incidence:infected"]
    found = jaxca.simulate(mean_field(epidemic(SQUARE, 1e-8)), "adaptive", 60, observe=observe)
    end = found.isel(realization=0, time=-1)
    assert end["density"] == pytest.approx(0.796812, abs=1e-6)
    assert end["counts"].values == pytest.approx([64 * 0.203188, 0, 64 * 0.796812], abs=1e-4)
    assert end["incidence_infected"] == pytest.approx(end["population"].item() - 64e-8, abs=1e-8)
    assert found["state_name"].values.tolist() == ["susceptible", "infected", "recovered"]


@pytest.mark.slow
def test_a_well_mixed_epidemic_approaches_its_mean_field():
    largest = mean_field(epidemic(jaxca.WellMixed(10_000), 0.02))
    limit = jaxca.simulate(largest, "adaptive", 24, observe="density")["density"][0]
    distances = []
    for size, runs in ((100, 256), (10_000, 128)):
        model = epidemic(jaxca.WellMixed(size), 0.02)
        found = jaxca.simulate(model, "thinning", 24, runs, seed=1, observe="density")["density"]
        distances.append(np.sqrt(((found - limit) ** 2).mean("realization")).max().item())
        if size == 100:
            assert limit[-1] - found[:, -1].mean() > ERRORS * stats.sem(found[:, -1])
    for time in (3, 24):
        assert_mean(found.sel(time=time), limit.sel(time=time).item())
    # The distance goes as the inverse square root of the size, so it should fall about tenfold.
    assert distances[0] > 6 * distances[1]


@pytest.mark.parametrize(
    ("space", "pairs", "threshold"),
    [
        (SQUARE, False, 1),
        (SQUARE, True, 4 / 3),
        pytest.param(Grid(8), True, 2, marks=pytest.mark.slow),
    ],
)
def test_the_threshold_of_the_contact_process(space, pairs, threshold):
    ode = mean_field(Model(rules.Contact(1.0), space, initial.Bernoulli()), pairs=pairs)
    below, at, above = (
        ode.with_parameters(infection=threshold * factor).fixed_points()
        for factor in (0.999, 1, 1.001)
    )
    assert below["stability"].values.tolist() == ["stable"]
    assert at["stability"].values.tolist() == ["marginal"]
    assert above["stability"].values.tolist() == ["unstable", "stable"]
    z, rate = space.max_degree, 1.001 * threshold
    endemic = (rate * (z - 1) - z) / (rate * (z - 1) - 1) if pairs else 1 - 1 / rate
    assert above["density"].values == pytest.approx([0, endemic], rel=1e-8)


def test_the_threshold_on_a_graph_is_the_mean_degree_over_its_mean_square():
    star = Graph([(0, leaf) for leaf in range(1, 10)])
    ode = mean_field(Model(rules.Contact(transmission=0.3), star, 0))
    found = ode.fixed_points()
    assert found["growth"][0] == pytest.approx(0.3 * (81 + 9) / 18 - 1)
    assert found["stability"].values.tolist() == ["unstable", "stable"]
    assert found["shares"].dims == ("point", "degree", "value")


def test_the_map_of_life_its_fixed_points_and_its_first_step():
    def step(p):
        return 28 * p**3 * (1 - p) ** 5 * (3 - p)

    ode = mean_field(Model(rules.Life(), Grid((8, 8)), initial.Bernoulli()), synchronous=True)
    roots = [0, *(optimize.brentq(lambda p: step(p) - p, *ends) for ends in [(0.1, 0.3), (0.3, 1)])]
    found = ode.fixed_points()
    assert found["density"].values == pytest.approx(roots)
    assert found["stability"].values.tolist() == ["stable", "unstable", "stable"]
    slopes = [abs(step(p + 1e-20j).imag) / 1e-20 for p in roots]
    assert found["growth"].values == pytest.approx(slopes, abs=1e-9)
    density = jaxca.simulate(ode, "synchronous", 2)["density"].values[0]
    assert density == pytest.approx([0.5, step(0.5), step(step(0.5))], rel=1e-13)
    with pytest.raises(jaxca.NotSupportedError, match="is a map"):
        jaxca.simulate(ode, "adaptive", 2)


@pytest.mark.slow
def test_a_continuum_of_fixed_points_is_marked_and_a_multiple_root_is_one_point():
    found = mean_field(epidemic(SQUARE, 0.1)).fixed_points()
    assert found["shares"].values.tolist() == [[1, 0, 0], [0, 0, 1]]
    assert not found["isolated"].any()
    found = mean_field(Model(rules.Adsorption(), SQUARE, 0)).fixed_points()
    assert (found["density"].values.tolist(), found["isolated"].values.tolist()) == ([1], [True])


@pytest.mark.slow
def test_stability_is_not_claimed_where_the_pair_equations_have_no_jacobian():
    found = mean_field(Model(rules.Majority(), SQUARE, 0), pairs=True).fixed_points()
    assert found["stability"][0] == "undetermined"


def test_new_parameters_are_checked_by_the_rule():
    ode = mean_field(epidemic(SQUARE, 0.1))
    with pytest.raises(jaxca.InputError, match="infection"):
        ode.with_parameters(infection=-1.0)
    with pytest.raises(jaxca.InputError, match="2 probabilities for 3 states"):
        ode.with_parameters(initial_density=[0.5, 0.5])
    with pytest.raises(jaxca.NotSupportedError, match="synchronous=True"):
        jaxca.simulate(ode, "synchronous", 1)


def test_a_rule_whose_globals_have_changed_must_be_averaged_again():
    form = {"power": 1}

    @jaxca.local_rule(states=2, rates=True)
    def spreading(cell, neighbors):
        count = neighbors.count(1)
        return [(count if form["power"] == 1 else count * count, 1)]

    ode = mean_field(Model(spreading, SQUARE, initial.Bernoulli()))
    # The sum over one neighbour, which is exact for a linear rate, would now be wrong.
    form["power"] = 2
    for use in (ode.equations, lambda: jaxca.simulate(ode, "euler:1", 1)):
        with pytest.raises(jaxca.InputError, match="Call mean_field again"):
            use()


def logistic(infection, start, time):
    rate, level = infection - 1, 1 - 1 / infection
    return level / (1 + (level / start - 1) * np.exp(-rate * time))


@pytest.mark.slow
def test_a_sweep_varies_the_rule_and_the_start(tmp_path):
    ode = mean_field(Model(rules.Contact(2.0), SQUARE, initial.Bernoulli()))
    axes = {"infection": [0.5, 2.0, 4.0], "initial_density": [0.1, 0.9]}
    jaxca.sweep(ode, axes, tmp_path / "store", time=3, seed=0, observe="density")
    found = jaxca.load(tmp_path / "store")
    expected = logistic(found["infection"], found["initial_density"], 3)
    assert abs(found["density"].isel(time=-1) - expected).max() < 1e-7


@pytest.mark.slow
def test_gradients_pass_through_the_derivation_itself():
    def density(values):
        model = Model(rules.Contact(values[0]), SQUARE, initial.Bernoulli(values[1]))
        return solve(mean_field(model), "rk4:0.01", [2.0]).values["shares"][0, 1]

    with jax.enable_x64(True):
        found = np.asarray(jax.jit(jax.jacfwd(density))(np.array([3.0, 0.1])))
    expected = [logistic(3 + 1e-20j, 0.1, 2).imag, logistic(3, 0.1 + 1e-20j, 2).imag]
    assert found == pytest.approx(np.divide(expected, 1e-20), rel=1e-6)


@pytest.mark.slow
def test_a_parameter_follows_a_series():
    model = Model(rules.Contact(jaxca.Series([3.0, 0.5], [0, 2])), SQUARE, initial.Bernoulli(0.1))
    found = jaxca.simulate(mean_field(model), "adaptive", 4)["density"].values[0]
    assert found[-1] == pytest.approx(logistic(0.5, logistic(3, 0.1, 2), 2), rel=1e-7)


@pytest.mark.slow
def test_the_observables_of_links_are_those_of_the_lattice_model():
    start = np.random.default_rng(0).integers(3, size=(5, 6))
    model = Model(rules.Voter(3), Grid((5, 6), "von-neumann", boundary="open"), start)
    names = ["counts", "mean", "magnetization", "agreement", "interface_density", "correlation"]
    lattice = jaxca.simulate(model, "synchronous", 1, seed=0, observe=names)
    ode = mean_field(model, pairs=True)
    with jax.enable_x64(True):
        found = jax.jit(lambda: {name: ode.outputs[name](0.0, ode.initial()) for name in names})()
    for name in names:
        np.testing.assert_allclose(found[name], lattice[name][0, 0], 1e-12)


@pytest.mark.slow
def test_compare_reports_and_draws_the_gap(jaxca_command, tmp_path):
    line = (
        "compare contact --size 8x8 --time 2 --initials 8 --orders 2 --schedules gillespie "
        "--observe density --quiet --out out --mean-field"
    )
    assert "Mean minus the mean field, whose density at time 2 is 0.5 " in jaxca_command(line).out
    saved = xr.load_dataset(tmp_path / "out/comparison.nc")
    np.testing.assert_allclose(saved["mean_field_gap"], saved["mean"] - 0.5, atol=1e-9)
    summary = json.loads((tmp_path / "out/summary.json").read_text())["mean_field"]
    largest = saved["mean_field_gap"].values[0, abs(saved["mean_field_gap"]).values.argmax()]
    assert summary["largest_gaps"][0]["gap"] == pytest.approx(largest)

    model = Model(rules.Contact(2.0), SQUARE, initial.Bernoulli())
    study = jaxca.compare(
        model, "gillespie", 2, 8, 2, seed=0, observe="counts", mean_field={"pairs": True}
    )
    means, _ = study.plot().axes[:2]
    assert means.lines[-1].get_ydata().tolist() == study.mean_field["final"].values.tolist()
    assert study.mean_field["final"].sum() == pytest.approx(64)
    assert "mean_field_gap" in study.to_dataset()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"observe": "largest_cluster"}, "no value for largest_cluster"),
        ({"observe": {"density": "activity"}}, "no value for density"),
        ({"stop_when": "density > 0.9"}, "no single runs"),
        ({"mean_field": {"pair": True}}, "Did you mean 'pairs'"),
    ],
)
def test_compare_refuses_what_a_mean_field_lacks(options, reason):
    with pytest.raises(jaxca.InputError, match=reason):
        jaxca.compare(epidemic(SQUARE, 0.1), "gillespie", 1, **{"mean_field": True} | options)
