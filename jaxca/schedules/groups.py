"""The event process in which each step draws some distinct sites, which act together."""

from fractions import Fraction

import equinox as eqx
import numpy as np
from jax import Array

from jaxca._support.clock import Clock
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.description import Description, Phrase
from jaxca.schedules.distributions import ConflictOrder, UniformGroups
from jaxca.schedules.processes import StepKeys
from jaxca_kernels import wide


class RandomGroup(BlockSequential):
    """A synchronous step in which only a uniformly random group of sites acts."""

    #: The number of sites in the group.
    picked: np.ndarray | Array = eqx.field(kw_only=True)

    @property
    def step_length(self) -> Fraction:
        return Fraction(int(self.picked), self.size)

    @property
    def random(self) -> bool:
        return True

    @property
    def all_act(self) -> bool:
        return False

    @property
    def draws_groups(self) -> bool:
        return True

    def fixed_blocks(self, moves: bool) -> np.ndarray | None:
        if self.picked == 1:
            return np.arange(self.size)
        return np.broadcast_to(0, self.size) if self.picked == self.size else None

    def acting(self, step_keys: StepKeys) -> Array:
        # The lowest of independent priorities are a uniform subset. 64 bits leave no ties to break.
        priorities = tuple(map(step_keys.words(self.size), step_keys.keys.order[:2]))
        return wide.smallest(priorities, self.picked)

    def distribution(self, clock: Clock, moves: bool) -> UniformGroups:
        conflicts = ConflictOrder() if self.picked == 1 else self._conflict_order(moves)
        return UniformGroups(self.size, int(self.picked), conflicts)

    def description(self, clock: Clock, moves: bool) -> Description:
        selection = Phrase("selection.group", {"count": np.asarray(self.picked)})
        return Description("group", (selection,), (Phrase("repeats.at_most_once"),))
