"""A kind of model that jaxca does not know: random walkers, in plain NumPy."""

import json
from dataclasses import dataclass

import equinox as eqx
import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import InputError, NotSupportedError, RunError
from jaxca._support import memory
from jaxca.errors import choice
from jaxca.simulation import kinds
from jaxca.simulation.kinds import ModelKind, Quantity
from jaxca.simulation.simulator import Cost, Simulator

QUANTITIES = {
    "position": Quantity(tolerance=1.0),
    "steps": Quantity({"direction": ["left", "right"]}, bounds=(0, np.inf), tolerance=1.0),
}


class Walk(eqx.Module):
    """From a start with variance 4, each step is +1 with probability `right`, and else -1."""

    right: np.ndarray = eqx.field(converter=np.asarray)
    #: The farthest position that there is room for at first.
    capacity: int = eqx.field(static=True, default=10**6)


@dataclass(frozen=True)
class Gait:
    name: str

    def describe(self):
        return f"{self.name} steps"


class WalkKind(ModelKind):
    noun = "a random walk"

    def descriptions(self):
        return {"name": "walk", "model": f"a walk with right={self.model.right:.2g}"}

    def parameters(self):
        return {"right": self.model.right}

    def varied(self, changes):
        own = {choice("axis", name, self.parameters()): value for name, value in changes.items()}
        return Walk(**own, capacity=self.model.capacity)

    def resolve_schedule(self, given):
        return Gait(choice("gait", given, ("regular", "irregular", "hasty")))

    def usual_schedule(self):
        return "regular"

    def default_schedules(self):
        return "regular", "irregular"

    def resolve_observables(self, observe):
        names = [observe] if isinstance(observe, str) else observe
        return {name: QUANTITIES[choice("observable", name, QUANTITIES)] for name in names}

    def default_observables(self, entry_point):
        return ["position"]

    def quantity(self, observable):
        return observable

    def simulator(self, schedule, observed, timeline, options):
        if options.stop_at_absorption or options.stop_when:
            raise NotSupportedError("A walk never stops.")
        return Walker(self.model, schedule, observed, timeline, self.model.capacity)


class Walker(Simulator):
    """Takes one step in a time unit, a Poisson number with mean 1, or two."""

    method = "numpy"
    code = "first"

    def __init__(self, walk, schedule, observed, timeline, capacity):
        self.walk, self.schedule, self.observed = walk, schedule, observed
        self.timeline, self.capacity = timeline, capacity
        self.visited, self.batch_sizes = {}, set()

    @property
    def cost(self):
        description = f"a walk with room for {self.capacity}"
        return Cost(8 * self.capacity, min(self.capacity, 256), 2048, 1, description)

    @property
    def structure(self):
        return self.schedule, self.capacity

    @property
    def templates(self):
        shapes = {"position": (0,), "steps": (0, 2)}
        return {name: np.zeros(shapes[name]) for name in self.observed}

    @property
    def random_levels(self):
        return ["initial", *["order"] * (self.schedule.name == "irregular"), "noise"]

    def code_digests(self):
        return {"code of the walk": self.code}

    def enlarged(self, error):
        return Walker(self.walk, self.schedule, self.observed, self.timeline, 2 * self.capacity)

    def run_batch(self, points, labels, out, monitor, saved):
        self.batch_sizes.add(len(points) * len(labels))
        runs = [(point, label) for point in points for label in labels.tolist()]
        for row, ((simulator, seed), label) in enumerate(runs[: len(out.values[self.first])]):
            values = simulator.one_run(seed, label)
            for name, array in out.values.items():
                array[row] = values[name][self.timeline.times()]
        monitor.report(1)

    @property
    def first(self):
        return next(iter(self.observed))

    def one_run(self, seed, label):
        start, order, noise = (np.random.default_rng([seed, n, *label[:n]]) for n in (1, 2, 3))
        counts = np.full(int(self.timeline.end), 2 if self.schedule.name == "hasty" else 1)
        if self.schedule.name == "irregular":
            counts = order.poisson(counts)
        right = noise.binomial(counts, self.walk.right)
        steps = np.cumsum([[0, *(counts - right)], [0, *right]], axis=1).T
        position = start.choice([-2, 2]) + steps[:, 1] - steps[:, 0]
        if abs(position).max() > self.capacity:
            raise RunError("The walker has left its room.")
        self.visited[label[0]] = np.unique(position)
        return {"position": position, "steps": steps}

    def completed(self, result):
        visited = [self.visited[number] for number in result["realization"].values]
        result.attrs |= {"capacity": self.capacity, "batch_sizes": sorted(self.batch_sizes)}
        return result.assign(visited=("visit", np.concatenate(visited)))


