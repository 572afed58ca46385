"""What can be checked of GPUs and TPUs without one."""

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxca
from jaxca import initial, rules, schedules
from jaxca.engines.selection import select
from jaxca.engines.transition import Transition
from jaxca.simulation import program

GRID = jaxca.Grid((16, 16))


@pytest.mark.parametrize("name", schedules.NAMES)
def test_auto_is_parallel_on_an_accelerator(name):
    for rule in (rules.Life(), rules.Glauber(0.4)):
        timetable = schedules.resolve(name).timetable(GRID)
        assert (
            select("auto", Transition(rule, GRID), timetable, 64, on_cpu=False).name != "sequential"
        )


@pytest.mark.parametrize(
    ("schedule", "engine"),
    [
        ("random-permutation", "packed"),
        ("random-permutation", "masked"),
        ("poisson", "masked"),
        ("with-replacement", "sequential"),
    ],
)
def test_engines_lower_for_cuda_and_tpu(schedule, engine, monkeypatch):
    monkeypatch.setattr(program, "select", lambda *arguments: select(*arguments[:-1], False))
    model = jaxca.Model(rules.Life(), GRID, initial.Bernoulli())
    built = program.Program(model, schedules.resolve(schedule), engine, 32, stop_at_absorption=True)
    batch, _ = eqx.filter_eval_shape(
        built.start, np.zeros(2, np.uint32), np.zeros((32, 3), np.uint32)
    )
    traced = jax.jit(
        lambda batch: built.visit(batch, np.ones(1, np.int32), None, np.int32(1))
    ).trace(batch)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text and "callback" not in text
