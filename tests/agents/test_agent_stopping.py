"""`stop_when` for agent models, against the events of a trace."""

import numpy as np
import pytest

import jaxca
from jaxca import agents


def age(me, world, rng):
    me.die(when=rng.bernoulli(0.3))


def count(me, world, rng):
    me.add(days=1)


KINDS = {"cell": agents.Kind(12)}


def test_a_run_stops_at_the_very_turn():
    model = jaxca.AgentModel(KINDS, age)
    runs = jaxca.simulate(model, "poisson", 3, 8, 5, stop_when="count_cell <= 4 or population > 99")
    assert set(runs["censored"].values) == {False, True}
    for number in (runs["censored"].values.argmin(), runs["censored"].values.argmax()):
        events = jaxca.trace(model, "poisson", 3, 5, number)
        deaths = events["time"].values[events["deaths"].values > 0]
        np.testing.assert_equal(
            runs["stopping_time"][number].item(), np.append(deaths, [np.nan] * 8)[7]
        )
        expected = [max(12 - np.sum(deaths <= time), 4) for time in range(4)]
        assert runs["count_cell"][number].values.tolist() == expected


def test_a_function_sees_whole_time_units_of_several_stages():
    model = jaxca.AgentModel(KINDS, [age, {"globals": count}], globals={"days": 0})
    runs = jaxca.simulate(
        model, "fixed-sweep", 60, 20, 0, stop_when=lambda world: ~world.agents().any()
    )
    first_empty = (runs["count_cell"] == 0).argmax("time")
    assert np.array_equal(runs["stopping_time"], first_empty)
    assert np.array_equal(runs["days"][:, -1], first_empty)


def test_a_claim_about_what_takes_a_pass_is_refused():
    model = jaxca.AgentModel({"cell": agents.Kind(2, {"x": 0})}, age)
    with pytest.raises(jaxca.InputError, match="not about mean_x"):
        jaxca.simulate(model, "poisson", 1, stop_when="mean_x > 1")
