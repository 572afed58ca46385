"""The outcome of a calibration."""

import dataclasses
import textwrap
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy import special

from jaxca.calibration.descent import Descent, is_falling
from jaxca.calibration.least_squares import LEVEL
from jaxca.calibration.objective import MOST_FOR_CURVATURE, Conclusion, unseen
from jaxca.errors import InputError
from jaxca.io import storage
from jaxca.model import Model
from jaxca.reporting.tables import table
from jaxca.schedules import Schedule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = ("fit.json", "estimates.csv", "fit.nc", "fit.png")
# An estimate within this share of its range from a bound is on it, if the optimum is too.
_NEAR_BOUND = 0.002
_INSEPARABLE = 0.995
#: A schedule whose penalized log likelihood is so far behind is 20 times less likely.
_BEHIND = 3.0
_MOST_SHOWN = 40


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """One fit, under one schedule."""

    #: Each parameter's estimate, in its own shape.
    values: dict[str, Any]
    #: The model and the schedule with those values, or an ODE and its method.
    model: Model
    schedule: Schedule
    #: Along `parameter`: `estimate`, and the 95% limits `low` and `high`.
    estimates: xr.Dataset
    #: `loss`, `path` and for series `realizations` along `step`, and the `fit` beside the `data`.
    curves: xr.Dataset
    converged: bool
    #: Whether the data and the runs pin every parameter down.
    identified: bool
    #: Plain statements of what is wrong with it, if anything.
    notes: tuple[str, ...]
    #: `chi_square`, `degrees_of_freedom` and `p_value`, or else `log_likelihood`.
    figures: dict[str, float]
    #: What a likelihood is the probability of.
    likelihood_of: str


def judged(descents: list[Descent]) -> Fit:
    """The last of the descents gives the estimates, and all of them the history."""
    objective, coordinates, averaged, state, found = descents[-1]
    bounds = objective.bounds
    values, labels = bounds.values(coordinates), np.array(bounds.labels, str)
    low, high = np.maximum(found.low, bounds.low), np.minimum(found.high, bounds.high)
    notes, unknown = _inseparable(found, labels, objective.realizations)
    low[unknown], high[unknown] = bounds.low[unknown], bounds.high[unknown]
    # What is left to go may lead past a bound, which the coordinates only ever approach.
    target, near = values - found.remaining, special.expit(-np.abs(coordinates))
    inside = np.where(coordinates > 0, bounds.high - target, target - bounds.low)
    on_bound = (near < _NEAR_BOUND) & ~(inside > found.allowed)
    on_bound |= (near < 10 * _NEAR_BOUND) & (inside < 0)
    if on_bound.any():
        notes.append(
            f"On a bound: {_some(labels[on_bound])}. The best value may lie beyond it, and the "
            "intervals may then not hold."
        )
    if np.isnan(found.remaining).any():
        moving = np.full(len(values), is_falling(state.losses))
        notes.append(f"With more than {MOST_FOR_CURVATURE} numbers there are no intervals.")
    else:
        # One that is held by a bound would drag those that are correlated with it.
        held = np.abs(found.correlation[on_bound]).max(0, initial=0) > 0.1
        drift = np.ptp([bounds.values(row) for row in state.path[-max(averaged, 3) :]], axis=0)
        far = np.where(held, drift > 4 * found.allowed, np.abs(found.remaining) > found.allowed)
        moving = np.where(unknown, is_falling(state.losses), far & ~on_bound)
    if moving.any():
        notes.insert(
            0, f"The fit has not converged in {_some(labels[moving])}. Give it more steps."
        )
    model, schedule = bounds.at(values)
    columns = {"estimate": values, "low": low, "high": high}
    losses = np.concatenate([part.state.losses for part in descents])
    path = np.array([bounds.values(row) for part in descents for row in part.state.path])
    history: dict[str, object] = {
        "loss": ("step", losses, {"long_name": objective.name}),
        "path": (("step", "parameter"), path),
    }
    if objective.realizations:
        runs = [part.objective.realizations for part in descents]
        history["realizations"] = ("step", np.repeat(runs, len(state.losses)))
    return Fit(
        {parameter.name: value[()] for parameter, value in bounds.shaped(values).items()}
        | bounds.extra_values(values),
        model,
        schedule.checked(),
        xr.Dataset(
            {name: ("parameter", column) for name, column in columns.items()}, {"parameter": labels}
        ),
        xr.Dataset(history | found.shown, {"parameter": labels}),
        not moving.any(),
        not unknown.any(),
        (*notes, *found.notes),
        found.figures,
        objective.subject,
    )


