"""Exact chains of the model itself if it is small, and else of small copies of it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from jaxca.errors import InputError, NotSupportedError, RunError
from jaxca.markov import building
from jaxca.markov.chain import Chain
from jaxca.markov.table import OutcomeTable
from jaxca.model import Model
from jaxca.schedules import Schedule
from jaxca.simulation.planning import Analysis, analyze
from jaxca.spaces import Grid, WellMixed

_SHAPES: dict[int, list[tuple[int, ...]]] = {
    1: [(8,), (6,), (4,)],
    2: [(4, 4), (3, 3), (2, 2)],
    3: [(2, 2, 2)],
}
# Far below the limits of `exact`, since an audit solves many chains and should not take minutes.
_MOST_IF_CERTAIN, _MOST_IF_RANDOM, _MOST_SHUFFLED = 2**16, 20_000, 2**18

_Made = TypeVar("_Made")


class ReducedModels:
    """The model must have run under each schedule, so that bad input has been refused already."""

    def __init__(self, model: Model, random: bool) -> None:
        self.model, most = model, _MOST_IF_RANDOM if random else _MOST_IF_CERTAIN
        self._chains: dict[str, Chain | None] = {}
        # Why the largest copy was refused: by the schedule with this label, or else by the model.
        self._refusals: dict[str | None, str] = {}
        self.tables = [table for table in self._tables() if table.size <= most]

    def chain(self, label: str, schedule: Schedule) -> Chain | None:
        """The largest that can be solved under the schedule."""
        if label not in self._chains:
            self._chains[label] = next(self._solvable(label, schedule), None)
        return self._chains[label]

    def name(self, table: OutcomeTable) -> str:
        """As a finding gives its scope."""
        copy = "" if table.model is self.model else f" of {_copy_name(table.model.space.shape)}"
        return f"all {table.size:,} configurations{copy}"

    def refusal(self, label: str) -> str:
        """Why a copy did not fit the schedule or the model, or "" if all did."""
        return self._refusals.get(label) or self._refusals.get(None, "")

    def _solvable(self, label: str, schedule: Schedule) -> Iterator[Chain]:
        for table in self.tables:
            analyzed = partial(analyze, table.model, schedule)
            planned: Analysis | None
            if table.model is self.model:
                planned = analyzed()
            elif (planned := self._on_copy(label, table.model.space.shape, analyzed)) is None:
                continue
            # A fault of the rule has a finding of its own.
            with suppress(NotSupportedError, RunError):
                chain = Chain(table, planned)
                stages = building.stages(chain.events)
                quick = stages == 1 or table.size * stages <= _MOST_SHUFFLED
                if quick and chain.step.size:
                    yield chain

    def _tables(self) -> Iterator[OutcomeTable]:
        for candidate in (self.model, *self._smaller_copies()):
            with suppress(NotSupportedError):
                yield OutcomeTable(candidate)

    def _smaller_copies(self) -> Iterator[Model]:
        space = self.model.space
        if not isinstance(space, Grid | WellMixed):
            return

        def resized(shape: tuple[int, ...]) -> Model:
            return Model(self.model.rule, space.resized(shape), 0)

        for shape in _SHAPES[len(space.shape)]:
            if math.prod(shape) < space.size:
                copy = self._on_copy(None, shape, partial(resized, shape))
                if copy is not None:
                    yield copy

    def _on_copy(
        self, label: str | None, shape: tuple[int, ...], make: Callable[[], _Made]
    ) -> _Made | None:
        """What `make` gives, or None if this size is refused. A finding then gives the reason."""
        try:
            return make()
        except InputError as error:
            # The size is the audit's choice and not the user's. Their own code may be tied to the
            # model's sites in any way, so only trying it can tell.
            self._refusals.setdefault(label, f"On {_copy_name(shape)}: {error}")
            return None


def _copy_name(shape: tuple[int, ...]) -> str:
    return f"a copy with {'x'.join(map(str, shape))} sites"
