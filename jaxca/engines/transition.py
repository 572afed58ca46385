"""A rule made ready to run on a space, under a timetable: probed and, where it helps, tabulated."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells, checks, faults, parameters
from jaxca.clock import Clock
from jaxca.engines.destinations import Vacancies
from jaxca.engines.probing import Traits, probe
from jaxca.engines.prospects import Conversion, Prospects
from jaxca.engines.queries import Answers, table_index, table_size
from jaxca.engines.scoring import Evidence, Scorer
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.parameters import Drive, PerSite, Series
from jaxca.rules import RateRule, Rule
from jaxca.schedules.attributes import Attribute
from jaxca.schedules.timetables import Cue, Draw, Gate, Race, Timetable
from jaxca.spaces import Neighbors, Space
from jaxca_kernels import sampling, wide
from jaxca_kernels.executors import read
from jaxca_kernels.threefry import subkey
from jaxca_kernels.wide import Wide

# A faulty site gets this rate, so that it is the next to act and its fault comes to light.
AT_ONCE = np.float32(1e25)


class Occasion(NamedTuple):
    """What an event brings to the rule. What the rule has no use for is None."""

    site: Array
    instant: Wide | None = None
    #: Random words: for the outcome, for where a move leads, and for a gate or for thinning.
    word: Array | None = None
    spare: Array | None = None
    coin: Array | None = None


class Decision(NamedTuple):
    #: What the site's own cell becomes, before any move.
    cell: Any
    #: False if a gate shut the event out.
    acted: Any = True
    #: The site to exchange with, or -1, and whether it must be vacant.
    partner: Any = None
    needs_vacancy: Any = None
    evidence: Evidence | None = None


class Transition(eqx.Module):
    rule: Rule
    space: Space
    #: A cell in state 0 with the default of each field, in the types that are stored.
    blank: Any
    traits: Traits = eqx.field(static=True)
    conversion: Conversion = eqx.field(static=True)
    #: The most that a site's rates may add up to, and the rate that they are thinned from.
    bound: Any
    thinned_from: Any
    gate: Gate | None
    #: What the schedule reads from cells, for its order, its rates or its conflicts.
    attributes: tuple[Attribute, ...]
    #: A stochastic rule's thresholds for each row of its table.
    thresholds: list[Array] | None
    scorer: Scorer | None

    def __init__(
        self,
        model: Model,
        timetable: Timetable,
        clock: Callable[[], Clock],
        scorer: Scorer | None = None,
    ) -> None:
        def flat(values: Any) -> PerSite:
            return PerSite(model.space.per_site("A per-site parameter", values))

        rule = parameters.substitute(model.rule, Series, lambda series: Drive(series, clock()))
        rule = parameters.substitute(rule, PerSite, lambda parameter: flat(parameter.values))
        self.gate, self.thinned_from = (
            getattr(timetable, n, None) for n in ("gate", "thinned_from")
        )
        thinned = "exponential" if self.thinned_from is None else "thinned"
        self.conversion = "forced" if isinstance(timetable, Race) else thinned  # type: ignore[assignment]
        self.bound = model.rule.bound_on(model.space) if isinstance(model.rule, RateRule) else None
        self.rule, self.gate, self.bound, self.blank = jax.tree.map(
            as_32_bits, (rule, self.gate, self.bound, model.blank)
        )
        self.attributes = tuple(parameters.find(timetable, Attribute))
        self.space = model.space.numbered()
        self.traits = probe(self.rule, self.space, self.blank)
        if any(attribute.may_fault(self.blank, self.rule.states) for attribute in self.attributes):
            # Only `decide` reports such a fault, and a rule that has a table may never go there.
            self.traits = self.traits._replace(queries=None)
        self.thresholds = self.scorer = None
        if (
            self.traits.stochastic or self.conversion == "thinned"
        ) and self.traits.queries is not None:
            self.thresholds = self.table()
        if scorer is not None and scorer.shared and self.thresholds is not None:
            scorer = dataclasses.replace(scorer, table=self._table_of_slopes(scorer))
        self.scorer = scorer

    @property
    def drives(self) -> list[Any]:
        """All that depends on the time."""
        over_time = self.gate and self.gate.over_time
        return parameters.find(self.rule, Drive) + ([over_time] if over_time else [])

    @property
    def uses_noise(self) -> bool:
        # Once a change is settled on, a bare two-state site has only one way to go.
        one_way = self.rule.states == 2 and not self.rule.fields and not self.traits.moves
        return self.traits.stochastic and not (one_way and self.conversion != "exponential")

    @property
    def needs_ticks(self) -> bool:
        return any(drive.within_steps for drive in self.drives)

    @eqx.filter_jit
    def table(self) -> Any:
        """The next state, or the thresholds, for every combination of answers to its queries."""

        def row(view: Answers) -> Any:
            prospects = self.prospects(view.cell, view, None)
            return (
                prospects.options[0].cell
                if prospects.certain
                else prospects.thresholds(self.conversion)
            )

        return self._each_row(row)

    def occasions(self, cue: Cue, sites: Array, draw: Draw, ticks: Callable[[], Wide]) -> Occasion:
        """For events at these sites, with their random words and their ticks into the step."""
        noise, random = cue.keys.noise, self.uses_noise
        return self.at_moment(sites, cue.step, ticks() if self.needs_ticks else None)._replace(
            word=draw(noise[0]) if random else None,
            spare=draw(noise[1]) if random and self.traits.moves else None,
            coin=draw(subkey(cue.keys.order[0], 1, 0))
            if self.gate or self.conversion == "thinned"
            else None,
        )

    def at_moment(self, sites: Array, step: Array, ticks: Wide | None = None) -> Occasion:
        """For looking at sites without acting, by default just after a step begins."""
        words = (step, *(ticks or (0, 1)))
        instant = tuple(
            jnp.broadcast_to(jnp.asarray(w).astype(jnp.uint32), sites.shape) for w in words
        )
        return Occasion(sites, instant if self.drives else None)

    def decide(
        self,
        cell: Any,
        neighbors: Neighbors,
        occasion: Occasion,
        vacancies: Vacancies | None = None,
    ) -> Decision:
        # A race has settled on a change before it looks for the vacancy.
        room = vacancies is None or self.conversion == "forced" or vacancies.number > 0
        prospects = self.prospects(cell, neighbors, occasion, room)
        decision, fault = Decision(prospects.options[0].cell), jnp.int32(0)
        if not prospects.certain:
            chosen, fault = self.choose(prospects, cell, neighbors, occasion)
            decision = Decision(prospects.cell_of(chosen))
            if self.traits.moves:
                decision = decision._replace(**_destination(prospects, chosen, occasion, vacancies))
            if self.scorer is not None and self.scorer.blank is not None:
                mark = self._mark(cell, neighbors, occasion, room, chosen, decision.partner)
                decision = decision._replace(evidence=self.scorer.evidence(mark, occasion.site))
        if self.gate is not None:
            decision, fault = self._gated(decision, fault, cell, occasion)
        for drive in parameters.find((self.rule, self.gate), Drive):
            assert occasion.instant is not None
            fault = jnp.where(
                wide.less(tuple(drive.end), occasion.instant), faults.SERIES_ENDED, fault
            )

        for attribute in self.attributes:
            wrong = attribute.evaluated(cell, self.rule.states).fault
            if wrong is not None:
                # Where agents move, a vacancy has no attributes to speak of.
                counts = cells.state_of(cell) != 0 if self.traits.moves else True
                fault = jnp.where((wrong < 0) & counts, faults.BAD_ATTRIBUTE, fault)

        old, state = cells.state_of(cell), cells.state_of(decision.cell)
        state = jnp.where(old < 0, old, jnp.where(fault < 0, fault, state))
        narrow = state.astype(cells.state_of(self.blank).dtype)
        return decision._replace(cell=cells.with_state(decision.cell, narrow))

    def choose(
        self, prospects: Prospects, cell: Any, neighbors: Neighbors, occasion: Occasion
    ) -> tuple[Array, Array]:
        """The number of the choice that the noise picks, and any fault."""
        limits = self._limits(prospects, cell, neighbors)
        fault = jnp.where(limits[0] > sampling.CERTAIN, limits[0].astype(jnp.int32), 0)
        return self._choose(limits, occasion), fault

    def waiting(
        self, cell: Any, neighbors: Neighbors, occasion: Occasion, exposure: Array
    ) -> Evidence:
        """In a race, the evidence that so much of this site's total rate came to nothing."""
        assert self.scorer is not None
        last = len(self.prospects(cell, neighbors, occasion).options)
        mark = self._mark(cell, neighbors, occasion, True, jnp.int32(last), None)
        return self.scorer.evidence(mark, occasion.site, -exposure).only_if(exposure > 0)

    def next_state(self, cell: Any, neighbors: Neighbors, occasion: Occasion) -> Any:
        return self.decide(cell, neighbors, occasion).cell

    def could_change(self, cell: Any, neighbors: Neighbors, occasion: Occasion, room: Any) -> Array:
        prospects = self.prospects(cell, neighbors, occasion, room)
        can_act = self.gate is None or self.gate.by is None or self.gate.by.of(cell) != 0
        return ((prospects.total > 0) | (prospects.fault < 0)) & can_act

    def change_chance(
        self, cell: Any, neighbors: Neighbors, occasion: Occasion, room: Any
    ) -> Array:
        return self.prospects(cell, neighbors, occasion, room).change_chance()

    def change_rate(self, cell: Any, neighbors: Neighbors, occasion: Occasion) -> Array:
        prospects = self.prospects(cell, neighbors, occasion)
        rate = jnp.minimum(prospects.total, 2.0**31)
        if self.scorer is not None and self.scorer.blank is not None:
            # A site that a parameter would wake gets idle events, whose evidence brings that out.
            mark = self._mark(cell, neighbors, occasion, True, jnp.int32(0), None)
            rate = jnp.where((rate == 0) & self.scorer.at_limit(mark), 1, rate)
        return jnp.where(prospects.fault < 0, AT_ONCE, rate)

    def prospects(
        self, cell: Any, neighbors: Neighbors, occasion: Occasion | None, room: Any = True
    ) -> Prospects:
        return self._prospects_of(self._rule_at(occasion), cell, neighbors, room)

    def _prospects_of(self, rule: Rule, cell: Any, neighbors: Neighbors, room: Any) -> Prospects:
        return Prospects(rule, self.space, cell, neighbors, self.bound, self.thinned_from, room)

    def _mark(
        self,
        cell: Any,
        neighbors: Neighbors,
        occasion: Occasion,
        room: Any,
        chosen: Array,
        partner: Any,
    ) -> Array:
        scorer, queries = self.scorer, self.traits.queries
        assert scorer is not None
        if scorer.table is not None and queries is not None:
            choices = len(scorer.table) // table_size(queries)
            return 1 + table_index(queries, cell, neighbors) * choices + chosen

        def weights(rule: Rule) -> Array:
            prospects = self._prospects_of(rule, cell, neighbors, room)
            found = prospects.weights(self.conversion)
            for index, (_, _, ways) in enumerate(prospects.options):
                if partner is not None and ways is not None and callable(ways.move.chance):
                    sites, shares = ways.shares(self.space.max_degree)
                    share = jnp.sum(shares * (sites == partner))
                    found = found.at[index].multiply(jnp.where(chosen == index, share, 1))
            return found

        return scorer.slopes(self._rule_at(occasion), weights)[chosen]

    @eqx.filter_jit
    def _table_of_slopes(self, scorer: Scorer) -> Array:
        def row(view: Answers) -> Array:
            def weights(rule: Rule) -> Array:
                return self._prospects_of(rule, view.cell, view, True).weights(self.conversion)

            return scorer.slopes(self.rule, weights)

        return jnp.pad(self._each_row(row).reshape(-1, scorer.width), [(1, 0), (0, 0)])

    def _each_row(self, function: Callable[[Answers], Any]) -> Any:
        queries = self.traits.queries
        assert queries is not None

        def row(answers: list[Array]) -> Any:
            replies = dict(zip(queries, answers, strict=True))
            return function(Answers(self.space, self.rule.states, replies.__getitem__))

        grids = np.indices([query.answers for query in queries], np.int32)
        return jax.vmap(row)([grid.reshape(-1) for grid in grids])

    def _rule_at(self, occasion: Occasion | None) -> Rule:
        if occasion is None:
            return self.rule
        rule = parameters.substitute(self.rule, PerSite, lambda p: read(p.values, occasion.site))
        return parameters.substitute(rule, Drive, lambda drive: drive.at(occasion.instant))

    def _choose(self, limits: list[Array], occasion: Occasion) -> Array:
        word = jnp.uint32(0) if occasion.word is None else occasion.word
        if self.conversion != "thinned":
            return sampling.choose(limits, word)
        # Whether a site acts is a matter of order, as under Gillespie's method, and not of noise.
        assert occasion.coin is not None
        return jnp.where(
            occasion.coin >> 1 < limits[-1], sampling.choose(limits[:-1], word), len(limits) - 1
        )

    def _limits(self, prospects: Prospects, cell: Any, neighbors: Neighbors) -> list[Array]:
        if self.thresholds is None or self.traits.queries is None:
            return prospects.thresholds(self.conversion)
        row = table_index(self.traits.queries, cell, neighbors)
        return [read(column, row) for column in self.thresholds]

    def _gated(
        self, decision: Decision, fault: Array, cell: Any, occasion: Occasion
    ) -> tuple[Decision, Array]:
        assert self.gate is not None and occasion.coin is not None
        share = self.gate.share(cell, occasion.instant)
        limits = sampling.thresholds([share, jnp.maximum(1 - share, 0)])
        passes, possible = (
            sampling.choose(limits, occasion.coin) == 0,
            (share >= 0) & (share <= 1 + 1e-6),
        )
        partner = None if decision.partner is None else jnp.where(passes, decision.partner, -1)
        own = cells.where(passes, decision.cell, cell)
        fault = jnp.where(possible, jnp.where(passes, fault, 0), faults.BAD_CLOCK_RATE)
        evidence = decision.evidence and decision.evidence.only_if(passes)
        return Decision(own, passes | ~possible, partner, decision.needs_vacancy, evidence), fault