def _inseparable(
    found: Conclusion, labels: np.ndarray, realizations: int
) -> tuple[list[str], np.ndarray]:
    """What the data cannot tell, and which parameters that leaves without an interval."""
    notes = []
    unknown = unseen(found.blind) if found.blind.size else np.zeros(len(labels), bool)
    if found.lacks_runs:
        notes.append(
            f"{realizations:,} runs a step were too few to show what the data say about "
            f"{_some(labels[unknown])}, which may be little. Raise realizations, or fit more "
            "observables."
        )
    elif unknown.any():
        advice = " More observables may help." if realizations else ""
        alone = np.sum(found.blind**2, axis=0) > 0.98
        if alone.any():
            notes.append(f"The data say too little about {_some(labels[alone])}.{advice}")
        if (unknown & ~alone).any():
            notes.append(
                f"The data cannot separate {_some(labels[unknown & ~alone])}: only a combination "
                f"is known.{advice}"
            )
    for first, second in np.argwhere(np.triu(np.abs(found.correlation), 1) > _INSEPARABLE):
        if not unknown[first] and not unknown[second]:
            notes.append(
                f"The data can hardly separate {labels[first]} and {labels[second]}: their "
                f"estimates have a correlation of {found.correlation[first, second]:.4f}."
            )
    return notes, unknown


