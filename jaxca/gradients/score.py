"""The score of a run, recorded as an observable."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.cells import Cells
from jaxca.observables import Accumulating, Events
from jaxca.spaces import Space


class Score(Accumulating):
    """The sum of the events' score terms, laid out as the transition's `Scorer` says."""

    size: int = eqx.field(static=True)
    needs_decisions = True
    capacity = np.inf

    def start(self, initial: Cells, space: Space) -> Array:
        return jnp.zeros(self.size, jnp.float32)

    def update(self, value: Array, events: Events) -> Array:
        scorer, picks = events.scorer, events.log.picks
        assert scorer is not None
        score = scorer.total(events.log.score_term)
        if picks is None:
            return value + score
        # Whether a site is picked matters only if it would change, and the rest would add noise.
        picked = jnp.sum(picks.would_change & picks.picked, dtype=jnp.float32)
        could = jnp.sum(picks.would_change, dtype=jnp.float32)
        return value + score.at[-1].set(picked - picks.probability * could)
