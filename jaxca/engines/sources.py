"""Who acts next, one turn at a time, for one run. A turn is the sites that act together."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells, faults
from jaxca.engines.transition import AT_ONCE
from jaxca.engines.writing import Change
from jaxca.schedules.calendar import Calendar
from jaxca.schedules.timetables import Cue, Draws, Race, Sweep, overridden
from jaxca.spaces.base import Readers
from jaxca_kernels import instants, sampling, trees, wide
from jaxca_kernels.threefry import WORD_ROUNDS, subkey, threefry, words_at
from jaxca_kernels.wide import Wide

#: The name of the vmapped axis of runs.
RUNS = "runs"

#: Gives the current total rate of each of some sites.
Rates = Callable[[Array], Array]


class Turn(NamedTuple):
    #: `instants.NEVER` if no turn is left.
    instant: Wide
    sites: Array
    active: Array
    #: Each lane's random words are those at `indices` of the steps `counters`.
    counters: Array
    indices: Array

    def draw(self, key: Array) -> Array:
        return words_at(key, self.counters, self.indices)


class Progress(NamedTuple):
    """What has just happened: the turn was taken, an earlier one landed, or nothing did."""

    turn: Turn
    taken: Array
    happened: Array
    now: Wide
    sites: Array
    change: Change


class Source(eqx.Module):
    """Its state is a dict, of which the entry "kept" lasts from step to step."""

    @property
    def width(self) -> int:
        """The most sites in a turn."""
        return 1

    def start(self, cue: Cue, rates: Rates) -> tuple[Any, Any]:
        """What is kept at time 0, and any fault."""
        return None, 0

    @abstractmethod
    def open(self, kept: Any, cue: Cue, rates: Rates) -> dict[str, Any]: ...

    @abstractmethod
    def peek(self, state: dict[str, Any], cue: Cue) -> Turn: ...

    @abstractmethod
    def follow(
        self, state: dict[str, Any], cue: Cue, progress: Progress, touched: Array, rates: Rates
    ) -> tuple[dict[str, Any], Any]:
        """The state after the progress, and any fault. The cells `touched` may look different."""


class SweepTurns(Source):
    timetable: Sweep
    largest_block: int = eqx.field(static=True)
    follows_agents: bool = eqx.field(static=True)

    def __init__(self, timetable: Sweep, moves: bool) -> None:
        self.timetable, self.follows_agents = timetable, moves and timetable.by_agent
        if timetable.alone or timetable.blocks is None or overridden(timetable):
            self.largest_block = 1 if timetable.alone else timetable.size
        else:
            self.largest_block = int(np.bincount(timetable.blocks).max())

    @property
    def width(self) -> int:
        return self.largest_block

    def open(self, kept: Any, cue: Cue, rates: Rates) -> dict[str, Any]:
        state = {"agenda": self.timetable.agenda(cue), "acting": self.timetable.acting(cue)}
        if self.follows_agents:
            # An agent is known by the site where it began the sweep.
            sites = jnp.arange(self.timetable.size, dtype=jnp.int32)
            state |= {"site_of": sites, "agent_at": sites}
        return state | {"kept": None, "done": jnp.int32(0)}

    def peek(self, state: dict[str, Any], cue: Cue) -> Turn:
        (order, ticks), done = state["agenda"], state["done"]
        places = done + jnp.arange(self.width, dtype=jnp.int32)
        agents, tick = order[places], ticks[done]
        instant = _if_any(done < len(order), cue, (tick, jnp.uint32(0)))
        sites = state["site_of"][agents] if self.follows_agents else agents
        active = (places < tick.astype(jnp.int32)) & state["acting"][agents]
        return Turn(instant, sites, active, cue.step, agents)

    def follow(
        self, state: dict[str, Any], cue: Cue, progress: Progress, touched: Array, rates: Rates
    ) -> tuple[dict[str, Any], Any]:
        done = jnp.where(progress.taken, progress.turn.instant[1].astype(jnp.int32), state["done"])
        state = state | {"done": done}
        if self.follows_agents:
            ends = jnp.stack([progress.sites, progress.change.partner])
            agents, moved = state["agent_at"][ends], progress.change.moved[None]
            state["agent_at"] = cells.write(state["agent_at"], ends[::-1], agents, moved)
            state["site_of"] = cells.write(state["site_of"], agents, ends[::-1], moved)
        return state, 0


class DrawnTurns(Source):
    timetable: Draws

    def open(self, kept: Any, cue: Cue, rates: Rates) -> dict[str, Any]:
        agenda, count = self.timetable.agenda(cue), self.timetable.count(cue)
        return {"kept": None, "agenda": agenda, "count": count, "done": jnp.int32(0)}

    def peek(self, state: dict[str, Any], cue: Cue) -> Turn:
        done = state["done"]
        instant = _if_any(
            done < state["count"], cue, self.timetable.ticks_of(state["agenda"], done)
        )
        turn = Turn(instant, done[None], jnp.ones(1, bool), cue.step, done[None])
        return turn._replace(sites=self.timetable.sites(cue, turn.draw))

    def follow(
        self, state: dict[str, Any], cue: Cue, progress: Progress, touched: Array, rates: Rates
    ) -> tuple[dict[str, Any], Any]:
        return state | {"done": state["done"] + progress.taken.astype(jnp.int32)}, 0


class CalendarTurns(Source):
    """Keeps each site's number of rings and its next one: (instant, lot for ties, site)."""

    timetable: Calendar

    @property
    def width(self) -> int:
        return 1 if self.timetable.one_at_a_time else self.timetable.size

    def start(self, cue: Cue, rates: Rates) -> tuple[Any, Any]:
        sites = jnp.arange(self.timetable.size, dtype=jnp.int32)
        rings = jnp.zeros_like(sites, jnp.uint32)
        entries, valid = self._next(cue, sites, rings, (jnp.uint32(0),) * 3)
        tree = trees.build(entries, trees.least, instants.NEVER[0])
        return (tree, rings), jnp.where(valid.all(), 0, faults.BAD_WAIT)

    def open(self, kept: Any, cue: Cue, rates: Rates) -> dict[str, Any]:
        return {"kept": kept}

    def peek(self, state: dict[str, Any], cue: Cue) -> Turn:
        tree, rings = state["kept"]
        first = trees.root(tree, trees.least)
        sites, active = first[4:].astype(jnp.int32), jnp.ones(1, bool)
        if not self.timetable.one_at_a_time:
            sites = jnp.arange(self.width, dtype=jnp.int32)
            active = jnp.all(tree[0].reshape(-1, 5)[: self.width, :3] == first[None, :3], axis=1)
        return Turn(tuple(first[:3]), sites, active, rings[sites], sites)

    def follow(
        self, state: dict[str, Any], cue: Cue, progress: Progress, touched: Array, rates: Rates
    ) -> tuple[dict[str, Any], Any]:
        (tree, rings), turn = state["kept"], progress.turn
        rang = turn.active & progress.taken
        entries, valid = self._next(cue, turn.sites, turn.counters + 1, turn.instant)
        tree = trees.update(tree, turn.sites, entries, rang, trees.least)
        rings = cells.write(rings, turn.sites, turn.counters + 1, rang)
        return {"kept": (tree, rings)}, jnp.where(jnp.any(rang & ~valid), faults.BAD_WAIT, 0)

    def _next(self, cue: Cue, sites: Array, rings: Array, since: Wide) -> tuple[Array, Array]:
        def one(site: Array, ring: Array) -> tuple[Array, Array]:
            span, valid = self.timetable.wait(cue.keys.order[0], site, ring)
            lot = (
                words_at(cue.keys.order[2], ring, site)
                if self.timetable.ties == "random"
                else 0 * ring
            )
            instant = instants.later(since, span, self.timetable.length)
            return jnp.stack([*instant, lot, site.astype(jnp.uint32)]), valid

        return jax.vmap(one)(sites, rings)


