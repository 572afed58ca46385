"""An argument that is true or false takes nothing else, whatever Python would make of it."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import moves, pictures, rules
from jaxca._support import checks

MODEL = jaxca.Model(rules.Glauber(0.3), jaxca.Grid((4, 4)), 1)
AXES = {"beta": [0.1, 0.2]}
CALLS = {
    "simulate.stop_at_absorption": lambda value: jaxca.simulate(
        MODEL, "poisson", 1, stop_at_absorption=value
    ),
    "odd.stop_at_absorption": lambda value: jaxca.odd(MODEL, stop_at_absorption=value),
    "simulate.progress": lambda value: jaxca.simulate(MODEL, "synchronous", 1, progress=value),
    "save.overwrite": lambda value: jaxca.save(xr.Dataset(), "runs.nc", value),
    "animation.overwrite": lambda value: pictures.animation(MODEL, path="a.gif", overwrite=value),
    "snapshot.start": lambda value: pictures.snapshot(MODEL, start=value),
    "local_rule.stochastic": lambda value: jaxca.local_rule(stochastic=value),
    "local_rule.rates": lambda value: jaxca.local_rule(rates=value),
    "to_vacancy.anywhere": lambda value: moves.to_vacancy(anywhere=value),
    "Graph.directed": lambda value: jaxca.Graph([(0, 1)], value),
    "sweep.dry_run": lambda value: jaxca.sweep(MODEL, AXES, "s", time=1, dry_run=value),
    "sweep.progress": lambda value: jaxca.sweep(MODEL, AXES, "s", time=1, progress=value),
    "load.runs": lambda value: jaxca.load("s", runs=value),
    "Grid.unbounded": lambda value: jaxca.Grid(4, unbounded=value),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "value", [lambda state: state.sum() >= 3, "no", 0.5], ids=["function", "text", "number"]
)
def test_what_is_neither_true_nor_false_is_refused(call, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jaxca.InputError, match=f"{call.split('.')[1]} must be true or false"):
        CALLS[call](value)
    assert not list(tmp_path.iterdir())


def test_the_truth_values_of_array_libraries_are_taken():
    values = [np.True_, jnp.asarray(False), xr.DataArray(True), np.int8(0), 1]
    assert [checks.flag("it", value) for value in values] == [True, False, True, False, True]
