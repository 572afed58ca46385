"""A plain simulator with fields, moves, conflicts and delays. A cell is a dict.

A rule is `(space, cells, site, time)` to a list of (probability, own new cell, Move or None).
"""

import itertools
import math
from fractions import Fraction
from typing import Any, NamedTuple

from tests.reference.bits import Streams, threefry
from tests.reference.loop import pick


class Move(NamedTuple):
    to: Any  # an offset, "neighbor", "near" or "anywhere"
    needs_vacancy: bool
    chance: Any = lambda other: 1


class Setup(NamedTuple):
    #: (streams, step, cells) to a list of turns: (time, [(site, noise step, noise index), …]).
    turns: Any
    by_agent: bool = False
    period: Any = 1
    policy: str = "random"
    priority: Any = lambda site, cell: 0
    observation: Any = 0
    execution: Any = 0
    own_state_is_current: bool = True
    #: (cell, time) to the probability that an event goes ahead.
    acceptance: Any = None


def from_sweeps(step_events):
    return lambda streams, step, cells: [
        (time, [(site, step, index) for site, index in together])
        for time, together in step_events(streams, step, len(cells))
    ]


def periodic(periods, phases, ties):
    def turns(streams, step, cells):
        rings = []
        for site, (period, phase) in enumerate(zip(periods, phases, strict=True)):
            period, phase = Fraction(str(period)), Fraction(str(phase))
            for ring in range(int((step + 1) / period) + 1):
                time = (phase or period) + ring * period
                lot = {"together": 0, "site-order": site}.get(ties, streams.word(4, ring, site))
                rings += [((time, lot), (site, ring, site))] * (step < time <= step + 1)
        groups = itertools.groupby(sorted(rings), lambda ring: ring[0])
        return [(key[0], [ring[1] for ring in group]) for key, group in groups]

    return turns


def _destinations(space, seen, now, site, own, move):
    """Each site that the move can lead to, with its probability."""
    if move.needs_vacancy and own["state"] == 0:
        return []
    if move.to == "anywhere":
        vacant = [other for other, cell in enumerate(now) if cell["state"] == 0]
        return [(other, move.chance(None) / len(vacant)) for other in vacant]
    place = space.place(site)
    places = space.around(place) if isinstance(move.to, str) else [space.step(place, move.to)]
    wraps = getattr(space, "boundary", "periodic") == "periodic"
    real = [space.site(other) for other in places if wraps or space.inside(other)]
    fit = [o for o in real if (seen[o]["state"] == 0 if move.needs_vacancy else seen[o] != own)]
    return [(o, move.chance(seen[o]) / len(fit if move.to == "near" else places)) for o in fit]


def _decide(rule, space, seen, now, time, event, streams):
    """(own new cell, partner or None, whether the partner must be vacant)."""
    site, step, index = event
    options = []
    for chance, own, move in rule(space, seen, site, time):
        ways = _destinations(space, seen, now, site, own, move) if move else []
        success = sum(p for _, p in ways)
        options += [(chance * success, own, move, ways)] * bool(move)
        options.append((chance * (1 - success) * (own != seen[site]), own, None, []))
    chosen = pick([option[0] for option in options] + [None], streams.word(6, step, index))
    _, own, move, ways = [*options, (0, seen[site], None, [])][chosen]
    if not move:
        return own, None, False
    target = streams.word(7, step, index) / 2**32 * sum(p for _, p in ways)
    passed = [0, *itertools.accumulate(p for _, p in ways)]
    partner = [o for (o, p), before in zip(ways, passed, strict=False) if p and before <= target]
    return own, partner[-1], move.needs_vacancy


def _granted(moves, setup, cells, lots):
    if setup.policy == "all-lose":
        pairs = {frozenset(move) for move in moves.items()}
        alone = [pair for pair in pairs if not any(pair & other for other in pairs - {pair})]
        return {min(s for s in pair if {s, moves.get(s)} == pair) for pair in alone}
    rank = lots if setup.policy == "random" else {s: -setup.priority(s, cells[s]) for s in moves}
    granted, taken = set(), set()
    for site in sorted(moves, key=lambda site: (rank[site], site)):
        if not {site, moves[site]} & taken:
            granted.add(site)
            taken |= {site, moves[site]}
    return granted


class Run:
    """`at(time)` gives the cells. `opportunities` and `moves` list (time, site)."""

    def __init__(self, rule, space, setup, start, end, seed, realization):
        self.rule, self.space, self.setup = rule, space, setup
        self.streams, self.cells = Streams(seed, realization, space.shape), list(start)
        self.history, self.pending = [(0, list(start))], []
        self.opportunities, self.moves = [], []
        for step in range(math.ceil(end) * 4):
            self._land(lambda due, step=step: due <= step * setup.period)
            self.agent_at = list(range(space.size))
            turns = setup.turns(self.streams, step, self.cells)
            for time, events in turns:
                self._land(lambda due, time=time: due < time)
                self._turn(time, events)
            if turns and turns[-1][0] > end:
                break
        self._land(lambda due: True)

    def at(self, moment):
        return [cells for time, cells in self.history if time <= Fraction(str(moment))][-1]

    def _turn(self, time, events):
        setup, streams, orders, lots = self.setup, self.streams, {}, {}
        cutoff = time - Fraction(str(setup.observation))
        old = [cells for then, cells in self.history if then < cutoff or then == 0][-1]
        for agent, step, index in events:
            site = self.agent_at.index(agent) if setup.by_agent else agent
            if setup.acceptance:
                coin = threefry(threefry(streams.keys[2], (1, 0), 20), (index // 2, step), 13)
                if coin[index % 2] >= setup.acceptance(self.cells[site], time) * 2**32:
                    continue
            seen = list(old if setup.observation else self.cells)
            if setup.own_state_is_current:
                seen[site] = self.cells[site]
            event = (site, step, index)
            orders[site] = _decide(self.rule, self.space, seen, self.cells, time, event, streams)
            lots[site] = streams.word(5, step, index)
            self.opportunities.append((time, site))
        moves = {site: order[1] for site, order in orders.items() if order[1] is not None}
        for site in moves.keys() - _granted(moves, setup, self.cells, lots):
            orders[site] = (orders[site][0], None, False)
        orders = {s: o for s, o in orders.items() if o[0] != self.cells[s] or o[1] is not None}
        self.pending.append((time + Fraction(str(setup.execution)), orders, list(self.cells)))
        self._land(lambda due: not setup.execution)

    def _land(self, is_due):
        while self.pending and is_due(self.pending[0][0]):
            (time, orders, then), cells = self.pending.pop(0), self.cells
            if getattr(self.rule, "moves", False):
                orders = {
                    site: order for site, order in orders.items() if cells[site] == then[site]
                }
            for site, (own, _, _) in orders.items():
                changes = {k: v for k, v in own.items() if v != then[site][k]}
                for name in changes.keys() & getattr(self.rule, "counters", ()):
                    changes[name] += cells[site][name] - then[site][name]
                cells[site] = cells[site] | changes
            for site, (_, other, needs_vacancy) in orders.items():
                if other is None or cells[site] == cells[other]:
                    continue
                if not (needs_vacancy and cells[other]["state"]):
                    for row in (cells, self.agent_at):
                        row[site], row[other] = row[other], row[site]
                    self.moves.append((time, site))
            self.history.append((time, list(cells)))
