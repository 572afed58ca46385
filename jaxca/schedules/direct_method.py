"""The event process of Gillespie's direct method."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support.clock import Clock
from jaxca.schedules.description import Description, Phrase
from jaxca.schedules.distributions import EventDistribution, PoissonClocks
from jaxca.schedules.processes import EventProcess, Opportunity, StepKeys
from jaxca_kernels import instants, sampling, trees, wide
from jaxca_kernels.threefry import WORD_ROUNDS, subkey, threefry
from jaxca_kernels.wide import Wide


class DirectMethod(EventProcess):
    """Events at the rates that the rule gives in the current state."""

    @property
    def allows_changing_rates(self) -> bool:
        return False

    @property
    def opportunity(self) -> Opportunity:
        return Opportunity("forced")

    def distribution(self, clock: Clock, moves: bool) -> EventDistribution:
        return PoissonClocks(np.full(self.size, 1 / float(clock.period)), follows_rule=True)

    def dependence(self, moves: bool) -> str | None:
        return "each of Gillespie's events depends on all rates, whereas thinning runs in parallel"

    def rate_tree(self, rates: Array) -> trees.Tree:
        """The sums of the sites' total rates, from which events are drawn."""
        return trees.build(rates, trees.total, 0)

    def streams(self, step_keys: StepKeys, tree: trees.Tree) -> Array:
        """The keys from which `next_event` draws during one step."""
        return subkey(step_keys.keys.order[0], np.arange(1 + len(tree) * trees.BITS // 2), 0)

    def next_event(
        self, tree: trees.Tree, streams: Array, step: Array, number: Array, now: Wide
    ) -> tuple[Wide, Array]:
        """The instant and the site of the event that follows `number` others in a step.

        An instant is three words: the step, and the tick in it. `now` is that of the last event,
        or the start of the step. Waits have no memory, so one that passes the end is dropped.
        """
        words = jnp.stack(threefry(streams, number, step, WORD_ROUNDS), axis=1)
        total = trees.root(tree, trees.total)
        wait = instants.span_of(sampling.exponential(*words[0]) / total, self.length)
        instant = wide.select(total > 0, instants.later(now, wait, self.length), instants.NEVER)
        return instant, jnp.minimum(trees.weighted_leaf(tree, words[1:]), self.size - 1)

    def description(self, clock: Clock, moves: bool) -> Description:
        return Description("gillespie", (Phrase("selection.gillespie"),))
