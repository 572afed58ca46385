"""The attractors of a chain: the sets of configurations that a run ends in and never leaves."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, overload

import numpy as np

from jaxca.errors import NotSupportedError
from jaxca.markov.basins import UNDECIDED, Basins
from jaxca.markov.classes import Closed, closed_classes, shortest_period
from jaxca.markov.steps import Step
from jaxca.markov.table import OutcomeTable
from jaxca.model import Model
from jaxca.reporting import attractor_text
from jaxca.spaces import Grid

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Kind = Literal["fixed point", "cycle", "complex"]

#: In the pattern of an attractor, a site whose state varies.
VARIES = -1


class _Members(NamedTuple):
    kind: Kind
    #: The numbers of its configurations.
    numbers: tuple[int, ...]


class Attractors(Sequence["Attractor"]):
    """All those of a model under one schedule, fixed points first. Printing it gives a table.

    The chain is seen at the ends of steps. Its states hold a copy of the configurations for each
    order that a run may keep, or for each step of a schedule that repeats.
    """

    def __init__(
        self,
        table: OutcomeTable,
        step: Step,
        resting: np.ndarray,
        start: Callable[[], np.ndarray],
        schedule: str,
    ) -> None:
        self.table, self.schedule, self._start = table, schedule, start
        self._fixed_points = np.flatnonzero(resting)
        copies = step.size // table.size
        owners = np.tile(np.where(resting, np.cumsum(resting) - 1, UNDECIDED), copies)
        # Several copies may have the same attractor.
        places: dict[_Members, int] = {}
        for closed in closed_classes(step, np.tile(resting, copies)):
            place = places.setdefault(_members(closed, table.size), len(places))
            owners[closed.states] = len(self._fixed_points) + place
        self._others = list(places)
        self._basins = Basins(step, owners)
        self._first_copies = step.copied(np.ones(table.size)).reshape(copies, -1).any(1)

    def __len__(self) -> int:
        return len(self._fixed_points) + len(self._others)

    @overload
    def __getitem__(self, index: int) -> "Attractor": ...
    @overload
    def __getitem__(self, index: slice) -> list["Attractor"]: ...
    def __getitem__(self, index: int | slice) -> "Attractor | list[Attractor]":
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        place, fixed = range(len(self))[index], len(self._fixed_points)
        if place < fixed:
            return Attractor(self, place, "fixed point", self._fixed_points[place : place + 1])
        kind, numbers = self._others[place - fixed]
        return Attractor(self, place, kind, np.array(numbers))

    def __iter__(self) -> Iterator["Attractor"]:
        return (self[place] for place in range(len(self)))

    def __repr__(self) -> str:
        found = side_by_side(self.table.model, {self.schedule: self}, attractor_text.MOST_ROWS)
        return attractor_text.as_text(found)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Of ending in each attractor, from the model's start."""
        return self._basins.probabilities(self._start())

    def _strong_basin(self, place: int) -> np.ndarray:
        return np.asarray(self._at_start(self._basins.destinies == place).all(0))

    def _weak_basin(self, place: int) -> np.ndarray:
        return np.asarray(self._at_start(self._basins.can_reach(place)).any(0))

    def _at_start(self, marked: np.ndarray) -> np.ndarray:
        """Along (copy in which a run may begin, configuration)."""
        return marked.reshape(-1, self.table.size)[self._first_copies]

    def _place_of(self, members: _Members) -> int | None:
        if members.kind != "fixed point":
            place = self._other_places.get(members)
            return None if place is None else len(self._fixed_points) + place
        found = np.flatnonzero(self._fixed_points == members.numbers[0])
        return int(found[0]) if len(found) else None

    @cached_property
    def _other_places(self) -> dict[_Members, int]:
        return {members: place for place, members in enumerate(self._others)}

    @cached_property
    def _probabilities_or_reason(self) -> tuple[np.ndarray, str]:
        """A table can do without them: they are then NaN, and the text says why."""
        try:
            return self.probabilities, ""
        except NotSupportedError as error:
            return np.full(len(self), np.nan), str(error)


