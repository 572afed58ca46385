"""Fitting the solution of an ODE to series, by maximum likelihood."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from jaxca.calibration.bounds import Bounds
from jaxca.calibration.curves import Curves
from jaxca.calibration.descent import Descent, DescentState
from jaxca.calibration.error_models import CountErrors, ErrorModel, NormalErrors
from jaxca.calibration.least_squares import LEVEL
from jaxca.calibration.objective import (
    MOST_FOR_CURVATURE,
    Conclusion,
    Evaluation,
    Loss,
    correlation_of,
    inverse,
    unseen,
)
from jaxca.calibration.observation import DISPERSION, Observation
from jaxca.calibration.scoring import FisherScoring, Optimum
from jaxca.errors import InputError, NotSupportedError, RunError, reworded
from jaxca.gradients.parameters import Parameter
from jaxca.gradients.solutions import MeanSolution
from jaxca.odes.methods import Adaptive
from jaxca.simulation.timeline import Timeline

# So often may a fit go on from a better point that the search for an interval has found.
_RESTARTS = 5
# The gain in log likelihood for which it does.
_BETTER = 0.01
# A running total may fall by this share of its largest rise, through the error of the method.
_FALL = 0.01


class OdeBounds(Bounds):
    def check(self, values: np.ndarray) -> None:
        """A subclass of ODE may know what its parameters can be."""
        for parameter, value in self.shaped(values).items():
            ode: Any = self.setup.with_values({parameter: value}).model
            known = ode.parameter_values()
            if parameter.name not in known:
                continue
            try:
                ode.with_parameters(**{parameter.name: known[parameter.name]})
            except InputError as error:
                message = f"The bounds of {parameter.name} are too wide. {error}"
                raise reworded(error, message) from error


class SolutionLikelihood(Loss):
    """Minus the log likelihood of measurements that scatter independently about one solution."""

    name = "minus log likelihood"

    def __init__(self, bounds: Bounds, data: Curves, observation: Observation | None) -> None:
        if observation and observation.noise == "binomial":
            raise NotSupportedError(
                "Binomial noise thins a whole number of cases, and an ODE gives a real one. Use "
                "'poisson' or 'negative-binomial' noise."
            )
        self.bounds, self._data, self._observation = bounds, data, observation
        self._replicate, self._when, self._column = np.nonzero(np.isfinite(data.values))
        measured = data.values[self._replicate, self._when, self._column]
        errors: type[ErrorModel] = CountErrors if observation else NormalErrors
        self._errors = errors(measured, self._column, len(bounds.start))
        self.subject = errors.subject

        begins = np.full(len(measured), np.nan)
        if data.begins is not None:
            begins = data.begins[self._when, self._column]
        #: Which measurements are the increase of a running total since an earlier record.
        self._is_increase = np.isfinite(begins)
        timeline, (self._record, self._earlier) = Timeline.at(
            [data.times[self._when], np.nan_to_num(begins)]
        )
        observed = {name: item.measure for name, (item, _) in data.columns.items()}
        self._solution = MeanSolution(observed, timeline)
        firsts = np.cumsum([0, *(np.prod(item.shape, dtype=int) for item in observed.values())])
        self._number = (firsts[:-1] + [index for _, index in data.columns.values()])[self._column]
        #: The parameters that move a jump in the equations, which their derivatives do not show.
        self._by_differences: list[Parameter] = []

    def evaluate(self, values: np.ndarray) -> Evaluation:
        means, jacobian = self._means(values)
        place = self.bounds.extras.get(DISPERSION)
        terms = self._errors.terms(means, self._dispersion(values))
        gradient = terms.gradient @ jacobian
        curvature = jacobian.T @ (terms.information[:, None] * jacobian)
        if place is not None:
            gradient[place], curvature[place, place] = terms.of_dispersion
        return Evaluation(terms.loss, gradient, curvature, {"means": means})

    def fit(self, steps: int, seed: int, report: Callable[[float], None]) -> Descent:
        scoring = FisherScoring(self.bounds, self.evaluate)
        shares, path = special.expit(self.bounds.start), []
        self._check_totals(self._means(scoring.values(shares))[0])
        self._find_jumps(scoring.values(shares))
        for _ in range(_RESTARTS):
            best = scoring.minimum(shares, steps)
            self._check_totals(best.evaluation.pooled["means"])
            if self._find_jumps(scoring.values(best.shares)):
                best = scoring.minimum(best.shares, steps)
            path += best.path
            conclusion, better = self._conclusion(scoring, best, seed)
            if len(best.path) > steps or better.evaluation.loss > best.evaluation.loss - _BETTER:
                break
            shares = better.shares
        else:
            conclusion = conclusion._replace(remaining=np.full(len(shares), np.inf))
        report(1)
        losses, places = (np.array(part) for part in zip(*path, strict=True))
        coordinates = special.logit(places)
        state = DescentState(coordinates[-1], (), losses, coordinates, {})
        return Descent(self, coordinates[-1], 1, state, conclusion)

    def _conclusion(
        self, scoring: FisherScoring, best: Optimum, seed: int
    ) -> tuple[Conclusion, Optimum]:
        """With the best point that the search for the intervals came across."""
        values = scoring.values(best.shares)
        _, gradient, curvature, pooled = self.evaluate(values)
        assert curvature is not None
        assessed = self._errors.assess(pooled["means"], self._dispersion(values), seed)
        shown = self._shown({"fit": pooled["means"], **assessed.shown})
        if len(values) > MOST_FOR_CURVATURE:
            return Conclusion.without_intervals(len(values), assessed.figures, shown), best
        covariance, blind = inverse(curvature)
        errors = np.sqrt(np.abs(np.diag(covariance)))
        low, high, better = self.bounds.low.copy(), self.bounds.high.copy(), best
        first_steps = 1.2 * np.sqrt(2 * assessed.rise) * errors / scoring.per_share(best.shares)
        for index in np.flatnonzero(~unseen(blind) & np.isfinite(assessed.rise)).tolist():
            for ends, sign in ((low, -1), (high, 1)):
                step = sign * np.clip(first_steps[index], 1e-13, 0.1)
                ends[index], other = scoring.profile_end(best, index, step, assessed.rise)
                better = min(better, other, key=lambda point: point.evaluation.loss)
        residuals = (self._errors.data - pooled["means"]) / assessed.shown["fit_deviation"]
        conclusion = Conclusion(
            low,
            high,
            covariance @ gradient,
            0.1 * errors + 1e-6 * np.abs(values),
            blind,
            correlation_of(covariance),
            assessed.figures,
            shown,
            (*assessed.notes, *self._on_residuals(residuals, pooled["means"]), *self._on_jumps()),
        )
        return conclusion, better

    def _check_totals(self, means: np.ndarray) -> None:
        """An output named incidence is easily a rate, whose differences would mean nothing."""
        for number, name in enumerate(self._data.columns):
            own = self._is_increase & (self._column == number)
            largest = np.maximum(means, self._errors.data)[own].max(initial=0)
            if np.any(means[own] < -_FALL * largest):
                raise InputError(
                    f"The column {name} holds new cases, so its observable is taken as a running "
                    "total from time 0, but that falls. If it is a rate, make it the derivative of "
                    "a variable, or give it a name that does not begin with incidence."
                )

    def _dispersion(self, values: np.ndarray) -> float:
        known = self._observation.fixed if self._observation else {}
        return (known | self.bounds.extra_values(values)).get(DISPERSION, np.inf)

    def _means(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each measurement, and its derivative in each of the values."""
        setup, params = self.bounds.at(values), self.bounds.params
        jacobian = np.zeros((len(self._number), len(values)))
        if params:
            solved, derivatives = self._solution.with_jacobian(setup, params, 0)
            jacobian[:, : derivatives.shape[-1]] = self._at_measurements(derivatives)
        else:
            solved = self._solution.values(setup, 0)
        for parameter in self._by_differences:
            found = self._solution.differences(setup, parameter, 0)
            jacobian[:, self._places(parameter)] = self._at_measurements(found)
        means = self._at_measurements(solved)
        if not (np.isfinite(means).all() and np.isfinite(jacobian).all()):
            raise RunError("An observable, or its derivative, is not finite at a time in the data.")
        if self._observation is None:
            return means, jacobian
        fraction = self._observation.at(self.bounds.extra_values(values), self._column).fraction
        jacobian *= fraction[:, None]
        names = np.array(self._observation.fractions, object)[self._column]
        for name, place in self.bounds.extras.items():
            jacobian[:, place] = (names == name) * means
        return fraction * means, jacobian

    def _at_measurements(self, records: np.ndarray) -> np.ndarray:
        found = records[self._record, self._number]
        found[self._is_increase] -= records[self._earlier, self._number][self._is_increase]
        return found

    def _places(self, parameter: Parameter) -> np.ndarray:
        return np.ravel(self.bounds.shaped(np.arange(len(self.bounds.start)))[parameter])

    def _find_jumps(self, values: np.ndarray) -> bool:
        """Whether differences contradict the derivatives of some further parameter."""
        setup, params = self.bounds.at(values), self.bounds.params
        if not params or len(values) > MOST_FOR_CURVATURE:
            return False
        solved, derivatives = self._solution.with_jacobian(setup, params, 0)
        size, before = np.linalg.norm(self._at_measurements(solved)), len(self._by_differences)
        # The error of an adaptive method is not smooth in the parameters, and blurs a difference.
        method = setup.schedule
        blur = max(1e-2, 1e6 * method.tolerance) if isinstance(method, Adaptive) else 1e-2
        for parameter in [own for own in params if own not in self._by_differences]:
            places = self._places(parameter)
            try:
                found = self._at_measurements(self._solution.differences(setup, parameter, 0))
            except RunError:
                continue
            gap = np.linalg.norm(found - self._at_measurements(derivatives[..., places]), axis=0)
            beyond_noise = gap * np.abs(values[places]) > blur * size
            if np.any(beyond_noise & (gap > 0.02 * np.linalg.norm(found, axis=0))):
                self._by_differences.append(parameter)
        return len(self._by_differences) > before

    def _on_jumps(self) -> list[str]:
        names = ", ".join(parameter.name for parameter in self._by_differences)
        note = (
            f"Differences of solutions contradict the derivatives in {names}, as they do where a "
            "parameter moves a jump in the equations. The fit used the differences."
        )
        return [note] if names else []

    def _on_residuals(self, residuals: np.ndarray, means: np.ndarray) -> list[str]:
        """Warns if successive residuals are alike, by their autocorrelation at lag 1."""
        order = np.lexsort((self._when, self._column, self._replicate))
        series = (self._replicate * len(self._data.columns) + self._column)[order]
        ordered = residuals[order]
        products = (ordered[1:] * ordered[:-1])[series[1:] == series[:-1]]
        is_exact = np.allclose(means, self._errors.data, 1e-5, 1e-5 * np.abs(means).max())
        if is_exact or not products.sum() > stats.norm.isf(LEVEL) * np.linalg.norm(products):
            return []
        return [
            "The data stay above or below the fit for long stretches (successive residuals have "
            f"a correlation of {products.sum() / (ordered @ ordered):.2f}). The intervals assume "
            "independent errors, so they are too narrow. The equations may be wrong, or chance "
            "may act on the process itself."
        ]

    def _shown(self, fitted: dict[str, np.ndarray]) -> dict[str, object]:
        shown: dict[str, object] = {
            "time": self._data.times,
            "column": list(self._data.columns),
            "data": (("replicate", "time", "column"), self._data.values),
        }
        for name, values in fitted.items():
            grid = np.full(self._data.values.shape[1:], np.nan)
            grid[self._when, self._column] = values
            shown[name] = ("time", "column"), grid
        return shown
