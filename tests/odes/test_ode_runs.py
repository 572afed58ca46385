"""An ODE in `simulate`, `sweep`, `compare`, `odd` and the command line."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import ODE, InputError, NotSupportedError, RunError, Series, pictures
from jaxca.comparison.result import contents_of
from jaxca.reporting import page
from jaxca.sweeping.points import Maker


def logistic(t, y, rate=1.0, capacity=1.0):
    return {"x": rate * y["x"] * (1 - y["x"] / capacity)}


def exact(t, start=0.1, rate=1.0, capacity=1.0):
    return capacity / (1 + (capacity / start - 1) * np.exp(-rate * t))


def somewhere(key, most=0.5):
    return {"x": most * jax.random.uniform(key)}


LOGISTIC, RANDOM = ODE(logistic, {"x": 0.1}), ODE(logistic, somewhere)


@pytest.mark.default_compiler
def test_the_solver_compiles_with_its_own_options():
    result = jaxca.simulate(LOGISTIC, "adaptive:1e-13", 3)
    np.testing.assert_allclose(result["x"][0], exact(np.arange(4)), rtol=1e-12)


def test_runs_have_64_bits_and_leave_the_mode_alone():
    result = jaxca.simulate(LOGISTIC.with_parameters(rate=1 + 1e-9), "adaptive:1e-13", 3, 2)
    assert not jax.config.read("jax_enable_x64") and jnp.zeros(1).dtype == np.float32
    assert result["x"].dims == ("realization", "time") and result.attrs["random_levels"] == "none"
    np.testing.assert_allclose(result["x"], [exact(np.arange(4), rate=1 + 1e-9)] * 2, rtol=1e-12)


@pytest.mark.parametrize(
    "method",
    [
        "adaptive",
        pytest.param("stiff", marks=pytest.mark.slow),
        pytest.param("adams-bashforth-3:0.07", marks=pytest.mark.slow),
    ],
)
def test_a_run_depends_on_its_seed_and_number_alone(method):
    whole = jaxca.simulate(RANDOM, method, 30, 140, 5, every=0.1)["x"]
    part = jaxca.simulate(RANDOM, method, None, 7, 5, times=[0.3, 1.7], batch_size=3)["x"]
    np.testing.assert_array_equal(part, whole.sel(time=[0.3, 1.7])[:7])
    with jax.enable_x64(True):
        np.testing.assert_array_equal(
            jaxca.simulate(RANDOM, method, 2, 7, 5)["x"], whole[:7, :21:10]
        )
    starts = whole.values[:, :1]
    np.testing.assert_allclose(whole, exact(whole["time"].values, starts), atol=1e-4)
    assert abs(starts.mean() - 0.25) < 4 * 0.5 / np.sqrt(12 * 140)
    assert len({*starts[:, 0], jaxca.simulate(RANDOM, method, 0, 1, 6)["x"].item()}) == 141


def test_a_blow_up_gives_the_time_and_the_realization():
    # With a negative capacity, x reaches infinity at the time ln(1 + 1/x(0)).
    starts = jaxca.simulate(RANDOM, "adaptive", 0, 3, 1)["x"].values[:, 0]
    poles = np.log1p(1 / starts)
    message = (
        f"realization {poles.argmin()} under adaptive shrank to nothing at time {poles.min():.7g}"
    )
    with pytest.raises(RunError, match=message[:-1]):
        end = np.sort(poles)[:2].mean()
        jaxca.simulate(RANDOM.with_parameters(capacity=-1), "adaptive", end, 3, 1)


def test_an_adaptive_method_that_could_pass_over_a_pulse_is_refused():
    dosed = ODE(lambda t, y: {"x": jnp.where((t > 20) & (t < 21), 1.0, 0)}, {"x": 0})
    with pytest.raises(jaxca.NotSupportedError, match="threshold in the time"):
        jaxca.simulate(dosed, "adaptive", 30)
    found = jaxca.simulate(dosed, "adaptive:max_step=0.5", 30)["x"]
    assert found[0, -1] == pytest.approx(1, abs=1e-5)
    for between in ("hold", "linear"):
        driven = LOGISTIC.with_parameters(rate=Series([1, 2], [0, 5], between))
        assert not jaxca.odes.observing.resolve("x", driven)["x"].has_switches


SCALE = {"factor": 1.0}


def test_arrays_outputs_own_observables_and_changed_globals():
    def decay(t, y, rates, supply):
        return {"amount": supply - SCALE["factor"] * rates * y["amount"], "clock": 1}

    ode = ODE(
        decay,
        {"clock": 0, "amount": [1, 2]},
        {"rates": [1.0, 2.0], "supply": Series([0, 4], [0, 2])},
        outputs={"total": lambda t, y: y["amount"].sum()},
        dims={"amount": "species"},
        coords={"species": ["a", "b"]},
    )
    observe = ["amount", "total", {"inflow": lambda t, y, supply: supply * t}]
    result = jaxca.simulate(ode, "euler:0.25", 3, observe=observe).isel(realization=0)
    assert result["amount"].sel(species="b", time=1) == 2 * 0.5**4
    assert result["total"].sel(time=2) == 0.75**8 + 2 * 0.5**8
    # A held value governs up to and including the next time, as it does for events.
    assert result["inflow"].values.tolist() == [0, 0, 0, 12]
    with pytest.raises(InputError, match="covers the times 0 to 4"):
        jaxca.simulate(ode, "euler:0.25", 5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SCALE, "factor", 2.0)
        again = jaxca.simulate(ode, "euler:0.25", 1, observe=observe)
    assert again["amount"].values[0, -1].tolist() == [0.5**4, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ODE(lambda y: y, {"x": 1}), "must take the time and the variables"),
        (lambda: ODE(lambda t, y, k: y, {"x": 1}), "parameter k has no value"),
        (lambda: ODE(logistic, {"x": 1}, {"rat": 2}), "Did you mean 'rate'"),
        (lambda: ODE(logistic, [1]), "maps the name of each variable"),
        (lambda: ODE(logistic, {"time": 1}), "cannot be named 'time'"),
        (lambda: ODE(logistic, {"x": np.nan}), "must be a finite number"),
        (lambda: LOGISTIC.with_parameters(rate=np.inf), "must be a finite number"),
        (lambda: ODE(logistic, {"x": 1, "z": 1}), "must return a mapping with the names"),
        (lambda: ODE(lambda t, y: {"x": jnp.ones(2)}, {"x": 1}), r"gives x the shape \(2,\)"),
        (lambda: ODE(lambda t, y: {"x": 1j * y["x"]}, {"x": 1}), "complex"),
        (lambda: ODE(lambda t, y: {"x": 1 if t > 1 else 0}, {"x": 1}), "jnp.where in place of if"),
        (lambda: ODE(lambda t, y: {"x": np.random.rand()}, {"x": 1}), "random"),
        (lambda: ODE(logistic, {"x": [1, 2]}, dims={"x": ("a", "b")}), "cannot lie along"),
    ],
)
def test_bad_models_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        jaxca.simulate(make(), "adaptive", 1)


@pytest.mark.parametrize(
    "options", [{"engine": "compiled"}, {"stop_when": "x > 1"}, {"keep_state": True}]
)
def test_options_for_events_are_refused(options):
    with pytest.raises(NotSupportedError, match="ODE"):
        jaxca.simulate(LOGISTIC, "adaptive", 1, **options)


@pytest.mark.parametrize("others", [{}, {"execution_delay": 0}])
def test_a_swept_parameter_named_tolerance_is_not_given_to_the_usual_method(others):
    ode = ODE(lambda t, y, tolerance=1.0: {"x": -tolerance * y["x"]}, {"x": 1.0})
    point = {"tolerance": 0.05, **others}
    kind, method = Maker(ode, None, [], list(point))(point)
    assert kind.parameters()["tolerance"] == 0.05 and method.name == "adaptive"


@pytest.mark.parametrize("by", ["model", "schedule", "subclass"])
def test_a_sweep_refuses_to_set_what_the_equations_read_at_each_point(tmp_path, by):
    shared = {"rate": 1.0}

    def decay(t, y, rate=1.0):
        return {"x": -shared["rate"] * y["x"]}

    def setting(result):
        return lambda rate: shared.update(rate=rate) or result

    class Setting(ODE):
        def with_settings(self, values):
            return setting(self)(values["rate"])

    ode = (Setting if by == "subclass" else ODE)(decay, {"x": 1.0})
    model = setting(ode) if by == "model" else ode
    schedule = setting("adaptive") if by == "schedule" else None
    # The last point puts the first value back, so a check at the end alone would see nothing.
    points = [{"rate": 1.0}, {"rate": 2.0}, {"rate": 1.0}]
    with pytest.raises(InputError, match=r"At rate=2.*changed after the run was set up"):
        jaxca.sweep(model, {}, tmp_path, time=1, schedule=schedule, points=points)


def test_a_sweep_gives_the_runs_of_simulate_and_outlives_a_blow_up(tmp_path):
    axes = {"rate": np.linspace(0.5, 2, 70), "initial_x": [0.1, 0.3], "tolerance": [1e-8, 1e-10]}
    result = jaxca.sweep(LOGISTIC, axes, tmp_path / "a", time=3, schedule="adaptive", seed=0)
    expected = exact(result["time"], result["initial_x"], result["rate"])
    assert abs(result["x_mean"] - expected).max() < 1e-7
    alone = jaxca.simulate(LOGISTIC.with_parameters(rate=2).with_start(x=0.3), "adaptive:1e-10", 3)
    np.testing.assert_array_equal(result["x_mean"][-1, 1, 1], alone["x"][0])
    assert "280 points" in jaxca.odd(LOGISTIC, result=result)
    with pytest.raises(InputError, match=r"rate=0\.5"):
        jaxca.sweep(
            LOGISTIC.with_parameters(capacity=2), axes, tmp_path / "a", time=3, schedule="adaptive"
        )

    with pytest.raises(RunError, match=r"capacity=-1.*time 2\.39789"):
        jaxca.sweep(LOGISTIC, {"capacity": [1, -1, 2]}, tmp_path / "b", time=3)
    with pytest.warns(UserWarning, match="1 of 3 points"):
        assert jaxca.load(tmp_path / "b")["complete"].values.tolist() == [True, False, True]


def test_halving_estimates_the_error_and_decides_the_verdict():
    study = jaxca.compare(LOGISTIC, ["euler:0.02", "euler:0.021", "adaptive"], 2, tolerance=0.01)
    errors = study.curves["mean"] - exact(study.curves["time"])
    np.testing.assert_allclose(study.curves["step_error"][:2], errors[:2], rtol=0.05)
    assert abs(study.summary["step_error"][2]) < 1e-8 and study.verdict == "persists"
    assert "Error of the step" in jaxca.odd(LOGISTIC, result=study)

    # These two agree with each other to 1e-4, and both are wrong by 2e-3.
    wrong = jaxca.compare(LOGISTIC, ["euler:0.02", "euler:0.021"], 2, tolerance=5e-4)
    assert wrong.shifts["status"].item() == "equivalent" and wrong.verdict == "changes"
    assert "error of the step" in str(wrong) and "schedule" not in str(wrong).lower()
    experiment = jaxca.odd(LOGISTIC, result=wrong).partition("## Simulation experiments")[2]
    assert "when the error of a step is taken away" in experiment
    assert "schedule" not in experiment.lower()
    methods = " ".join(page._methods(contents_of(wrong), None))
    assert "run once" in methods and "analysis of variance" not in methods
    between = float(study.summary["mean"][0] + exact(2)) / 2
    assert jaxca.compare(LOGISTIC, "euler:0.02", 2, claim=f"x < {between}").verdict == "changes"
    assert jaxca.compare(LOGISTIC, "euler:0.02", 2, claim="x < 0.5").verdict == "persists"


def test_halving_sees_steps_that_a_series_or_the_end_cuts_short():
    # Under both euler:0.5 and euler:0.25, every step would go from one of these times to the next.
    dense = LOGISTIC.with_parameters(rate=Series(np.ones(101), np.arange(101) / 50))
    study = jaxca.compare(dense, "euler:0.5", 2, tolerance=5e-4)
    error = study.summary["mean"].item() - exact(2)
    assert study.summary["step_error"].item() == pytest.approx(error, rel=0.05)
    assert study.verdict == "changes"
    with pytest.raises(InputError, match="euler:4 is longer than the time 1"):
        jaxca.compare(LOGISTIC, "euler:4", 1, tolerance=5e-4)


@pytest.mark.slow
def test_the_error_from_random_starts_has_an_interval_and_is_saved(tmp_path):
    study = jaxca.compare(RANDOM, ["euler:0.02", "adaptive:1e-13"], 2, 32, seed=0, tolerance=0.01)
    own = study.summary.isel(schedule=0)
    assert own["step_error_low"] < -study.shifts["shift"].item() < own["step_error_high"]
    assert np.isnan(study.summary["step_error"][1]) and "not estimated" in study.notes[-1]
    study.save(tmp_path)
    assert "judged_step_error" in xr.load_dataset(tmp_path / "comparison.nc")
    assert "Richardson" in study.report(tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("lang", "words"), [("en", "classical Runge–Kutta"), ("es", "ecuaciones diferenciales")]
)
def test_the_odd_text_has_the_equations_and_the_method(lang, words):
    text = jaxca.odd(RANDOM.with_parameters(rate=Series([1, 2], [0, 5])), "rk4:0.25", 7, lang=lang)
    for fact in (words, "0.25", "| capacity | 1 |", "- rate: ", "def logistic(", "def somewhere("):
        assert fact in text
    assert "learning" not in text.unanswered and "states" in text.unanswered


def test_the_odd_text_shows_the_code_of_a_built_in_ode(jaxca_command):
    assert '"z": y["x"] * y["y"] - beta * y["z"]' in jaxca_command("odd lorenz").out


def test_the_odd_text_refuses_another_result():
    result = jaxca.simulate(LOGISTIC, "adaptive", 1)
    with pytest.raises(InputError, match="another model"):
        jaxca.odd(LOGISTIC.with_parameters(rate=2), result=result)
    with pytest.raises(InputError, match="run under adaptive, and not under stiff"):
        jaxca.odd(LOGISTIC, "stiff", result=result)


def test_a_time_course_has_a_curve_for_each_method():
    (axes,) = pictures.time_course(LOGISTIC, ["euler:1", "adaptive"], 2).axes
    ends = [line.get_ydata()[-1] for line in axes.lines]
    np.testing.assert_allclose(ends, [0.19 + 0.19 * 0.81, exact(2)], rtol=1e-7)


SCRIPT = """
import jaxca

