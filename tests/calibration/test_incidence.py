import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, moves, rules
from jaxca.observables import Incidence

RING = jaxca.Grid(32)


@pytest.mark.parametrize(
    "schedule",
    [
        "gillespie",
        pytest.param("synchronous", marks=pytest.mark.slow),
        pytest.param("with-replacement", marks=pytest.mark.slow),
    ],
)
def test_every_infection_counts_even_at_a_site_that_had_one(schedule):
    model = jaxca.Model(rules.Contact(4.0, 0.8), RING, np.arange(32) % 2)
    events = jaxca.trace(model, schedule, 6, 3)
    infected = (events["before"].values == 0) & (events["after"].values == 1)
    expected = [np.sum(infected & (events["time"].values <= time)) for time in range(7)]
    name = model.rule.state_names[1]
    found = jaxca.simulate(model, schedule, 6, 1, 3, observe={"cases": Incidence(name)})
    assert found["cases"].values[0].tolist() == expected
    assert expected[-1] > RING.size


@pytest.mark.parametrize(
    "schedule", ["poisson", pytest.param("synchronous", marks=pytest.mark.slow)]
)
def test_an_agent_enters_a_state_by_changing_and_not_by_moving(schedule):
    @jaxca.local_rule(states=4, stochastic=True, fields={"tries": 0})
    def blinking(cell, neighbors):
        # States 1 and 2 turn into each other with every try to hop, and 3 stays as it is.
        state = jnp.where(cell.state == 3, 3, 3 - cell.state)
        tried = cell.replace(state=state, tries=cell.tries + 1)
        return [(0.7 * (cell.state > 0), moves.hop(1, becoming=tried))]

    observe = [{f"into_{n}": Incidence(n) for n in (1, 2, 3)}, "counts", "moves", "tries"]
    start = np.tile([1, 0, 2, 2, 0, 0, 1, 0], 4)
    model = jaxca.Model(blinking, RING, start)
    runs = jaxca.simulate(model, schedule, 5, 4, 0, observe=observe)
    np.testing.assert_array_equal(runs["into_1"] + runs["into_2"], runs["tries"].sum("x"))
    np.testing.assert_array_equal(runs["into_1"] - runs["into_2"], runs["counts"][..., 1] - 8)
    model = jaxca.Model(blinking, RING, 3 * (start > 0))
    runs = jaxca.simulate(model, schedule, 5, 4, 0, observe=observe)
    assert runs["moves"][:, -1].min() > 0
    assert runs["into_3"].max() == 0


def test_its_gradient_is_that_of_the_formula():
    def recoveries(rate):
        model = jaxca.Model(rules.SIR(1.0, rate), RING, 1)
        return jaxca.expectation(model, "gillespie", Incidence("recovered"), 1, 4000, 0)

    # 32 sites recover independently, and the estimate has a standard error of 0.55.
    assert jax.grad(recoveries)(0.5) == pytest.approx(32 * np.exp(-0.5), abs=4 * 0.55)


@pytest.mark.parametrize(
    ("state", "cause"), [("infectd", "Did you mean 'infected'"), (3, "0 to 2"), (-1, "state")]
)
def test_a_state_that_the_rule_lacks_is_refused(state, cause):
    model = jaxca.Model(rules.SIR(1.0), RING, initial.ExactCount(1))
    with pytest.raises(jaxca.InputError, match=cause):
        jaxca.simulate(model, "gillespie", 1, observe=Incidence(state))
