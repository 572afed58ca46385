"""Bad input, a limit of jaxca and a fault in a run are told apart by their class."""

import numpy as np
import pytest

import jaxca
from jaxca import InputError, NotSupportedError, RunError, rules
from jaxca.auditing.reduced_models import ReducedModels


def line(rule, size=4):
    return jaxca.Model(rule, jaxca.Grid(size), 1)


@jaxca.local_rule(states=2)
def counting(cell, neighbors):
    return cell + 1


CASES = {
    "unknown schedule": (InputError, lambda: jaxca.simulate(line(rules.Voter()), "spiral", 1)),
    "bad parameter": (InputError, lambda: rules.Glauber(-1)),
    "too many configurations": (
        NotSupportedError,
        lambda: jaxca.exact(line(rules.Voter(), 64), "synchronous"),
    ),
    "wrong engine": (
        NotSupportedError,
        lambda: jaxca.simulate(line(rules.Contact(1.0)), "gillespie", 1, engine="packed"),
    ),
    "impossible state": (RunError, lambda: jaxca.simulate(line(counting), "synchronous", 1)),
    "impossible state in a chain": (
        RunError,
        lambda: jaxca.exact(line(counting), "synchronous").mean("density", 1),
    ),
}


@pytest.mark.parametrize(("kind", "call"), CASES.values(), ids=CASES)
def test_each_cause_has_its_class(kind, call):
    with pytest.raises(InputError) as caught:
        call()
    assert type(caught.value) is kind


def test_context_does_not_change_the_class(tmp_path):
    path = tmp_path / "klein.rle"
    path.write_text("x = 1, y = 1, rule = B3/S23:K8,8\no!")
    with pytest.raises(NotSupportedError, match=r"klein\.rle: .*Klein bottle"):
        jaxca.read_pattern(path)
    with pytest.raises(NotSupportedError, match=r"At infection=1.*packed engine"):
        jaxca.sweep(
            line(rules.Contact(1.0)), {"infection": [1]}, tmp_path / "s", time=1, engine="packed"
        )


def test_a_fallback_does_not_hide_a_schedule_that_does_not_fit_the_model():
    reduced = ReducedModels(line(rules.Voter()), random=True)
    with pytest.raises(InputError, match="lists 3 sites"):
        reduced.chain("short", jaxca.schedules.FixedSweep(np.arange(3)))


@pytest.mark.slow
def test_an_audit_does_not_wait_for_absorption_past_the_end_of_a_series():
    model = jaxca.Model(rules.Voter(), jaxca.Grid(4), [0, 1, 1, 0])
    varying = jaxca.schedules.Poisson(over_time=jaxca.Series([1.0, 0.5, 1.0]), bound=1)
    schedules = {"steady": "poisson", "varying": varying}
    audit = jaxca.audit(model, schedules, time=2, seed=0, orders=4, noises=2)
    finding = audit.finding("absorption", "varying")
    assert finding.outcome == "not examined"
    assert "ends at time 3" in finding.statement