class RaceTurns(Source):
    """Gillespie's direct method, on a tree of the sites' total rates.

    Waits have no memory, so the draw is made afresh whenever something happens or a step begins.
    """

    timetable: Race
    readers: Readers
    #: Whether every rate can change from one step to the next.
    driven: bool = eqx.field(static=True)

    def start(self, cue: Cue, rates: Rates) -> tuple[Any, Any]:
        return trees.build(
            rates(jnp.arange(self.timetable.size, dtype=jnp.int32)), trees.total, 0
        ), 0

    def open(self, kept: Any, cue: Cue, rates: Rates) -> dict[str, Any]:
        keys = subkey(cue.keys.order[0], np.arange(1 + len(kept) * trees.BITS // 2), 0)
        now = (cue.step.astype(jnp.uint32), jnp.uint32(0), jnp.uint32(0))
        tree = self.start(cue, rates)[0] if self.driven else kept
        return {"kept": tree, "keys": keys, "now": now, "done": jnp.int32(0)}

    def peek(self, state: dict[str, Any], cue: Cue) -> Turn:
        tree, done, length = state["kept"], state["done"], self.timetable.length
        words = jnp.stack(threefry(state["keys"], done, cue.step, WORD_ROUNDS), axis=1)
        total = trees.root(tree, trees.total)
        wait = instants.span_of(sampling.exponential(*words[0]) / total, length)
        instant = wide.select(total > 0, instants.later(state["now"], wait, length), instants.NEVER)
        site = jnp.minimum(trees.weighted_leaf(tree, words[1:]), self.timetable.size - 1)
        return Turn(instant, site[None], jnp.ones(1, bool), cue.step, done[None])

    def exposure(self, state: dict[str, Any], cue: Cue, until: Wide) -> tuple[Array, Array]:
        """A site drawn afresh by its rate, and the total rate times the wait that is now ending.

        On average that one site's slope of its log rate is the slope of the total's.
        """
        tree, length = state["kept"], self.timetable.length
        counter = state["done"].astype(jnp.uint32) | np.uint32(1 << 31)
        words = jnp.stack(threefry(state["keys"][1:], counter, cue.step, WORD_ROUNDS), axis=1)
        site = jnp.minimum(trees.weighted_leaf(tree, words), self.timetable.size - 1)
        # Whole ticks are subtracted as integers, since a wait is far shorter than float32 resolves.
        ticks = (until[1] - state["now"][1]).astype(jnp.float32)
        ticks += (until[2].astype(jnp.float32) - state["now"][2].astype(jnp.float32)) * 2.0**-32
        return site, trees.root(tree, trees.total) * ticks / length[0].astype(jnp.float32)

    def follow(
        self, state: dict[str, Any], cue: Cue, progress: Progress, touched: Array, rates: Rates
    ) -> tuple[dict[str, Any], Any]:
        def refresh(page: Any, tree: trees.Tree) -> trees.Tree:
            sites = jax.vmap(lambda site: self.readers.page(site, page))(touched).reshape(-1)
            return trees.update(tree, sites, rates(sites), progress.happened, trees.total)

        # The same number of pages in every run, or vmap would copy the whole tree for each.
        pages = self.readers.pages(touched)
        if not isinstance(pages, int):
            pages = lax.pmax(jnp.max(pages), RUNS)
        tree = (
            refresh(0, state["kept"])
            if isinstance(pages, int)
            else lax.fori_loop(0, pages, refresh, state["kept"])
        )
        total = trees.root(tree, trees.total)
        too_fast = progress.happened & (total >= 2**30) & (total < AT_ONCE)
        now = wide.select(progress.happened, progress.now, state["now"])
        done = state["done"] + progress.happened.astype(jnp.int32)
        return state | {"kept": tree, "now": now, "done": done}, jnp.where(
            too_fast, faults.TOO_FAST, 0
        )


def _if_any(exists: Array, cue: Cue, ticks: Wide) -> Wide:
    return wide.select(exists, (cue.step.astype(jnp.uint32), *ticks), instants.NEVER)
