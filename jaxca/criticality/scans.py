"""What a method of finding a critical point gives to the search."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import xarray as xr

from jaxca.statistics import jackknife

#: A statistic is significant at so many standard errors.
SIGNIFICANT = 3
#: The jackknife leaves out at most so many groups of runs in turn.
MOST_GROUPS = 64


class SmallerScale(NamedTuple):
    """A scan's statistic for smaller sizes or earlier times."""

    statistic: np.ndarray
    #: How many times smaller the scale is.
    factor: float
    #: The statistic's slope in the parameter, as a share of that on the scan's own scale. Scaling
    #: makes it the same for every quantity, so it is measured with one that has less noise.
    slope_ratio: float


class Scan(NamedTuple):
    """Runs at several values of the parameter, on one scale of size or time.

    "Ordered" also stands for active, and "disordered" for absorbing.
    """

    values: np.ndarray
    #: The jackknife's replicates, along (replicate, value), of a statistic that is zero at the
    #: critical point, negative on its disordered side and positive on the other. Far from the
    #: critical point it may tend to zero again.
    statistic: np.ndarray
    #: None if the scan has no smaller scale.
    smaller: SmallerScale | None
    #: -1 or 1 where the runs are plainly in one phase, whatever the statistic says, and else 0.
    phase: np.ndarray
    #: Anything that is larger on the ordered side, all over the range.
    order: np.ndarray
    #: A quantity that changes steeply at the critical point and has little noise. The statistic is
    #: nearly linear as long as this is within `linear_range` of its critical value.
    response: np.ndarray
    linear_range: np.ndarray
    #: What is drawn and saved.
    curves: xr.Dataset

    @property
    def scores(self) -> np.ndarray:
        """From -1 where a value is surely on the disordered side to 1 where it is surely not."""
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = self.statistic[0] / jackknife.error(self.statistic) / SIGNIFICANT
        return np.where(self.phase != 0, self.phase, np.nan_to_num(scores).clip(-1, 1))

    @property
    def direction(self) -> int:
        """1 if order grows with the parameter, and -1 if it falls."""
        return 1 if np.dot(self.values - self.values.mean(), self.order) >= 0 else -1


class ScalingMethod(ABC):
    """Works through growing scales: pairs of sizes, or lengths of time."""

    #: The disordered phase and the ordered one, in words.
    phases: ClassVar[tuple[str, str]]
    #: What the statistic does at a critical point, in words.
    criterion: str
    #: The runs at each value that a scale begins with, and the most that are made unasked.
    first_runs: int
    most_runs: int
    #: The side of the critical point on which `adapt` does not ask for too much.
    lenient_side: int

    @abstractmethod
    def scan(self, values: np.ndarray, runs: int) -> Scan:
        """Make so many runs at each value, on the present scale."""

    @abstractmethod
    def adapt(self, near: slice) -> bool:
        """Fit the length of the runs to these points of the last scan. True if it has changed."""

    @abstractmethod
    def advance(self) -> None:
        """Go on to the next scale."""

    @property
    @abstractmethod
    def on_last_scale(self) -> bool: ...

    @property
    @abstractmethod
    def scale(self) -> str:
        """The present scale in words."""

    def biases(self, near: slice) -> list[str]:
        """What is wrong with the runs at these points of the last scan, and could not be mended."""
        return []

    def notes(self) -> list[str]:
        """What else a reader should know."""
        return []


class NoEstimate(Exception):
    """The search has ended without a critical point. The message says why."""


def replicates(runs: np.ndarray, fewest_runs: int) -> np.ndarray:
    """Those of the jackknife, with the same number of groups for every sample of a scan."""
    return jackknife.replicates(runs, min(fewest_runs, MOST_GROUPS))


def slope_ratio(smaller: np.ndarray, response: np.ndarray) -> float:
    """How steep the response is on a smaller scale, as a share of its steepness on this one."""
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio = (smaller[-1] - smaller[0]) / (response[-1] - response[0])
    return float(np.clip(np.nan_to_num(ratio, nan=1), 0, 1))
