"""The built-in models against Mesa's own examples, which run here."""

import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import jaxca
from jaxca.agents import models
from tests.statistics import ERRORS

# Small and quick, with grass that regrows several times, and with both species alive at the end.
MEADOW = {"size": 7, "sheep": 40, "wolves": 3, "regrowth_time": 3, "sheep_birth": 0.2}
MESA_NAMES = {
    "sheep": "initial_sheep",
    "wolves": "initial_wolves",
    "regrowth_time": "grass_regrowth_time",
    "sheep_birth": "sheep_reproduce",
    "wolf_birth": "wolf_reproduce",
    "sheep_gain": "sheep_gain_from_food",
    "wolf_gain": "wolf_gain_from_food",
}
TIMES = [1, 4, 10]


def largest_difference(ours, theirs):
    """Between the means of any column of two samples, in standard errors."""
    # A count may be the same in every run at first.
    error = np.sqrt(sum(own.var(0, ddof=1) / len(own) for own in (ours, theirs))).clip(1e-9)
    return (abs(ours.mean(0) - theirs.mean(0)) / error).max()


def sample(model, observe, schedule="random-permutation"):
    """By run, time and observable."""
    runs = jaxca.simulate(model, schedule, times=TIMES, realizations=1000, seed=0, observe=observe)
    return np.stack([runs[name].sel(time=TIMES) for name in observe], axis=-1)


def our_meadow(**settings):
    from benchmarks.mesa_agents import TOTALS

    return sample(models.wolf_sheep(**settings), list(TOTALS))


@functools.cache
def mesa_meadow(size, **settings):
    from benchmarks.mesa_agents import wolf_sheep_totals

    given = {MESA_NAMES[name]: value for name, value in settings.items()}
    given |= {"width": size, "height": size}
    return np.array([list(wolf_sheep_totals(seed, TIMES, **given)) for seed in range(100)])


def test_wolf_sheep_agrees_with_mesa():
    assert largest_difference(our_meadow(**MEADOW), mesa_meadow(**MEADOW)) < ERRORS


@pytest.mark.parametrize(
    "mistake",
    [
        {"regrowth_time": 2},
        {"sheep_gain": 3.5},
        {"wolf_birth": 0.1},
        pytest.param({"movement": "random"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_wrong_wolf_sheep_does_not(mistake):
    assert largest_difference(our_meadow(**MEADOW | mistake), mesa_meadow(**MEADOW)) > ERRORS


def test_wolf_sheep_has_the_defaults_of_mesa():
    from mesa.examples.advanced.wolf_sheep.model import WolfSheep

    theirs = {name: own.default for name, own in inspect.signature(WolfSheep).parameters.items()}
    model = models.wolf_sheep()
    counts = {"sheep": model.kinds["sheep"].count, "wolves": model.kinds["wolf"].count}
    for name, their_name in MESA_NAMES.items():
        assert (model.parameters | counts)[name] == pytest.approx(theirs[their_name])
    assert model.space.shape == (theirs["height"], theirs["width"])


@functools.cache
def mesa_wealth():
    from mesa.examples.basic.boltzmann_wealth_model.model import BoltzmannWealth

    def one_run(seed):
        model = BoltzmannWealth(seed=seed)
        for time in range(1, TIMES[-1] + 1):
            model.step()
            if time in TIMES:
                wealth = np.array(model.agents.get("wealth"))
                yield model.compute_gini(), (wealth == 0).mean(), wealth.max()

    return np.array([list(one_run(seed)) for seed in range(100)])


def our_wealth(schedule="random-permutation", **settings):
    observe = ["gini_wealth", "penniless", "max_wealth"]
    return sample(models.wealth(**settings), observe, schedule)


def test_wealth_agrees_with_mesa():
    assert largest_difference(our_wealth(), mesa_wealth()) < ERRORS


@pytest.mark.slow
@pytest.mark.parametrize("mistake", [{"schedule": "synchronous"}, {"partner": "anyone"}], ids=str)
def test_a_wrong_wealth_does_not(mistake):
    assert largest_difference(our_wealth(**mistake), mesa_wealth()) > ERRORS


@pytest.mark.slow
def test_the_port_in_the_manual_agrees_with_its_original():
    page = (Path(__file__).parents[2] / "docs/from-mesa.md").read_text(encoding="utf-8")
    defined = {"__name__": "example"}
    exec("\n".join(re.findall(r"```py(?:thon)?\n(.*?)```", page, re.DOTALL)), defined)

    def one_run(seed):
        model = defined["Warren"](seed=seed)
        for time in range(1, TIMES[-1] + 1):
            model.step()
            if time in TIMES:
                yield len(model.agents), sum(model.agents.get("energy")), sum(model.clover.values())

    theirs = np.array([list(one_run(seed)) for seed in range(100)])
    port, observe = defined["warren"], defined["observe"]
    assert largest_difference(sample(port, observe), theirs) < ERRORS
    assert largest_difference(sample(port.with_parameters(growth=0.12), observe), theirs) > ERRORS