def decay(t, y, K=1.0):
    return {"N": -K * y["N"]}

model = jaxca.ODE(decay, {"N": 1})
"""
STUDY = """
[model]
rule = "decay.py"
initial_N = 8
[run]
schedule = "euler:0.5"
time = 1
"""


def test_a_study_file_runs_and_sweeps_a_users_ode(jaxca_command):
    Path("decay.py").write_text(SCRIPT)
    Path("one.toml").write_text(STUDY)
    Path("many.toml").write_text(STUDY + "[sweep]\nK = [1, 2]\n")
    assert json.loads(jaxca_command("run one.toml --json").out)["observables"]["N"]["mean"] == 2
    jaxca_command("sweep many.toml --out swept")
    assert jaxca.load("swept")["N_mean"].values[:, -1].tolist() == [2, 0]
    assert "What do the variables stand for" in jaxca_command("odd one.toml --check", status=1).out
    assert "lattice" in jaxca_command("run one.toml --size 4", status=2).err


@pytest.mark.slow
def test_the_commands_take_a_built_in_ode(jaxca_command):
    jaxca_command("run sir-ode --set infection=0.5 --time 30 --observe infected --out data.nc")
    fit = jaxca_command("calibrate sir-ode --data data.nc --fit infection=0:2 --json").out
    assert json.loads(fit)["fits"]["adaptive"]["estimates"][0]["estimate"] == pytest.approx(0.5)
    line = "compare lotka-volterra --schedules euler:0.1,euler:0.05 --time 5 --tolerance 0.01"
    assert "Verdict: changes" in jaxca_command(line).out
    jaxca_command("draw lotka-volterra --schedule euler:0.1 --time 5")
    assert Path("lotka-volterra.png").exists()


def test_the_built_in_equations_have_their_known_properties():
    def rates(ode, **y):
        with jax.enable_x64(True):
            return {name: float(rate) for name, rate in ode.rates(0.0, y).items()}

    models, root = jaxca.odes.models, np.sqrt(8 / 3 * 27)
    resting = rates(models.lorenz(), x=root, y=root, z=27.0)
    resting |= rates(
        models.lotka_volterra(birth=3, death=2, efficiency=0.5), prey=4.0, predators=3.0
    )
    np.testing.assert_allclose(list(resting.values()), 0, atol=1e-12)
    assert rates(models.van_der_pol(mu=2), position=3.0, velocity=1.0)["velocity"] == -19
    # The peak comes when a share of recovery / infection is still susceptible.
    peak = rates(models.sir_ode(), susceptible=100.0, infected=50.0, recovered=150.0, incidence=0.0)
    assert peak == pytest.approx({"susceptible": -5, "infected": 0, "recovered": 5, "incidence": 5})


@pytest.mark.parametrize("start", [{"S": 2, "I": 5}, lambda: {"S": 2, "I": 5}])
def test_the_variables_come_in_the_order_of_the_start(start):
    def derivative(t, y):
        susceptible, infected = y.values()
        return {"S": susceptible, "I": -infected}

    ode = ODE(derivative, start)
    with jax.enable_x64(True):
        y = {"I": jnp.array(5.0), "S": jnp.array(2.0)}
        assert ode.rates(0.0, y) == {"S": 2, "I": -5}
        assert ode.measure(lambda t, y: next(iter(y.values())), 0.0, y) == 2


@pytest.mark.parametrize(
    "derivative",
    [lambda y, t: {"x": y["x"]}, lambda t, y: {"x": y.x}, lambda t, y: {"x": y["X"]}],
)
def test_a_misread_argument_is_told_how_the_derivative_is_called(derivative):
    with pytest.raises(InputError, match=r"the time first, .* variables \['x'\]"):
        jaxca.simulate(ODE(derivative, {"x": 1}), "adaptive", 1)


def test_the_odd_text_names_each_output():
    ode = ODE(logistic, {"x": 0.1}, outputs={"room": lambda t, y: 1 - y["x"]})
    assert "the output room," in jaxca.odd(ode, "adaptive", 1)


def test_text_in_place_of_a_number_names_the_parameter():
    with pytest.raises(jaxca.InputError, match="rate is a number, and not the text '0,3'"):
        LOGISTIC.with_parameters(rate="0,3")
