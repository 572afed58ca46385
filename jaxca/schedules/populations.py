"""What a schedule means for a population of agents, whose members come and go.

Each process takes the living agents of a stage in the order of their birth. What it draws comes
from the stage's order stream, and depends on identities and times, never on where agents are kept.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca._support.user_code import Fingerprint
from jaxca.errors import NotSupportedError
from jaxca.schedules.attributes import Attribute, Conflicts
from jaxca.schedules.description import Description, Phrase, Settings
from jaxca_kernels import sampling, ticks
from jaxca_kernels.threefry import subkey
from jaxca_kernels.wide import Wide

#: In which order agents act, or whether they all read one state and change together.
Order = Literal["birth", "reversed", "random", "random-once", "together"]
ORDERS: dict[Order, str] = {
    "birth": "act one at a time, from the oldest to the youngest",
    "reversed": "act one at a time, from the youngest to the oldest",
    "random": "act one at a time, in a new random order",
    "random-once": "act one at a time, in the order of a random number that each keeps for life",
    "together": "read one state and change together",
}


class AgentProcess(eqx.Module):
    #: Among agents that nothing else sets apart. Scheduled events at one moment follow it too.
    order: Order = eqx.field(static=True)
    conflicts: Conflicts
    #: When a newborn first acts, as the key of a text in the ODD description.
    newborn_acts: ClassVar[str] = "next_stage"

    @abstractmethod
    def describe(self) -> str:
        """Who acts when, as results say it."""

    @abstractmethod
    def description(self) -> Description:
        """For the ODD text, with the keys of `reporting/odd/agents.en.toml`."""

    def __check_init__(self) -> None:
        if not isinstance(self.conflicts.priority, Attribute | None):
            raise by_site("A priority for each site")

    @property
    def random(self) -> bool:
        """Whether realizations differ in their order of events, apart from any conflicts."""
        return self.order in ("random", "random-once")

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        """Of any sampler of the user's."""
        return ()

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        """What it reads from the agents."""
        priority = self.conflicts.priority
        return (priority,) if isinstance(priority, Attribute) else ()


class AgentSweep(AgentProcess):
    """Each agent that is alive as the stage begins acts once, unless it has died by its turn."""

    #: Agents go in the order of this attribute, or of the label of their patch.
    by: Attribute | None = None
    highest_first: bool = eqx.field(static=True, default=False)
    labels: np.ndarray | None = None
    shuffles_labels: bool = eqx.field(static=True, default=False)

    def describe(self) -> str:
        if self.by is not None:
            return (
                f"In each time unit the living agents act once each, by {self.by.describe()} as it "
                f"begins, {self._first} first. Equals {ORDERS[self.order]}."
            )
        if self.labels is not None:
            order = "a new random order" if self.shuffles_labels else "the order of their labels"
            return (
                f"Agents whose patches are in one block as the time unit begins "
                f"{ORDERS[self.order]}. The blocks go in {order}, and the labels are "
                f"{checks.show(self.labels)}."
            )
        return f"Once in each time unit, the living agents {ORDERS[self.order]}."

    def description(self) -> Description:
        ties, once = Phrase(f"ties.{self.order}"), (Phrase("repeats.once"),)
        is_together = self.order == "together"
        if self.by is not None:
            ranked = Phrase(f"selection.{self._first}", {"by": self.by.describe(), "ties": ties})
            return Description("blocks" if is_together else "sweep", (ranked,), once)
        if self.labels is not None:
            key = "selection.blocks_random" if self.shuffles_labels else "selection.blocks_fixed"
            return Description("blocks", (Phrase(key, {"labels": self.labels}),), once)
        everyone = Phrase("selection.everyone", {"ties": ties})
        return Description("synchronous" if is_together else "sweep", (everyone,), once)

    @property
    def _first(self) -> str:
        return "highest" if self.highest_first else "lowest"

    @property
    def random(self) -> bool:
        return super().random or self.shuffles_labels

    @property
    def is_ranked(self) -> bool:
        return self.by is not None or self.labels is not None

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return super().attributes + (() if self.by is None else (self.by,))


class AgentDraws(AgentProcess):
    """As many draws as there are agents when the stage begins, each of one of those agents."""

    def describe(self) -> str:
        return (
            "A time unit has as many draws as there are living agents when it begins. Each picks "
            "one of those uniformly, with replacement, who acts unless it has died."
        )

    def description(self) -> Description:
        return Description("draws", (Phrase("selection.uniform"),))


