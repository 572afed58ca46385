"""A change in the user's code or parameters reaches the compiled program."""

import dataclasses
import functools
from unittest import mock

import numpy as np
import pytest

import jaxca
from jaxca import AgentModel, agents
from jaxca.agents import models, probing
from jaxca.simulation.agent_kind import AgentKind
from jaxca.simulation.kinds import RunOptions
from jaxca.simulation.timeline import Timeline

KINDS = {"ant": agents.Kind(3, {"food": 0})}


def digests(model, stop_when=None):
    """What tells compiled programs apart, and what a sweep keeps."""
    kind, options = AgentKind(model), RunOptions(stop_when=stop_when)
    simulator = kind.simulator(kind.resolve_schedule("fixed-sweep"), {}, Timeline.of(1), options)
    return simulator.engine.digests, simulator.code_digests()


def test_a_constant_that_is_written_as_it_is():
    def feed(me, world, rng):
        me.set(food=full)

    model = AgentModel(KINDS, feed)
    for full in (1, 2):
        assert jaxca.simulate(model, "fixed-sweep", 1, observe="max_food")["max_food"][0, 1] == full


def test_conditions_that_change_places_or_are_constant():
    def act(me, world, rng):
        me.die(when=setting or me.food > 0)
        me.hatch(when=not setting or me.food > 0)

    def holds(world):
        return setting

    model, plain = AgentModel(KINDS, act), AgentModel(KINDS, lambda me, world, rng: None)
    setting = True
    before = digests(model), digests(plain, holds)
    setting = False
    assert digests(model)[0] != before[0][0]
    assert digests(plain, holds)[0] != before[1][0]


def test_code_of_the_users_in_a_built_in_behaviour():
    office = models.office(service=lambda rng: rng.exponential(mean))
    give = models.wealth().behaviors[-1].function

    @functools.wraps(give)
    def wrapped(me, world, rng, **parameters):
        me.add(food=mean)

    for model in (office, AgentModel(KINDS, wrapped)):
        mean = 1
        before = digests(model)[0]
        mean = 2
        assert digests(model)[0] != before


def test_a_sweep_tells_which_of_two_nameless_behaviours_is_repeated():
    one, two = (lambda me, world, rng: me.add(food=1)), (lambda me, world, rng: me.add(food=2))
    first, second = (digests(AgentModel(KINDS, [one, two, last]))[1] for last in (one, two))
    assert first != second


def test_a_sweep_tells_which_field_has_a_start():
    def definition(field):
        kinds = {"ant": agents.Kind(2, {"food": 0, "age": 0}, start={field: [1, 2]})}
        kind = AgentKind(AgentModel(kinds, lambda me, world, rng: None))
        return kind.definition(kind.resolve_schedule("fixed-sweep"))

    assert definition("food") == definition("food") != definition("age")


def test_a_sweep_refuses_a_reporter_whose_setting_changes_with_the_point(tmp_path):
    setting = {}

    def well_fed(snapshot):
        return (snapshot.agents().food >= setting["enough"]).sum()

    def make(enough):
        setting["enough"] = enough
        return model

    model = AgentModel(KINDS, lambda me, world, rng: None)
    with pytest.raises(jaxca.InputError, match="well_fed reads a global variable"):
        jaxca.sweep(make, {"enough": [0, 100]}, tmp_path, time=1, observe=well_fed)


def test_a_parameter_keeps_the_type_of_its_default():
    model = AgentModel(KINDS, lambda me, world, rng, flag=True, count=1, rate=0.5: None)
    given = model.with_parameters(flag=0, count=True, rate=1).parameters
    assert [value.dtype for value in given.values()] == [bool, np.int32, np.float32]
    assert model.with_parameters(count=2.5).parameters["count"] == 2.5
    with pytest.raises(jaxca.InputError, match="flag"):
        model.with_parameters(flag=2)


def test_a_behaviour_that_cannot_be_hashed_is_refused():
    @dataclasses.dataclass
    class Feed:
        def __call__(self, me, world, rng):
            pass

    with pytest.raises(jaxca.InputError, match="Call it from a function"):
        AgentModel(KINDS, Feed())


def test_a_trace_looks_at_a_behaviour_once():
    model = AgentModel(KINDS, lambda me, world, rng: me.add(food=1))
    with mock.patch.object(probing, "probe", wraps=probing.probe) as probe:
        assert jaxca.trace(model, "fixed-sweep", 1, 0).sizes["event"] == 3
    assert probe.call_count == 1
    with pytest.raises(jaxca.NotSupportedError, match="compiled engine alone"):
        jaxca.trace(model, "fixed-sweep", 1, 0, engine="masked")
