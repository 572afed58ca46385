"""The power law of an absorbing transition: the decay from a full start, or growth from a seed.

On logarithmic axes the mean order parameter curves downward in the absorbing phase and upward in
the active one. The statistic is that curvature, or the slope less that of a given exponent.
"""

import equinox as eqx
import numpy as np
import xarray as xr
from jax import Array

from jaxca.criticality import scans
from jaxca.criticality.scans import NoEstimate, ScalingMethod, Scan, SmallerScale
from jaxca.criticality.stores import ScanStores, Size
from jaxca.errors import InputError, NotSupportedError
from jaxca.initial import SingleSeed
from jaxca.model import Model
from jaxca.observables.base import Observable, Sample
from jaxca.observables.names import Source
from jaxca.rules.sir import INFECTED, SIR
from jaxca.simulation.timeline import log_times
from jaxca.spaces import Grid
from jaxca.statistics import jackknife

DEFAULT_TIME, SHORTEST_TIME = 512, 32
#: The factors of time over which the curvature and the slope are fitted, up to the end of a run.
_CURVATURE_SPAN, _SLOPE_SPAN = 16, 4
#: Four records for each doubling of time, over the span of the curvature and one doubling more.
_RECORDS = 21
#: The shares of runs that feel the finite size: that which shortens the runs, and what is left.
_TOO_MANY_AFFECTED, _FEW_AFFECTED = 0.04, 0.02
#: Growth that has gone half way round a periodic grid is not disturbed until it meets itself, which
#: is far rarer. The shares may then be larger by this factor.
_PERIODIC_LEEWAY = 5
#: Effective decay exponents beyond those of any critical point. The smallest known is about 0.16.
_LEVEL_EXPONENT, _STEEP_EXPONENT = 0.05, 2.5
#: The share of surviving runs that outlive the last three quarters of the time, in an active phase.
_LEVEL_SURVIVAL = 0.98
#: Fewer could all outlive that time by chance.
_FEWEST_SURVIVORS = 50
_AT_EDGE = "at_far_edge"


class AtFarEdge(Observable):
    """Whether anything has spread from a seed to the edge, or half way round a periodic grid."""

    seed: tuple[int, ...] = eqx.field(static=True)
    background: int = eqx.field(static=True)

    def measure(self, sample: Sample) -> Array:
        grid = sample.space
        assert isinstance(grid, Grid)
        state, found = sample.state.reshape(grid.shape), []
        for axis, side in enumerate(grid.shape):
            first = self.seed[axis] + side // 2 if grid.wraps[axis] else 0
            depth = grid.extents[axis] * sample.rule.reach
            planes = (first + np.arange(-depth, depth)) % side
            found.append((state.take(planes, axis) != self.background).any())
        return sum(found[1:], found[0])


class Infected(Observable):
    """The infected sites of SIR, which are far quicker to count than its activity is to measure."""

    def measure(self, sample: Sample) -> Array:
        return (sample.state == INFECTED).sum()


def usual_order_parameter(model: Model) -> dict[str, Source]:
    return {"infected": Infected()} if isinstance(model.rule, SIR) else {"activity": "activity"}


def edge_watch(model: Model) -> dict[str, Source]:
    """What must be observed to see when the growth from a seed feels the size of the space."""
    start, space = model.initial, model.space
    if not isinstance(start, SingleSeed):
        return {}
    if not isinstance(space, Grid):
        raise NotSupportedError(
            "The growth from one seed needs a Grid. A graph, a mask or a well-mixed population has "
            "no far edge that would show when its finite size begins to matter."
        )
    seed = tuple(map(int, np.unravel_index(start.site(space), space.shape)))
    return {_AT_EDGE: AtFarEdge(seed, int(start.background))}


