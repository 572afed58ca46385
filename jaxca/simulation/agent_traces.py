"""`trace` for an agent model: a row for each turn of one realization."""

from typing import TYPE_CHECKING

import numpy as np

from jaxca import schedules, streams
from jaxca._support import memory
from jaxca.agents.model import AgentModel
from jaxca.agents.tables import LOG
from jaxca.errors import RunError
from jaxca.schedules import Schedule
from jaxca.simulation import workers
from jaxca.simulation.agent_kind import check_engine
from jaxca.simulation.agent_simulator import AgentSimulator
from jaxca.simulation.planning import model_facts
from jaxca.simulation.timeline import Timeline
from jaxca_kernels import ticks

if TYPE_CHECKING:
    import xarray as xr

_BYTES_A_ROW = 256


def trace(
    model: AgentModel,
    schedule: str | Schedule,
    timeline: Timeline,
    seed: int,
    realization: int,
    engine: object,
) -> "xr.Dataset":
    import xarray as xr

    chosen = schedules.resolve(schedule)
    check_engine(engine)
    simulator = AgentSimulator(model, chosen, {}, timeline, logs=True)
    simulator.check()
    with workers.placement(keeps_to_cpu=True):
        rows = _logged(simulator, seed, streams.labels([realization]))
    columns = {name: LOG.on_host(rows, name) for name in LOG.type_of}

    stages = [*model.stages, *([model.events] if model.events else [])]
    stage, number = columns["stage"], columns["kind"]
    kinds = np.array(["", *model.layout.kind_names])[number]
    columns |= {
        "time": columns["time"][:, 0] + columns["time"][:, 1] / ticks.PER_UNIT,
        "stage": np.array([own.name for own in stages])[stage],
        "kind": np.where(number > 0, kinds, np.array([own.table for own in stages])[stage]),
    }
    attributes = model_facts(model, seed) | simulator.facts() | {"realization": realization}
    return xr.Dataset(
        {name: ("event", column) for name, column in columns.items()}, None, attributes
    )


def _logged(simulator: AgentSimulator, seed: int, labels: np.ndarray) -> np.ndarray:
    pieces, count, free = [], 0, memory.available_bytes()
    try:
        for batch, _ in simulator.through_the_records(simulator.started(seed, labels), labels, {}):
            work = batch.loop.work
            pieces.append(np.array(work.log)[0, : int(np.array(work.logged)[0])].copy())
            count += len(pieces[-1])
            memory.require(
                count * _BYTES_A_ROW, f"A trace of {count:,} events", "Shorten it.", free
            )
    except RunError as error:
        if (larger := simulator.enlarged(error)) is None:
            raise
        cost = larger.cost
        memory.require(cost.bytes, f"A run with {cost.description}", cost.advice)
    else:
        return np.concatenate(pieces)
    pieces.clear()
    return _logged(larger, seed, labels)
