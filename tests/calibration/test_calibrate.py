import json
import math
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest

import jaxca
from jaxca import initial, rules, schedules
from jaxca.calibration import data as observed
from jaxca.calibration.bounds import Bounds
from jaxca.calibration.least_squares import LeastSquares
from jaxca.gradients.parameters import Setup
from jaxca.transitions import probing
from tests.statistics import assert_mean

RING = jaxca.Grid(64)
QUICK = {"seed": 1, "realizations": 32, "steps": 16}


def glauber(beta, field=0.0):
    return jaxca.Model(rules.Glauber(beta, field), RING, 1)


@pytest.fixture(scope="module")
def decay():
    """Eight runs by a plain loop, at β = 0.5."""
    generator, spins, rows = np.random.default_rng(0), np.ones((8, 64)), []
    for time in range(1, 7):
        field = np.roll(spins, 1, 1) + np.roll(spins, -1, 1)
        spins = np.where(generator.random(spins.shape) < (1 + np.tanh(0.5 * field)) / 2, 1, -1)
        rows += [(run, time, share) for run, share in enumerate((spins > 0).mean(1))]
    table = pd.DataFrame(rows, columns=["replicate", "time", "density"])
    table.loc[[3, 20], "density"] = np.nan
    return table[table["time"] != 4]


def covers(fit, name, value):
    row = fit.estimates.sel(parameter=name)
    # Twice the 95% interval is four standard errors.
    return abs(row["estimate"] - value) < row["high"] - row["low"] < 0.5 * abs(value)


def test_series_are_fitted_and_another_schedule_moves_the_estimate(decay, tmp_path):
    result = jaxca.calibrate(
        glauber(0.15), decay, {"beta": (0, 2)}, ["synchronous", "fixed-sweep"], **QUICK
    )
    right, wrong = result.fits.values()
    assert (right.converged, right.notes) == (True, ())
    assert covers(right, "beta", 0.5)
    # A sweep decays as g/(2 - g), so it mimics g = tanh 1 with a larger β.
    assert covers(wrong, "beta", np.arctanh(2 * np.tanh(1) / (1 + np.tanh(1))) / 2)
    assert result.supported == ["synchronous", "fixed-sweep"]
    assert "cannot tell apart synchronous, fixed-sweep. beta moves from" in result.statement
    assert right.curves["loss"][-4:].mean() < right.curves["loss"][0] / 20
    assert [path.stat().st_size > 0 for path in result.save(tmp_path)] == [True] * 4

    never = decay.assign(density=decay["density"] + 0.1 * (decay["time"] % 2))
    misfit = jaxca.calibrate(glauber(0.4), never, {"beta": (0, 2)}, **QUICK)
    assert misfit.supported == []
    assert "rule out" not in misfit.statement
    assert "further from the fit" in misfit.notes[-1]


@pytest.mark.slow
def test_the_loss_and_its_gradient_have_no_bias_even_with_four_runs():
    model, target = glauber(0.3), 0.7
    data = observed.read({"time": [1], "density": [target]}, model, None)
    objective = LeastSquares(
        Bounds(Setup(model, schedules.Synchronous()), {"beta": (0, 1)}), data, 4, False
    )
    with probing.remembering():
        found = [objective.evaluate(np.array([0.2]), seed) for seed in range(196)]
    gap = (1 + np.tanh(0.4)) / 2 - target
    losses = np.array([item.loss for item in found]) * target**2
    assert_mean(losses, gap**2)
    assert_mean([item.gradient[0] * target**2 for item in found], 2 * gap / np.cosh(0.4) ** 2)
    # Squaring the mean of four runs would add at least this.
    assert 4 * losses.std() / 14 < 0.69 * 0.31 / 64 / 4


def test_trouble_is_stated(decay):
    short = jaxca.calibrate(glauber(0.02), decay, {"beta": (0, 2)}, **QUICK | {"steps": 2})
    assert (short.converged, short.notes[0][:33]) == (False, "The fit has not converged in beta")
    capped = jaxca.calibrate(glauber(0.1), decay, {"beta": (0, 0.3)}, **QUICK)
    assert "On a bound: beta" in capped.notes[0]

    @jaxca.local_rule(states=2, stochastic=True)
    def product(cell, neighbors, a=0.9, b=0.8):
        return 0.5 + a * b * (neighbors.sum() - 1) / 2

    tied = jaxca.calibrate(
        jaxca.Model(product, RING, 1), decay, {"a": (0, 1), "b": (0, 1)}, **QUICK
    )
    assert "cannot separate a, b" in tied.notes[0]
    assert tied.estimates["low"].values.tolist() == [0, 0]
    assert tied.values["a"] * tied.values["b"] == pytest.approx(np.tanh(1), abs=0.05)


def interrupt_at(count, monkeypatch):
    """Presses Ctrl-C in one evaluation of the loss. The list has an entry for each evaluation."""
    calls, evaluate = [], LeastSquares.evaluate

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == count:
            raise KeyboardInterrupt
        return evaluate(*arguments)

    monkeypatch.setattr(LeastSquares, "evaluate", interrupted)
    return calls


