"""Names with options, functions on the host, and the entry points that take them."""

from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import jaxca
from jaxca import initial, observables, rules
from jaxca.observables import Autocorrelation, LargestCluster, OnHost, TimeMean
from tests.observables.plain_structure import observed
from tests.statistics import assert_mean

slow = pytest.mark.slow
GRID = jaxca.Grid((4, 5), "von-neumann", boundary="open")
SIR = jaxca.Model(rules.SIR(3.0), GRID, initial.SingleSeed())
ISING = jaxca.Model(rules.Glauber(0.3), GRID, initial.Bernoulli(0.5))
ON_GRAPH = jaxca.Model(rules.Voter(), jaxca.Graph([("a", "b"), ("b", "c")]), 0)


def clusters(state):
    return ndimage.label(state)[1]


@pytest.mark.parametrize(
    ("text", "instance", "name"),
    [
        ("autocorrelation:100", Autocorrelation(100), "autocorrelation_100"),
        ("Autocorrelation: wait = 0", Autocorrelation(), "autocorrelation"),
        ("largest-cluster:states=1", LargestCluster(1), "largest_cluster_1"),
        (
            "largest_cluster:1+2:together=true",
            LargestCluster([1, 2], together=True),
            "largest_cluster_1_2_together",
        ),
        ("largest_cluster:states=1,2", LargestCluster([1, 2]), "largest_cluster_1_2"),
        ("abs_magnetization", observables.Magnetization(absolute=True), "abs_magnetization"),
        ("incidence:infected", observables.Incidence("infected"), "incidence_infected"),
        ("time_mean:density", TimeMean("density"), "time_mean_density"),
        (
            "time_mean:autocorrelation:5:after=1e+1:states=1:power=2:every=3",
            TimeMean(Autocorrelation(5, states=1), 10, every=3, power=2),
            "time_mean_autocorrelation_5_1_2",
        ),
    ],
)
def test_a_name_with_values_stands_for_an_instance(text, instance, name):
    found, expected = (observables.resolve(source, SIR) for source in (text, instance))
    assert list(found) == [name]
    assert found == expected


