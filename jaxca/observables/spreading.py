"""Activity that starts from one seed: whether it survives, and how far it has spread."""

from collections.abc import Hashable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import checks
from jaxca.errors import RunError
from jaxca.initial import SingleSeed
from jaxca.model import Model
from jaxca.observables import options
from jaxca.observables.base import Accumulator, Frame, Observable, Sample
from jaxca.observables.memory import StartingState
from jaxca.observables.options import States, StatesLike, WithOptions
from jaxca.rules import Rule
from jaxca.spaces import geometry
from jaxca.spaces.labels import replaced


class OfActivity(WithOptions):
    """`states` are the active ones: by default all but state 0, and for SIR the infected state."""

    states: States = eqx.field(static=True, default=None)

    def __init__(self, states: StatesLike = None) -> None:
        self.states = options.checked_states(states)

    def in_model(self, name: str, model: Model) -> Observable:
        self.active_states(model.rule, name)
        return self

    def active_states(self, rule: Rule, name: str = "") -> tuple[int, ...] | None:
        chosen = self.states or options.checked_states(rule.active_states)
        return options.state_numbers(name, chosen, rule)


class Survival(OfActivity):
    """Whether any site is active. Its mean over runs is the survival probability."""

    limits = (0, 1)
    counts_only = True

    def measure(self, sample: Sample) -> Array:
        active = self.active_states(sample.rule)
        if active is None or (sample.states == 2 and active == (1,)):
            return jnp.any(sample.occupied > 0)
        if sample.states == 2 and active == (0,):
            return sample.occupied.sum(dtype=jnp.uint32) <= np.uint32(sample.space.size - 1)
        return jnp.any(options.is_among(cells.state_of(sample.cells), active))

    def device_value(self, sample: Sample) -> Array:
        return self.measure(sample)


class Spread(OfActivity):
    """The mean square distance of the active sites from the seed. NaN if none is active.

    If `total`, it is the sum of those squares. Distances are Euclidean, and take the short way
    around a periodic grid. On a graph they count links. The seed is the site `at`, or that of a
    `SingleSeed`, or else the only site that is active at the start of a run.
    """

    at: tuple[Hashable, ...] | None = eqx.field(static=True, default=None)
    total: bool = eqx.field(static=True, default=False)
    #: The flat index of the seed, if the model tells it.
    seed: int | None = eqx.field(static=True, default=None)

    def __init__(
        self, states: StatesLike = None, *, at: object = None, total: bool = False
    ) -> None:
        super().__init__(states)
        self.at = SingleSeed(at=at).at
        self.total = checks.flag("total", total)
        self.seed = None

    def in_model(self, name: str, model: Model) -> Observable:
        super().in_model(name, model)
        options.check_has_distances(name, model.space)
        start = model.initial if self.at is None else SingleSeed(at=self.at)
        return replaced(
            self, seed=start.site(model.space) if isinstance(start, SingleSeed) else None
        )

    @property
    def accumulator(self) -> Accumulator | None:
        return StartingState() if self.seed is None else None

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, np.inf

    def measure(self, sample: Sample) -> tuple[Array, Array]:
        """Which sites are active, and the seed, which is -1 if there is not exactly one."""
        active = self.active_states(sample.rule)
        now = options.is_among(cells.state_of(sample.cells), active)
        if self.seed is not None:
            return now, jnp.int32(self.seed)
        at_first = options.is_among(sample.running_value, active)
        return now, jnp.where(at_first.sum() == 1, jnp.argmax(at_first), -1).astype(jnp.int32)

    def finish(self, measured: tuple[np.ndarray, np.ndarray], frame: Frame) -> np.ndarray:
        active, seeds = measured
        if np.any(seeds < 0):
            raise RunError(
                "spread is measured from one seed, but a run began with several active sites or "
                "none. Start from a SingleSeed, or name the site, as in spread:at=8+8."
            )
        counts, totals = np.zeros((2, *seeds.shape))
        for seed in np.unique(seeds).tolist():
            squares = geometry.squared_distances(frame.space, seed)
            for record, run in np.argwhere(seeds == seed).tolist():
                found = squares[active[record, run]]
                counts[record, run], totals[record, run] = len(found), found.sum()
        with np.errstate(invalid="ignore"):
            return totals if self.total else totals / counts
