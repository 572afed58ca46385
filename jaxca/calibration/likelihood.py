"""Fitting snapshots or a log of events by their exact likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import optimize, special, stats

from jaxca import cells
from jaxca.calibration.bounds import FARTHEST, Bounds
from jaxca.calibration.cases import Cases, ObservedEvents
from jaxca.calibration.objective import (
    MOST_FOR_CURVATURE,
    Conclusion,
    Evaluation,
    Objective,
    correlation_of,
    inverse,
)
from jaxca.calibration.rejection import ScheduleRejected
from jaxca.errors import InputError, NotSupportedError, RunError
from jaxca.gradients import dependence
from jaxca.gradients.parameters import Setup
from jaxca.schedules.intensities import Numbers, Terms
from jaxca.transitions.outcomes import NOBODY, Lister, Outcomes, check_listable

#: By so much the log likelihood falls at the ends of a 95% interval.
_DROP = stats.chi2.isf(0.05, 1) / 2


class Likelihood(Objective):
    """Minus the log likelihood of what the sites did, given the first state.

    It is a sum of terms count × log(weight) − exposure, with one of each for every case.
    """

    noisy, name = False, "minus log likelihood"

    def __init__(self, bounds: Bounds, record: ObservedEvents) -> None:
        self.bounds = bounds
        self.subject = record.subject
        self._record = record
        check_listable(bounds.setup.model.rule, "A likelihood")
        self._lister = Lister(bounds.setup.model)
        #: The schedule's own number, if that is being fitted.
        self._of_schedule = next((p for p in bounds.params if p.kind == "schedule"), None)
        if self._of_schedule is not None:
            bounds.setup.schedule.check_differentiable()
        has_times = record.counts is not None and record.counts.time > 0
        for parameter in bounds.params:
            hidden = parameter.name == "rate" and not has_times
            if parameter.kind in ("start", "field") or (parameter.kind == "schedule" and hidden):
                raise ScheduleRejected(
                    f"These data say nothing of {parameter.name}, so it cannot be fitted."
                )
        if dependence.moved_fields(bounds.setup, bounds.params):
            raise NotSupportedError(
                "Real fields that depend on the parameters have no likelihood. Fit their means."
            )
        self._counts = np.concatenate([record.cases.repeats, self._selection(bounds.setup).counts])
        self._terms = jax.jit(lambda x: self._weights(x))
        self._jacobians = jax.jit(jax.jacfwd(lambda x: self._weights(x)[:2]))
        self._pull = jax.jit(lambda x, by: jax.vjp(lambda y: self._weights(y)[:2], x)[1](by)[0])

    def _weights(self, values: Array) -> tuple[Array, Array, Array]:
        """For each case its weight, its exposure, and its chance or rate of any change."""
        setup, cases = self.bounds.at(values), self._record.cases
        found = self._lister.differentiable(
            setup.model.rule, cases.acting, cases.sites, cases.seen, cases.time
        )
        matches = _matches(found, cases)
        options = jnp.asarray(found.rate if self._record.continuous else found.chance)
        chance = self._record.chance
        if chance is not None and (chance < 1 or self._of_schedule is not None):
            alpha = self._schedule_value(setup, chance)
            options = (options * alpha).at[:, -1].add(1 - alpha)
        weights = jnp.where(found.fault == 0, jnp.sum(options * matches, axis=1), jnp.nan)
        _, more, waited = self._selection(setup)
        exposure = jnp.append(found.rate.sum(1) * cases.duration, waited)
        return jnp.append(weights, more), exposure, options[:, :-1].sum(1)

    def _selection(self, setup: Setup) -> Terms:
        """The log probability of who was picked, as far as it rests on the schedule's numbers."""
        order, counts = self._record.order, self._record.counts
        if order.intensity is None or order.value is None or counts is None:
            return Terms(np.zeros(0), np.zeros(0), np.zeros(0))
        return order.intensity.terms(self._schedule_value(setup, order.value), counts)

    def _schedule_value(self, setup: Setup, given: np.ndarray | float) -> Numbers:
        return np.asarray(given) if self._of_schedule is None else setup.value(self._of_schedule)

    def _loss_and_weights(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, exposure, _ = (np.asarray(part, float) for part in self._terms(np.float32(values)))
        return float(exposure.sum() - special.xlogy(self._counts, weights).sum()), weights

    def evaluate(self, values: np.ndarray, seed: int) -> Evaluation:
        (loss, weights), point = self._loss_and_weights(values), np.float32(values)
        if not np.isfinite(loss):
            raise self._impossible(weights)
        pulls = np.divide(self._counts, weights, out=0 * weights, where=self._counts > 0)
        if len(values) > MOST_FOR_CURVATURE:
            gradient = self._pull(point, (np.float32(-pulls), np.ones(len(pulls), np.float32)))
            return Evaluation(loss, np.asarray(gradient, float), None, {})
        jacobian, rises = (np.asarray(part, float) for part in self._jacobians(point))
        information = jacobian.T @ (
            np.divide(pulls, weights, out=0 * pulls, where=pulls > 0)[:, None] * jacobian
        )
        return Evaluation(loss, rises.sum(0) - pulls @ jacobian, information, {})

    def _impossible(self, weights: np.ndarray) -> InputError:
        cases, name = self._record.cases, self.bounds.setup.schedule.name
        if np.isnan(weights).any():
            return RunError("Within these bounds the rule gives an impossible probability or rate.")
        case = np.argmax((weights == 0) & (self._counts > 0))
        if case >= len(cases.acting):
            return ScheduleRejected(
                f"The data are impossible under {name}, which never picks some site that acts."
            )
        site = self._lister.model.space.site_name(cases.acting[case])
        return ScheduleRejected(
            f"The data are impossible under {name}: site {site} could not have "
            f"become {cells.state_of(cases.after)[case]} near time {cases.time[case]:g}."
        )

    def conclude(self, values: np.ndarray, pooled: dict[str, np.ndarray], count: int) -> Conclusion:
        loss, gradient, information, _ = self.evaluate(values, 0)
        figures, shown = {"log_likelihood": self._record.order.constant - loss}, self._shown(values)
        if information is None:
            return Conclusion.without_intervals(len(values), figures, shown)
        covariance, blind = inverse(information)
        errors = np.sqrt(np.diag(covariance))
        low, high = (
            np.array([self._limit(values, loss, covariance, n, way) for n in range(len(values))])
            for way in (-1, 1)
        )
        return Conclusion(
            low,
            high,
            covariance @ gradient,
            0.1 * errors,
            blind,
            correlation_of(covariance),
            figures,
            shown,
        )

    def _limit(
        self, values: np.ndarray, best: float, covariance: np.ndarray, index: int, way: int
    ) -> float:
        """Where the likelihood has fallen enough, the others following by their covariance."""
        inner = [self.bounds.values(np.full(len(values), end)) for end in (-FARTHEST, FARTHEST)]
        end, spread = inner[way > 0][index], covariance[index, index]
        along = covariance[index] / spread if spread > 0 else np.eye(len(values))[index]

        def excess(value: float) -> float:
            moved = np.clip(values + along * (value - values[index]), *inner)
            return min(self._loss_and_weights(moved)[0] - best - _DROP, 1e9)

        if not excess(end) > 0:
            return (self.bounds.low, self.bounds.high)[way > 0][index]
        return optimize.brentq(excess, values[index], end, xtol=1e-7 * abs(end - values[index]))

    def _shown(self, values: np.ndarray) -> dict[str, object]:
        """Cases in groups by how likely the fit makes a change, beside how often one came."""
        cases, expected = self._record.cases, np.asarray(self._terms(np.float32(values))[2], float)
        own = jax.tree.map(
            lambda a: a[np.arange(len(a)), np.argmax(cases.sites == cases.acting[:, None], 1)],
            cases.seen,
        )
        changed = np.asarray(cells.differ(own, cases.after)) | (cases.partner >= 0)
        trials = cases.duration if self._record.continuous else cases.repeats
        groups = np.unique(
            np.round(expected / max(expected.max(), 1e-300) * 40), return_inverse=True
        )[1]
        tried, made, due = (
            np.bincount(groups, w) for w in (trials, cases.repeats * changed, trials * expected)
        )
        kept = tried > 0
        return {
            "fit": ("group", due[kept] / tried[kept]),
            "data": ("group", made[kept] / tried[kept]),
            "trials": ("group", tried[kept]),
        }


def _matches(found: Outcomes, cases: Cases) -> Array:
    """Along (case, outcome): whether the outcome is what happened."""

    def gives(outcomes: cells.Cells, held: cells.CellsLike | None) -> Array:
        return ~cells.differ(outcomes, jax.tree.map(lambda array: array[:, None], held))

    with_partner: Array | bool = True
    if found.pairs is not None:
        is_pair, own, other = found.pairs
        as_pair = gives(own, cases.after) & gives(other, cases.partner_after)
        place = np.argmax(cases.sites == cases.partner[:, None], axis=1)
        displaced = jax.tree.map(lambda seen: seen[np.arange(len(seen)), place], cases.seen)
        swapped = ~cells.agents_differ(displaced, cases.after)[:, None]
        # The agent arrives as it left, and the ground that it left is at its old site.
        mover = cells.on_ground_of(cases.partner_after, cases.after)
        with_partner = jnp.where(is_pair, as_pair, swapped & gives(found.cell, mover))
    written = jnp.where(found.partner == NOBODY, gives(found.cell, cases.after), with_partner)
    return (found.partner == cases.partner[:, None]) & written
