"""A plain simulator with fields, moves, conflicts, rates and delays. A cell is a dict.

A rule is `(space, cells, site, time)` to a list of (weight, own new cell, PlainMove or None). The
weights are probabilities, unless the rule has the attribute `rates`. With the attribute `draws` it
takes its random numbers as a fifth argument. Its attribute `ground` names the fields that stay at
their site.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from jaxca.checking.plain import clocks
from jaxca.checking.plain.bits import PlainDraws, Streams, threefry
from jaxca.checking.plain.loop import pick
from jaxca.checking.plain.rules import StateRule
from jaxca.checking.plain.schedules import StepEvents
from jaxca.checking.plain.spaces import CompleteNetwork, PlainSpace

_AN_INSTANT = Fraction(1, 2**80)

PlainCell = dict[str, Any]
PlainCells = list[PlainCell]


class Choice(NamedTuple):
    """A site's own new cell, and what it means to do with a partner."""

    own: PlainCell
    partner: int | None = None
    needs_vacancy: bool = False
    #: Of a pair event: the partner's cell as it was seen, and the two new cells.
    seen: PlainCell | None = None
    written: tuple[PlainCell, PlainCell] | None = None


class PlainMove(NamedTuple):
    to: Any  # an offset, "neighbor", "near" or "anywhere"
    needs_vacancy: bool
    chance: Any = lambda other: 1
    #: Of a pair event: from the two cells to the two new ones.
    function: Any = None


class PlainSchedule(NamedTuple):
    #: (streams, step, cells) to a list of turns: (time, [(site, noise step, noise index), …]).
    #: None is for Gillespie's method.
    turns: Any
    by_agent: bool = False
    period: Any = 1
    policy: str = "random"
    priority: Any = lambda site, cell: 0
    #: Each delay is a number, or a list with one for each site.
    observation: Any = 0
    execution: Any = 0
    own_state_is_current: bool = True
    #: (cell, time) to the probability that an event goes ahead.
    acceptance: Any = None
    #: The rate of the candidate events, under thinning.
    thinned_from: Any = None
    can_act: Any = lambda site, cell: True
    #: Beside Gillespie's method: from a state to its wait, which is None if it has no end, and
    #: from a state to the only one to which its clock leads.
    waits: Any = None
    targets: Any = None
    ties: str = "random"


class PlainChannel(NamedTuple):
    """One way to change. `ways` lists the sites to which a move can lead."""

    weight: Any
    own: Any
    move: Any = None
    ways: Any = ()


class Row(NamedTuple):
    """A change of one site. Each end of a move or of a pair event has one."""

    time: Any
    site: int
    before: Any
    after: Any
    partner: int = -1


def from_sweeps(step_events: StepEvents) -> Callable[..., list[clocks.Firings]]:
    return lambda streams, step, cells: [
        (time, [(site, step, index) for site, index in together])
        for time, together in step_events(streams, step, len(cells))
    ]


def from_states(rule: StateRule, rates: bool = False) -> Callable[..., list]:
    """A rule of `rules`, which gives a state or a weight for each, as one of this module."""

    def with_cells(space: PlainSpace, cells: PlainCells, site: int, time: Fraction) -> list:
        answer = rule(space, [cell["state"] for cell in cells], space.place(site))
        weights = enumerate(answer) if isinstance(answer, list) else [(answer, 1)]
        return [(weight, {"state": state}, None) for state, weight in weights]

    vars(with_cells).update(rates=rates, by_state=not rates)
    return with_cells


def _on_ground_of(agent: PlainCell, site: PlainCell, ground: Sequence[str]) -> PlainCell:
    return agent | {name: site[name] for name in ground}


def _destinations(
    space: Any,
    seen: PlainCells,
    vacancies: Sequence[Any],
    site: int,
    own: PlainCell,
    move: PlainMove,
    met: int | None = None,
    ground: Sequence[str] = (),
) -> list[tuple[int, float]]:
    """Each site that the move can lead to, with its probability, given any partner it has `met`."""
    if move.needs_vacancy and own["state"] == 0:
        return []
    if move.to == "anywhere":
        return [(other, move.chance(None) / len(vacancies)) for other in vacancies]
    place = space.place(site)
    places = space.around(place) if isinstance(move.to, str) else [space.step(place, move.to)]
    places = [met] if met is not None and move.to == "neighbor" else places
    real = [space.site(other) for other in places if space.inside(other)]
    if move.function:
        fit = [o for o in real if o != site and move.function(own, seen[o]) != (own, seen[o])]
    elif move.needs_vacancy:
        fit = [o for o in real if not seen[o]["state"]]
    else:
        fit = [o for o in real if _on_ground_of(seen[o], own, ground) != own]
    return [(o, move.chance(seen[o]) / len(fit if move.to == "near" else places)) for o in fit]


