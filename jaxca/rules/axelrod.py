"""Axelrod's model of the spread of culture."""

from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxca._support import checks
from jaxca.cells import Cell, field
from jaxca.initial import Bernoulli, Fields
from jaxca.rules.base import MAX_OUTCOMES, StochasticRule
from jaxca.rules.fields import MAX_COMPONENTS
from jaxca.rules.generator import Generator
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors
from jaxca.spaces.base import weighted_choice, weighted_total


class Axelrod(StochasticRule):
    """A site's `culture` has one of `traits` values for each of its `features`.

    It picks a neighbour uniformly. With a probability equal to the share of the features on which
    they agree, it then copies one of the others, picked uniformly.
    """

    features: int = eqx.field(static=True)
    traits: int = eqx.field(static=True)
    states = 1
    draws_only_changes = True
    observables = ("cultures",)
    headline = "cultures"
    presets = (
        Preset(
            "axelrod",
            size=(10, 10),
            neighborhood="von-neumann",
            boundary="open",
            initial=lambda rule: rule.random_start(),
        ),
    )

    def __init__(self, features: int = 5, traits: int = 10) -> None:
        self.features = checks.whole("features", features, 1, MAX_COMPONENTS)
        self.traits = checks.whole("traits", traits, 2, MAX_OUTCOMES)

    @property
    def fields(self) -> Mapping[str, tuple[int, ...]]:
        return {"culture": (0,) * self.features}

    def random_start(self) -> Fields:
        """Every feature of every site takes any of the traits with equal probability."""
        return Fields({"culture": Bernoulli([1 / self.traits] * self.traits)})

    def probabilities(  # type: ignore[override]
        self, cell: Cell, neighbors: Neighbors, rng: Generator
    ) -> list[tuple[Array, Cell]]:
        def influence(other: Cell, weight: Array) -> Array:
            """The number of shared features, or 0 if there is nothing to copy."""
            return (jnp.sum(other.culture == cell.culture) % self.features).astype(jnp.float32)

        chance = weighted_total(neighbors, influence) / self.features
        source = field(weighted_choice(neighbors, influence, rng.words()[0], cell), "culture")
        differs = source != cell.culture
        picked = rng.integers(jnp.maximum(differs.sum(), 1))
        copied = differs & (jnp.cumsum(differs) == picked + 1)
        changed = cell.replace(culture=jnp.where(copied, source, cell.culture))
        return [(chance / jnp.maximum(neighbors.degree, 1), changed)]

    def cultures(self, cells: Cell) -> Array:
        """The number of different cultures."""
        features = list(cells.culture.reshape(-1, self.features).T)
        in_order = jnp.stack(jax.lax.sort(features, num_keys=self.features))
        return 1 + jnp.any(in_order[:, 1:] != in_order[:, :-1], axis=0).sum()
