"""The score of a run: the gradient of the log probability of all that has happened in it.

Each event leaves score term in the log, and the score adds that up. For a rule with a table the
score term is only a place in that table, so the cost does not grow with the number of parameters.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxca.rules import Rule

# A gradient under this, on an outcome that cannot happen, is rounding.
_FLAT = 1e-5
#: Gives the probability or the rate of each outcome under a rule.
Weights = Callable[[Rule], Array]


class ScoreTerm(NamedTuple):
    """Of one event. All zeros mean nothing. What is not needed is None."""

    #: One more than a place in the table, or else the event's own gradient.
    mark: Array
    weight: Array | None = None
    site: Array | None = None

    def only_if(self, wanted: Array) -> "ScoreTerm":
        return self._replace(mark=jnp.where(wanted, self.mark, 0))


class Scorer(eqx.Module):
    """A score has the shared parameters first, then each per-site one, and last a term for α."""

    #: Paths to parameters in the rule, as it is when a site acts.
    shared: tuple[str, ...] = eqx.field(static=True)
    per_site: tuple[str, ...] = eqx.field(static=True)
    width: int = eqx.field(static=True)
    sites: int = eqx.field(static=True)
    #: Whether the time in which nothing happens counts too, as score term with a weight of its own.
    waits: bool = eqx.field(static=True, default=False)
    #: The gradient of the log weight at each place, after a row of zeros.
    table: Array | None = None
    #: For a stage: where its terms go in the score of the whole model, and the size of that.
    places: np.ndarray | Array | None = None
    whole_size: int = eqx.field(static=True, default=0)

    @property
    def size(self) -> int:
        return self.width + len(self.per_site) * self.sites + 1

    def under(self, prefix: str, sizes: Mapping[str, int]) -> "Scorer":
        """For the part of the rule at this path. `sizes` has those of the shared parameters."""
        lengths = [sizes[path] for path in self.shared] + [self.sites] * len(self.per_site)
        is_own = [path.startswith(prefix) for path in (*self.shared, *self.per_site)]
        places = np.flatnonzero(np.repeat([*is_own, True], [*lengths, 1])).astype(np.int32)
        shared, per_site = (
            tuple(path.removeprefix(prefix) for path in paths if path.startswith(prefix))
            for paths in (self.shared, self.per_site)
        )
        width = sum(sizes[prefix + path] for path in shared)
        return Scorer(shared, per_site, width, self.sites, places=places, whole_size=self.size)

    @property
    def blank(self) -> ScoreTerm | None:
        if not self.shared and not self.per_site:
            return None
        mark = jnp.zeros(self.width + len(self.per_site), jnp.float32)
        one = self.score_term(mark if self.table is None else jnp.int32(0), jnp.int32(0))
        return jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), one) if self.waits else one

    def score_term(self, mark: Array, site: Array, weight: ArrayLike = 1.0) -> ScoreTerm:
        own_weight = jnp.asarray(weight, jnp.float32) if self.waits else None
        return ScoreTerm(mark, own_weight, site if self.per_site else None)

    def gradients(self, rule: Rule, weights: Weights) -> Array:
        """The gradient of the log of each weight, along (outcome, parameter).

        It is NaN for a parameter that could make an impossible outcome possible: no sample could
        show what would follow from that.
        """
        paths, leaves = zip(*jax.tree.leaves_with_path(rule), strict=True)
        names = list(map(jax.tree_util.keystr, paths))
        places = [names.index(path) for path in (*self.shared, *self.per_site)]
        start, unravel = ravel_pytree([leaves[place] for place in places])

        def at(values: Array) -> tuple[Array, Array]:
            changed = dict(zip(places, unravel(values), strict=True))
            own = [changed.get(place, leaf) for place, leaf in enumerate(leaves)]
            found = weights(jax.tree.unflatten(jax.tree.structure(rule), own))
            return found, found

        gradients, found = jax.jacfwd(at, has_aux=True)(start)
        possible = (found > 0)[:, None]
        opens = jnp.any(~possible & (jnp.abs(gradients) > _FLAT), axis=0)
        gradients = jnp.where(possible, gradients / jnp.where(possible, found[:, None], 1), 0)
        return jnp.where(opens[None], np.float32("nan"), gradients)

    def at_limit(self, mark: Array) -> Array:
        """Whether the gradients behind a mark are NaN."""
        if self.table is None:
            return jnp.isnan(mark).any()
        return jnp.isnan(self.table).any(1)[mark]

    def total(self, score_term: ScoreTerm | None) -> Array:
        """The score of some events of one run."""
        own = self._own_total(score_term)
        if self.places is None:
            return own
        return jnp.zeros(self.whole_size, jnp.float32).at[self.places].set(own)

    def _own_total(self, score_term: ScoreTerm | None) -> Array:
        if score_term is None:
            return jnp.zeros(self.size, jnp.float32)
        weight = None if score_term.weight is None else score_term.weight.reshape(-1)
        if self.table is not None:
            counts = jnp.zeros(len(self.table), jnp.int32 if weight is None else jnp.float32)
            counts = counts.at[score_term.mark.reshape(-1)].add(1 if weight is None else weight)
            terms = jnp.where(counts[:, None] != 0, counts[:, None] * self.table, 0)
            return jnp.append(terms.sum(0), np.float32(0))
        terms = score_term.mark.reshape(-1, self.width + len(self.per_site))
        terms = terms if weight is None else terms * weight[:, None]
        parts = [terms[:, : self.width].sum(0)]
        for column in terms.T[self.width :]:
            assert score_term.site is not None
            parts.append(
                jnp.zeros(self.sites, jnp.float32).at[score_term.site.reshape(-1)].add(column)
            )
        return jnp.concatenate([*parts, jnp.zeros(1, jnp.float32)])
