"""Hold what `simulate`, `trace` and a `Stepper` give to the plain simulator."""

from fractions import Fraction

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxca
from jaxca import cells
from jaxca.checking.plain import agents, stages
from jaxca.simulation.planning import analyze

END = 3
RUNS, CHECKED_RUNS = 3, (0, 2)
# The plain simulator takes logarithms of its own, so its random waits can differ in the last bit.
_TIME_TOLERANCE = 3e-6


def names_in(model):
    return cells.column_names(model.blank)


def as_cells(columns):
    """From an array for the state and one for each field."""
    rows = zip(*(np.ravel(values).tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def accumulated(pairing, opportunities=True):
    """The names of all the accumulated observables that a model has."""
    rule, space, _ = pairing.twins
    names = ["changes", "changes_per_site", "time_average"]
    names += ["opportunities", "opportunities_per_site"] * opportunities
    if hasattr(rule, "moves"):
        names += ["moves", "moves_per_site"]
        info = analyze(pairing.model, "synchronous").transition.rule_info
        names += ["current_x"] * (hasattr(space, "boundary") and not info.moves_anywhere)
    return names


def check_runs(pairing, engine, observe=(), seed=9, **options):
    """`options` go to `simulate`, whose result this gives."""
    model, schedule, twins = pairing
    names = names_in(model)
    options |= {"observe": [*names, *observe], "engine": engine, "batch_size": RUNS}
    runs = jaxca.simulate(model, schedule, END, RUNS, seed, **options)
    assert engine in (runs.engine, "auto")
    values = {name: array.values for name, array in runs.items()}
    for r in CHECKED_RUNS:
        start = as_cells({name: values[name][r, 0] for name in names})
        plain, stop = stages.plain_run(*twins, start, END, seed, r), None
        if "censored" in values:
            stop = plain.absorption_time()
            assert values["censored"][r] == (stop is None), r
            expected = np.nan if stop is None else float(stop)
            np.testing.assert_allclose(values["absorption_time"][r], expected, _TIME_TOLERANCE)
        for record, time in list(enumerate(runs["time"].values))[1:]:
            assert as_cells({n: values[n][r, record] for n in names}) == plain.at(time), (r, time)
            totals = _accumulated(plain, Fraction(str(time)), stop) if observe else {}
            for name in observe:
                # Counts are exact, and a time average is summed in float32.
                slack = 1e-5 * (name == "time_average") + 1e-12
                found, note = np.ravel(values[name][r, record]), f"{name}, run {r}, time {time}"
                np.testing.assert_allclose(found, totals[name], slack, slack, err_msg=note)
    return runs


def _accumulated(plain, time, stop):
    space, last = plain.space, time if stop is None else min(time, stop)
    rows = [row for row in plain.rows if row.time <= last]
    sites = {
        "opportunities": [site for then, site in plain.opportunities if then <= last],
        "moves": [site for then, site in plain.moves if then <= last],
        "changes": [row.site for row in rows if row.before != row.after],
    }
    totals = {name: len(listed) for name, listed in sites.items()}
    totals |= {f"{n}_per_site": np.bincount(s, minlength=space.size) for n, s in sites.items()}

    integral = time * sum(cell["state"] for cell in plain.at(0))
    integral += sum((row.after["state"] - row.before["state"]) * (time - row.time) for row in rows)
    totals["time_average"] = float(integral / time / space.size)

    def step_along_x(row):
        side = space.shape[-1]
        step = row.site % side - row.partner % side
        return (step + 1) % side - 1 if getattr(space, "boundary", "") == "periodic" else step

    arrivals = [row for row in plain.exchanges if row.time <= last and row.after["state"]]
    totals["current_x"] = float(sum(map(step_along_x, arrivals)) / time / space.size)
    return totals


def check_trace(pairing, engine, seed=9, end=2.6, realization=2):
    model, schedule, twins = pairing
    start = _start(model, seed, realization)
    plain = agents.PlainRun(*twins, start, end, seed, realization)
    traced = jaxca.trace(model, schedule, end, seed, realization, engine=engine)
    assert engine in (traced.engine, "auto")
    column = {"acted": np.ones(traced.sizes["event"], bool)}
    column |= {"partner": np.full(traced.sizes["event"], -1)}
    column |= {name: array.values for name, array in traced.items()}

    acted = column["acted"]
    assert column["site"][acted].tolist() == [site for _, site in plain.opportunities]
    times = [float(time) for time, _ in plain.opportunities]
    np.testing.assert_allclose(column["time"][acted], times, _TIME_TOLERANCE)

    before, after = (
        as_cells({name: column[f"{name}_{side}".removeprefix("state_")] for name in start[0]})
        for side in ("before", "after")
    )
    rows = map(agents.Row, column["time"], column["site"], before, after, column["partner"])
    rows = [row for row in rows if row.before != row.after or row.partner >= 0]
    assert [row[1:] for row in rows] == [row[1:] for row in plain.rows]
    times = [float(row.time) for row in plain.rows]
    np.testing.assert_allclose([row.time for row in rows], times, _TIME_TOLERANCE)
    return rows


def _start(model, seed, realization):
    run = jaxca.Stepper(model, "synchronous", "masked").init(seed, realization)
    return as_cells(cells.columns(run.state))


def check_stepper(pairing, engine, seed=9):
    """Under `jit`, `vmap` and `scan` at once."""
    model, schedule, twins = pairing
    stepper, period = jaxca.Stepper(model, schedule, engine), twins[2].period
    steps = min(int(END / period), 5)
    last, history = jax.device_get(
        _stepped(stepper, np.array(divmod(seed, 2**32), np.uint32), steps)
    )
    stepper.check(last)
    history = cells.columns(history)
    for r in CHECKED_RUNS:
        found = [as_cells({n: v[r, step] for n, v in history.items()}) for step in range(steps + 1)]
        plain = agents.PlainRun(*twins, found[0], steps * period, seed, r)
        assert found == [plain.at(step * period) for step in range(steps + 1)], r
    return history["state"]


@eqx.filter_jit
def _stepped(stepper, seed, steps):
    def one_step(run, _):
        after = stepper.step(run)
        return after, after.state

    def one_run(realization):
        first = stepper.init(seed, realization)
        last, states = lax.scan(one_step, first, length=steps)
        return last, jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first.state, states)

    return jax.vmap(one_run)(jnp.arange(RUNS, dtype=jnp.uint32))