def _some(labels: np.ndarray) -> str:
    more = f" and {len(labels) - 6} more" if len(labels) > 6 else ""
    return ", ".join(labels[:6]) + more


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """What `calibrate` found. With one schedule it also has the attributes of that one `Fit`."""

    fits: dict[str, Fit]
    #: The schedules under which no fit could be made, and why.
    refused: dict[str, str]
    facts: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in Fit.__dataclass_fields__:
            raise AttributeError(name)
        if len(self.fits) + len(self.refused) > 1:
            raise InputError(f"There is a fit for each schedule. Use .fits[label].{name}.")
        return getattr(next(iter(self.fits.values())), name)

    @property
    def supported(self) -> list[str]:
        """The schedules that fit the data. A likelihood is set only against others of its kind."""
        kept = {label for label, f in self.fits.items() if f.figures.get("p_value", 0) >= LEVEL}
        for subject, rivals in self._rivals().items():
            scores = {
                label: fit.figures["log_likelihood"] - fit.estimates.sizes["parameter"]
                for label, fit in rivals.items()
                if subject
            }
            kept |= {n for n, score in scores.items() if score >= max(scores.values()) - _BEHIND}
        return [label for label in self.fits if label in kept]

    def _rivals(self) -> dict[str, dict[str, Fit]]:
        groups: dict[str, dict[str, Fit]] = {}
        for label, fit in self.fits.items():
            groups.setdefault(fit.likelihood_of, {})[label] = fit
        return groups

    @property
    def statement(self) -> str:
        """Which schedules the data support, and how far the estimates move between schedules."""
        groups, parts = self._rivals(), []
        for rivals in groups.values():
            if len(rivals) > 1 or len(groups) == 1:
                parts += _ranking(rivals, [label for label in self.supported if label in rivals])
        if len(groups) > 1:
            kinds = "; ".join(f"under {', '.join(group)} of {of}" for of, group in groups.items())
            parts.append(f"These likelihoods cannot be set against each other: {kinds}.")
        parts += [f"No fit under {label}: {reason}" for label, reason in self.refused.items()]
        parts += [
            f"The fit under {label} has not converged."
            for label, fit in self.fits.items()
            if not fit.converged
        ]
        estimates = self.to_dataset()["estimate"]
        for name in estimates["parameter"].values[:_MOST_SHOWN]:
            own = estimates.sel(parameter=name).dropna("schedule").to_series()
            if len(own) > 1:
                parts.append(
                    f"{name} moves from {own.min():.4g} ({own.idxmin()}) to {own.max():.4g} "
                    f"({own.idxmax()})."
                )
        return " ".join(parts)

    def __repr__(self) -> str:
        heading = f"Fitted from {self.facts['model']}; seed {self.facts['seed']}"
        if "observation" in self.facts:
            heading += f"; {self.facts['observation']}"
        if "start_date" in self.facts:
            heading += f"; time 0 is {self.facts['start_date']}"
        sections = [textwrap.fill(heading, 100, break_on_hyphens=False)]
        for label, fit in self.fits.items():
            rows = [
                {
                    "parameter": str(row["parameter"]),
                    "estimate": f"{row['estimate']:.5g}",
                    "95% interval": f"[{row['low']:.5g}, {row['high']:.5g}]",
                }
                for row in _rows(fit)[:_MOST_SHOWN]
            ]
            figures = ", ".join(
                f"{name.replace('_', ' ')} {value:.6g}" for name, value in fit.figures.items()
            )
            notes = [textwrap.fill(f"Note: {note}", 100) for note in fit.notes]
            title = f"Under {label}: {figures}"
            sections.append("\n".join([table(title, rows) or title, *notes]))
        if len(self.fits) + len(self.refused) > 1:
            sections.append(textwrap.fill(self.statement, 100, break_on_hyphens=False))
        return "\n\n".join(sections)

    def to_dataset(self) -> xr.Dataset:
        """The estimates and the curves of all fits, along `schedule`."""
        parts = [fit.estimates.merge(fit.curves) for fit in self.fits.values()]
        # Numbered, so that fits with different numbers of steps or groups can be lined up.
        parts = [
            p.assign_coords({d: np.arange(p.sizes[d]) for d in ("step", "group") if d in p.dims})
            for p in parts
        ]
        joined = xr.concat(parts, "schedule", join="outer")
        order = list(dict.fromkeys(name for part in parts for name in part["parameter"].values))
        return (
            joined.sel(parameter=order)
            .assign_coords(schedule=list(self.fits))
            .assign_attrs(self.facts)
        )

    def to_dict(self) -> dict[str, Any]:
        """The estimates and the statements, ready for JSON."""
        fits = {
            label: {
                "estimates": _rows(fit),
                "converged": fit.converged,
                "identified": fit.identified,
                "notes": list(fit.notes),
                **fit.figures,
                **({"likelihood_of": fit.likelihood_of} if fit.likelihood_of else {}),
            }
            for label, fit in self.fits.items()
        }
        return {
            **self.facts,
            "fits": fits,
            "refused": self.refused,
            "supported": self.supported,
            "statement": self.statement,
        }

    def plot(self) -> "Figure":
        """The fit against the data, and the loss, as a Matplotlib figure."""
        from jaxca.reporting.calibration_figure import draw

        return draw({label: fit.curves for label, fit in self.fits.items()})

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> list[Path]:
        """Write the estimates, the curves and the figure into a folder, and give their paths."""
        summary, sheet, data, figure = paths = self.check_folder(folder, overwrite)
        storage.write_json(self.to_dict(), summary, overwrite)
        storage.write_table(self.to_dataset()[["estimate", "low", "high"]], sheet, overwrite)
        storage.save(self.to_dataset(), data, overwrite)
        storage.write_figure(self.plot(), figure, overwrite)
        return paths

    @staticmethod
    def check_folder(folder: str | PathLike[str], overwrite: bool = False) -> list[Path]:
        """The files that `save` would write, or an error if it could not."""
        return [storage.check_writable(Path(folder) / name, overwrite) for name in FILES]


def _ranking(fits: dict[str, Fit], kept: list[str]) -> list[str]:
    rest = [label for label, fit in fits.items() if label not in kept and fit.figures]
    # A poor fit counts against a schedule only if it is the best that the schedule can do, and if
    # another does better: otherwise the cause may be noise in the measurement.
    out = [label for label in rest if kept and fits[label].converged and fits[label].identified]
    groups = {
        f"The data {'cannot tell apart' if kept[1:] else 'support'}": kept,
        "The data rule out": out,
        "No good fit was found, though there may be one, under": [n for n in rest if n not in out],
        "There are too many numbers to test the fit under": [
            label for label, fit in fits.items() if not fit.figures
        ],
    }
    parts = [f"{words} {', '.join(labels)}." for words, labels in groups.items() if labels]
    if rest and not kept:
        parts.append("Noise in the measurement could be the cause.")
    return parts


def _rows(fit: Fit) -> list[dict[str, object]]:
    return fit.estimates.to_dataframe().reset_index().to_dict("records")
