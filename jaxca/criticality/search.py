"""The search for the zero of a method's statistic, over growing scales.

Coarse scans bracket the critical point on the smallest scale that shows it. Each larger scale then
scans only a window in which the statistic is nearly linear. A window is chosen from earlier runs
and filled with new ones, so the narrowing does not bias the estimate.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxca.criticality import roots
from jaxca.criticality.roots import Root
from jaxca.criticality.scans import SIGNIFICANT, NoEstimate, ScalingMethod, Scan

#: The places of the values in a window. For a fit, the ends give the slope and the curvature, and
#: the runs near the middle give the zero.
_EVEN = np.linspace(-1, 1, 9)
_CLUSTERED = np.array([-1, -0.3, -0.15, 0, 0.15, 0.3, 1])
_MIDDLE = slice(1, -1)
#: Runs are added until half a window is so many standard errors of the zero.
_RESOLUTION = 10
#: A fit is repeated if its zero is further out than this share of half the window, or if the
#: window's width is off by more than this factor.
_OFF_CENTRE, _OFF_WIDTH = 0.5, 1.6
_MOST_SCANS, _MOST_FAILURES = 16, 1


class Window(NamedTuple):
    centre: float
    half: float

    def values(self, places: np.ndarray) -> np.ndarray:
        """With few digits, so that they read well and a resumed search asks for the same ones."""
        digits = 3 - math.floor(math.log10(self.half))
        return np.round(self.centre + self.half * places, digits)


class NoTransition(NoEstimate):
    """The whole range is in one phase."""

    def __init__(
        self, message: str = "", ends: tuple[float, float] = (-math.inf, math.inf)
    ) -> None:
        super().__init__(message)
        #: Those of the range.
        self.ends = ends


class Search:
    """With `runs`, the last scale has so many at each value. Otherwise their number is chosen."""

    def __init__(self, method: ScalingMethod, low: float, high: float, runs: int | None) -> None:
        self.method, self._low, self._high, self._set_runs = method, low, high, runs
        self._whole = Window((low + high) / 2, (high - low) / 2)
        self._window = self._whole
        self._direction = 1
        self._first_runs = min(method.first_runs, runs or method.first_runs)
        #: The runs at each value, and those that a new window begins with.
        self._runs = self._fewest_runs = self._first_runs
        #: The latest scan.
        self.scan: Scan

    def find(self) -> Root:
        """The root on the last scale. Raises NoEstimate if there is none."""
        located, failures = False, 0
        while True:
            located = located or self._locate()
            root = self._fit() if located else None
            if root is None and located and failures < _MOST_FAILURES and not self._at_limit():
                located, failures = False, failures + 1
                self._move(self._window.centre, 4 * self._window.half)
            elif self.method.on_last_scale:
                if root is None:
                    raise self._why_not()
                return self._refit(root, self._set_runs or 0)
            else:
                self.method.advance()
                failures, self._runs = 0, self._fewest_runs
                located = root is not None and self._follow(root)

    def sharpen(self, root: Root, error: float) -> Root:
        """Add the runs that should bring the standard error of this root down to `error`."""
        if root.plain.error <= error:
            return root
        return self._refit(root, _rounded_up(self._runs * (root.plain.error / error) ** 2))

    def _refit(self, root: Root, runs: int) -> Root:
        if runs <= self._runs:
            return root
        before = self._runs
        self._runs = self._fewest_runs = runs
        if runs > 3 * before:
            # Few runs are lost, and the fit depends least on the parabola's shape in the middle.
            self._move(root.plain.value, self._window.half)
        sharper = self._fit()
        if sharper is None:
            raise self._why_not()
        return sharper

    def biases(self) -> list[str]:
        """Those of the root that was found."""
        return self.method.biases(_MIDDLE)

    def _follow(self, root: Root) -> bool:
        """Put the window where the next scale should have its zero. True if that is known well."""
        # Only a guess at how much steeper the next scale is. Its fit measures that.
        half, drift = self._window.half / 2, root.corrected.value - root.plain.value
        if not root.drifts or abs(drift) < 2 * half:
            self._move(root.plain.value + root.drifts * drift / 2, half)
            return True
        self._move(root.plain.value + drift / 2, abs(drift) / 2 + 2 * half)
        return False

    def _locate(self) -> bool:
        """Narrow or widen the window until it holds the change of phase and resolves it."""
        for _ in range(_MOST_SCANS):
            scan = self._scan(_EVEN)
            if self._window == self._whole:
                self._direction = scan.direction
            # The points in order, from the disordered side on.
            points = np.arange(len(_EVEN))[:: self._direction]
            scores = scan.scores[points]
            disordered, ordered = _bracket(_with_open_ends(scores))
            lenient = disordered if self.method.lenient_side < 0 else ordered
            if lenient is not None and self._adapt(slice(points[lenient], points[lenient] + 1)):
                continue
            if disordered is not None and ordered is not None:
                # The scores add up to least just before they change sign.
                before = disordered + int(np.argmin(scores[disordered:ordered].cumsum()))
                if self._close_in(scan, points[before : before + 2]):
                    return True
                continue
            if self._window == self._whole:
                return False
            toward = self._direction * ((disordered is not None) - bool((scores == 1).any()))
            self._move(self._window.centre + 2 * toward * self._window.half, 3 * self._window.half)
        return False

    def _at_limit(self) -> bool:
        """Whether the last fit touched an end of the range, beyond which its zero may lie."""
        values = self.scan.values
        return min(values[0] - self._low, self._high - values[-1]) < 0.01 * self._window.half

    def _close_in(self, scan: Scan, pair: np.ndarray) -> bool:
        """Centre the window between two points. True if they are near enough for a fit."""
        spacing = float(np.ptp(scan.values[pair]))
        change = float(np.ptp(scan.response[pair]) / scan.linear_range[pair].min())
        resolved = change <= 1
        half = spacing / max(change, 0.25) if resolved else 1.5 * spacing
        self._move(float(scan.values[pair].mean()), half)
        return resolved

    def _fit(self) -> Root | None:
        """Move the window and add runs until the zero is near its middle, and sharp enough."""
        stretch = 1
        for _ in range(_MOST_SCANS):
            scan, window = self._scan(_CLUSTERED), self._window
            if not np.isfinite(scan.response[_MIDDLE]).all():
                return None
            root, half = roots.root(scan, self._direction), stretch * self._linear_half(scan)
            # Far from the critical point the statistic is near zero too, and noise can cross it.
            if root is None or scan.phase[np.abs(scan.values - root.plain.value).argmin()]:
                side = self._side_of_zero(scan)
                if half < window.half / _OFF_WIDTH:
                    self._move(window.centre + side * window.half, half)
                    continue
                if side and self._move(window.centre + 1.5 * side * window.half, window.half):
                    continue
                if not side and (self._adapt(_MIDDLE) or self._add_runs(4)):
                    continue
                if not side and stretch == 1:
                    # With no more runs to be had, only a wider window can show the slope.
                    stretch = 2
                    if self._move(window.centre, stretch * max(half, window.half)):
                        continue
                return None
            value, error = root.plain
            offset = abs(value - window.centre)
            off_centre = offset > _OFF_CENTRE * window.half
            if not off_centre and self._adapt(_MIDDLE):
                continue
            wanted = half / _RESOLUTION
            surely_off = offset - error > _OFF_CENTRE * window.half
            off_width = not 1 / _OFF_WIDTH < half / window.half < _OFF_WIDTH
            if surely_off or off_width or (off_centre and error <= wanted):
                step = np.clip(value - window.centre, -2 * window.half, 2 * window.half)
                if self._move(window.centre + step, half if off_width else window.half):
                    continue
            # More runs would not narrow an interval that is mostly the drift with the scale.
            noisy = error > wanted and not root.drifts
            if noisy and self._add_runs(min(1.15 * (error / wanted) ** 2, 4)):
                continue
            if off_centre and self._adapt(_MIDDLE):
                continue
            return root if max(offset, SIGNIFICANT * error) <= window.half else None
        return None

    def _linear_half(self, scan: Scan) -> float:
        """Half the width of the window in which the statistic is nearly linear."""
        change = abs(scan.response[-1] - scan.response[0]) / 2
        ratio = scan.linear_range[_MIDDLE].mean() / change if change > 0 else 0
        # An end at which every run has died out gives NaN, and asks for a narrower window.
        return self._window.half * float(np.clip(ratio, 0.3, 3))

    def _side_of_zero(self, scan: Scan) -> int:
        """1 if a scan shows the zero to be above its window, -1 if below, and else 0."""
        scores = scan.scores
        for phase in (-1, 1):
            if scores[0] == scores[-1] == phase or (scores[_MIDDLE] == phase).all():
                return -phase * self._direction
        return 0

    def _scan(self, places: np.ndarray) -> Scan:
        values = self._window.values(places).clip(self._low, self._high)
        self.scan = self.method.scan(values, self._runs)
        return self.scan

    def _move(self, centre: float, half: float) -> bool:
        """Put the window there, or as near as the range allows. False if that changes little."""
        before, window = self._window, self._whole
        if half < window.half:
            # Rules hold their parameters in 32 bits, which cannot tell closer values apart.
            half = max(half, 1e-5 * abs(centre), 1e-9 * window.half)
            window = Window(float(np.clip(centre, self._low + half, self._high - half)), half)
        changes = abs(window.centre - before.centre), abs(window.half - before.half)
        moved = max(changes) > 0.25 * before.half
        if moved or window == self._whole:
            self._window = window
        if moved:
            # The window may have to move again, and runs that are added later are not wasted.
            self._runs = max(self._fewest_runs, self._runs // 4)
        return moved

    def _adapt(self, near: slice) -> bool:
        changed = self.method.adapt(near)
        if changed:
            self._runs = self._fewest_runs
        return changed

    def _add_runs(self, factor: float) -> bool:
        most = self._set_runs or self.method.most_runs
        if self._runs >= most:
            return False
        self._runs = min(_rounded_up(self._runs * max(factor, 1.25)), most)
        return True

    def _why_not(self) -> NoEstimate:
        method, was_fit = self.method, len(self.scan.values) == len(_CLUSTERED)
        biases = self.biases() if was_fit else []
        # The last scan may be of a part of the range, which says nothing about the rest.
        self._window, self._runs = self._whole, self._first_runs
        self._scan(_EVEN)
        points = np.arange(len(_EVEN))[:: self.scan.direction]
        scores = self.scan.scores[points]
        # The end that is nearest to the other phase must be surely in this one too.
        only_disordered = scores[-1] == -1 and 1 not in scores
        only_ordered = scores[0] == 1 and -1 not in scores
        if only_disordered:
            # Runs that have had no time to order look the same.
            biases = method.biases(slice(points[-1], points[-1] + 1))
        if only_ordered or (only_disordered and not biases):
            return NoTransition(
                f"There is no transition in the range: at {method.scale} the model is "
                f"{method.phases[bool(only_ordered)]} throughout.",
                (self._low, self._high),
            )
        causes = " ".join(biases) or (
            "There may be a crossover and no critical point, or the point may lie at an end of "
            "the range, or need more realizations."
        )
        return NoEstimate(
            f"At {method.scale}, no value was found in the range at which {method.criterion}. "
            f"{causes}"
        )


def _with_open_ends(scores: np.ndarray) -> np.ndarray:
    """If no point is surely in a phase, the end on that side counts as one unless it surely is not.

    A fit can then tell, with fewer runs than that one point would need.
    """
    scores = scores.copy()
    for end, phase in ((0, -1), (-1, 1)):
        if scores[end] != -phase and phase not in scores:
            scores[end] = phase
    return scores


def _bracket(scores: np.ndarray) -> tuple[int | None, int | None]:
    """The first ordered point that follows a disordered one, and the last of those before it."""
    disordered = None
    for index, score in enumerate(scores):
        if score == 1 and disordered is not None:
            return disordered, index
        if score == -1:
            disordered = index
    return disordered, None


def _rounded_up(runs: float) -> int:
    return 8 * math.ceil(runs / 8)
