"""Fields, moves, conflicts, calendars and delays, against a plain simulator."""

import os
from fractions import Fraction

import numpy as np
import pytest

import jaxca
from tests.engines import agent_cases
from tests.reference import agents

COUNT = int(os.environ.get("JAXCA_TEST_CASES", len(agent_cases.SCHEDULES)))
SEED = int(os.environ.get("JAXCA_TEST_SEED", 0))
NAMES = ["state", "name", "wealth"]
END = 3


def cells_of(runs, *index):
    columns = [runs[name].values[index].ravel().tolist() for name in NAMES]
    return [dict(zip(NAMES, cell, strict=True)) for cell in zip(*columns, strict=True)]


def check(model, schedule, twins, every=1):
    """Runs on each engine that accepts the case, and gives the results."""
    results = []
    tallies = ["opportunities", *["moves_per_site"] * hasattr(twins[0], "moves")]
    for engine in ("sequential", "masked"):
        try:
            runs = jaxca.simulate(
                model,
                schedule,
                END,
                5,
                9,
                observe=NAMES + tallies,
                engine=engine,
                every=every,
                batch_size=5,
            )
        except jaxca.InputError as error:
            assert engine == "masked" and "cannot run this" in str(error)
            continue
        results.append(runs)
        assert runs.equals(results[0])
    for r in (0, 4):
        plain = agents.Run(*twins, cells_of(results[0], r, 0), END, 9, r)
        for record, time in enumerate(results[0]["time"].values):
            assert cells_of(results[0], r, record) == plain.at(time), (r, time)
            acted = sum(t <= Fraction(str(time)) for t, _ in plain.opportunities)
            assert results[0]["opportunities"][r, record] == acted
        if "moves_per_site" in tallies:
            moved = np.bincount([s for t, s in plain.moves if t <= END], minlength=model.space.size)
            np.testing.assert_array_equal(results[0]["moves_per_site"][r, -1].values.ravel(), moved)
    return results[0]


def name_case(value):
    return str(value).replace(" ", "")


@pytest.mark.parametrize("case", list(agent_cases.sample(COUNT, SEED)), ids=name_case)
def test_moves_match_and_no_agent_is_lost_or_doubled(case):
    runs = check(*agent_cases.make(*case, SEED))
    names, states = (runs[name].values.reshape(5, END + 1, -1) for name in ("name", "state"))
    assert (np.sort(names) == np.arange(names.shape[-1])).all()
    # Each agent still has the state that it had at the site whose number it bears.
    np.testing.assert_array_equal(states, np.take_along_axis(states[:, :1], names, -1))
    assert (names[:, -1] != names[:, 0]).any()


@pytest.mark.parametrize(
    "case",
    [
        ("trader", "fixed", "permutation", None),
        ("trader", "graph", "gated", None),
        ("trader", "reflect", "ranked", None),
        ("trader", "open", "periodic:together", (0.2, 0)),
        ("trader", "periodic", "synchronous", (1, 1, "delayed")),
        ("trader", "digraph", "poisson", (0.5, 0.25)),
        ("wanderer", "periodic", "permutation", None),
        ("opposed", "reflect", "poisson", None),
    ],
    ids=name_case,
)
def test_fields_and_varying_parameters_between_steps(case):
    runs = check(*agent_cases.make(*case, SEED), every=0.7)
    assert (runs["wealth"].values[:, -1] != runs["wealth"].values[:, 0]).any()


@pytest.mark.parametrize(
    "case",
    [
        ("wanderer", "open", "synchronous", (0, 0.5)),
        ("wanderer", "graph", "poisson", None),
        ("trader", "periodic", "gated", None),
    ],
    ids=name_case,
)
def test_a_trace_replays_the_run(case):
    model, schedule, twins = agent_cases.make(*case, SEED)
    cells = cells_of(jaxca.simulate(model, "synchronous", 0, 3, 9, observe=NAMES), 2, 0)
    plain = agents.Run(*twins, cells, END, 9, 2)
    events = jaxca.trace(model, schedule, 2.6, seed=9, realization=2).to_dataframe()
    for row in events.itertuples():
        cells[row.site] = {"state": row.after, "name": row.name_after, "wealth": row.wealth_after}
    assert cells == plain.at(2.6)
    acted = events[events["acted"]] if "acted" in events else events
    times, sites = zip(*(event for event in plain.opportunities if event[0] <= 2.6), strict=True)
    assert acted["site"].tolist() == list(sites)
    np.testing.assert_allclose(acted["time"], np.array(times, float), rtol=1e-12)
