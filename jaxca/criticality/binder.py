"""The crossing of Binder cumulants over sizes.

The fits use Y = log(<m⁴> / <m²>² - 1) = log(2 - 3U) in place of the cumulant U. Its curves cross at
the same place, but they are nearly straight there, and do not close up in the ordered phase.
"""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxca.criticality import scans, sublattices
from jaxca.criticality.scans import NoEstimate, ScalingMethod, Scan, SmallerScale
from jaxca.criticality.stores import ScanStores
from jaxca.errors import InputError
from jaxca.observables.names import Source
from jaxca.statistics import burn_in, jackknife
from jaxca.statistics.autocorrelation import integrated_time
from jaxca.statistics.cumulants import binder

#: The records of a run, and those of them that are its burn-in.
RECORDS, _BURN_IN = 160, 32
#: Autocorrelation times in a run: the fewest that pass, and the number to aim for.
_FEWEST_TIMES, _WANTED_TIMES = 25, 36
# Only a first guess at how the autocorrelation time grows with the size, which is then measured.
_SLOWING_DOWN = 2.2
#: Smaller sizes are cheap, so they get more runs, up to this factor.
_MOST_EXTRA_RUNS = 8
#: Y is nearly linear over this share of its distance from log 2, at which it levels off in the
#: disordered phase, but within these limits.
_LINEAR_SHARE, _LINEAR_LIMITS = 0.35, (0.25, 0.9)
#: Away from the critical point <m²> falls as 1/N or stays level. This power of N is nearer 1/N
#: than at any critical point.
_DISORDERED_POWER = -0.7
#: The relative variance of m² within a run is over 0.1 at known critical points, and far less in
#: an ordered phase, even if the run is stuck with a domain wall.
_ORDERED_VARIANCE = 0.02
_CONSERVED_BELOW = 0.99
_TINY = 1e-12


class Relaxation(NamedTuple):
    """The autocorrelation time of m² in records, and whether m² drifts after the burn-in."""

    time: float
    drifts: bool

    @property
    def too_slow(self) -> bool:
        return self.drifts or self.time * _FEWEST_TIMES > RECORDS


