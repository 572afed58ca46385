"""Each site has a clock of its own, with any distribution of the waits between its firings."""

import inspect
import math
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import partial
from typing import Any, TypedDict, Unpack

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import streams
from jaxca._support import checks, user_code
from jaxca._support.clock import Clock
from jaxca.errors import InputError, NotSupportedError, choice, unknown
from jaxca.parameters import ParameterLike, PerSite, keeping_labels
from jaxca.schedules import populations
from jaxca.schedules.attributes import Conflicts, Priority
from jaxca.schedules.base import Schedule, two_sets_of_clocks
from jaxca.schedules.description import OWN_SELECTION, Description, Phrase, Settings
from jaxca.schedules.distributions import EventDistribution
from jaxca.schedules.order_probability import (
    ObservedOrder,
    OrderProbability,
)
from jaxca.schedules.populations import AgentProcess, AgentRenewal
from jaxca.schedules.processes import EventProcess, has_memory
from jaxca.schedules.sweeps import TIES
from jaxca.schedules.update_statistics import UpdateStatistics
from jaxca.spaces import Space
from jaxca_kernels import instants, sampling
from jaxca_kernels.threefry import subkey, words_at
from jaxca_kernels.ticks import PER_UNIT
from jaxca_kernels.wide import Wide

_TICKS = 1 << 30
# The shortest mean wait. A time unit must not hold more firings than can be counted.
_SHORTEST = 1e-9

#: `sampler(key, **parameters)` draws one wait.
Sampler = Callable[..., ArrayLike]


class TieOptions(TypedDict, total=False):
    ties: str
    conflicts: str
    priority: Priority


class RenewalProcess(EventProcess):
    """When each site's clock fires. Its kth firing is a function of the keys, the site and k."""

    draw_wait: Sampler = eqx.field(static=True)
    #: Of the sampler, if it is the user's.
    fingerprint: user_code.Fingerprint | None = eqx.field(static=True)
    #: Each is one number, or one a site.
    parameters: dict[str, np.ndarray]
    ties: str = eqx.field(static=True)
    conflicts: Conflicts
    #: Exact spans that replace the sampler's: before the first firing, and between later ones.
    first: np.ndarray | Array | None = None
    period: np.ndarray | Array | None = None

    @property
    def one_at_a_time(self) -> bool:
        return self.ties != "together"

    @property
    def random(self) -> bool:
        return self.ties == "random" or self.first is None or self.period is None

    @property
    def fingerprints(self) -> tuple[user_code.Fingerprint, ...]:
        return () if self.fingerprint is None else (self.fingerprint,)

    @property
    def conflict_policy(self) -> Conflicts | None:
        return self.conflicts

    def distribution(self, clock: Clock, moves: bool) -> EventDistribution:
        raise has_memory("what the clocks show")

    def dependence(self, moves: bool) -> str | None:
        return "the firings of these clocks are found one after another"

    @property
    def memoryless(self) -> bool:
        return False

    def wait(self, key: Array, site: Array, firing: Array) -> tuple[Wide, Array]:
        """The span before a firing, and whether the sampler gave a possible one."""
        own = {
            name: values[site] if values.ndim else values
            for name, values in self.parameters.items()
        }
        drawn = jnp.asarray(self.draw_wait(subkey(key, site, firing), **own), jnp.float32).reshape(
            ()
        )
        span = jnp.stack(instants.span_of(drawn, self.length))
        for exact, applies in ((self.first, firing == 0), (self.period, firing > 0)):
            if exact is not None:
                span = jnp.where(applies, exact[site] if exact.ndim > 1 else exact, span)
        return tuple(span), drawn >= 0

    def next_firing(
        self, keys: streams.Keys, site: Array, firing: Array, since: Wide
    ) -> tuple[Wide, Array]:
        """A firing's instant and then its tie-break, and whether its wait was a possible one."""
        span, valid = self.wait(keys.order[0], site, firing)
        tie_break = words_at(keys.order[2], firing, site) if self.ties == "random" else 0 * firing
        return (*instants.later(since, span, self.length), tie_break), valid

    def order_probability(
        self, clock: Clock, moves: bool, observed: ObservedOrder
    ) -> OrderProbability:
        return OrderProbability("nothing")

    def update_statistics(self, clock: Clock, moves: bool, time: int) -> UpdateStatistics:
        # Nothing is known of the user's waits, which may even be infinite.
        if self.fingerprint is not None:
            return UpdateStatistics()
        mean = self.parameters["mean" if "mean" in self.parameters else "period"]
        return UpdateStatistics(mean_wait=None if mean.ndim else float(mean), fair=True)

    def description(self, clock: Clock, moves: bool) -> Description:
        return Description("renewal", (OWN_SELECTION,))


