"""Schedules under which a site acts at most once a step."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxca import checks
from jaxca.errors import InputError, choice
from jaxca.schedules.base import Clock, Schedule, per_site
from jaxca.schedules.timetables import Sweep
from jaxca.spaces import Grid, Space
from jaxca_kernels.sampling import CERTAIN

_NAMED_ORDERS = {
    "row-major": ("fixed-sweep", "in row-major order"),
    "reversed": ("reverse-sweep", "in reversed row-major order"),
    "random": ("fixed-random-sweep", "in one random order that each realization keeps"),
}


class Synchronous(Schedule):
    """All sites act at once."""

    name = "synchronous"
    random = False

    def describe(self) -> str:
        return "In each time unit all sites read the old state and then change together."

    def timetable(self, space: Space) -> Sweep:
        return Sweep(space.size)


class AlphaAsynchronous(Schedule):
    """In each step every site acts with probability `alpha`, and those that act do so at once."""

    alpha: Any
    random = True

    def __init__(self, alpha: float) -> None:
        self.alpha = checks.parameter("alpha", alpha, 0, 1)
        if not checks.is_traced(alpha) and self.alpha < 1e-6:
            raise InputError(f"alpha must be at least 1e-6, not {alpha}: a step lasts alpha units.")

    @property
    def name(self) -> str:
        return f"alpha:{checks.show(self.alpha)}"

    def describe(self) -> str:
        return (
            f"In each step, which lasts {checks.show(self.alpha)} time units, every site is picked "
            "with that probability, and the picked sites read the old state and change together."
        )

    def timetable(self, space: Space) -> Sweep:
        share = jnp.round(jnp.asarray(self.alpha, jnp.float32) * np.float32(CERTAIN))
        return Sweep(space.size, share=share.astype(jnp.uint32))

    def clock(self, space: Space) -> Clock:
        alpha = checks.rational(self.alpha)
        return super().clock(space)._replace(period=alpha, events=float(alpha) * space.size)


class FixedSweep(Schedule):
    """Sites act one at a time, in the same order in every time unit.

    `order` is "row-major", "reversed", "random" (drawn once for each realization), or the flat
    indices of the sites from the first to act to the last.
    """

    kind: str = eqx.field(static=True)
    order: Any

    def __init__(self, order: Any = "row-major") -> None:
        if isinstance(order, str):
            self.kind, self.order = choice("sweep order", order, _NAMED_ORDERS), None
            return
        self.kind, self.order = "given", checks.integers("The order", order)
        if self.order.ndim != 1:
            raise InputError(f"The order must be a flat list of sites, not {self.order.shape}.")
        missing = np.setdiff1d(np.arange(len(self.order)), self.order)
        if missing.size:
            raise InputError(
                f"The order is not a permutation of 0 to {len(self.order) - 1}: site {missing[0]} "
                "is missing."
            )

    @property
    def name(self) -> str:
        return "given-sweep" if self.kind == "given" else _NAMED_ORDERS[self.kind][0]

    @property
    def random(self) -> bool:
        return self.kind == "random"

    def describe(self) -> str:
        given = f"in the given order {checks.show(self.order)}" if self.kind == "given" else None
        return (
            f"In each time unit the sites act one at a time, {given or _NAMED_ORDERS[self.kind][1]}"
            ", and each sees all earlier changes."
        )

    def timetable(self, space: Space) -> Sweep:
        if self.random:
            return Sweep(space.size, alone=True, shuffle="once")
        sites = np.arange(space.size, dtype=np.int32)
        order = {"row-major": sites, "reversed": sites[::-1], "given": self.order}[self.kind]
        if len(order) != space.size:
            raise InputError(f"The order lists {len(order)} sites, but the space has {space.size}.")
        places = jnp.zeros(space.size, jnp.int32).at[order].set(sites)
        return Sweep(space.size, blocks=places, alone=True, order=order)


class RandomPermutation(Schedule):
    """Sites act one at a time, in a new uniformly random order in every time unit."""

    name = "random-permutation"
    random = True

    def describe(self) -> str:
        return (
            "In each time unit every site acts once, one at a time in a new uniformly random "
            "order, and each sees all earlier changes."
        )

    def timetable(self, space: Space) -> Sweep:
        return Sweep(space.size, alone=True, shuffle="each step")


class Blocks(Schedule):
    """Sites with the same label act together, and the blocks take turns.

    With `order="fixed"` the lowest label goes first; "random" draws a new order each time unit.
    """

    labels: Any
    order: str = eqx.field(static=True)

    def __init__(self, labels: Any, order: str = "fixed") -> None:
        labels = checks.integers("The block labels", labels, -checks.INT32_MAX)
        self.labels = np.unique(labels, return_inverse=True)[1].astype(np.int32)
        self.order = choice("block order", order, ("fixed", "random"))

    @property
    def name(self) -> str:
        return "random-blocks" if self.random else "blocks"

    @property
    def random(self) -> bool:
        return self.order == "random"

    def describe(self) -> str:
        turns = "a new random order" if self.random else "the order of their labels"
        return (
            f"In each time unit the blocks {checks.show(self.labels)} take turns in {turns}, and "
            "the sites of a block change together."
        )

    def timetable(self, space: Space) -> Sweep:
        labels = per_site("The array of block labels", self.labels, space)
        return Sweep(space.size, labels, shuffle="each step" if self.random else "never")


class Checkerboard(Schedule):
    """Two blocks on a grid: sites whose coordinates have an even sum, then the others."""

    name = "checkerboard"
    random = False

    def describe(self) -> str:
        return (
            "In each time unit the sites whose coordinates have an even sum change together, and "
            "then the others do."
        )

    def timetable(self, space: Space) -> Sweep:
        if not isinstance(space, Grid):
            raise InputError("A checkerboard needs a Grid. On a Graph, use Blocks(labels).")
        parity = sum(np.indices(space.shape, np.int32, sparse=True)) % 2
        return Sweep(space.size, np.reshape(parity, -1))