class Attractor:
    """One attractor. Two are equal if they have the same kind and the same configurations.

    In a "cycle" each step leads to one next configuration for certain, and that is their order. In
    a "complex" attractor chance decides where or when a run goes on.
    """

    def __init__(self, among: Attractors, place: int, kind: Kind, numbers: np.ndarray) -> None:
        self._among, self._place, self._numbers = among, place, numbers
        self._table = among.table
        self.kind = kind

    def __len__(self) -> int:
        return len(self._numbers)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Attractor)
            and self._members == other._members
            and self._table.model.space.shape == other._table.model.space.shape
            and self._table.states == other._table.states
        )

    def __hash__(self) -> int:
        return hash(self._members)

    def __repr__(self) -> str:
        states = attractor_text.pattern_text(self._pattern, self._table.model)
        return f"<{attractor_text.kind_text(self.kind, len(self))}: {states}>"

    @property
    def configurations(self) -> np.ndarray:
        """Each in the shape of the space."""
        return self._table.shaped(self._numbers)

    @property
    def steady(self) -> dict[str, int]:
        """The state of each site that has the same one throughout, by its name."""
        pairs = zip(self._names, self._pattern.tolist(), strict=True)
        return {name: state for name, state in pairs if state != VARIES}

    @property
    def probability(self) -> float:
        """That a run from the model's start ends here."""
        return float(self._among.probabilities[self._place])

    @property
    def strong_basin(self) -> np.ndarray:
        """The configurations from which a run must end here, with probability 1."""
        return self._table.shaped(np.flatnonzero(self._among._strong_basin(self._place)))

    @property
    def weak_basin(self) -> np.ndarray:
        """The configurations from which a run can end here."""
        return self._table.shaped(np.flatnonzero(self._among._weak_basin(self._place)))

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each configuration, and a column for each site under its name."""
        import pandas as pd

        return pd.DataFrame(self._table.configurations[self._numbers], columns=self._names)

    @property
    def _members(self) -> _Members:
        return _Members(self.kind, tuple(self._numbers.tolist()))

    @property
    def _names(self) -> list[str]:
        return list(map(self._table.model.space.site_name, range(self._table.sites)))

    @property
    def _pattern(self) -> np.ndarray:
        states = self._table.configurations[self._numbers]
        return np.where((states == states[0]).all(0), states[0], VARIES)


def _members(closed: Closed, size: int) -> _Members:
    numbers = closed.states % size
    if not closed.certain:
        return _Members("complex", tuple(np.unique(numbers).tolist()))
    cycle = tuple(map(int, shortest_period(numbers)))
    # It begins at its lowest configuration, which a schedule that repeats may pass several times.
    lowest = min(cycle)
    turns = (cycle[n:] + cycle[:n] for n, number in enumerate(cycle) if number == lowest)
    return _Members("cycle", min(turns))


def side_by_side(model: Model, found: Mapping[str, Attractors], most: int) -> "xr.Dataset":
    """The `most` attractors that are most probable under some schedule, along `attractor`."""
    import xarray as xr

    highest: dict[Attractor, float] = {}
    notes = []
    for label, among in found.items():
        probabilities, reason = among._probabilities_or_reason
        if reason:
            notes.append(f"The probabilities under {label} are unknown. {reason}")
        known = np.nan_to_num(probabilities)
        for place in np.argsort(-known, kind="stable")[:most]:
            highest[among[place]] = max(highest.get(among[place], 0), known[place])
    chosen = sorted(highest, key=lambda attractor: -highest[attractor])[:most]
    # Those in which the same sites are steady come together, whatever their schedule.
    chosen.sort(key=lambda item: (item.kind != "fixed point", item._pattern.tolist(), len(item)))

    shape = len(chosen), len(found)
    exists, probability = np.zeros(shape, bool), np.zeros(shape)
    strong, weak = np.zeros(shape, int), np.zeros(shape, int)
    for row, attractor in enumerate(chosen):
        for column, among in enumerate(found.values()):
            if (own := among._place_of(attractor._members)) is not None:
                exists[row, column] = True
                probability[row, column] = among._probabilities_or_reason[0][own]
                strong[row, column] = among._strong_basin(own).sum()
                weak[row, column] = among._weak_basin(own).sum()
    space, rule, both = model.space, model.rule, ("attractor", "schedule")
    patterns = np.reshape([item._pattern for item in chosen], (-1, space.size))
    descriptions = [attractor_text.pattern_text(pattern, model) for pattern in patterns]
    size = max((among.table.size for among in found.values()), default=0)
    facts: dict[str, object] = {"configurations": size, "notes": "\n".join(notes)}
    if not isinstance(space, Grid):
        facts["other_nodes"] = rule.state_names[0] if rule.state_names else "in state 0"
    return xr.Dataset(
        {
            "kind": ("attractor", np.array([item.kind for item in chosen], str)),
            "size": ("attractor", np.array([len(item) for item in chosen], int)),
            "description": ("attractor", np.array(descriptions, str)),
            "state": (("attractor", "site"), np.where(patterns == VARIES, np.nan, patterns)),
            "exists": (both, exists),
            "probability": (both, probability),
            "strong_basin": (both, strong),
            "weak_basin": (both, weak),
            "count": ("schedule", np.array([len(among) for among in found.values()], int)),
        },
        {
            "attractor": np.arange(1, len(chosen) + 1),
            "schedule": np.array(list(found), str),
            "site": list(map(space.site_name, range(space.size))),
        },
        facts,
    )
