"""Pass over the events that surely change nothing, without asking the rule.

A rule that moves agents, or that folds over its neighbours, has no table of thresholds, and its
arithmetic can take ten times as long as the rest of an event. If its view is small, a bound on its
probability of any change can still be tabulated for every arrangement of the states in view.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells, parameters
from jaxca._support import caching
from jaxca.engines.base import Problem
from jaxca.parameters import PerSite
from jaxca.spaces import Grid, Neighbors
from jaxca.transitions.transition import Event, Transition
from jaxca_kernels.halo import Offset

_MOST_ARRANGEMENTS = 1 << 14
# In units of 2^-31. The table comes from XLA, which may round otherwise than the kernel does.
_MARGIN = np.uint32(1 << 17)


class IdleFilter(eqx.Module):
    offsets: tuple[Offset, ...] = eqx.field(static=True)
    #: For each arrangement, the words from which on the site stays as it is.
    limits: Array

    @classmethod
    def of(cls, problem: Problem) -> "IdleFilter | None":
        """None unless the states in view and the event's word settle whether anything changes."""
        transition = problem.transition
        grid, rule, rule_info = transition.space, transition.rule, transition.rule_info
        if (
            not isinstance(grid, Grid)
            or grid.boundary != "periodic"
            or not grid.unrolls(rule.reach)
        ):
            return None
        # Staying is then the last outcome, and takes the highest words.
        by_channel = transition.uses_noise and not rule_info.by_state
        plain = transition.conversion == "exponential" and transition.acceptance is None
        per_site: list[PerSite] = parameters.find(rule, PerSite)
        varies = rule.fields or transition.forcings or per_site or rule.uses_rng
        needs_more = transition.scorer or transition.attributes or rule_info.moves_anywhere
        if not by_channel or not plain or varies or needs_more or transition.thresholds is not None:
            return None
        offsets = grid.offsets_in_view(rule.reach)
        if rule.states ** len(offsets) > _MOST_ARRANGEMENTS:
            return None
        return cls(offsets, _limits(transition, offsets))

    def may_change(self, states: int, neighbors: Neighbors, event: Event) -> Array:
        assert event.word is not None
        arrangement = jnp.int32(0)
        for offset in self.offsets:
            arrangement = arrangement * states + neighbors.at(*offset)
        return event.word >> 1 < cells.read(self.limits, arrangement.astype(jnp.uint32))


@caching.jit
def _limits(transition: Transition, offsets: tuple[Offset, ...]) -> Array:
    grid, rule = transition.space, transition.rule
    assert isinstance(grid, Grid)

    def limit(states: list[Array]) -> Array:
        seen = dict(zip(offsets, states, strict=True))
        neighbors = grid.neighbors_in_halo(jnp.int32(0), seen.__getitem__, rule.reach)
        found = transition.local_transitions(seen[(0,) * len(grid.shape)], neighbors, None)
        last = found.thresholds(transition.conversion)[-1]
        # A fault stands in place of the thresholds, and is above every word already.
        return jnp.maximum(last, last + _MARGIN)

    arrangements = np.indices((rule.states,) * len(offsets), np.int32).reshape(len(offsets), -1)
    return jax.vmap(limit)(list(arrangements))
