"""Who acts when in a stage, under each family of schedules. Times are in ticks."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from jaxca.checking.plain.bits import MASK, Words, threefry
from jaxca.checking.plain.populations.objects import UNIT, PlainObject, ticks_of
from jaxca.checking.plain.populations.sets import index_from

Block = list[PlainObject]


class PlainAgentSchedule(NamedTuple):
    """By default a sweep in the order of birth."""

    #: Among those whom nothing else sets apart: "birth", "reversed", "random", "random-once" or
    #: "together".
    order: str = "birth"
    #: Of an agent's fields. The lowest goes first.
    rank: Callable[[dict[str, Any]], Any] | None = None
    #: The block of each patch, numbered from 0.
    blocks: Sequence[int] | None = None
    shuffles_blocks: bool = False
    with_replacement: bool = False
    alpha: Fraction | None = None
    #: From the key and the number of a clock's firing to the time before it.
    wait: Callable[[Words, int], Any] | None = None
    conflicts: str = "random"
    #: Of an agent's fields. The highest wins.
    priority: Callable[[dict[str, Any]], Any] = lambda fields: 0


def shuffled(items: Block, key: Words, step: int) -> Block:
    items = list(items)
    for place in range(1, len(items)):
        other = index_from(threefry(key, (place, step), 13), place + 1)
        items[place], items[other] = items[other], items[place]
    return items


def first_of(due: Block, order: str, key: Words, time: int) -> Block:
    """Who goes first among those who are due at one moment."""
    due = sorted(due, key=lambda one: one.identity, reverse=order == "reversed")
    if order.startswith("random"):
        key = threefry(key, divmod(time, UNIT), 20) if order == "random" else key
        due.sort(key=lambda one: threefry(key, (one.identity, 0), 13)[0])
    return due if order == "together" else due[:1]


class PlainActivation:
    """Sweeps, draws and alpha-asynchronous steps, whose times are known as the stage begins."""

    def __init__(
        self, schedule: PlainAgentSchedule, keys: list[Words], members: Callable[[], Block]
    ) -> None:
        self.schedule, self.keys, self.members = schedule, keys, members

    def begin(self, unit: int) -> None:
        #: The time of each turn that is left, and a function that gives its agents.
        self._turns = list(self._subsets(unit) if self.schedule.alpha else self._listed(unit))

    def next_time(self, now: int | None) -> int | None:
        """None if the time unit has no more turns. `now` is given in a model's only stage."""
        return self._turns[0][0] if self._turns else None

    def take(self) -> Block:
        return [one for one in self._turns.pop(0)[1]() if one.is_alive]

    def _listed(self, unit: int) -> Iterator[tuple[int, Callable[[], Block]]]:
        members, done = self.members(), 0
        for block in self._blocks(members, unit):
            done += len(block)
            yield unit * UNIT + done * UNIT // len(members), block.copy

    def _blocks(self, members: Block, unit: int) -> list[Block]:
        schedule, key = self.schedule, self.keys[2]
        if schedule.with_replacement:
            draws = (threefry(key, (number, unit), 13) for number in range(len(members)))
            return [[members[index_from(words, len(members))]] for words in draws]

        def rank(one: PlainObject) -> Any:
            if schedule.blocks is not None:
                block = int(schedule.blocks[(one if one.kind == "patches" else one.place).identity])
                return threefry(key, (block, unit), 13)[0] * schedule.shuffles_blocks, block
            if schedule.order == "random-once":
                return threefry(key, (one.identity, 0), 13)[0]
            return schedule.rank(one.fields) if schedule.rank else 0

        if schedule.order == "random":
            members = shuffled(members, key, unit)
        members = sorted(members[:: -1 if schedule.order == "reversed" else 1], key=rank)
        if schedule.order == "together":
            return [list(block) for _, block in itertools.groupby(members, rank)]
        return [[one] for one in members]

    def _subsets(self, unit: int) -> Iterator[tuple[int, Callable[[], Block]]]:
        alpha = self.schedule.alpha
        assert alpha is not None

        def picked(step: int) -> Callable[[], Block]:
            key = threefry(self.keys[2], (step >> 32, step & MASK), 13)
            return lambda: [
                one
                for one in self.members()
                if threefry(key, (one.identity, 0), 13)[0] >> 1 < round(alpha * 2**31)
            ]

        for step in range(unit // alpha, (unit + 1) // alpha):
            yield int((step + 1) * alpha * UNIT), picked(step)


class PlainAgentClocks(PlainActivation):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: The time and the number of each member's next firing.
        self._clocks: dict[PlainObject, tuple[int, int]] = {}

    def begin(self, unit: int) -> None:
        self._time, self._end = unit * UNIT, (unit + 1) * UNIT

    def next_time(self, now: int | None) -> int | None:
        born = self._time if now is None else now
        self._clocks = {
            one: self._clocks.get(one) or self._firing(one, 0, born) for one in self.members()
        }
        return min((time for time, _ in self._clocks.values() if time <= self._end), default=None)

    def take(self) -> Block:
        self._time = min(time for time, _ in self._clocks.values())
        due = [one for one, (time, _) in self._clocks.items() if time == self._time]
        block = first_of(due, self.schedule.order, self.keys[4], self._time)
        for one in block:
            self._clocks[one] = self._firing(one, self._clocks[one][1] + 1, self._time)
        return block

    def _firing(self, one: PlainObject, number: int, since: int) -> tuple[int, int]:
        assert self.schedule.wait is not None
        wait = self.schedule.wait(threefry(self.keys[2], (one.identity, number), 20), number)
        return since + max(ticks_of(wait), 1), number