def _granted(
    orders: dict[int, Choice], setup: PlainSchedule, cells: PlainCells, lots: dict[int, int]
) -> set[int]:
    moves = {site: order.partner for site, order in orders.items() if order.partner is not None}

    def is_disputed(site: int) -> bool:
        """Whether the partner picks this site in return, with another result."""
        if moves.get(moves[site]) != site:
            return False
        theirs = orders[moves[site]].written
        return orders[site].written != (theirs and theirs[::-1])

    if setup.policy == "all-lose":
        pairs = {frozenset(move) for move in moves.items()}
        alone = [pair for pair in pairs if not any(pair & other for other in pairs - {pair})]
        firsts = {min(s for s in pair if {s, moves.get(s)} == pair) for pair in alone}
        return {site for site in firsts if not is_disputed(site)}
    rank = lots if setup.policy == "random" else {s: -setup.priority(s, cells[s]) for s in moves}
    granted, taken = set[int](), set[int]()
    for site in sorted(moves, key=lambda site: (rank[site], site)):
        if not {site, moves[site]} & taken:
            granted.add(site)
            taken |= {site, moves[site]}
    return granted


def _of_site(delay: Any, site: int) -> Any:
    return delay[site] if isinstance(delay, list) else delay


class PlainRun:
    """A run up to the time `end`.

    `at(time)` gives the cells. `opportunities` and `moves` list (time, site), and `rows` changes.
    """

    def __init__(
        self,
        rule: Callable[..., list],
        space: PlainSpace,
        setup: PlainSchedule,
        start: PlainCells,
        end: float | Fraction,
        seed: int,
        realization: int,
    ) -> None:
        self.rule, self.space, self.setup, self.end = rule, space, setup, Fraction(str(end))
        self.streams, self.cells = Streams(seed, realization, space.shape), list(start)
        self.ground = getattr(rule, "ground", ())
        self.history = [(Fraction(0), list(start))]
        self.pending: list[tuple[Fraction, dict[int, Choice], PlainCells]] = []
        self.opportunities: list[tuple[Fraction, int]] = []
        self.moves: list[tuple[Fraction, int]] = []
        self.rows: list[Row] = []
        #: Those of the rows that are ends of moves.
        self.exchanges: list[Row] = []
        #: When delayed decisions have come due, and when changes come into sight.
        self.landings: list[Fraction] = []
        self.sightings: list[Fraction] = []
        self.shown = 0
        self.clocks = clocks.PlainStateClocks(self.streams, setup.waits or {}, setup.ties)
        #: Whether the present event is a firing of one of those clocks.
        self.fired = False
        self._set_clocks(Fraction(0))
        for step in range(math.ceil(self.end / setup.period)):
            self.take_step(step)
        self._land(lambda due: due <= self.end)

    def take_step(self, step: int) -> None:
        """Those of its events that come no later than the end."""
        setup = self.setup
        self._land(lambda due: due <= step * setup.period)
        self.agent_at = list(range(self.space.size))
        if setup.turns is None:
            turns = self._direct_method(step)
        else:
            turns = setup.turns(self.streams, step, self.cells)
        for time, events in itertools.takewhile(lambda turn: turn[0] <= self.end, turns):
            self._land(lambda due, time=time: due < time)
            self._turn(time, events)

    def at(self, moment: float | Fraction) -> PlainCells:
        return [cells for time, cells in self.history if time <= Fraction(str(moment))][-1]

    def absorption_time(self) -> Fraction | None:
        """None if something is in transit at the end, or could still change."""
        last = max([Fraction(0), *(row.time for row in self.rows), *self.landings, *self.sightings])
        return None if self.could_change() or self.pending or last > self.end else last

    def could_change(self) -> bool:
        return any(
            channel.weight > 0
            and self.setup.can_act(site, cell)
            and not (self._is_timed(cell, channel) and self.setup.waits[cell["state"]] is None)
            for site, cell in enumerate(self.cells)
            for channel in self._channels(self.cells, site, self.end, self._vacancies())
        )

    def _direct_method(self, step: int) -> Iterator[clocks.Firings]:
        """Whatever happens, delayed things included, is followed by a fresh draw."""
        now, end = Fraction(step), min(Fraction(step + 1), self.end)
        for number in itertools.count():
            rates = [self._rate(site, now + _AN_INSTANT) for site in range(self.space.size)]
            wait, site = clocks.next_change(self.streams, step, number, rates)
            firing, fired_site = self.clocks.first() if self.setup.waits else (math.inf, 0)
            self.fired = firing <= now + wait
            time, site = (firing, fired_site) if self.fired else (now + wait, site)
            landing = self.pending[0][0] if self.pending else math.inf
            sighting = min(self.sightings[self.shown :], default=math.inf)
            if min(time, landing, sighting) > end:
                return
            if time <= min(landing, sighting) and not self._lands_at_once():
                now = Fraction(time)
                if self.fired:
                    self.clocks.spend(site)
                yield now, [(site, step, number)]
                self._set_clocks(now)
            elif landing <= sighting:
                now = self.pending[0][0]
                self._land_next()
            else:
                now = self.sightings[self.shown]
                self.shown += 1

    def _lands_at_once(self) -> bool:
        """Whether the first pending decisions are those of sites with no delay."""
        sites = self.pending[0][1] if self.pending else ()
        return any(_of_site(self.setup.execution, site) == 0 for site in sites)

    def _set_clocks(self, now: Fraction) -> None:
        if self.setup.waits:
            self.clocks.refresh([cell["state"] for cell in self.cells], now)

    def _is_timed(self, cell: PlainCell, channel: PlainChannel) -> bool:
        """Whether the outcome waits for the agent's clock."""
        state, new = cell["state"], channel.own["state"]
        if state not in (self.setup.waits or ()):
            return False
        if not getattr(self.rule, "rates", False):
            return True
        return new != state and (self.setup.targets or {}).get(state, new) == new

    @cached_property
    def _pairs_with_fields(self) -> bool:
        """A rule with pair events must list one at every site, if only with no weight."""
        if len(self.cells[0]) == 1:
            return False
        rng = [PlainDraws((0, 0))] * getattr(self.rule, "draws", False)
        outcomes = self.rule(self.space, self.cells, 0, _AN_INSTANT, *rng)
        return any(move and move.function for _, _, move in outcomes)

    def _rate(self, site: int, time: Fraction) -> float:
        # This counts on a vacancy, and an event that then finds none changes nothing.
        channels = self._channels(self._seen(site, time), site, time, [None])
        return sum(c.weight for c in channels if not self._is_timed(self.cells[site], c))

    def _vacancies(self) -> list[Any]:
        return [site for site, cell in enumerate(self.cells) if cell["state"] == 0]

    def _seen(self, site: int, time: Fraction) -> PlainCells:
        age = _of_site(self.setup.observation, site)
        if not age:
            return self.cells
        cutoff = time - age
        seen = list(next(c for then, c in reversed(self.history) if then < cutoff or then == 0))
        if self.setup.own_state_is_current:
            seen[site] = self.cells[site]
        return seen

    def _channels(
        self,
        seen: PlainCells,
        site: int,
        time: Fraction,
        vacancies: Sequence[Any],
        rng: PlainDraws | None = None,
        met: int | None = None,
    ) -> list[PlainChannel]:
        channels, draws = [], getattr(self.rule, "draws", False)
        outcomes = self.rule(self.space, seen, site, time, *[rng or PlainDraws((0, 0))] * draws)
        if draws and not getattr(self.rule, "rates", False):
            outcomes.append((1 - sum(weight for weight, _, _ in outcomes), seen[site], None))
        for weight, own, move in outcomes:
            ways = []
            if move:
                ways = _destinations(self.space, seen, vacancies, site, own, move, met, self.ground)
            success = sum(p for _, p in ways)
            channels += [PlainChannel(weight * success, own, move, ways)] * bool(move)
            # In a rule that draws, an outcome is an event even if it changes nothing.
            counts = draws or own != seen[site]
            channels.append(PlainChannel(weight * max(1 - success, 0) * counts, own))
        return channels

    def _accepts(self, probability: float, step: int, index: int) -> bool:
        key = threefry(self.streams.keys[2], (1, 0), 20)
        return pick([probability, None], threefry(key, (index // 2, step), 13)[index % 2]) == 0

    def _decide(self, time: Fraction, site: int, step: int, index: int) -> Choice:
        setup, seen = self.setup, self._seen(site, time)
        word, forced = self.streams.word(6, step, index), setup.turns is None
        if getattr(self.rule, "by_state", False) and not forced and not setup.thinned_from:
            outcomes = self.rule(self.space, seen, site, time)
            return Choice(outcomes[pick([outcome[0] for outcome in outcomes], word)][1])

        rng = self.streams.draws(step, index) if getattr(self.rule, "draws", False) else None
        met = None
        is_linear = setup.thinned_from or not (forced or getattr(self.rule, "rates", False))
        others = self.space.around(self.space.place(site))
        if (
            is_linear
            and others
            and (isinstance(self.space, CompleteNetwork) or self._pairs_with_fields)
        ):
            met = others[self.streams.word(7, step, index) * len(others) >> 32]
        channels = self._channels(seen, site, time, self._vacancies() or [None] * forced, rng, met)
        channels = [c for c in channels if self._is_timed(seen[site], c) == self.fired]
        total = sum(channel.weight for channel in channels)
        if setup.thinned_from and not self._accepts(total / setup.thinned_from, step, index):
            return Choice(seen[site])
        scale = 1.0
        if self.fired:
            scale = 1 / total if total and getattr(self.rule, "rates", False) else 1
        elif forced or setup.thinned_from:
            scale = 1 / total
        elif getattr(self.rule, "rates", False) and total:
            scale = -math.expm1(-total) / total
        chosen = pick([channel.weight * scale for channel in channels] + [None], word)
        _, own, move, ways = [*channels, PlainChannel(0, seen[site])][chosen]
        if not move:
            return Choice(own)
        target = self.streams.word(7, step, index) / 2**32 * sum(p for _, p in ways)
        passed = [0, *itertools.accumulate(p for _, p in ways)]
        reached = [o for (o, p), p0 in zip(ways, passed, strict=False) if p and p0 <= target]
        other = reached[-1]
        if move.function:
            return Choice(own, other, False, seen[other], move.function(own, seen[other]))
        return Choice(own, other, move.needs_vacancy)

    def _turn(self, time: Fraction, events: list[tuple[int, int, int]]) -> None:
        setup, orders, lots = self.setup, {}, {}
        for agent, step, index in events:
            site = self.agent_at.index(agent) if setup.by_agent else agent
            chance = setup.acceptance(self.cells[site], time) if setup.acceptance else 1
            if chance < 1 and not self._accepts(chance, step, index):
                continue
            orders[site] = self._decide(time, site, step, index)
            lots[site] = self.streams.word(5, step, index)
            self.opportunities.append((time, site))
        for site in orders.keys() - _granted(orders, setup, self.cells, lots):
            orders[site] = Choice(orders[site].own)
        orders = {s: o for s, o in orders.items() if o[0] != self.cells[s] or o[1] is not None}
        for delay in {_of_site(setup.execution, site) for site in orders}:
            own = {s: o for s, o in orders.items() if _of_site(setup.execution, s) == delay}
            earlier = sum(due <= time + delay for due, *_ in self.pending) if delay else 0
            self.pending.insert(earlier, (time + delay, own, list(self.cells)))
        # Under Gillespie's method a fresh draw comes first, if any site has a delay.
        if self._lands_at_once() and (setup.turns is not None or not setup.execution):
            self._land_next()

    def _land(self, is_due: Callable[..., bool]) -> None:
        while self.pending and is_due(self.pending[0][0]):
            self._land_next()

    def _land_next(self) -> None:
        time, orders, then = self.pending.pop(0)
        rows = self._carry_out(time, orders, then)
        self.rows += rows
        self.history.append((time, list(self.cells)))
        self.landings += [time] * bool(self.setup.execution)
        if rows and self.setup.observation:
            longest = max(_of_site(self.setup.observation, s) for s in range(self.space.size))
            self.sightings.append(time + longest)
        self._set_clocks(time)

    def _carry_out(self, time: Fraction, orders: dict[int, Choice], then: PlainCells) -> list[Row]:
        cells, own_rows, partner_rows = self.cells, {}, []
        if getattr(self.rule, "moves", False):
            orders = {site: order for site, order in orders.items() if cells[site] == then[site]}
        for site, (own, *_) in orders.items():
            changes = {k: v for k, v in own.items() if v != then[site][k]}
            for name in changes.keys() & getattr(self.rule, "counters", ()):
                changes[name] += cells[site][name] - then[site][name]
            if changes.get("state", 0) >= 0:
                own_rows[site] = Row(time, site, cells[site], cells[site] | changes)
                cells[site] = own_rows[site].after
        for site, (_, other, needs_vacancy, seen, written) in orders.items():
            if other is None:
                continue
            here = _on_ground_of(cells[other], cells[site], self.ground)
            there = _on_ground_of(cells[site], cells[other], self.ground)
            if written and seen:
                if all(written[1][name] == seen[name] for name in self.ground):
                    # The event leaves its partner's ground alone, whatever has become of that.
                    seen = _on_ground_of(seen, cells[other], self.ground)
                    written = written[0], _on_ground_of(written[1], cells[other], self.ground)
                if cells[other] == seen:
                    own_rows[site] = own_rows[site]._replace(after=written[0], partner=other)
                    partner_rows.append(Row(time, other, cells[other], written[1], site))
                    cells[site], cells[other] = written
            elif here != cells[site] and not (needs_vacancy and cells[other]["state"]):
                own_rows[site] = own_rows[site]._replace(after=here, partner=other)
                partner_rows.append(Row(time, other, cells[other], there, site))
                cells[site], cells[other] = here, there
                agents = self.agent_at
                agents[site], agents[other] = agents[other], agents[site]
                if self.setup.waits:
                    self.clocks.exchange(site, other)
                self.moves.append((time, site))
                self.exchanges += [own_rows[site], partner_rows[-1]]
        changed = [row for row in own_rows.values() if row.before != row.after or row.partner >= 0]
        return changed + partner_rows
