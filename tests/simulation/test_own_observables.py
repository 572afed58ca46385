"""Observables written outside the package, with public names only."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, observables, rules
from jaxca.observables import Accumulating, Observable

MODEL = jaxca.Model(rules.Glauber(0.4), jaxca.Grid((3, 4)), initial.Bernoulli(0.5))
slow = pytest.mark.slow


class Flips(Accumulating):
    """How often a site has gone down, and how often up."""

    def start(self, initial, space):
        return jnp.zeros(2, jnp.int32)

    def update(self, value, events):
        rise = events.after - events.before
        return value + jnp.stack([(rise < 0).sum(), (rise > 0).sum()])

    def axes(self, model):
        return {"direction": ["down", "up"]}


class Idle(Accumulating):
    """The opportunities of each site that changed nothing."""

    needs_opportunities = True

    def start(self, initial, space):
        return jnp.zeros(space.size, jnp.int32)

    def update(self, value, events):
        return events.add_by_site(value, events.acted & ~events.changed)

    def measure(self, sample):
        return sample.running_value.reshape(sample.space.shape)


class Peak(Accumulating):
    """The largest population so far, and the time at which it was first reached."""

    needs_times = True

    def start(self, initial, space):
        return {"now": initial.sum(), "peak": initial.sum(), "when": 0.0}

    def update(self, value, events):
        events = events.in_order()
        path = value["now"] + jnp.cumsum(events.after - events.before)
        higher = path.max() > value["peak"]
        return {
            "now": path[-1],
            "peak": jnp.where(higher, path.max(), value["peak"]),
            "when": jnp.where(higher, events.time[path.argmax()], value["when"]),
        }

    def finish(self, measured, frame):
        return np.stack([measured["peak"], measured["when"]], -1)


def from_trace(events, population, until):
    events = events.isel(event=events["time"].values <= until)
    site, time = events["site"].values, events["time"].values
    rise = events["after"].values.astype(int) - events["before"].values
    path = population + np.cumsum([0, *rise])
    return {
        "flips": [(rise < 0).sum(), (rise > 0).sum()],
        "idle": np.bincount(site[rise == 0], minlength=12).reshape(3, 4),
        "peak": [path.max(), [0, *time][path.argmax()]],
    }


@pytest.mark.parametrize(
    "schedule",
    [
        "random-permutation",
        "with-replacement",
        "gillespie",
        pytest.param("poisson", marks=slow),
        pytest.param("fixed-sweep", marks=slow),
    ],
)
def test_running_values_are_those_of_the_trace(schedule):
    observe = [Flips(), Idle(), Peak(), "population", "changes"]
    runs = jaxca.simulate(MODEL, schedule, 4.5, 3, seed=5, observe=observe, every=1.5)
    assert runs["idle"].dims == ("realization", "time", "y", "x")
    assert runs["flips"].dtype == np.int64
    assert (runs["flips"].sel(direction=["up", "down"]).sum("direction") == runs["changes"]).all()
    assert (runs["peak"][:, -1, 1] > 0).any()
    for number in range(3):
        run = runs.sel(realization=number)
        events = jaxca.trace(MODEL, schedule, 4.5, seed=5, realization=number)
        for time in run["time"].values:
            for name, expected in from_trace(events, run["population"][0].item(), time).items():
                np.testing.assert_allclose(run[name].sel(time=time), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "schedule", ["with-replacement", pytest.param("random-permutation", marks=slow)]
)
def test_no_opportunity_counts_after_absorption(schedule):
    model = jaxca.Model(rules.Voter(), jaxca.Grid((3, 4)), initial.Bernoulli(0.5))
    runs = jaxca.simulate(
        model, schedule, 200, 2, seed=1, observe=Idle(), every=None, stop_at_absorption=True
    )
    for number in range(2):
        end = runs["absorption_time"][number].item()
        events = jaxca.trace(model, schedule, np.ceil(end), seed=1, realization=number)
        np.testing.assert_array_equal(runs["idle"][number, -1], from_trace(events, 0, end)["idle"])


SETTINGS = {}


class Scaled(Observable):
    weights: np.ndarray = eqx.field(default_factory=lambda: np.ones(12, np.int32))

    def measure(self, sample):
        return SETTINGS["device"] * jnp.sum(sample.state * self.weights)

    def finish(self, measured, frame):
        return SETTINGS["host"] * measured


class ScaledChanges(Accumulating):
    def start(self, initial, space):
        return SETTINGS["start"]

    def update(self, value, events):
        return value + SETTINGS["update"] * events.changed.sum()


@pytest.fixture
def settings():
    SETTINGS.update(device=1, host=1, start=0, update=1)
    return SETTINGS


def digest(observable):
    return observables.resolve(observable, MODEL).popitem()[1].fingerprints


@pytest.mark.parametrize(
    ("kind", "part"),
    [(Scaled, "device"), (Scaled, "host"), (ScaledChanges, "start"), (ScaledChanges, "update")],
)
def test_the_digest_follows_each_method(kind, part, settings):
    before = digest(kind())
    assert before and digest(kind()) == before
    settings[part] = 3
    assert digest(kind()) != before


def test_the_digest_follows_the_fields(settings):
    assert digest(Scaled()) != digest(Scaled(np.arange(12, dtype=np.int32)))


@slow
def test_changed_code_is_compiled_anew_and_an_overflow_is_a_fault(settings):
    def total():
        runs = jaxca.simulate(MODEL, "synchronous", 5, seed=0, observe={"n": ScaledChanges()})
        return runs["n"][0, -1].item()

    once = total()
    settings["update"] = 3
    assert total() == 3 * once > 3
    settings["update"] = 2**30
    with pytest.raises(jaxca.RunError, match="observable n computed a whole number that is too"):
        total()


@slow
def test_a_sweep_keeps_the_coordinates_and_refuses_changed_code(tmp_path, settings):
    def sweep():
        return jaxca.sweep(
            lambda beta: jaxca.Model(rules.Glauber(beta), MODEL.space, MODEL.initial),
            {"beta": [0.1, 0.4]},
            schedule="synchronous",
            time=3,
            realizations=2,
            seed=0,
            observe=[Flips(), ScaledChanges()],
            out=tmp_path / "store",
        )

    sweep()
    runs = jaxca.load(tmp_path / "store")
    assert runs["direction"].values.tolist() == ["down", "up"]
    assert runs["scaledchanges"].any()
    assert (runs["flips"].sum("direction") == runs["scaledchanges"]).all()
    settings["update"] = 2
    with pytest.raises(jaxca.InputError, match="code of scaledchanges"):
        sweep()


class Ones(Observable):
    def measure(self, sample):
        return sample.state.sum()


class Field(Observable):
    def measure(self, sample):
        return sample.rule.beta * sample.state.sum()


class Changed(Accumulating):
    def start(self, initial, space):
        return 0

    def update(self, value, events):
        return value + events.changed.sum()


def ring(beta=0.4):
    return jaxca.Model(rules.Glauber(beta), jaxca.Grid(4), initial.Bernoulli(0.7))


@slow
def test_exact_takes_a_value_of_one_state_and_refuses_a_history():
    chain = jaxca.exact(ring(), "synchronous")
    assert chain.mean(Ones(), 2) == pytest.approx(chain.mean("population", 2))
    with pytest.raises(jaxca.NotSupportedError, match="history"):
        chain.mean(Changed(), 2)


@slow
def test_a_running_value_has_a_gradient_unless_it_reads_the_parameters():
    def gradient(observable):
        def mean(beta):
            return jaxca.expectation(ring(beta), "synchronous", observable, 3, 16, seed=0)

        return jax.grad(mean)(0.4)

    assert gradient(Changed()) == gradient("changes") != 0
    with pytest.raises(jaxca.NotSupportedError, match="depends on the parameters directly"):
        gradient(Field())


@slow
def test_a_comparison_takes_a_running_value():
    def means(observe):
        study = jaxca.compare(ring(), ["synchronous", "fixed-sweep"], 2, 8, 2, 0, observe=observe)
        return study.summary["mean"].values

    np.testing.assert_array_equal(means(Changed()), means("changes"))


class Untimed(Peak):
    needs_times = False


class Undeclared(Idle):
    needs_opportunities = False


class Drifting(Changed):
    def update(self, value, events):
        return value + 0.5


class Mislabelled(Flips):
    def axes(self, model):
        return {"direction": ["down", "still", "up"]}


class Renamed(Flips):
    def axes(self, model):
        return {"direction": [-1, 1]}


class Unfinished(Observable):
    def measure(self, sample):
        return sample.state.min(), sample.state.max()


class Hops(Changed):
    needs_moves = True


@pytest.mark.parametrize(
    ("observe", "cause"),
    [
        (Untimed(), "needs_times = True"),
        (Undeclared(), "needs_opportunities = True"),
        (Drifting(), "must keep its shapes and types"),
        (Mislabelled(), r"shape \(2,\), but coordinates"),
        ([Flips(), Renamed()], "different coordinates along 'direction'"),
        (Unfinished(), "not one array"),
        (Hops(), "moves no agents"),
        (Flips, r"an instance of the class, as in Flips\(\)"),
    ],
)
def test_a_mistake_is_named(observe, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        jaxca.simulate(MODEL, "synchronous", 1, observe=observe)


def test_running_values_keep_the_order_that_checkpoints_hold_them_in():
    from jaxca.gradients.score import Score
    from jaxca.observables.running import Accumulators

    released = ["changes", "current", "time_average", "moves", "opportunities"]
    observed = {f"{9 - n}": observables.BUILT_IN[name] for n, name in enumerate(released)}
    observed |= {"0": Score(1), "shared": observables.BUILT_IN["changes_per_site"]}
    clock = jaxca.schedules.Synchronous().clock(MODEL.space)
    members = Accumulators.of(observed, lambda: clock).members
    kept = jax.tree.leaves(members, is_leaf=lambda x: isinstance(x, observables.Accumulator))
    assert kept == [observed[name].accumulator for name in "987650"]


class Departures(Accumulating):
    needs_moves = True

    def start(self, initial, space):
        return jnp.zeros(space.size, jnp.int32)

    def update(self, value, events):
        return events.add_by_site(value, events.moved)


class Local(Observable):
    """The links between equal states, and the expected number of sites that would change."""

    def measure(self, sample):
        (equal,) = sample.over_links(lambda cell, neighbors: [neighbors.count(cell)])
        return jnp.stack([equal.sum(), jnp.sum(sample.change_chances() / 2.0**31)])


@slow
def test_moves_links_and_chances_on_a_graph():
    graph = jaxca.Graph([(n, (n + 1) % 6) for n in range(6)] + [(0, 3)])
    model = jaxca.Model(rules.Kawasaki(0.3), graph, initial.ExactCount(3))
    observe = [Departures(), Local(), "moves_per_site", "agreement", "activity"]
    runs = jaxca.simulate(model, "with-replacement", 4, 2, seed=0, observe=observe)
    assert runs["departures"].dims[-1] == "node" and runs["departures"].any()
    np.testing.assert_array_equal(runs["departures"], runs["moves_per_site"])
    np.testing.assert_allclose(runs["local"][..., 0], 14 * runs["agreement"])
    np.testing.assert_allclose(runs["local"][..., 1], 6 * runs["activity"], rtol=1e-6)


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        (lambda value, events: value + jnp.sum(events.after == 0), "only padding"),
        (lambda value, events: events.add_by_site(value, 1), "only padding"),
        (lambda value, events: events.add_by_site(value, 0.5 * events.changed), "real numbers"),
        (lambda value, events: events.add_by_site(value[:2], events.changed), "each of the 4"),
    ],
)
def test_an_update_that_would_count_wrongly_is_refused(update, cause):
    class Mistaken(Accumulating):
        def start(self, initial, space):
            return jnp.zeros(space.size, jnp.int32)

        def update(self, value, events):
            return update(value, events)

    model = jaxca.Model(jaxca.rules.Glauber(0.2), jaxca.Grid(4), 1)
    with pytest.raises(jaxca.InputError, match=cause):
        jaxca.simulate(model, "poisson", 1, observe=Mistaken())
