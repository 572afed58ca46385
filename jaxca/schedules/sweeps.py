"""Schedules under which a site acts at most once a step."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from fractions import Fraction
from typing import TypedDict

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import parameters
from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.parameters import ParameterLike
from jaxca.schedules import populations
from jaxca.schedules.attributes import Attribute, AttributeLike, Conflicts, Priority
from jaxca.schedules.base import Schedule
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.description import Description, Phrase
from jaxca.schedules.distributions import Shuffle
from jaxca.schedules.intensities import ALPHA, Intensity
from jaxca.schedules.populations import AgentProcess, AgentSubsets, AgentSweep, Order
from jaxca.spaces import MaskedGrid, Space, grid_of
from jaxca.spaces.labels import Labels, are_positions, replaced
from jaxca_kernels import ticks
from jaxca_kernels.sampling import CERTAIN
from jaxca_kernels.strips import Strips

VISITS = ("sites", "agents")
TIES = {
    "random": "act one at a time in a random order",
    "site-order": "act one at a time in the order of their sites",
    "together": "read the same state and change together",
}

_NAMED_ORDERS = {
    "row-major": ("fixed-sweep", "in row-major order"),
    "reversed": ("reverse-sweep", "in reversed row-major order"),
    "random": ("fixed-random-sweep", "in one random order that each realization keeps"),
}


class Ranking(TypedDict, total=False):
    """The fields of a `BlockSequential` that give the order."""

    blocks: np.ndarray | Array
    alone: bool
    shuffle: Shuffle
    order: np.ndarray
    share: np.ndarray | Array
    by: Attribute
    highest_first: bool


class Sweeping(Schedule):
    """The options that matter only to rules that move agents.

    With `visit="agents"` an opportunity belongs to whatever a site holds as the sweep begins, so
    an agent acts exactly once wherever it goes. `conflicts` is "random", "priority" or "all-lose".
    """

    visit: str = eqx.field(static=True)
    conflicts: Conflicts

    def __init__(self, visit: str = "sites", conflicts: str = "random", priority: Priority = None):
        self.visit = choice("kind of visit", visit, VISITS)
        self.conflicts = Conflicts(conflicts, priority)

    @abstractmethod
    def _plain(self) -> tuple[str, str]:
        """The name and the description, without these options."""

    @abstractmethod
    def _ranking(self, space: Space) -> Ranking:
        """The fields of the event process that give the order."""

    @property
    def name(self) -> str:
        options = (self.visit, self.conflicts.policy)
        return ":".join([self._plain()[0], *(o for o in options if o not in ("sites", "random"))])

    def describe(self) -> str:
        by_agent = " An agent keeps the turn of the site where it began the sweep."
        policy = "" if self.conflicts.policy == "random" else f" {self.conflicts.describe()}"
        return self._plain()[1] + (by_agent if self.visit == "agents" else "") + policy

    def event_process(self, space: Space) -> BlockSequential:
        return BlockSequential(
            space.size,
            np.array([min(space.size, 2**32 - 1), 0], np.uint32),
            Strips(space.shape),
            by_agent=self.visit == "agents",
            conflicts=self.conflicts.on(space),
            **self._ranking(space),
        )

    def agent_process(self, patches: Space | None) -> AgentProcess:
        """Unless a subclass says otherwise, an agent is in the block of its patch."""
        if patches is None:
            raise NotSupportedError(
                f"Under {self.name} an agent acts with the block of its patch, and this model has "
                "no patches. Use a Grid or a Graph, or another schedule."
            )
        ranking = self._ranking(patches)
        labels = np.asarray(ranking["blocks"], np.int32).ravel()
        shuffled = ranking.get("shuffle") == "each step"
        return AgentSweep("together", self.conflicts, labels=labels, shuffles_labels=shuffled)

    def kept_arguments(self) -> dict[str, object]:
        return {"conflicts": self.conflicts.policy, "priority": self.conflicts.priority}


class Synchronous(Sweeping):
    """All sites act at once."""

    def __init__(self, *, conflicts: str = "random", priority: Priority = None) -> None:
        super().__init__("sites", conflicts, priority)

    def _plain(self) -> tuple[str, str]:
        return "synchronous", "In each time unit all sites read the old state and change together."

    def _ranking(self, space: Space) -> Ranking:
        return {}

    def agent_process(self, patches: Space | None) -> AgentProcess:
        return AgentSweep("together", self.conflicts)


class AlphaAsynchronous(Sweeping):
    """In each step every site acts with probability `alpha`, and those that act do so at once."""

    alpha: np.ndarray
    _traceable = True

    def __init__(
        self, alpha: ArrayLike, *, conflicts: str = "random", priority: Priority = None
    ) -> None:
        super().__init__("sites", conflicts, priority)
        self.alpha = checks.parameter("alpha", alpha, 0, 1)
        if not checks.is_traced(alpha) and self.alpha < ALPHA.limits[0]:
            raise InputError(f"alpha must be at least 1e-6, not {alpha}: a step lasts alpha units.")

    def _plain(self) -> tuple[str, str]:
        return f"alpha:{checks.show(self.alpha)}", (
            f"In each step, which lasts {checks.show(self.alpha)} time units, every site is picked "
            "with that probability, and the picked sites read the old state and change together."
        )

    def _ranking(self, space: Space) -> Ranking:
        library = jnp if checks.is_traced(self.alpha) else np
        share = library.round(library.asarray(self.alpha, np.float32) * np.float32(CERTAIN))
        return {"share": library.asarray(share).astype(np.uint32)}

    def agent_process(self, patches: Space | None) -> AgentProcess:
        length = checks.rational(checks.numbers("alpha", self.alpha)) * ticks.PER_UNIT
        step = np.array(divmod(int(length * 2**32), 2**32), np.uint32)
        share = np.array(round(float(self.alpha) * int(CERTAIN)), np.uint32)
        return AgentSubsets(
            "together", self.conflicts, share, step, np.array(self.alpha, np.float32)
        )

    def checked(self) -> Schedule:
        return replaced(self, alpha=AlphaAsynchronous(self.alpha).alpha)

    def differentiable(self) -> dict[str, Intensity]:
        return {"alpha": ALPHA}

    def step_length(self, space: Space) -> Fraction:
        return checks.rational(checks.numbers("alpha", self.alpha))


class FixedSweep(Sweeping):
    """Sites act one at a time, in the same order in every time unit.

    `order` is "row-major", "reversed", "random" (drawn once for each realization), or the sites
    from the first to act to the last: their flat indices, or on a graph their labels.
    """

    kind: str = eqx.field(static=True)
    order: np.ndarray | Labels | None

    def __init__(
        self, order: str | Iterable[Hashable] = "row-major", *, visit: str = "sites"
    ) -> None:
        super().__init__(visit)
        if isinstance(order, str):
            self.kind, self.order = choice("sweep order", order, _NAMED_ORDERS), None
            return
        checks.unmasked("The order", order)
        if getattr(order, "ndim", 1) != 1 or not isinstance(order, Iterable):
            raise InputError(
                f"The order must be a flat list of sites, not {getattr(order, 'shape', ())}."
            )
        sites = np.asarray(order) if hasattr(order, "ndim") else list(order)
        # No graph with labels has just the labels 0 to N - 1, so these can only be positions.
        by_position = are_positions(sites)
        self.kind = "given"
        self.order = np.array(sites, np.int32) if by_position else Labels(sites)

    def _plain(self) -> tuple[str, str]:
        if self.kind == "given":
            shown = repr(self.order) if isinstance(self.order, Labels) else checks.show(self.order)
            name, order = "given-sweep", f"in the given order {shown}"
        else:
            name, order = _NAMED_ORDERS[self.kind]
        return name, (
            f"In each time unit the sites act one at a time, {order}, and each sees all earlier "
            "changes."
        )

    def _ranking(self, space: Space) -> Ranking:
        if self.kind == "random":
            return {"alone": True, "shuffle": "once"}
        sites = np.arange(space.size, dtype=np.int32)
        order = {"row-major": sites, "reversed": sites[::-1], "given": self.order}[self.kind]
        assert order is not None and not isinstance(order, Labels)
        if len(order) != space.size:
            raise InputError(f"The order lists {len(order)} sites, but the space has {space.size}.")
        # Engines read a known order while they plan, so it stays on the host inside jit too.
        library = jnp if checks.is_traced(order) else np
        places = library.argsort(order).astype(np.int32)
        return {"blocks": places, "alone": True, "order": order}

    def agent_process(self, patches: Space | None) -> AgentProcess:
        if self.kind == "given":
            raise populations.by_site("A sweep in a given order")
        orders: dict[str, Order] = {"row-major": "birth", "reversed": "reversed"}
        return AgentSweep(orders.get(self.kind, "random-once"), self.conflicts)

    def _refined(self, described: Description, space: Space) -> Description:
        if self.kind not in ("row-major", "reversed"):
            return described
        return described._replace(selection=(Phrase(f"selection.{self.kind}"),))

    def kept_arguments(self) -> dict[str, object]:
        return super().kept_arguments() | {"order": self.kind if self.order is None else self.order}


class RandomPermutation(Sweeping):
    """Sites act one at a time, in a new uniformly random order in every time unit."""

    def __init__(self, *, visit: str = "sites") -> None:
        super().__init__(visit)

    def _plain(self) -> tuple[str, str]:
        return "random-permutation", (
            "In each time unit every site acts once, one at a time in a new uniformly random "
            "order, and each sees all earlier changes."
        )

    def _ranking(self, space: Space) -> Ranking:
        return {"alone": True, "shuffle": "each step"}

    def agent_process(self, patches: Space | None) -> AgentProcess:
        return AgentSweep("random", self.conflicts)


class Ranked(Sweeping):
    """Agents act in the order of an attribute as each time unit begins, such as richest first.

    `by` is "state", a field or `function(cell)`. `ties` is "random", "site-order" or "together".
    """

    by: Attribute
    first: str = eqx.field(static=True)
    ties: str = eqx.field(static=True)

    def __init__(
        self,
        by: AttributeLike,
        first: str = "highest",
        *,
        ties: str = "random",
        visit: str = "agents",
        conflicts: str = "random",
        priority: Priority = None,
    ) -> None:
        super().__init__(visit, conflicts, priority)
        self.by, self.first = (
            Attribute(by),
            choice("end to act first", first, ("highest", "lowest")),
        )
        self.ties = choice("rule for ties", ties, TIES)

    @property
    def name(self) -> str:
        options = (self.ties, self.visit, self.conflicts.policy)
        return ":".join([self._plain()[0], *(o for o in options if o not in ("agents", "random"))])

    def _plain(self) -> tuple[str, str]:
        return f"{self.first}-first:{self.by.describe()}", (
            f"In each time unit every site acts once, {self.first} {self.by.describe()} first, by "
            f"the values as the unit begins. Equals {TIES[self.ties]}."
        )

    def _ranking(self, space: Space) -> Ranking:
        ties: dict[str, Ranking] = {
            "random": {"alone": True, "shuffle": "each step"},
            "site-order": {"alone": True, "blocks": np.arange(space.size, dtype=np.int32)},
            "together": {},
        }
        return {"by": self.by, "highest_first": self.first == "highest", **ties[self.ties]}

    def agent_process(self, patches: Space | None) -> AgentProcess:
        order = populations.order_of_ties(self.ties)
        return AgentSweep(order, self.conflicts, self.by, self.first == "highest")


class Blocks(Sweeping):
    """Sites with the same label act together, and the blocks take turns.

    With `order="fixed"` the lowest label goes first; "random" draws a new order each time unit.
    """

    labels: np.ndarray
    order: str = eqx.field(static=True)

    def __init__(
        self,
        labels: ParameterLike,
        order: str = "fixed",
        *,
        visit: str = "sites",
        conflicts: str = "random",
        priority: Priority = None,
    ) -> None:
        super().__init__(visit, conflicts, priority)
        self.labels = parameters.keeping_labels(_block_numbers, "The block labels", labels)  # type: ignore[assignment]
        self.order = choice("block order", order, ("fixed", "random"))

    def _plain(self) -> tuple[str, str]:
        turns = "a new random order" if self.order == "random" else "the order of their labels"
        return "random-blocks" if self.order == "random" else "blocks", (
            f"In each time unit the blocks {checks.show(self.labels)} take turns in {turns}, and "
            "the sites of a block change together."
        )

    def _ranking(self, space: Space) -> Ranking:
        labels = space.per_site("The array of block labels", self.labels)
        if isinstance(space, MaskedGrid):
            # The mask may have left a block with no sites.
            labels = _block_numbers("The block labels", labels)
        return {"blocks": labels, "shuffle": "each step" if self.order == "random" else "never"}


def _block_numbers(name: str, labels: ArrayLike) -> np.ndarray:
    labels = checks.integers(name, labels, -checks.INT32_MAX)
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


class Checkerboard(Sweeping):
    """Two blocks on a grid: sites whose coordinates have an even sum, then the others."""

    def __init__(
        self, *, visit: str = "sites", conflicts: str = "random", priority: Priority = None
    ) -> None:
        super().__init__(visit, conflicts, priority)

    def _plain(self) -> tuple[str, str]:
        return "checkerboard", (
            "In each time unit the sites whose coordinates have an even sum change together, and "
            "then the others do."
        )

    def _ranking(self, space: Space) -> Ranking:
        grid = grid_of(space)
        if grid is None:
            raise InputError("A checkerboard needs a Grid. On any other space, use coloring.")
        # Where some neighbours share a colour on any grid, as Moore's do, a seam spoils nothing.
        alternates = all(sum(offset) % 2 for offset in grid.offsets if any(offset))
        for side, extent, wraps in zip(grid.shape, grid.extents, grid.wraps, strict=True):
            if alternates and extent and side % 2 and wraps:
                raise InputError(
                    f"A checkerboard does not close around the odd side {side}: at the seam, "
                    "neighbours would have one colour and act together. Use the schedule coloring, "
                    "or even sides."
                )
        colors = np.asarray(sum(np.indices(grid.shape, np.int32, sparse=True)) % 2)
        colors = space.per_site("The checkerboard", colors)
        # A mask may keep only sites of the second colour.
        return {"blocks": colors - colors.min()}

    def _refined(self, described: Description, space: Space) -> Description:
        return described._replace(selection=(Phrase("selection.checkerboard"),))