def _destination(
    prospects: Prospects, chosen: Array, occasion: Occasion, vacancies: Vacancies | None
) -> dict[str, Any]:
    partner, needs_vacancy = jnp.int32(-1), jnp.asarray(False)
    for index, (_, _, ways) in enumerate(prospects.options):
        if ways is not None:
            partner = jnp.where(chosen == index, ways.pick(occasion.spare, vacancies), partner)
            needs_vacancy |= (chosen == index) & ways.move.needs_vacancy
    return {"partner": partner, "needs_vacancy": needs_vacancy}


def as_32_bits(leaf: Any) -> Any:
    # One precision whether or not 64-bit mode is on, so that the mode does not change a run.
    if not eqx.is_array(leaf) and not isinstance(leaf, float):
        return leaf
    kind = leaf.dtype if eqx.is_array(leaf) else np.dtype(float)
    if jnp.issubdtype(kind, jnp.floating):
        return jnp.asarray(leaf, jnp.float32)
    if kind.itemsize < 8:
        return jnp.asarray(leaf)
    if not checks.is_traced(leaf) and np.any(np.asarray(leaf) != np.asarray(leaf).astype(np.int32)):
        raise InputError(
            f"A rule's whole numbers have 32 bits, too few for {np.max(np.abs(leaf))}."
        )
    return jnp.asarray(leaf, jnp.int32)