class PowerLawDecay(ScalingMethod):
    phases = ("absorbing", "active")

    def __init__(
        self,
        stores: ScanStores,
        observe: dict[str, Source],
        model: Model,
        size: Size,
        time: int,
        exponent: float | None,
    ) -> None:
        self._stores, self._size, self._exponent = stores, size, exponent
        (self._name,) = observe
        self._observe = observe | edge_watch(model)
        self._from_seed = _AT_EDGE in self._observe
        periodic = isinstance(model.space, Grid) and model.space.boundary == "periodic"
        self._leeway = _PERIODIC_LEEWAY if self._from_seed and periodic else 1
        self._asked_time = self._last_time = self._time = time
        # A full start is slow to be forgotten, whereas a seed is quick to reach the edge.
        while self._time >= 4 * SHORTEST_TIME * (1 if self._from_seed else 2):
            self._time //= 4
        self.criterion = f"{self._name} follows a power of time"
        if exponent is not None:
            self.criterion = f"{self._name} goes as t^{-exponent:g}"
        if self._from_seed:
            self.first_runs, self.most_runs, self.lenient_side = 128, 8192, -1
        else:
            self.first_runs = int(np.clip(2**16 // model.space.size, 8, 512))
            self.most_runs = int(np.clip(2**21 // model.space.size, 32, 16384))
            self.lenient_side = 1
        #: The record times of the last scan.
        self._times: np.ndarray
        #: Along (value, time), its runs that have felt the finite size, and those that could have.
        self._affected: np.ndarray
        self._exposed: np.ndarray

    @property
    def on_last_scale(self) -> bool:
        return self._time == self._last_time

    @property
    def scale(self) -> str:
        return f"times up to {self._time:,}"

    def advance(self) -> None:
        later = self._last_time
        while later // 4 > self._time:
            later //= 4
        self._time = later

    def scan(self, values: np.ndarray, runs: int) -> Scan:
        times = self._times = log_times(self._time // (2 * _CURVATURE_SPAN), self._time, _RECORDS)
        result = self._stores.runs(values, self._size, times, runs, self._observe)
        recorded = result[self._name].values.astype(float)
        if not (recorded >= 0).all():
            raise InputError(
                f"{self._name} is negative or NaN in some runs. The decay needs an order "
                "parameter that is 0 in an absorbing state and positive otherwise."
            )
        means = scans.replicates(recorded, runs)
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.where(means > 0, np.log(means), np.nan)
        slopes = _derivative(logs, times, self._time, _SLOPE_SPAN, 1)
        absorbed = (means[0, :, -1] == 0) | (slopes[0] < -_STEEP_EXPONENT)
        alive = recorded > 0
        if self._from_seed:
            at_edge = np.logical_or.accumulate(result[_AT_EDGE].values > 0, -1)
            # An epidemic that has crossed the grid burns out, but would not on a larger one.
            survivors = (alive | at_edge).sum(0)
            self._affected, self._exposed = at_edge.sum(0), survivors
            earlier = survivors[:, np.searchsorted(times, self._time / _SLOPE_SPAN)]
            active = (survivors[:, -1] > _LEVEL_SURVIVAL * earlier) & (earlier >= _FEWEST_SURVIVORS)
            active |= self._affected[:, -1] > runs / 2
            order = survivors[:, -1] / runs
        else:
            self._affected, self._exposed = (~alive).sum(0), np.full(alive.shape[1:], runs)
            active = slopes[0] - 2 * jackknife.error(slopes) > -_LEVEL_EXPONENT
            order = means[0, :, -1]
        halfway = np.abs(times - self._time / 2).argmin()
        ratio = scans.slope_ratio(logs[0, :, halfway], logs[0, :, -1])
        return Scan(
            values,
            self._statistic(logs, self._time),
            SmallerScale(self._statistic(logs, self._time / 2), 2, ratio),
            phase=np.select([active, absorbed], [1, -1]),
            order=order,
            response=logs[0, :, -1],
            # A slow decay is soon level on the active side, and then no longer curves.
            linear_range=0.1 + 0.35 * np.nan_to_num(np.abs(slopes[0]), nan=1).clip(0, 1),
            curves=self._curves(values, means, runs),
        )

    def adapt(self, near: slice) -> bool:
        shares = self._affected[near].sum(0) / np.maximum(self._exposed[near].sum(0), 1)
        shares /= self._leeway
        if shares[-1] <= _TOO_MANY_AFFECTED:
            return False
        longest = int(self._times[np.cumprod(shares <= _FEW_AFFECTED) > 0].max(initial=0))
        if longest < SHORTEST_TIME:
            raise NoEstimate(
                f"The space is too small: near the transition runs {self._finite_size_sign} before "
                f"time {SHORTEST_TIME}. Use a larger one."
            )
        self._time = self._last_time = longest
        return True

    def notes(self) -> list[str]:
        if self._last_time == self._asked_time:
            return []
        return [
            f"The runs end at time {self._last_time:,} and not {self._asked_time:,}, because they "
            f"then begin to {self._finite_size_sign}. A larger space would allow longer runs."
        ]

    @property
    def _finite_size_sign(self) -> str:
        return "reach the edge" if self._from_seed else "die out"

    def _statistic(self, logs: np.ndarray, end: float) -> np.ndarray:
        if self._exponent is None:
            return _derivative(logs, self._times, end, _CURVATURE_SPAN, 2)
        return _derivative(logs, self._times, end, _SLOPE_SPAN, 1) + self._exponent

    def _curves(self, values: np.ndarray, means: np.ndarray, runs: int) -> xr.Dataset:
        parameter = self._stores.family.parameter
        dims = (parameter, "time")
        return xr.Dataset(
            {
                "mean": (dims, means[0]),
                "mean_error": (dims, jackknife.error(means)),
                "realizations": runs,
            },
            {parameter: values, "time": self._times},
            {"observable": self._name},
        )


def _derivative(
    logs: np.ndarray, times: np.ndarray, end: float, span: float, order: int
) -> np.ndarray:
    """The top coefficient of a polynomial in log t, fitted to the times from end / span to end."""
    # The record times are rounded, so those at the ends may lie a little outside.
    used = (times >= end / span / 1.08) & (times <= end * 1.08)
    weights = np.linalg.pinv(np.vander(np.log(times[used] / end), order + 1))[0]
    return logs[..., used] @ weights
