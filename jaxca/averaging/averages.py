"""What a rule does in each case, from the same channels as the engines sample."""

from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxca._support import caching, doubles
from jaxca.averaging.neighborhoods import Neighborhoods, SiteCases
from jaxca.rules import Rule
from jaxca.spaces import Space
from jaxca.transitions import outcomes
from jaxca.transitions.channels import LocalTransitions
from jaxca.transitions.outcomes import ANY_VACANCY, Outcomes
from jaxca.transitions.probing import RuleInfo
from jaxca.transitions.transition import as_32_bits


class ListedChanges(NamedTuple):
    """Arrays with the axes (case, outcome)."""

    #: A rate, or the probability in one update.
    weight: Array
    #: The state of the site afterwards.
    own: Array
    #: Whether there is a second site, which is a neighbour or a vacancy anywhere.
    with_neighbor: Array
    with_vacancy: Array
    #: The state of that site before and afterwards.
    other_before: Array
    other_after: Array
    #: The weight of all entries into each state, along (case, state). A move alone is no entry.
    entries: Array
    #: One of `faults`, or 0, along the first axis alone.
    fault: Array


class DegreeRange(NamedTuple):
    """All that `LocalTransitions` asks of a space. A graph's links can thus be left out."""

    max_degree: int
    regular: bool


class ChangeTable(eqx.Module):
    """Gives the changes of one rule, with any values of its parameters. It needs 64-bit mode."""

    neighborhoods: Neighborhoods
    degree_range: DegreeRange = eqx.field(static=True)
    rule_info: RuleInfo = eqx.field(static=True)
    #: Whether the weights are the probabilities in one update, and not rates.
    per_update: bool = eqx.field(static=True)
    #: Whether they are linear in the counts, so that no rounding can tip a decision.
    linear: bool = eqx.field(static=True)

    def changes(self, rule: Rule, has_vacancy: Array | bool = True) -> ListedChanges:
        found, held = self._outcomes(rule, has_vacancy)
        weight = (found.chance if self.per_update else found.rate).astype(float)
        before = jnp.take_along_axis(held, jnp.maximum(found.partner, 0), 1)
        with_neighbor, with_vacancy = found.partner >= 0, found.partner == ANY_VACANCY
        before = jnp.where(with_neighbor, before, 0)
        own, after = jnp.where(with_neighbor | with_vacancy, before, found.cell), found.cell

        def entering(old: Array, new: Array, counts: Array | bool) -> Array:
            return by_state(jnp.where(counts & (new != old), weight, 0), new, rule.states)

        agent, entries = found.cell, jnp.zeros(())
        if found.pairs is not None:
            is_pair = found.pairs.is_pair
            own, agent = (jnp.where(is_pair, found.pairs.own, state) for state in (own, agent))
            after = jnp.where(is_pair, found.pairs.other, after)
            entries = entering(before, after, is_pair)
        entries += entering(held[:, :1], agent, True)
        return ListedChanges(
            weight, own, with_neighbor, with_vacancy, before, after, entries, found.fault
        )

    def _outcomes(self, rule: Rule, has_vacancy: Array | bool) -> tuple[Any, Array]:
        """`Outcomes` in double precision, wherever that leads to an engine's decisions."""

        def plain() -> tuple[Outcomes, Array]:
            return self._listed(jax.tree.map(as_32_bits, rule), np.int32, has_vacancy)

        if not self.rule_info.stochastic:
            return plain()
        try:
            precise, held = self._listed(doubles.widened(rule), np.int64, has_vacancy)
        except TypeError:
            # The rule itself asks for 32 bits, in the value that it carries through a loop.
            return plain()
        if self.linear:
            return precise, held
        return outcomes.refined(plain()[0], precise, jnp), held

    def _listed(
        self, rule: Rule, whole: DTypeLike, has_vacancy: Array | bool
    ) -> tuple[Outcomes, Array]:
        space = cast(Space, self.degree_range)

        def one(case: SiteCases) -> tuple[Outcomes, Array]:
            view, held = self.neighborhoods.view(rule.reach, case)
            found = LocalTransitions(rule, space, held[0], view, has_vacancy=has_vacancy)
            partners = min(len(held) - 1, space.max_degree)
            return outcomes.spell_out(found, held[0], held.__getitem__, max(partners, 1)), held

        cases = self.neighborhoods.cases
        return jax.vmap(one)(jax.tree.map(lambda part: jnp.asarray(part).astype(whole), cases))


changes_of = caching.jit(ChangeTable.changes)


def by_state(weights: Array, state: Array, states: int) -> Array:
    """The total weight of the outcomes that have each state, along (case, state)."""
    rows = jnp.arange(len(weights))[:, None]
    return jnp.zeros((len(weights), states), weights.dtype).at[rows, state].add(weights)
