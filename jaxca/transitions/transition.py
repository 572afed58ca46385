"""A rule made ready for a space and an event process: probed and, where it helps, tabulated."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca import cells, parameters
from jaxca._support import caching, checks, faults
from jaxca._support.clock import Clock
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells, Tree
from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.parameters import Forcing, PerSite, Series
from jaxca.rules import RateRule, Rule
from jaxca.schedules.acceptance import Acceptance
from jaxca.schedules.attributes import Attribute
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import Draw, EventProcess, StepKeys
from jaxca.schedules.random_sequential import FunctionOfTime
from jaxca.spaces import Neighbors, Space, WellMixed
from jaxca.transitions.channels import Conversion, LocalTransitions
from jaxca.transitions.destinations import Exchange, Interaction, Vacancies
from jaxca.transitions.double_parameters import DoubleParameters
from jaxca.transitions.drawing import BLANK_KEY
from jaxca.transitions.pairs import Partners, Rewrite, RewriteOrExchange
from jaxca.transitions.probing import RuleInfo, probe
from jaxca.transitions.queries import Answers, table_index, table_size
from jaxca.transitions.scoring import Scorer, ScoreTerm
from jaxca.transitions.timed_states import StateTiming
from jaxca_kernels import sampling, wide
from jaxca_kernels.executors import read
from jaxca_kernels.threefry import subkey
from jaxca_kernels.wide import Wide

# A faulty site gets this rate, so that it is the next to act and its fault comes to light.
AT_ONCE = np.float32(1e25)
# The label of the subkeys of the noise streams from which a rule's own draws come: "rng" in ASCII.
_OWN_DRAWS = 0x726E67


class Event(NamedTuple):
    """What an event brings to the rule. What the rule has no use for is None."""

    site: Array
    instant: Wide | None = None
    #: Random words: for the outcome, for where a move leads, and for accepting the event.
    word: Array | None = None
    spare: Array | None = None
    acceptance_draw: Array | None = None
    #: The key of the rule's own draws.
    key: Wide | None = None
    #: Where states have waiting times: whether this is a firing of the agent's clock.
    fired: Array | None = None


class Decision(NamedTuple):
    """What an event means to do. `writing.settle` turns it into writes."""

    #: What the site's own cell becomes, before any interaction.
    cell: Cells
    #: False if the acceptance draw shut the event out.
    acted: Array | bool = True
    #: The second site to write, or -1, and what happens between the two.
    partner: Array | None = None
    interaction: Interaction | None = None
    score_term: ScoreTerm | None = None
    #: One of `faults`, or 0. With a fault it changes nothing. None unless the rule `can_fault`.
    fault: Array | None = None

    def alone_unless(self, allowed: Array) -> "Decision":
        """The decision with no partner, except where one is allowed."""
        if self.partner is None:
            return self
        return self._replace(partner=jnp.where(allowed, self.partner, -1))

    def changes(self, cell: Cells) -> Array:
        """Whether it is more than a decision to stay as `cell`."""
        differs = cells.differ(cell, self.cell)
        return differs if self.partner is None else differs | (self.partner >= 0)


class Transition(eqx.Module):
    rule: Rule
    #: All the digits of its parameters, if it has 64-bit fields.
    double_parameters: DoubleParameters | None
    space: Space
    #: A cell in state 0 with the default of each field, in the types that are stored.
    blank: Cells
    rule_info: RuleInfo = eqx.field(static=True)
    conversion: Conversion = eqx.field(static=True)
    #: The most that a site's rates may add up to, and the rate that they are thinned from.
    bound: ArrayLike | None
    thinned_from: ArrayLike | None
    acceptance: Acceptance | None
    #: None unless the schedule gives some states a waiting time.
    timing: StateTiming | None = eqx.field(static=True)
    #: What the schedule reads from cells, for its order, its rates or its conflicts.
    attributes: tuple[Attribute, ...]
    #: Their digests, so that no code compiled for a transition outlives a change in one of them.
    attribute_fingerprints: tuple[Fingerprint, ...] = eqx.field(static=True)
    #: A stochastic rule's thresholds for each row of its table.
    thresholds: list[Array] | None
    scorer: Scorer | None
    #: False only if it is proved that no event has a fault. The engines then keep track of none.
    can_fault: bool = eqx.field(static=True)

    def __init__(
        self,
        model: Model,
        process: EventProcess,
        clock: Callable[[], Clock],
        scorer: Scorer | None = None,
    ) -> None:
        def flat(values: Array | np.ndarray) -> PerSite:
            return PerSite(model.space.per_site("A per-site parameter", values))

        rule = model.rule.unlabelled()
        rule = parameters.substitute(rule, Series, lambda series: Forcing(series, clock()))
        rule = parameters.substitute(rule, PerSite, lambda parameter: flat(parameter.values))
        has_doubles = cells.has_doubles(model.blank)
        self.double_parameters = DoubleParameters.of(rule) if has_doubles else None
        self.conversion, self.thinned_from, self.acceptance = process.opportunity
        timed = process.timed_states
        self.timing = StateTiming.of(timed, model.rule) if timed else None
        self.bound = model.rule.bound_on(model.space) if isinstance(model.rule, RateRule) else None
        self.rule, self.acceptance, self.bound, self.blank = jax.tree.map(
            as_32_bits, (rule, self.acceptance, self.bound, model.blank)
        )
        self.attributes = tuple(parameters.find(process, Attribute))
        self.attribute_fingerprints = tuple(
            attribute.fingerprint(model.blank) for attribute in self.attributes
        )
        self.space = model.space.numbered()
        self.rule_info = probe(self.rule, self.space, self.blank)
        self.can_fault = True
        unsafe_attributes = any(
            attribute.may_fault(self.blank, self.rule.states) for attribute in self.attributes
        )
        if unsafe_attributes:
            # Only `decide` reports such a fault, and a rule that has a table may never go there.
            self.rule_info = self.rule_info._replace(queries=None)
        self.thresholds = self.scorer = None
        chooses = self.rule_info.stochastic or self.conversion == "thinned"
        if chooses and self.rule_info.queries is not None and self.timing is None:
            self.thresholds = cast(list[Array], self.table())
        if scorer is not None and scorer.shared and self.thresholds is not None:
            scorer = dataclasses.replace(scorer, table=self._table_of_gradients(scorer))
        if scorer is not None and self.conversion == "forced":
            scorer = dataclasses.replace(scorer, waits=True)
        self.scorer = scorer
        # A clock's rate and the end of a series are checked only as the run reaches them.
        unsafe_timing = self.acceptance is not None or bool(self.forcings)
        self.can_fault = unsafe_attributes or unsafe_timing or not self._rule_is_safe()

    def _rule_is_safe(self) -> bool:
        """Whether every outcome is a possible cell, and every weight a possible one."""
        if not self.rule_info.outcomes_are_possible:
            return False
        if not self.rule_info.stochastic and self.thinned_from is None:
            return True
        if self.thresholds is None or checks.is_traced(self.thresholds):
            return False
        return bool(np.all(np.asarray(self.thresholds[0]) <= sampling.CERTAIN))

    @property
    def parts(self) -> tuple["Transition", ...]:
        """This one, or one for each of a model's stages."""
        return (self,)

    @property
    def forcings(self) -> list[Forcing | FunctionOfTime]:
        """All that depends on the time."""
        over_time = self.acceptance and self.acceptance.over_time
        return [*parameters.find(self.rule, Forcing), *([over_time] if over_time else [])]

    @property
    def uses_noise(self) -> bool:
        # Once a change is settled on, a bare two-state site has only one way to go.
        one_way = self.rule.states == 2 and not self.rule.fields and not self.rule_info.moves
        settled = one_way and self.conversion != "exponential" and not self.rule.uses_rng
        if self.timing is not None and not isinstance(self.rule, RateRule):
            # A clock gives an opportunity, at which the site may stay as it is.
            settled = False
        return self.rule_info.stochastic and not settled

    def check_changes_are_known(self, what: str, instead: str) -> None:
        """For what rests on the probability that a site changes."""
        if self._changes_are_unknown:
            raise NotSupportedError(
                f"{what} rests on each site's probability of a change, which is not known for "
                f"{self.rule.describe()}: it depends on the rule's own random draws. {instead}"
            )

    @property
    def _changes_are_unknown(self) -> bool:
        return not self.rule.changes_are_known

    @property
    def needs_ticks(self) -> bool:
        return any(forcing.within_steps for forcing in self.forcings)

    @caching.jit
    def table(self) -> Cells | list[Array]:
        """The next state, or the thresholds, for every combination of answers to its queries."""

        def row(view: Answers) -> Cells | list[Array]:
            local_transitions = self.local_transitions(view.cell, view, None)
            return (
                local_transitions.channels[0].cell
                if local_transitions.certain
                else local_transitions.thresholds(self.conversion)
            )

        return self._each_row(row)

    def live_rows(self) -> Array:
        """For each row of the table, whether a site there could change."""
        return self._each_row(lambda view: self.could_change(view.cell, view, None, True))

    def make_events(
        self, step_keys: StepKeys, sites: Array, draw: Draw, ticks: Callable[[], Wide]
    ) -> Event:
        """For events at these sites, with their random words and their ticks into the step."""
        noise, random = step_keys.keys.noise, self.uses_noise
        return self.at_moment(
            sites, step_keys.step, ticks() if self.needs_ticks else None
        )._replace(
            word=draw(noise[0]) if random else None,
            spare=draw(noise[1]) if random and self.rule_info.moves else None,
            acceptance_draw=draw(subkey(step_keys.keys.order[0], 1, 0))
            if self.acceptance or self.conversion == "thinned"
            else None,
            key=tuple(draw(subkey(stream, _OWN_DRAWS, 0)) for stream in noise)
            if self.rule.uses_rng
            else None,
        )

    def sweep_events(self, process: BlockSequential, step_keys: StepKeys) -> Event:
        """One realization's event for each site, in a step in which each acts at most once."""
        sites = jnp.arange(process.size, dtype=jnp.int32)
        draw = step_keys.words(process.size)
        return self.make_events(step_keys, sites, draw, lambda: process.ticks_by_site(step_keys))

    def at_moment(self, sites: Array, step: Array, ticks: Wide | None = None) -> Event:
        """For looking at sites without acting, by default just after a step begins."""
        words = (step, *(ticks or (0, 1)))
        instant = tuple(
            jnp.broadcast_to(jnp.asarray(w).astype(jnp.uint32), sites.shape) for w in words
        )
        return Event(sites, instant if self.forcings else None)

    def any_event(self, site: Array) -> Event:
        """For tracing the rule, to learn the form of its outcomes."""
        return self.at_moment(site, site)._replace(key=BLANK_KEY)

    def idle_decision(self) -> Decision:
        """One that does nothing, with the types of those that wait in a delay queue."""
        idle = Decision(self.blank, acted=jnp.asarray(False))
        if not self.rule_info.moves:
            return idle
        never, rewrite = jnp.asarray(False), Rewrite(self.blank, self.blank, self.blank)
        interaction = self._interaction(never, rewrite, Exchange(never))
        return idle._replace(partner=jnp.int32(-1), interaction=interaction)

    def decide(
        self,
        cell: Cells,
        neighbors: Neighbors,
        event: Event,
        vacancies: Vacancies | None = None,
    ) -> Decision:
        # The direct method has settled on a change before it looks for the vacancy.
        has_vacancy = vacancies is None or self.conversion == "forced" or vacancies.number > 0
        meeting = self._with_partner_drawn(neighbors, event)
        seen = neighbors if meeting is None else meeting
        local_transitions = self.local_transitions(cell, seen, event, has_vacancy)
        if self.timing is not None:
            self.timing.restrict(local_transitions, cell, event.fired)
        decision = Decision(local_transitions.channels[0].cell)
        fault = jnp.int32(0)
        if not local_transitions.certain:
            chosen, fault = self.choose(local_transitions, cell, neighbors, event)
            if self.rule_info.moves:
                partner, interaction = self._move(local_transitions, chosen, event, vacancies)
                decision = decision._replace(partner=partner, interaction=interaction)
            if self.scorer is not None and self.scorer.blank is not None:
                mark = self._mark(cell, neighbors, event, has_vacancy, chosen, decision.partner)
                if choices := self._scored_choices:
                    # XLA would read the neighbours twice, for the mark and for the new cell.
                    mark = lax.optimization_barrier(mark)
                    chosen = lax.rem(mark - 1, jnp.asarray(choices, mark.dtype))
                decision = decision._replace(score_term=self.scorer.score_term(mark, event.site))
            decision = decision._replace(cell=local_transitions.cell_of(chosen))
        if self.acceptance is not None:
            decision, fault = self._accepted(decision, fault, cell, event)
        for forcing in parameters.find((self.rule, self.acceptance), Forcing):
            assert event.instant is not None
            fault = jnp.where(
                wide.less(tuple(forcing.end), event.instant), faults.SERIES_ENDED, fault
            )

        for attribute in self.attributes:
            wrong = attribute.evaluated(cell, self.rule.states).fault
            if wrong is not None:
                # A vacancy has no attributes to speak of.
                counts = cells.state_of(cell) != 0 if self.rule_info.has_vacancies else True
                fault = jnp.where((wrong < 0) & counts, faults.BAD_ATTRIBUTE, fault)

        if self.can_fault:
            decision = _unless_faulty(decision, fault, cell)
        return decision._replace(
            cell=cells.as_type(decision.cell, cells.state_of(self.blank).dtype)
        )

    def partner_met(self, neighbors: Neighbors, event: Event) -> Array | None:
        """The site, or -1, that is drawn for a pair event before the rule is asked, if one is."""
        seen = self._with_partner_drawn(neighbors, event)
        if seen is None or not self.rule_info.pairs:
            return None
        return seen._partners().fold(lambda _, other, around: around._index(), jnp.int32(-1))

    def choose(
        self, local_transitions: LocalTransitions, cell: Cells, neighbors: Neighbors, event: Event
    ) -> tuple[Array, Array]:
        """The number of the choice that the noise picks, and any fault."""
        limits = self._limits(local_transitions, cell, neighbors)
        fault = jnp.where(limits[0] > sampling.CERTAIN, limits[0].astype(jnp.int32), 0)
        return self._choose(limits, event), fault

    def waiting(
        self, cell: Cells, neighbors: Neighbors, event: Event, exposure: Array
    ) -> ScoreTerm:
        """The direct method's score term for a wait in which this site did not change."""
        assert self.scorer is not None
        if self._acts_at_rate_one:
            nothing = jnp.zeros(self.scorer.width + len(self.scorer.per_site), jnp.float32)
            return self.scorer.score_term(nothing, event.site, 0.0)
        last = len(self.local_transitions(cell, neighbors, event).channels)
        mark = self._mark(cell, neighbors, event, True, jnp.int32(last), None)
        return self.scorer.score_term(mark, event.site, -exposure).only_if(exposure > 0)

    def could_change(
        self, cell: Cells, neighbors: Neighbors, event: Event | None, has_vacancy: Array | bool
    ) -> Array:
        self.check_changes_are_known("Absorption", "Use stop_when.")
        local_transitions = self.local_transitions(cell, neighbors, event, has_vacancy)
        if self.timing is not None:
            self.timing.drop_endless(local_transitions, cell)
        can_act = (
            self.acceptance is None
            or self.acceptance.by is None
            or self.acceptance.by.of(cell) != 0
        )
        return ((local_transitions.total > 0) | (local_transitions.fault < 0)) & can_act

    def change_chance(
        self, cell: Cells, neighbors: Neighbors, event: Event, has_vacancy: Array | bool
    ) -> Array:
        self.check_changes_are_known("Activity", "Observe changes, which counts them.")
        return self.local_transitions(cell, neighbors, event, has_vacancy).change_chance()

    def change_rate(self, cell: Cells, neighbors: Neighbors, event: Event) -> Array:
        if self._acts_at_rate_one:
            return jnp.float32(1 if self.timing is None else ~self.timing.is_timed(cell))
        local_transitions = self.local_transitions(cell, neighbors, event)
        if self.timing is not None:
            self.timing.restrict(local_transitions, cell, None)
        rate = jnp.minimum(local_transitions.total, 2.0**31)
        if self.scorer is not None and self.scorer.blank is not None:
            # A site that a parameter would wake gets idle events, whose score term brings that out.
            mark = self._mark(cell, neighbors, event, True, jnp.int32(0), None)
            rate = jnp.where((rate == 0) & self.scorer.at_limit(mark), 1, rate)
        return jnp.where(local_transitions.fault < 0, AT_ONCE, rate)

    def local_transitions(
        self,
        cell: Cells,
        neighbors: Neighbors,
        event: Event | None,
        has_vacancy: Array | bool = True,
    ) -> LocalTransitions:
        key = None if event is None else event.key
        return self._transitions_of(self._rule_at(event), cell, neighbors, has_vacancy, key)

    def _transitions_of(
        self,
        rule: Rule,
        cell: Cells,
        neighbors: Neighbors,
        has_vacancy: Array | bool,
        key: Wide | None = None,
    ) -> LocalTransitions:
        return LocalTransitions(
            rule, self.space, cell, neighbors, self.bound, self.thinned_from, has_vacancy, key
        )

    def _with_partner_drawn(self, neighbors: Neighbors, event: Event) -> Neighbors | None:
        if event.spare is not None and self._draws_partner_first and self._can_draw_partner_first:
            return neighbors._meeting(event.spare)
        return None

    @property
    def _draws_partner_first(self) -> bool:
        """Whether trying every neighbour would cost much, and no table could make up for it."""
        return isinstance(self.space, WellMixed) or (
            self.rule_info.pairs and bool(self.rule.fields)
        )

    @property
    def _can_draw_partner_first(self) -> bool:
        """Whether each outcome's probability is the mean of those with each partner alone."""
        if self.conversion == "exponential":
            return not isinstance(self.rule, RateRule)
        return self.conversion == "thinned"

    @property
    def _acts_at_rate_one(self) -> bool:
        """Whether the direct method must give a site all its opportunities, idle ones too."""
        return self._changes_are_unknown and not isinstance(self.rule, RateRule)

    def _move(
        self,
        local_transitions: LocalTransitions,
        chosen: Array,
        event: Event,
        vacancies: Vacancies | None,
    ) -> tuple[Array, Interaction]:
        """The partner of the chosen channel, which is -1 if it has none, and their interaction."""
        partner, rewrite = jnp.int32(-1), None
        needs_vacancy = is_rewrite = jnp.asarray(False)
        for index, (_, _, ways) in enumerate(local_transitions.channels):
            if isinstance(ways, Partners):
                site, found = ways.pick_with_rewrite(event.spare)
                partner = jnp.where(chosen == index, site, partner)
                rewrite = found if rewrite is None else cells.where(chosen == index, found, rewrite)
                is_rewrite |= chosen == index
            elif ways is not None:
                partner = jnp.where(chosen == index, ways.pick(event.spare, vacancies), partner)
                needs_vacancy |= (chosen == index) & ways.move.needs_vacancy
        if rewrite is None:
            return partner, Exchange(needs_vacancy)
        stored = Rewrite(*(cells.as_type(c, cells.state_of(self.blank).dtype) for c in rewrite))
        return partner, self._interaction(is_rewrite, stored, Exchange(needs_vacancy))

    def _interaction(self, is_rewrite: Array, rewrite: Rewrite, exchange: Exchange) -> Interaction:
        """In the smallest form that holds all the rule's interactions."""
        if self.rule_info.pairs and self.rule_info.exchanges:
            return RewriteOrExchange(is_rewrite, rewrite, exchange)
        return rewrite if self.rule_info.pairs else exchange

    @property
    def _scored_choices(self) -> int | None:
        """The choices in each row of the scorer's table, if it has one."""
        queries = self.rule_info.queries
        if self.scorer is None or self.scorer.table is None or queries is None:
            return None
        return (len(self.scorer.table) - 1) // table_size(queries)

    def _mark(
        self,
        cell: Cells,
        neighbors: Neighbors,
        event: Event,
        has_vacancy: Array | bool,
        chosen: Array,
        partner: Array | None,
    ) -> Array:
        scorer, queries = self.scorer, self.rule_info.queries
        assert scorer is not None
        if (choices := self._scored_choices) and queries is not None:
            return 1 + table_index(queries, cells.state_of(cell), neighbors) * choices + chosen

        def weights(rule: Rule) -> Array:
            local_transitions = self._transitions_of(rule, cell, neighbors, has_vacancy, event.key)
            if self.timing is not None:
                self.timing.restrict(local_transitions, cell, event.fired)
            found = local_transitions.weights(self.conversion)
            for index, (_, _, ways) in enumerate(local_transitions.channels):
                if partner is not None and ways is not None and callable(ways.move.chance):
                    sites, shares = ways.shares(self.space.max_degree)
                    share = jnp.sum(shares * (sites == partner))
                    found = found.at[index].multiply(jnp.where(chosen == index, share, 1))
            return found

        return scorer.gradients(self._rule_at(event), weights)[chosen]

    @caching.jit
    def _table_of_gradients(self, scorer: Scorer) -> Array:
        def row(view: Answers) -> Array:
            def weights(rule: Rule) -> Array:
                return self._transitions_of(rule, view.cell, view, True).weights(self.conversion)

            return scorer.gradients(self.rule, weights)

        return jnp.pad(self._each_row(row).reshape(-1, scorer.width), [(1, 0), (0, 0)])

    def _each_row(self, function: Callable[[Answers], Tree]) -> Tree:
        queries = self.rule_info.queries
        assert queries is not None

        def row(answers: list[Array]) -> Tree:
            replies = dict(zip(queries, answers, strict=True))
            return function(Answers(self.space, self.rule.states, replies.__getitem__))

        grids = np.indices([query.answers for query in queries], np.int32)
        return jax.vmap(row)([grid.reshape(-1) for grid in grids])

    def _rule_at(self, event: Event | None) -> Rule:
        if event is None:
            return self.rule
        rule = parameters.substitute(self.rule, PerSite, lambda p: read(p.values, event.site))
        if (instant := event.instant) is not None:
            rule = parameters.substitute(rule, Forcing, lambda forcing: forcing.at(instant))
        if self.double_parameters is None:
            return rule
        return self.double_parameters.put_into(rule, event.site)

    def _choose(self, limits: list[Array], event: Event) -> Array:
        word = jnp.uint32(0) if event.word is None else event.word
        if self.conversion != "thinned":
            return sampling.choose(limits, word)
        # Whether a site acts is a matter of order, as under Gillespie's method, and not of noise.
        assert event.acceptance_draw is not None
        return jnp.where(
            event.acceptance_draw >> 1 < limits[-1],
            sampling.choose(limits[:-1], word),
            len(limits) - 1,
        )

    def _limits(
        self, local_transitions: LocalTransitions, cell: Cells, neighbors: Neighbors
    ) -> list[Array]:
        if self.thresholds is None or self.rule_info.queries is None:
            return local_transitions.thresholds(self.conversion)
        row = table_index(self.rule_info.queries, cells.state_of(cell), neighbors)
        return [read(column, row) for column in self.thresholds]

    def _accepted(
        self, decision: Decision, fault: Array, cell: Cells, event: Event
    ) -> tuple[Decision, Array]:
        assert self.acceptance is not None and event.acceptance_draw is not None
        share = self.acceptance.share(cell, event.instant)
        limits = sampling.thresholds([share, jnp.maximum(1 - share, 0)])
        passes = sampling.choose(limits, event.acceptance_draw) == 0
        possible = (share >= 0) & (share <= 1 + 1e-6)
        fault = jnp.where(possible, jnp.where(passes, fault, 0), faults.BAD_CLOCK_RATE)
        accepted = decision.alone_unless(passes)._replace(
            cell=cells.where(passes, decision.cell, cell),
            acted=passes | ~possible,
            score_term=decision.score_term and decision.score_term.only_if(passes),
        )
        return accepted, fault