class Renewal(Schedule):
    """Clocks that all start afresh at time 0. Each parameter is one number, or one a site.

    `ties` says what sites do that fire at the same moment: "random", "site-order" or "together".
    """

    label: eqx.AbstractClassVar[str]
    parameters: dict[str, np.ndarray]
    ties: str = eqx.field(static=True)
    conflicts: Conflicts

    def __init__(
        self,
        parameters: dict[str, np.ndarray],
        ties: str = "random",
        conflicts: str = "random",
        priority: Priority = None,
        **stray: object,
    ) -> None:
        if stray:
            # Python's own error would name this class, which the user has not called.
            own = list(inspect.signature(type(self).__init__).parameters)[1:-1]
            known = dict.fromkeys([*own, *TieOptions.__annotations__])
            raise unknown(f"argument of {type(self).__name__}", min(stray), known)
        # JAX would sort the keys of a plain dict, and the name depends on their order.
        self.parameters = OrderedDict(parameters)
        self.ties = choice("rule for ties", ties, TIES)
        self.conflicts = Conflicts(conflicts, priority)
        if self.ties != "together" and self.conflicts.policy != "random":
            raise InputError(
                f"Moves cannot conflict with ties={self.ties!r}, only with 'together'."
            )

    @abstractmethod
    def _wait_sampler(self) -> Sampler: ...

    def _mean_wait(self) -> np.ndarray:
        return self.parameters["mean"]

    @property
    def name(self) -> str:
        # A number is shown only where the name then stands for this very schedule.
        first, *rest = [
            value if not value.ndim else None for value in self.parameters.values()
        ] or [None]
        usual = rest == [0 if self.label == "periodic" else 1] and self.label != "clocks"
        numbers = [checks.show(first)] if usual and first is not None else []
        label = self.label if numbers or self.label == "clocks" else f"custom-{self.label}"
        numbers = [] if (label, numbers) == ("periodic", ["1"]) else numbers
        options = [option for option in (self.ties, self.conflicts.policy) if option != "random"]
        return ":".join([label, *numbers, *options])

    def describe(self) -> str:
        shown = ", ".join(f"{name} {checks.show(value)}" for name, value in self.parameters.items())
        policy = "" if self.conflicts.policy == "random" else f" {self.conflicts.describe()}"
        # Sweep stores identify their schedule by a digest of these words, so they must stay.
        return (
            f"Every site acts when its own clock rings, after waits of the law "
            f"{self.distribution_name}{shown and f' ({shown})'}. Sites that ring at one moment "
            f"{TIES[self.ties]}.{policy}"
        )

    @property
    def distribution_name(self) -> str:
        return self.label

    def for_rates(self, bound: ArrayLike | None) -> Schedule:
        raise two_sets_of_clocks(self)

    def clock(self, space: Space) -> Clock:
        rate = space.size * float(np.mean(1 / checks.numbers("A mean wait", self._mean_wait())))
        if rate >= _TICKS:
            raise NotSupportedError(
                f"The clocks fire {rate:g} times a time unit, and the limit is {_TICKS:,}. Rescale "
                "the waits and the time."
            )
        return Clock(Fraction(1), Fraction(self._ticks()), rate)

    def _ticks(self) -> int:
        return _TICKS

    def event_process(self, space: Space) -> RenewalProcess:
        return self.process_on(space, self.clock(space))

    def process_on(self, space: Space, clock: Clock) -> RenewalProcess:
        """The event process, with its times in the ticks of this clock."""
        flat = {name: _flat(name, value, space) for name, value in self.parameters.items()}
        return RenewalProcess(
            space.size,
            clock.length,
            self._wait_sampler(),
            self._fingerprint(),
            {name: np.array(value, np.float32) for name, value in flat.items()},
            self.ties,
            self.conflicts.on(space),
            *self._exact_spans(flat, int(clock.ticks)),
        )

    def agent_process(self, patches: Space | None) -> AgentProcess:
        if any(np.ndim(value) for value in self.parameters.values()):
            raise populations.by_site("A clock with a value for each site")
        # Refuses a sampler whose clocks would never advance.
        self._mean_wait()
        spans = self._exact_spans(self.parameters, PER_UNIT)
        first, period = (None if span is None else span[:2] for span in spans)
        return AgentRenewal(
            populations.order_of_ties(self.ties),
            self.conflicts,
            self._wait_sampler(),
            {name: np.array(value, np.float32) for name, value in self.parameters.items()},
            first,
            period,
            self._fingerprint(),
            self.label,
            self.distribution_name,
        )

    def _fingerprint(self) -> user_code.Fingerprint | None:
        return None

    def _exact_spans(
        self, parameters: dict[str, np.ndarray], ticks: int
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        return None, None

    def _refined(self, described: Description, space: Space) -> Description:
        blanks: dict[str, Phrase | Settings] = {
            "waits": Phrase(f"waits.{self.label}", {"name": self.distribution_name}),
            "settings": Settings(self.parameters),
            "ties": Phrase(f"ties.{self.ties}"),
        }
        return described._replace(selection=(Phrase("selection.renewal", blanks),))

    def kept_arguments(self) -> dict[str, object]:
        conflicts = {"conflicts": self.conflicts.policy, "priority": self.conflicts.priority}
        return {**self.parameters, **conflicts}

    def handed_on_arguments(self) -> dict[str, inspect.Parameter]:
        if "ties" not in inspect.signature(type(self).__init__).parameters:
            return {}
        options = inspect.signature(Renewal.__init__).parameters
        return {name: options[name] for name in ("ties", "conflicts", "priority")}


class Periodic(Renewal):
    """A site fires at `phase`, `phase + period`, … after time 0. A "random" phase is uniform."""

    label = "periodic"

    def __init__(
        self,
        period: ParameterLike = 1.0,
        phase: ParameterLike | str = 0.0,
        **ties: Unpack[TieOptions],
    ) -> None:
        values = {"period": _numbers("A period", period, _SHORTEST)}
        if isinstance(phase, str):
            choice("phase", phase, ["random"])
        else:
            values["phase"] = _numbers("A phase", phase, 0)
        super().__init__(values, **ties)

    @property
    def distribution_name(self) -> str:
        return "periodic" if "phase" in self.parameters else "periodic with a uniform phase"

    @property
    def has_no_phase(self) -> bool:
        phase = self.parameters.get("phase")
        return isinstance(phase, np.ndarray) and not phase.any()

    def _wait_sampler(self) -> Sampler:
        return _uniform_phase

    def _mean_wait(self) -> np.ndarray:
        return self.parameters["period"]

    def _ticks(self) -> int:
        return common_ticks(self.parameters.values())

    def _exact_spans(
        self, parameters: dict[str, np.ndarray], ticks: int
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        period, phase = parameters["period"], parameters.get("phase")
        first = None if phase is None else _spans(np.where(phase > 0, phase, period), ticks)
        return first, _spans(period, ticks)

    def _refined(self, described: Description, space: Space) -> Description:
        described = super()._refined(described, space)
        if np.ptp(self.parameters["period"]):
            return described
        return described._replace(repeats=(Phrase("repeats.periodic"),))

    def kept_arguments(self) -> dict[str, object]:
        return {"phase": "random", **super().kept_arguments()}


class Gamma(Renewal):
    """Gamma waits: exponential at `shape` 1, and ever more regular above it."""

    label = "gamma"

    def __init__(
        self, shape: ParameterLike, mean: ParameterLike = 1.0, **ties: Unpack[TieOptions]
    ) -> None:
        super().__init__({"shape": _numbers("A shape", shape, 0.01), "mean": _mean(mean)}, **ties)

    def _wait_sampler(self) -> Sampler:
        return _gamma


class Weibull(Renewal):
    """Weibull waits: exponential at `shape` 1, and bursty below it."""

    label = "weibull"

    def __init__(
        self, shape: ParameterLike, mean: ParameterLike = 1.0, **ties: Unpack[TieOptions]
    ) -> None:
        super().__init__({"shape": _numbers("A shape", shape, 0.1), "mean": _mean(mean)}, **ties)

    def _wait_sampler(self) -> Sampler:
        return _weibull


class Refractory(Renewal):
    """A wait is a dead `period` and then an exponential time, with `mean` for the two together."""

    label = "refractory"

    def __init__(
        self, period: ParameterLike, mean: ParameterLike = 1.0, **ties: Unpack[TieOptions]
    ) -> None:
        values = {"period": _numbers("A refractory period", period, 0), "mean": _mean(mean)}
        super().__init__(values, **ties)
        # Values by label can be compared only once a space has put them in one order.
        if not any(isinstance(value, PerSite) for value in values.values()):
            self._check_periods()

    def process_on(self, space: Space, clock: Clock) -> RenewalProcess:
        self._check_periods()
        return super().process_on(space, clock)

    def _check_periods(self) -> None:
        period, mean = (self.parameters[name].ravel() for name in ("period", "mean"))
        if (len(period) == len(mean) or 1 in (len(period), len(mean))) and np.any(period >= mean):
            raise InputError("A refractory period must be shorter than the mean wait. Raise mean=.")

    def _wait_sampler(self) -> Sampler:
        return _refractory


class Clocks(Renewal):
    """`sampler(key, **parameters)` draws one wait with `jax.random`. An infinite one is final."""

    label = "clocks"
    draw_wait: "_Sampler" = eqx.field(static=True)

    def __init__(
        self,
        sampler: Sampler,
        parameters: Mapping[str, ParameterLike] | None = None,
        **ties: Unpack[TieOptions],
    ) -> None:
        self.draw_wait = _Sampler(sampler)
        given = (parameters or {}).items()
        super().__init__({name: _numbers(name, value) for name, value in given}, **ties)

    @property
    def distribution_name(self) -> str:
        return user_code.name_of(self.draw_wait.sampler)

    def _wait_sampler(self) -> Sampler:
        return self.draw_wait

    def _fingerprint(self) -> user_code.Fingerprint:
        values = {name: np.float32(0) for name in self.parameters}
        return user_code.fingerprint(
            f"The sampler {self.distribution_name}",
            lambda key, values: self.draw_wait(key, **values),
            np.zeros(2, np.uint32),
            values,
            source=self.draw_wait.sampler,
        )

    def _mean_wait(self) -> np.ndarray:
        # From a trial, since it only sizes buffers and catches clocks that would never advance.
        sites = max((value.size for value in self.parameters.values()), default=1)
        trials = max(1024 // sites, 32)
        values = {
            name: np.resize(value, trials * sites).astype(np.float32)
            for name, value in self.parameters.items()
        }
        with (
            user_code.explained(f"The sampler {self.distribution_name}"),
            jax.ensure_compile_time_eval(),
        ):
            keys = subkey(jnp.zeros(2, jnp.uint32), np.arange(trials * sites), 0)
            waits = np.asarray(
                jax.vmap(lambda key, own: self.draw_wait(key, **own))(keys, values), float
            )
        waits = checks.numbers("A wait from the sampler", np.minimum(waits, 1e9), 0)
        return _mean(waits.reshape(trials, sites).mean(0))

    def _refined(self, described: Description, space: Space) -> Description:
        return super()._refined(described, space)._replace(code=(self.draw_wait.sampler,))

    def kept_arguments(self) -> dict[str, object]:
        # The sampler's parameters are passed as one mapping, whatever their names.
        conflicts = {"conflicts": self.conflicts.policy, "priority": self.conflicts.priority}
        return {"sampler": self.draw_wait.sampler, **conflicts}


class _Sampler(eqx.Module):
    sampler: Sampler = eqx.field(static=True)

    def __call__(self, key: Array, **parameters: Array) -> Array:
        def draw(key: Array) -> Array:
            what = f"The sampler {user_code.name_of(self.sampler)}"
            return user_code.call(what, partial(self.sampler, **parameters), key).or_nan()

        return streams.with_jax_key(draw, key)


def common_ticks(times: Iterable[np.ndarray]) -> int:
    """Ticks in a time unit, of which these times are whole numbers if that can be."""
    # A common denominator makes 3 × 0.1 and 0.3 the very same moment.
    ticks = 1
    for value in np.unique(np.concatenate([[1], *(values.ravel() for values in times)])):
        ticks = math.lcm(ticks, checks.rational(value).denominator)
        if ticks > _TICKS:
            return 720_720_000  # divisible by 1 to 16, and by 10,000
    return ticks * (_TICKS // ticks)


def _uniform_phase(key: Array, period: Array, phase: Array | None = None) -> Array:
    return sampling.uniform(key[0]) * period


def _gamma(key: Array, shape: Array, mean: Array) -> Array:
    return streams.with_jax_key(jax.random.gamma, key, shape) * (mean / shape)


def _weibull(key: Array, shape: Array, mean: Array) -> Array:
    logarithm = jnp.log(sampling.exponential(*key)) / shape - jax.lax.lgamma(1 + 1 / shape)
    return mean * jnp.exp(logarithm)


def _refractory(key: Array, period: Array, mean: Array) -> Array:
    return period + (mean - period) * sampling.exponential(*key)


def _numbers(name: str, values: ParameterLike, low: float = -math.inf) -> Any:
    return keeping_labels(checks.numbers, name, values, low)


def _mean(mean: ParameterLike) -> Any:
    return _numbers("A mean wait", mean, _SHORTEST)


def _flat(name: str, value: np.ndarray, space: Space) -> np.ndarray:
    return space.per_site(f"The clocks' {name}", value) if value.ndim else value


def _spans(times: np.ndarray, ticks: int) -> np.ndarray:
    """Times as spans. One within rounding of a whole number of ticks is taken to be that."""
    times = np.minimum(times, checks.INT32_MAX)
    within = (times - np.floor(times)) * ticks
    near = np.abs(within - np.rint(within)) <= times * ticks * 1e-15
    within = np.where(near, np.rint(within), within)
    carried, whole = np.divmod(np.floor(within), ticks)
    return np.stack([np.floor(times) + carried, whole, within % 1 * 2**32], -1).astype(np.uint32)