@pytest.fixture(autouse=True)
def walks_are_known(monkeypatch):
    monkeypatch.setitem(kinds.KINDS, f"{__name__}.Walk", f"{__name__}:WalkKind")


def test_simulate_gives_the_values_axes_and_facts_of_the_kind():
    result = jaxca.simulate(Walk(1.0), "hasty", 4, 3, seed=1, observe=["position", "steps"])
    assert result["steps"].dims == ("realization", "time", "direction")
    assert (result["steps"].sel(direction="right") == 2 * result["time"]).all()
    assert (abs(result["position"] - 2 * result["time"]) == 2).all()
    assert result["steps"].attrs["limits"].tolist() == [0, np.inf]
    assert result["visited"].values.tolist() == result["position"].values.ravel().tolist()
    facts = [result.attrs[key] for key in ("name", "schedule_description", "random_levels")]
    assert facts == ["walk", "hasty steps", "initial,noise"]
    assert list(jaxca.simulate(Walk(0.5), "regular", 1)) == ["position", "visited"]


def test_runs_grow_as_often_as_they_need_and_batches_shrink():
    roomy = jaxca.simulate(Walk(0.9), "irregular", 200, 128, seed=2)
    grown = jaxca.simulate(Walk(0.9, capacity=2), "irregular", 200, 128, seed=2)
    xr.testing.assert_equal(grown, roomy)
    assert 128 < roomy["position"].max() <= 256
    # At first a batch had room for all the runs.
    assert (grown.attrs["capacity"], grown.attrs["batch_sizes"]) == (256, [2048 // 256])


def test_growth_past_memory_is_an_error_that_stops_only_its_point(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**6)
    cost = Walker.cost.fget
    monkeypatch.setattr(
        Walker, "cost", property(lambda self: cost(self)._replace(bytes=10**4 * self.capacity))
    )
    message = "outgrew their capacity. The walker has left.* 1 x a walk with room for 128 .* memory"
    with pytest.raises(NotSupportedError, match=message):
        jaxca.simulate(Walk(1.0, capacity=2), "regular", 100, 4, seed=1)

    options = {"time": 100, "every": None, "realizations": 8, "seed": 1, "batch_size": 1}
    with pytest.raises(RunError, match=f"1 of 2 points failed. At right=1.0: .*{message}"):
        jaxca.sweep(Walk(0.5, capacity=2), {"right": [0.5, 1.0]}, tmp_path, **options)
    with pytest.warns(UserWarning, match="1 of 2 points"):
        grown = jaxca.load(tmp_path).sel(right=0.5)
    alone = jaxca.simulate(Walk(0.5, 64), "regular", 100, 8, grown["seed"].item(), every=None)
    np.testing.assert_array_equal(grown["position"], alone["position"])


def test_a_sweep_forecasts_resumes_and_loads(tmp_path, monkeypatch):
    axes = {"right": [0.2, 0.7], "schedule": ["regular", "irregular"]}

    def sweep(realizations, model=Walk(0.5), **more):  # noqa: B008
        options = {"time": 10, "seed": 3, "observe": ["position", "steps"], **more}
        return jaxca.sweep(model, axes, tmp_path, realizations=realizations, **options)

    monkeypatch.setattr("jaxca.sweeping.forecast._TRIAL_SECONDS", 0.02)
    assert sweep(40, dry_run=True).runs == 160
    sweep(40)
    made, one_run = [], Walker.one_run
    monkeypatch.setattr(Walker, "one_run", lambda *given: made.append(given[2]) or one_run(*given))
    result = sweep(100)
    assert {label[0] for label in made} == set(range(40, 100))
    assert len(json.loads((tmp_path / "manifest.json").read_text())["levels"]) == 2

    final = result.isel(time=-1)
    errors = (final["position_mean"] - 10 * (2 * final["right"] - 1)) / np.sqrt(14 / 100)
    assert abs(errors).max() < 4
    point = jaxca.load(tmp_path).sel(right=0.7, schedule="irregular")
    alone = jaxca.simulate(Walk(0.7), "irregular", 10, 100, point["seed"].item(), observe="steps")
    xr.testing.assert_equal(point["steps"].reset_coords(drop=True), alone["steps"])
    assert len(jaxca.plot_sweep(result, "right").axes[0].lines) == 2

    monkeypatch.setattr(Walker, "code", "second")
    with pytest.raises(InputError, match="the code of the walk has changed"):
        sweep(100)


@pytest.mark.parametrize(
    ("right", "difference"),
    [(0.6, "the model was a walk with right=0.5"), (0.5001, "the data of the model has changed")],
)
def test_a_sweep_refuses_to_resume_with_other_numbers(tmp_path, right, difference):
    jaxca.sweep(lambda: Walk(0.5), {}, tmp_path, time=1)
    with pytest.raises(InputError, match=difference):
        jaxca.sweep(lambda: Walk(right), {}, tmp_path, time=1)


def test_a_comparison_splits_the_variance_and_judges(tmp_path):
    study = jaxca.compare(Walk(0.9), None, 20, initials=32, orders=8, seed=4)
    assert study.verdict == "persists"
    assert study.summary["orders"].values.tolist() == [1, 8]
    # A step has the mean 0.8 and the variance 0.36, and their number the variance 20.
    found = study.summary.sel(schedule="irregular")
    for name, truth in {"mean": 16, "var_initial": 4, "var_order": 12.8, "var_noise": 7.2}.items():
        error = (found[f"{name}_high"] - found[f"{name}_low"]) / 4
        assert abs(found[name] - truth) < 4 * error, name
    assert "a walk with right=0.9" in str(study)
    page = study.report(tmp_path / "walk.html").read_text()
    assert "cannot write out a random walk" in page
    assert "per site" not in page


def test_a_comparison_judges_a_claim_and_an_axis():
    given = Walk(0.9), ["regular", "hasty"], 20, 16
    assert jaxca.compare(*given, seed=5, claim="position > 24").verdict == "changes"
    study = jaxca.compare(*given, seed=5, observe="steps", tolerance=5)
    assert study.judged["direction"].values.tolist() == ["left", "right"]
    assert study.judged["verdict"].values.tolist() == ["persists", "changes"]


OTHER_ENTRY_POINTS = {
    "audit": lambda model: jaxca.audit(model),
    "calibrate": lambda model: jaxca.calibrate(model, None, {"right": (0, 1)}),
    "check_gradient": lambda model: jaxca.check_gradient(model, "regular", "x", "right", 1, 1),
    "compare_attractors": lambda model: jaxca.compare_attractors(model),
    "critical_point": lambda model: jaxca.critical_point(model, None, {"right": (0, 1)}),
    "exact": lambda model: jaxca.exact(model, "regular"),
    "expectation": lambda model: jaxca.expectation(model, "regular", "position", 1, 1),
    "odd": lambda model: jaxca.odd(model),
    "Stepper": lambda model: jaxca.Stepper(model, "regular"),
    "trace": lambda model: jaxca.trace(model, "regular", 1),
}


@pytest.mark.parametrize("name", OTHER_ENTRY_POINTS)
def test_the_other_entry_points_say_why_they_refuse(name):
    with pytest.raises(NotSupportedError, match=f"^{name} does not take a random walk: it "):
        OTHER_ENTRY_POINTS[name](Walk(0.5))


def test_pictures_and_options_that_the_kind_lacks_are_refused(tmp_path):
    walk, pictures = Walk(0.5), jaxca.pictures
    for draw in (pictures.snapshot, pictures.spacetime):
        with pytest.raises(NotSupportedError, match="picture does not take a random walk"):
            draw(walk, "regular", 1)
    with pytest.raises(NotSupportedError, match="critical_point does not take"):
        jaxca.critical_point(lambda right: Walk(right), "regular", {"right": (0, 1)})
    with pytest.raises(NotSupportedError, match="never stops"):
        jaxca.compare(walk, observe="absorption_time")
    earlier = jaxca.simulate(walk, "regular", 1)
    for option in ({"keep_state": True}, {"continue_from": earlier}):
        with pytest.raises(NotSupportedError, match="state of a random walk cannot be kept"):
            jaxca.simulate(walk, "regular", 2, **option)
