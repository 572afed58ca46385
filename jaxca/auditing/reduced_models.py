"""Exact chains of the model itself if it is small, and else of small copies of it."""

from collections.abc import Iterator
from contextlib import suppress

from jaxca.errors import InputError, NotSupportedError, RunError
from jaxca.markov import building
from jaxca.markov.chain import Chain
from jaxca.markov.table import OutcomeTable
from jaxca.model import Model
from jaxca.schedules import Schedule
from jaxca.simulation.planning import analyze
from jaxca.spaces import Grid

_SHAPES: dict[int, list[tuple[int, ...]]] = {
    1: [(8,), (6,), (4,)],
    2: [(4, 4), (3, 3), (2, 2)],
    3: [(2, 2, 2)],
}
# Far below the limits of `exact`, since an audit solves many chains and should not take minutes.
_MOST_IF_CERTAIN, _MOST_IF_RANDOM, _MOST_SHUFFLED = 2**16, 20_000, 2**18


class ReducedModels:
    def __init__(self, model: Model, random: bool) -> None:
        self.model, most = model, _MOST_IF_RANDOM if random else _MOST_IF_CERTAIN
        self.tables = [table for table in _tables(model) if table.size <= most]
        self._chains: dict[str, Chain | None] = {}

    def chain(self, label: str, schedule: Schedule) -> Chain | None:
        """The largest that can be solved under the schedule."""
        if label not in self._chains:
            self._chains[label] = next(self._solvable(schedule), None)
        return self._chains[label]

    def name(self, table: OutcomeTable) -> str:
        """As a finding gives its scope."""
        sides = "x".join(map(str, table.model.space.shape))
        copy = "" if table.model is self.model else f" of a copy with {sides} sites"
        return f"all {table.size:,} configurations{copy}"

    def _solvable(self, schedule: Schedule) -> Iterator[Chain]:
        for table in self.tables:
            try:
                planned = analyze(table.model, schedule)
            except InputError:
                if table.model is self.model:
                    raise
                # The schedule fits the model, but is tied to its sites or to its sides.
                continue
            # A fault of the rule has a finding of its own.
            with suppress(NotSupportedError, RunError):
                chain = Chain(table, planned)
                stages = building.stages(chain.events)
                quick = stages == 1 or table.size * stages <= _MOST_SHUFFLED
                if quick and chain.step.size:
                    yield chain


def _tables(model: Model) -> Iterator[OutcomeTable]:
    for candidate in (model, *_smaller_copies(model)):
        with suppress(NotSupportedError):
            yield OutcomeTable(candidate)


def _smaller_copies(model: Model) -> Iterator[Model]:
    space = model.space
    if not isinstance(space, Grid):
        return
    for shape in _SHAPES[len(space.shape)]:
        try:
            copy = Model(model.rule, space.resized(shape), 0)
        except InputError:
            # The model itself is sound, so it is this size that does not fit: parameters belong
            # to sites, or the neighbourhood is too wide.
            continue
        if copy.space.size < space.size:
            yield copy