@pytest.mark.parametrize(
    ("model", "observe", "cause"),
    [
        (SIR, "largest_clustre:1", "Did you mean 'largest_cluster'"),
        (SIR, "density:3", "density takes no options"),
        (SIR, "largest_cluster:state=1", "Did you mean 'states'"),
        (SIR, "largest_cluster:3", "the numbers 0 to 2"),
        (SIR, "survival:infectd", "Did you mean 'infected'"),
        (SIR, "autocorrelation:1:2", r"Write autocorrelation:WAIT\[:states=…\]"),
        (SIR, "autocorrelation:-1", "waiting time"),
        (SIR, "autocorrelation:wait=1:wait=2", "given wait twice"),
        (SIR, "incidence", "Write incidence:STATE"),
        (SIR, "time_mean:after=3", "what the time mean is of"),
        (SIR, TimeMean(["density", "counts"]), "of one observable, not 2"),
        (SIR, "spanning:axis=z", "extends only along y, x"),
        (SIR, "spanning:source=1", "both a source and a target"),
        (SIR, "pair_correlation:4", "a side of only 4"),
        (SIR, "correlation_length:1", "below 1"),
        (SIR, "spread:at=4+4", "not in a space"),
        (ON_GRAPH, "spanning", "no opposite edges"),
        (ON_GRAPH, "spanning:source=a:target=d", "not in the space"),
        (ON_GRAPH, "structure_factor", "needs a Grid"),
        (ON_GRAPH, "correlation_length", "needs the farthest distance"),
        (ON_GRAPH, "pair_correlation:2:axis=x", "a graph has no axes"),
        (SIR, clusters, "wrap it in jaxca.observables.OnHost"),
        (SIR, OnHost(lambda state: state.nothing), "tried on a random state, failed with Attr"),
        (SIR, OnHost(ndimage.label), "one array of them, not a tuple"),
        (SIR, OnHost(np.fft.fft2), "not a complex number"),
        (SIR, OnHost(np.ravel, axes={"r": [1, 2]}), "axes of the lengths"),
    ],
)
def test_a_mistake_is_named(model, observe, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        observables.resolve(observe, model)


def test_a_field_takes_the_place_of_an_observable_of_structure():
    rule = jaxca.local_rule(fields={"energy": 1.0})(lambda cell, neighbors: cell)
    found = observables.resolve("energy", jaxca.Model(rule, GRID, 0))
    assert found == {"energy": observables.State("energy")}


def test_a_function_on_the_host_may_not_change_its_shape_or_fail_unseen():
    def largest(state):
        return np.bincount(state[state > 0]).argmax()

    empty = np.zeros((1, 4, 5))
    with pytest.raises(jaxca.RunError, match=r"of shape \(3,\) for one state, and of shape \(1,\)"):
        observed(SIR, OnHost(np.unique), empty)
    with pytest.raises(jaxca.RunError, match="The observable largest failed with ValueError"):
        observed(SIR, OnHost(largest), empty)


def test_incidences_of_two_states_have_two_digests():
    first, second = (observables.Incidence(state).fingerprints for state in (1, 2))
    assert first != second


def test_digests_tell_options_and_host_code_apart():
    def above(level):
        return OnHost(lambda state: np.sum(state > level))

    def digests(observe):
        return observables.resolve(observe, SIR).popitem()[1].fingerprints

    different = [above(0), above(1), OnHost(np.max), OnHost(np.min), OnHost(clusters)]
    different += ["largest_cluster", "largest_cluster:1", "largest_cluster:2"]
    assert len(set(map(digests, different))) == len(different)
    assert digests(above(1)) == digests(above(1))


@slow
def test_exact_agrees_with_samples_and_refuses_what_has_a_history():
    model = jaxca.Model(ISING.rule, jaxca.Grid((2, 3), boundary="open"), initial.SingleSeed())
    numbers = ["energy", "abs_magnetization", "interface_density", "largest_cluster", "spanning"]
    numbers += ["survival", {"reach": "spread:total=true"}, OnHost(clusters)]
    arrays = ["pair_correlation", "structure_factor", "cluster_sizes"]
    runs = jaxca.simulate(model, "poisson", 1, 4000, seed=0, observe=numbers + arrays)
    chain = jaxca.exact(model, "poisson")
    for source, name in zip(
        numbers + arrays, observables.resolve(numbers + arrays, model), strict=True
    ):
        sample, expected = runs[name].values[:, -1], np.asarray(chain.mean(source, 1))
        assert_mean(sample.reshape(4000, -1)[:, -1], expected.ravel()[-1])
    for name in ("persistence", "autocorrelation:1"):
        with pytest.raises(jaxca.NotSupportedError, match="whole history"):
            chain.mean(name, 1)


@slow
def test_a_sweep_keeps_the_coordinates_and_refuses_other_options(tmp_path):
    def sweep(wait):
        observe = [
            "structure_factor",
            "spanning",
            OnHost(clusters),
            {"memory": f"autocorrelation:{wait}"},
        ]
        options = {"time": 2, "realizations": 2, "seed": 0, "schedule": "poisson"}
        jaxca.sweep(ISING, {"beta": [0.2, 0.4]}, tmp_path, observe=observe, **options)

    sweep(1)
    stored = jaxca.load(tmp_path)
    np.testing.assert_allclose(stored["k"], [0, np.pi / 2, np.pi])
    assert np.all(stored["memory"].sel(time=1) == 1)
    with pytest.raises(jaxca.InputError, match="memory"):
        sweep(2)


@slow
def test_the_gradient_of_an_energy_with_no_parameters_is_that_of_the_exact_mean():
    def model(beta):
        return jaxca.Model(rules.Potts(beta), jaxca.Grid(4), 0)

    means = [jaxca.exact(model(b), "fixed-sweep").mean("energy", 1) for b in (0.49, 0.51)]

    def mean_energy(beta, seed):
        return jaxca.expectation(model(beta), "fixed-sweep", "energy", 1, 2000, seed)

    gradients = [jax.grad(mean_energy)(0.5, seed) for seed in range(16)]
    assert_mean(gradients, (means[1] - means[0]) / 0.02)


@slow
def test_the_command_line_takes_options_and_host_functions(jaxca_command):
    Path("measures.py").write_text(
        "from scipy import ndimage\nfrom jaxca.observables import OnHost\n\n"
        "@OnHost\ndef clusters(state):\n    return ndimage.label(state)[1]\n"
    )
    observe = "state,measures.py:clusters,cluster_sizes:up_to=3,time_mean:largest_cluster:states=up"
    jaxca_command(f"run glauber --size 5x5 --boundary open --time 2 --observe {observe} --out a.nc")
    saved = xr.load_dataset("a.nc").isel(realization=0)
    labels = [ndimage.label(state)[0] for state in saved["state"].values]
    assert saved["clusters"].values.tolist() == [one.max() for one in labels]
    assert saved["cluster_size"].values.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(saved["cluster_sizes_3"].sum("cluster_size"), saved["clusters"])
    largest = [np.bincount(one[one > 0], minlength=1).max() for one in labels]
    assert saved["time_mean_largest_cluster_up"][-1] == pytest.approx(np.mean(largest))