class BinderCrossing(ScalingMethod):
    """`sites` has the number of sites at each size. `time`, if set, is that of the largest."""

    phases = ("disordered", "ordered")
    criterion = "the Binder cumulants cross"
    first_runs, most_runs = 32, 512
    lenient_side = -1

    def __init__(
        self,
        stores: ScanStores,
        observe: dict[str, Source],
        sites: dict[int, int],
        time: int | None,
    ) -> None:
        self._stores, self._observe, self._sites = stores, observe, sites
        (self._name,) = observe
        self._sizes = sorted(sites)
        self._larger = 1
        self._set_interval = None if time is None else math.ceil(time / RECORDS)
        #: For each size, the time between records.
        self._intervals = {self._sizes[0]: 1}
        self._guess_interval()
        #: For each size of the last scan, m² after the burn-in along (run, value, time).
        self._squares: dict[int, np.ndarray] = {}

    @property
    def on_last_scale(self) -> bool:
        return self._larger == len(self._sizes) - 1

    @property
    def scale(self) -> str:
        return f"sizes {self._sizes[self._larger - 1]} and {self._sizes[self._larger]}"

    def advance(self) -> None:
        self._larger += 1
        self._guess_interval()

    def scan(self, values: np.ndarray, runs: int) -> Scan:
        small, large = self._sizes[self._larger - 1 : self._larger + 1]
        sizes = self._sizes if self.on_last_scale else [small, large]
        self._squares = {size: self._run(values, size, runs) for size in sizes}
        squares = self._squares[large]
        # Deep in an ordered phase m² can be 1 throughout, and rightly so.
        if not np.ptp(squares, axis=-1).any() and squares.mean() < _CONSERVED_BELOW:
            raise NoEstimate(
                f"{self._name} never changes, in any run at any value, so it cannot show a "
                "transition. If the rule conserves it, observe another order parameter."
            )
        second, fourth = (
            np.stack([scans.replicates((m2**p).mean(-1), runs) for m2 in self._squares.values()])
            for p in (1, 2)
        )
        second = np.maximum(second, _TINY)
        logs = np.log(np.maximum(fourth / second**2 - 1, _TINY))
        # The derivative in the logarithm of the size, so that all pairs of sizes are comparable.
        slopes = -np.diff(logs, axis=0) / np.diff(np.log(sizes))[:, None, None]
        smaller = None
        if len(sizes) > 2:
            # The scale of a pair of sizes is their geometric mean.
            ratio = math.sqrt(scans.slope_ratio(logs[-3, 0], logs[-1, 0]))
            smaller = SmallerScale(slopes[-2], math.sqrt(sizes[-1] / sizes[-3]), ratio)
        powers = np.log(second[-1] / second[-2]) / math.log(self._sites[large] / self._sites[small])
        disordered = powers[0] + jackknife.error(powers) < _DISORDERED_POWER
        within_runs = np.median(self._squares[large].var(-1), 0) / second[-1, 0] ** 2
        # An order parameter that is stuck at 0 does not vary either.
        ordered = (within_runs < _ORDERED_VARIANCE) & (second[-1, 0] > _TINY)
        return Scan(
            values,
            slopes[-1],
            smaller,
            phase=np.select([disordered, ordered], [-1, 1]),
            order=second[-1, 0],
            response=logs[-1, 0],
            linear_range=np.clip(_LINEAR_SHARE * (math.log(2) - logs[-1, 0]), *_LINEAR_LIMITS),
            curves=self._curves(values, binder(second, fourth)),
        )

    def adapt(self, near: slice) -> bool:
        before = dict(self._intervals)
        for size, interval in before.items():
            if size in self._squares and (found := self._relaxation(size, near)).too_slow:
                factor = max(found.time * _WANTED_TIMES / RECORDS, 2 if found.drifts else 1)
                self._intervals[size] = self._allowed(size, math.ceil(interval * factor))
        return self._intervals != before

    def biases(self, near: slice) -> list[str]:
        notes = []
        for size in self._squares:
            found, interval = self._relaxation(size, near), self._intervals[size]
            if found.too_slow:
                sign = f"the autocorrelation time is at least {found.time * interval:,.0f}"
                notes.append(
                    f"The burn-in of {_BURN_IN * interval:,} is too short at size {size}, where "
                    f"{'the runs still drift after it' if found.drifts else sign}. That biases "
                    f"the cumulant, so give a time above {RECORDS * interval:,}."
                )
        return notes

    def notes(self) -> list[str]:
        return [sublattices.NOTE] if self._name == sublattices.NAME else []

    def _guess_interval(self) -> None:
        small, large = self._sizes[self._larger - 1 : self._larger + 1]
        # The size of a graph may be its number of nodes, and not a length.
        length_ratio = min(large / small, math.sqrt(self._sites[large] / self._sites[small]))
        guess = math.ceil(self._intervals[small] * length_ratio**_SLOWING_DOWN)
        self._intervals[large] = self._allowed(large, guess)

    def _allowed(self, size: int, interval: int) -> int:
        if self._set_interval is None:
            # At a first-order transition the autocorrelation time has no practical limit.
            return min(interval, max(self._sites[size], 64))
        return self._set_interval if size == self._sizes[-1] else min(interval, self._set_interval)

    def _run(self, values: np.ndarray, size: int, runs: int) -> np.ndarray:
        ratio = self._sites[self._sizes[self._larger]] // self._sites[size]
        count = runs * min(max(ratio, 1), _MOST_EXTRA_RUNS)
        times = self._intervals[size] * np.arange(_BURN_IN + 1, RECORDS + 1)
        recorded = self._stores.runs(values, size, times, count, self._observe)[self._name]
        if not np.isfinite(recorded).all():
            raise InputError(f"{self._name} is not finite in every run, so it has no cumulant.")
        return recorded.values.astype(float) ** 2

    def _relaxation(self, size: int, near: slice) -> Relaxation:
        squares = self._squares[size][:, near]
        times = np.nan_to_num(integrated_time(squares).replicates[0])
        # The runs of all these points together show a drift more clearly.
        drifts = burn_in.series_drifts(squares.reshape(-1, squares.shape[-1]))
        return Relaxation(float(times.mean()), bool(drifts))

    def _curves(self, values: np.ndarray, cumulants: np.ndarray) -> xr.Dataset:
        parameter, sizes = self._stores.family.parameter, list(self._squares)
        intervals = np.array([self._intervals[size] for size in sizes])
        dims = ("size", parameter)
        return xr.Dataset(
            {
                "cumulant": (dims, cumulants[:, 0]),
                "cumulant_error": (dims, jackknife.error(cumulants.swapaxes(0, 1))),
                "realizations": ("size", [len(squares) for squares in self._squares.values()]),
                "burn_in": ("size", _BURN_IN * intervals),
                "end_time": ("size", RECORDS * intervals),
            },
            {"size": sizes, parameter: values},
            {"observable": self._name},
        )