def is_too_fast(total: Array) -> Array:
    """Whether the sum of the sites' `change_rate` gives more events than a step can count."""
    return (total >= 2**30) & (total < AT_ONCE)


def _unless_faulty(decision: Decision, fault: Array, cell: Cells) -> Decision:
    """The decision with its fault, and if it has one, as a decision to stay as `cell`."""
    # A channel gives an impossible outcome as the code of its fault, in place of the state.
    fault = jnp.where(fault < 0, fault, jnp.minimum(cells.state_of(decision.cell), 0))
    return decision.alone_unless(fault == 0)._replace(
        cell=cells.where(fault == 0, decision.cell, cell), fault=fault.astype(jnp.int8)
    )


def as_32_bits(leaf: ArrayLike) -> ArrayLike:
    # One precision whether or not 64-bit mode is on, so that the mode does not change a run.
    if not eqx.is_array(leaf) and not isinstance(leaf, float):
        return leaf
    kind = getattr(leaf, "dtype", np.dtype(float))
    if jnp.issubdtype(kind, jnp.floating):
        return jnp.asarray(leaf, jnp.float32)
    if kind.itemsize < 8:
        return jnp.asarray(leaf)
    if not checks.is_traced(leaf) and np.any(np.asarray(leaf) != np.asarray(leaf).astype(np.int32)):
        raise NotSupportedError(
            f"A rule's whole numbers have 32 bits, too few for {np.max(np.abs(leaf))}."
        )
    return jnp.asarray(leaf, jnp.int32)