class AgentSubsets(AgentProcess):
    """In each step every living agent is picked with one probability."""

    #: That probability, in units of 2^-31.
    share: np.ndarray
    #: The length of a step: its ticks, and their fraction.
    step: np.ndarray
    #: The probability as it was given.
    alpha: np.ndarray
    newborn_acts: ClassVar[str] = "next_step"

    def describe(self) -> str:
        alpha = checks.show(checks.numbers("alpha", self.alpha))
        return (
            f"In each step, which lasts {alpha} time units, every living agent is picked with "
            f"probability {alpha}. Those picked {ORDERS[self.order]}."
        )

    def description(self) -> Description:
        picked = Phrase("selection.alpha", {"alpha": self.alpha})
        return Description("alpha", (picked,), (Phrase("repeats.at_most_once"),))

    @property
    def random(self) -> bool:
        return True


class AgentRenewal(AgentProcess):
    """Each agent has a clock, which starts at its birth."""

    draw_wait: Callable[..., ArrayLike] = eqx.field(static=True)
    parameters: dict[str, np.ndarray]
    #: Exact spans that replace the drawn ones: before the first firing, and between later ones.
    first: np.ndarray | None = None
    period: np.ndarray | None = None
    #: Of the sampler, if it is the user's.
    fingerprint: Fingerprint | None = eqx.field(static=True, default=None)
    #: The family of the waits, as the key of a text in the ODD description, and their own name.
    family: str = eqx.field(static=True, default="exponential")
    law: str = eqx.field(static=True, default="exponential")
    newborn_acts: ClassVar[str] = "own_clock"

    def describe(self) -> str:
        values = {name: checks.numbers(name, value) for name, value in self.parameters.items()}
        shown = ", ".join(f"{name} {checks.show(value)}" for name, value in values.items())
        return (
            f"Each agent acts when its own clock rings, after waits of the law {self.law}"
            f"{shown and f' ({shown})'}. A clock starts at the agent's birth. Agents whose clocks "
            f"ring at one moment {ORDERS[self.order]}."
        )

    def description(self) -> Description:
        blanks: dict[str, Phrase | Settings] = {
            "waits": Phrase(f"waits.{self.family}", {"name": self.law}),
            "settings": Settings(self.parameters),
            "ties": Phrase(f"ties.{self.order}"),
        }
        repeats = Phrase("repeats.any" if self.period is None else "repeats.periodic")
        code = () if self.fingerprint is None else (self.draw_wait.sampler,)  # type: ignore[attr-defined]
        return Description("renewal", (Phrase("selection.renewal", blanks),), (repeats,), code)

    @property
    def random(self) -> bool:
        return super().random or self.first is None or self.period is None

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return () if self.fingerprint is None else (self.fingerprint,)

    def wait(self, key: Array, identity: Array, firing: Array) -> tuple[Wide, Array]:
        """The span before a firing, which is never empty, and whether it is a possible one."""
        drawn = self.draw_wait(subkey(key, identity, firing), **self.parameters)
        drawn = jnp.asarray(drawn, jnp.float32).reshape(())
        span = jnp.stack(ticks.span_of(drawn))
        for exact, applies in ((self.first, firing == 0), (self.period, firing > 0)):
            if exact is not None:
                span = jnp.where(applies, exact, span)
        return (span[0], jnp.maximum(span[1], (span[0] == 0).astype(jnp.uint32))), drawn >= 0


def poisson_clocks(rate: ArrayLike) -> AgentRenewal:
    mean = np.asarray(1 / np.asarray(rate), np.float32)
    return AgentRenewal("random", Conflicts(), _exponential, {"mean": mean})


def order_of_ties(ties: str) -> Order:
    """From the `ties` of a schedule. The order of the sites becomes the order of birth."""
    orders: dict[str, Order] = {"random": "random", "site-order": "birth", "together": "together"}
    return orders[ties]


def by_site(what: str) -> NotSupportedError:
    return NotSupportedError(
        f"{what} needs a fixed set of sites, and the agents of this model come and go. Order them "
        "by a field with highest-first:FIELD, or let each schedule its own events."
    )


def _exponential(key: Array, mean: Array) -> Array:
    return mean * sampling.exponential(*key)