@pytest.mark.slow
def test_added_runs_stop_at_a_limit_and_resume(tmp_path, monkeypatch):
    def fit(data, **more):
        bounds = {"beta": (0, 2), "field": (-1, 1)}
        return jaxca.calibrate(glauber(0.3), data, bounds, seed=1, realizations=4, steps=16, **more)

    # One number cannot give two parameters, however many runs there are.
    once = fit({"time": [1], "density": [0.77]})
    assert (once.identified, once.curves["realizations"][-1]) == (False, 4)
    assert once.notes[0].startswith("The data")

    # By this time the start is forgotten, and with it the effect of β.
    late = {"time": [10, 11, 12], "density": [0.5, 0.52, 0.49]}
    unbroken = fit(late)
    assert unbroken.curves["realizations"].values.tolist() == [4] * 16 + [16] * 16 + [64] * 16
    assert any("64 runs a step were too few" in note for note in unbroken.notes)
    calls = interrupt_at(20, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        fit(late, checkpoint=tmp_path / "fit.npz")
    assert fit(late, checkpoint=tmp_path / "fit.npz").to_dataset().equals(unbroken.to_dataset())
    assert len(calls) == 49


def test_a_fit_resumes_where_it_was_interrupted(decay, tmp_path, monkeypatch):
    def fit(**more):
        options = QUICK | {"optimizer": optax.adam(0.2), "steps": 8} | more
        return jaxca.calibrate(glauber(0.3), decay, {"beta": (0, 2)}, **options)

    unbroken = fit()
    calls = interrupt_at(7, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "fit.npz")
    assert fit(checkpoint=tmp_path / "fit.npz").to_dataset().equals(unbroken.to_dataset())
    assert len(calls) == 9
    changes = {"seed": 2, "optimizer": optax.adam(0.1), "columns": {"density": "activity"}}
    for name, value in changes.items():
        with pytest.raises(jaxca.InputError, match="another model, data"):
            fit(checkpoint=tmp_path / "fit.npz", **{name: value})


def test_snapshots_give_the_plain_frequencies_and_name_their_schedule():
    truth = jaxca.Model(rules.DomanyKinzel(0.8, 0.6), RING, initial.Bernoulli(0.5))
    states = jaxca.simulate(truth, "synchronous", 8, 4, 0, observe="state")["state"]
    start, bounds = (
        jaxca.Model(rules.DomanyKinzel(0.2, 0.2), RING, 0),
        dict.fromkeys(["p1", "p2"], (0, 1)),
    )
    result = jaxca.calibrate(start, states, bounds, ["synchronous", "fixed-sweep", "poisson"], 0)
    active = (np.roll(states, 1, -1) + np.roll(states, -1, -1))[:, :-1]
    expected = [states.values[:, 1:][active == count].mean() for count in (1, 2)]
    fit = result.fits["synchronous"]
    assert list(fit.values.values()) == pytest.approx(expected, abs=1e-4)
    half = 1.96 * np.sqrt(expected[0] * (1 - expected[0]) / np.sum(active == 1))
    assert (fit.estimates["high"] - fit.estimates["low"])[0] == pytest.approx(2 * half, rel=0.01)
    assert "impossible under fixed-sweep" in result.refused["fixed-sweep"]
    assert "no exact likelihood" in result.refused["poisson"]
    searched = jaxca.calibrate(
        start, states.values, bounds, seed=0, optimizer=optax.lbfgs(), steps=12
    )
    assert list(searched.values.values()) == pytest.approx(expected, abs=2e-3)


def test_a_log_in_continuous_time_gives_events_over_exposure():
    start = np.arange(64) % 2
    events = jaxca.trace(jaxca.Model(rules.Contact(3.0, 0.8), RING, start), "gillespie", 3, 0)
    state, exposure, before = start.copy(), np.zeros(2), 0
    for time, site, after in zip(
        *(events[name].values for name in ("time", "site", "after")), strict=True
    ):
        pressure = (1 - state) @ (np.roll(state, 1) + np.roll(state, -1)) / 2
        exposure += (time - before) * np.array([pressure, state.sum()])
        state[site], before = after, time
    bounds = dict.fromkeys(["infection", "recovery"], (0.01, 50))
    fit = jaxca.calibrate(
        jaxca.Model(rules.Contact(20.0, 0.05), RING, start), events, bounds, seed=0
    )
    assert list(fit.values.values()) == pytest.approx(
        np.bincount(events["after"])[::-1] / exposure, rel=1e-4
    )


def test_a_log_of_moves_and_the_rate_of_its_clocks():
    start = np.arange(64) % 2
    events = jaxca.trace(jaxca.Model(rules.Exclusion(0.6), RING, start), "poisson:2", 20, 0)
    bounds = {"hop": (0, 1), "rate": (0.1, 10)}
    fit = jaxca.calibrate(
        jaxca.Model(rules.Exclusion(0.1), RING, start), events, bounds, "poisson", 0
    )
    assert fit.values["rate"] == pytest.approx(
        events["acted"].values.sum() / 64 / events["time"].values[-1], rel=1e-4
    )
    assert covers(fit, "hop", 0.6)


def test_a_log_ranks_only_likelihoods_of_the_same_thing():
    events = jaxca.trace(glauber(0.5), "fixed-sweep", 8, 1)
    rivals = ["fixed-sweep", "fixed-random-sweep", "random-permutation", "with-replacement"]
    others = ["poisson", "gillespie", "reverse-sweep", "synchronous"]
    result = jaxca.calibrate(glauber(0.2), events, {"beta": (0, 1000)}, rivals + others, 0)
    best, *rest = (result.fits[label].figures["log_likelihood"] for label in rivals)
    orders = math.lgamma(65)
    assert best - np.array(rest) == pytest.approx([orders, 8 * orders, 512 * np.log(64)], rel=1e-4)
    assert f"support fixed-sweep. The data rule out {', '.join(rivals[1:])}." in result.statement
    assert "cannot be set against each other" in result.statement
    assert list(result.refused) == others[2:]
    # An estimate may lie close to the end of a wide range without being held there.
    assert result.fits["fixed-sweep"].notes == ()


def test_tables_with_gaps_units_and_attributes_that_are_worked_out():
    table = pd.DataFrame({"time": [1, 2, 3], "Ill (n)": [3, "n/a", 5], "note": list("abc")})
    found = observed.read(table.set_index("time"), glauber(1), {"Ill (n)": "counts_1"})
    np.testing.assert_array_equal(found.values.ravel(), [3, np.nan, 5])
    for values, cause in (
        ([3, "4x", 5], "'4x' under"),
        ([3, -999, 5], "reach -999"),
        ([3], "table"),
    ):
        with pytest.raises(jaxca.InputError, match=cause):
            observed.read({"time": [1, 2, 3], "population": values}, glauber(1), None)

    class Coin(rules.StochasticRule):
        p: float
        q: float

        def __init__(self, p):
            self.p, self.q = p, 1 - p

        def probabilities(self, cell, neighbors):
            return [self.q, self.p]

    with pytest.raises(jaxca.InputError, match="works out other attributes from p"):
        jaxca.calibrate(
            jaxca.Model(Coin(0.6), RING, 0), {"time": [1], "density": [1]}, {"p": (0, 1)}
        )


def test_files_as_people_save_them(decay, jaxca_command):
    study = '[model]\nrule = "glauber:0.3"\nsize = 64\nneighborhood = "moore"\ninitial = 1\n'
    study += "[run]\nseed = 1\n"
    study += (
        '[calibrate]\ndata = "data.csv"\nfit = { Beta = [0, 2] }\nsteps = 16\nrealizations = 32\n'
    )
    Path("study.toml").write_text(study)
    typed = decay.rename(columns={"time": "Time (days)", "density": "DENSITY"}).assign(note="seen")
    text = (
        "\ufeffMy runs;;;\n\n"
        + typed.to_csv(sep=";", decimal=",", index=False, na_rep="NA")
        + ";;;\n"
    )
    Path("data.csv").write_bytes(text.replace("\n", "\r\n").encode())
    printed = json.loads(jaxca_command("calibrate study.toml --json").out)
    direct = jaxca.calibrate(glauber(0.3), decay, {"beta": (0, 2)}, **QUICK)
    assert printed["fits"]["synchronous"]["estimates"][0]["estimate"] == direct.values["beta"]
    assert sorted(path.name for path in Path("study-fit").iterdir()) == [
        "estimates.csv",
        "fit.json",
        "fit.nc",
        "fit.png",
    ]
    assert "already exists" in jaxca_command("calibrate study.toml", status=2).err
    dataset = decay.set_index(["replicate", "time"]).to_xarray()
    np.testing.assert_array_equal(
        *(observed.read(d, glauber(1), None).values for d in (dataset, decay))
    )


@pytest.mark.parametrize(
    ("text", "fit", "cause"),
    [
        ("time,densty\n1,0.5\n", {"beta": (0, 1)}, "Did you mean 'density'"),
        ("time,density\n1,55\n", {"beta": (0, 1)}, "data reach 55"),
        ("time,counts\n1,5\n", {"beta": (0, 1)}, "counts_1"),
        ("time,density\n1,0.5\n2,0.4x\n", {"beta": (0, 1)}, "Line 3"),
        ("time,run,density\n1,a,0.5\n1,A,0.4\n", {"beta": (0, 1)}, "comes twice"),
        ("time,density\n1,0.5\n", {"bet": (0, 1)}, "Did you mean 'beta'"),
        ("time,density\n1,0.5\n", {"beta": (0.5, 1)}, "outside the bounds"),
        ("time,density\n1,0.5\n", {"beta": (-1, 1)}, "too wide"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, text, fit, cause):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(jaxca.InputError, match=cause):
        jaxca.calibrate(glauber(0.3), tmp_path / "data.csv", fit)
