"""Rules that give derivatives in `compare`, sweeps, gradients, descriptions and commands."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import rules

slow = pytest.mark.slow
MODE = np.cos(2 * np.pi * np.arange(6) / 6)
# With a coefficient of 1 this mode decays at the rate 1, and its variance starts at 1/2.
RING = jaxca.Model(rules.Diffusion(), jaxca.Grid(6), {"u": MODE})


def variance_after_sweeps(step):
    u = MODE.copy()
    for i in np.arange(round(6 / step)) % 6:
        u[i] += step * (u[i - 1] + u[(i + 1) % 6] - 2 * u[i])
    return u.var()


def test_compare_tells_the_error_of_the_step_from_the_effect_of_the_order():
    # Neither the solution nor the synchronous steps are listed, so compare must add them.
    ways = ["euler:0.125", "fixed-sweep:step=0.25"]
    study = jaxca.compare(RING, ways, 1, seed=0, tolerance=0.02)
    exact, fine, coarse = np.exp(-2) / 2, 0.875**16 / 2, 0.75**8 / 2
    order = variance_after_sweeps(0.25) - coarse
    found = study.summary
    assert found["schedule"].values.tolist() == ways
    np.testing.assert_allclose(found["shift_from_step"], [fine - exact, coarse - exact], 0, 1e-7)
    np.testing.assert_allclose(found["shift_from_order"], [0, order], 0, 1e-7)
    halving = 2 * (variance_after_sweeps(0.25) - variance_after_sweeps(0.125))
    assert found["step_error"][1] == pytest.approx(halving, abs=1e-6)
    step_part, order_part = study.reason.split("The error of the step")[1].split("The effect")
    assert f"{coarse - exact:+.3g}, and stays within the tolerance" in step_part
    assert f"{order:+.3g}, and {'exceeds' if abs(order) > 0.02 else 'stays'}" in order_part
    assert "effect of the order" in repr(study).split("Verdict")[0]
    between = jaxca.compare(RING, ways, 1.1, seed=0, tolerance=0.02, every=None)
    assert "between two steps of fixed-sweep" in between.notes[-1]
    assert "between two steps" not in str(study.notes)


@slow
def test_the_two_parts_are_paired_by_start_and_add_up_to_the_shift(tmp_path):
    model = jaxca.Model(rules.Diffusion(), jaxca.Grid(6), {"u": jax.random.uniform})
    study = jaxca.compare(model, ["adaptive", "random-permutation"], 1, 16, 2, seed=0)
    row = study.summary.sel(schedule="random-permutation:step=0.1")
    total = row["shift_from_step"].item() + row["shift_from_order"].item()
    assert total == pytest.approx(study.shifts["shift"].item())
    # Euler's method damps every mode too much, which the spread between starts would hide.
    assert row["shift_from_step_high"] < 0
    assert f"| {row['shift_from_order'].item():.4g} (" in jaxca.odd(model, result=study)
    assert "effect of the order</th>" in study.report(tmp_path / "page.html").read_text()


@slow
def test_a_sweep_varies_the_step_of_methods_and_schedules_alike(tmp_path):
    axes = {"schedule": ["euler", "synchronous"], "step": [0.25, 0.125], "coefficient": [0.5, 1]}
    found = jaxca.sweep(RING, axes, tmp_path / "store", time=1, seed=0).isel(time=-1)
    expected = (1 - found["step"] * found["coefficient"]) ** (2 / found["step"]) / 2
    assert abs(found["u_variance_mean"] / expected - 1).max(skipna=False) < 1e-5


def test_the_gradient_of_a_decaying_mode_is_that_of_the_formula():
    def variance(coefficient):
        model = jaxca.Model(rules.Diffusion(coefficient), RING.space, RING.initial)
        return jaxca.expectation(model, "rk4:0.01", "u_variance", 1)

    assert jax.grad(variance)(0.7) == pytest.approx(-np.exp(-1.4), 1e-6)


@slow
def test_gradients_in_a_map_and_a_start_on_a_graph_agree_with_differences():
    rule = rules.Kuramoto(jaxca.PerSite([0.5, 1, 2]))
    start = {"phase": jax.random.normal, "frequency": [0.3, -1, 0.1]}
    model = jaxca.Model(rule, jaxca.Graph([(0, 1), (1, 2)]), start)
    names = ["coupling", "initial_frequency"]
    found = jaxca.check_gradient(model, "heun:0.1", "order_parameter", names, 1, 3, seed=0)
    assert found.sizes["parameter"] == 6 and abs(found["gradient"]).min() > 1e-4
    np.testing.assert_allclose(found["gradient"], found["reference"], 1e-5)


def test_a_gradient_through_a_threshold_is_refused():
    with pytest.raises(jaxca.NotSupportedError, match="hard threshold"):
        jaxca.check_gradient(RING, "rk4:0.01", lambda c: jnp.mean(c.u > 0.1), "coefficient", 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxca.trace(RING, "rk4:0.1", 1), "events at single sites"),
        (lambda: jaxca.calibrate(RING, {"u_variance": [1, 0]}, {"coefficient": (0, 1)}), "Euler"),
        (lambda: jaxca.audit(RING), "gives derivatives"),
    ],
)
def test_what_needs_single_updates_is_refused(call, message):
    with pytest.raises(jaxca.NotSupportedError, match=message):
        call()


@pytest.mark.parametrize(
    ("lang", "method", "steps"),
    [
        ("en", "Adams–Moulton method, of order 3", "adds 0.25 times the derivative"),
        ("es", "Adams–Moulton, de orden 3", "0.25 veces la derivada"),
    ],
)
def test_the_description_names_the_method_and_the_step(lang, method, steps):
    text = jaxca.odd(RING, ["adams-moulton-3:0.5", "synchronous:step=0.25"], 1, lang=lang)
    of_method, of_schedule = text.split("\n### ")[1:]
    assert method in of_method and "0.5" in of_method and steps in of_schedule
    assert "def derivatives" in text and not text.unanswered


@slow
def test_pictures_show_the_field_under_methods_and_schedules():
    figure = jaxca.pictures.snapshot(RING, ["euler:0.25", "synchronous:step=0.25"], 1, seed=0)
    start, method, steps = (axes.images[0].get_array().astype(int) for axes in figure.axes[:3])
    assert abs(method - steps).max() <= 1 and abs(method - start).max() > 50
    assert figure.axes[-1].get_ylabel() == "u"
