"""From the runs of a comparison and their judgements to its tables."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from jaxca.comparison import censoring, variance, verdict
from jaxca.comparison.estimates import Estimate, Limits, mean_interval
from jaxca.comparison.questions import Posed
from jaxca.comparison.result import Comparison
from jaxca.comparison.variance import LEVELS
from jaxca.reporting.contents import ComparisonInputs


class Arm(NamedTuple):
    """The runs under one schedule, with the axes (initial, order, noise, time) and any others."""

    values: np.ndarray
    engine: str
    description: str
    remark: str = ""
    #: Along (initial, order, noise), if the runs may stop early. NaN for one that is censored.
    ending_times: np.ndarray | None = None


def analyse(
    posed: Posed,
    arms: dict[str, Arm],
    times: np.ndarray,
    judgements: dict[str, verdict.Judgement],
    finals: dict[str, dict[str, np.ndarray]],
    further: int | None,
    attributes: Mapping[str, object],
    source: ComparisonInputs,
) -> Comparison:
    """`further` is the number of replicates that the judgements rest on, if not the design's."""
    places = {question.observable: place for place, question in enumerate(posed.questions)}
    observable, bounds, end = posed.name, posed.bounds, times[-1]
    word, reason = verdict.together(judgements.values())
    if posed.axis:
        (word, reason), observable = verdict.along_axis(judgements, posed.name, posed.axis)
        place = places[observable]
        arms = {label: arm._replace(values=arm.values[..., place]) for label, arm in arms.items()}
    question, _, _, shifts, claims = judgements[observable]
    tolerance, claim = question.tolerance, question.claim
    ending_times = {k: arm.ending_times for k, arm in arms.items() if arm.ending_times is not None}
    on_censoring = _on_censoring(posed, ending_times, end) if ending_times else None
    examined = f"{question.compared.capitalize()}s examined: {', '.join(arms)}."
    reason = " ".join(filter(None, [reason, on_censoring, examined]))
    with np.errstate(invalid="ignore"):
        curves = _curves(arms, times, (0, times) if posed.name == posed.ending else bounds)
        notes = _notes(curves.isel(time=-1), arms, further)
    if "agreement" in judgements and "correlation" in finals.keys() - judgements.keys():
        notes = (
            "The correlation has no value in runs that end with all sites in one state, so the "
            "share of links whose ends agree is judged in its place.",
            *notes,
        )
    if "rate_conversion" in attributes:
        notes += (
            f"Only gillespie and thinning run rates as they are. {attributes['rate_conversion']}",
        )
    notes += tuple(
        str(attributes[key]) for key in ("edge_weights", "not_compiled") if key in attributes
    )

    criterion = {"claim": str(claim)} if claim else {"tolerance": tolerance}
    described = {
        "observable": observable,
        "verdict": word,
        "reason": reason,
        "statistic": question.statistic(end),
        "quantity": question.quantity(end),
        "ending": posed.ending,
        "censoring": on_censoring,
        "axis": posed.axis,
        **criterion,
    }
    curves.attrs = {
        **attributes,
        **{k: value for k, value in described.items() if value is not None},
    }
    summary = curves.isel(time=-1, drop=True).assign_attrs(time=end.item())
    if claim:
        summary = summary.assign(_findings("schedule", "claim_mean", "claim", claims.values()))
    endings = None
    if posed.ending:
        each = ending_times.values()
        going = [_mean(1.0 * censoring.survival(runs, times), (0, 1), times) for runs in each]
        curves = curves.assign(columns_of("survival", ("schedule", "time"), going))
        summary = summary.assign(_of_ending_times(each, end))
        endings = _endings(posed.ending, ending_times)
    pairs = {
        side: ("pair", np.array([pair[index] for pair in shifts], str))
        for index, side in enumerate(("first", "second"))
    }
    own_bounds = dict.fromkeys(judgements if posed.axis else [observable], bounds)
    judged = _judged(judgements, finals, end, own_bounds)
    if posed.coordinates is not None:
        along = posed.coordinates[[places[name] for name in judgements]]
        judged = judged.assign_coords({posed.axis: ("observable", along)})
    runs = _padded({label: arm.values for label, arm in arms.items()}, "time")
    return Comparison(
        word,
        reason,
        summary,
        curves,
        xr.Dataset(_findings("pair", "shift", "status", shifts.values()), pairs),
        judged.assign_coords({"schedule": list(arms), **pairs}),
        runs.assign_coords(time=times).rename(observable),
        notes,
        source,
        endings,
    )


def _on_censoring(posed: Posed, ending_times: dict[str, np.ndarray], end: float) -> str:
    shares = [
        f"{100 * np.isnan(runs).mean():.3g}% under {label}"
        for label, runs in ending_times.items()
        if np.isnan(runs).any()
    ]
    if not shares:
        return f"Every run had stopped by time {end:g}."
    censored = f"Some runs were censored at time {end:g}: {', '.join(shares)}."
    if posed.name == posed.ending:
        return f"{censored} They count with that time, so the unrestricted mean is larger."
    if posed.observed:
        return (
            f"{censored} They count with their value at that time, so a shift may be one in how "
            "soon the runs stop."
        )
    return censored


def _of_ending_times(each: Collection[np.ndarray], end: float) -> dict[str, xr.Variable]:
    censored = [_mean(1.0 * np.isnan(runs), (0, 1), end) for runs in each]
    columns = columns_of("share_censored", "schedule", censored)
    for name, share in censoring.QUARTILES.items():
        estimates = [censoring.quantile_interval(runs, share) for runs in each]
        columns |= columns_of(name, "schedule", estimates)
    return columns


def _endings(name: str, ending_times: dict[str, np.ndarray]) -> xr.Dataset:
    censored = {label: np.isnan(runs) for label, runs in ending_times.items()}
    return xr.Dataset({name: _padded(ending_times), censoring.CENSORED: _padded(censored)})


def columns_of(
    name: str, dims: str | tuple[str, ...], estimates: list[Estimate]
) -> dict[str, xr.Variable]:
    return {
        name + suffix: xr.Variable(
            dims, np.array([estimate[index] for estimate in estimates], float)
        )
        for index, suffix in enumerate(("", "_low", "_high"))
    }


def _findings(
    dim: str, name: str, status: str, findings: Collection[verdict.TestedEstimate]
) -> dict[str, xr.Variable]:
    columns = columns_of(name, dim, [finding.estimate for finding in findings])
    return columns | {status: xr.Variable(dim, np.array([item.status for item in findings], str))}


def _judged(
    judgements: dict[str, verdict.Judgement],
    finals: dict[str, dict[str, np.ndarray]],
    time: float,
    bounds: dict[str, Limits],
) -> xr.Dataset:
    """`bounds` are those that the model sets to an observable, such as 0 and the size."""
    parts = []
    for name, judgement in judgements.items():
        limits, tolerance = judgement.question.limits, judgement.question.tolerance
        means = [_mean(runs, bounds.get(name, limits), time) for runs in finals[name].values()]
        variables = columns_of("mean", "schedule", means)
        variables |= _findings("pair", "shift", "status", judgement.shifts.values())
        part = xr.Dataset(variables, {"observable": name})
        parts.append(part.assign(verdict=judgement.word, tolerance=np.array(tolerance, float)))
    return xr.concat(parts, "observable")


def _mean(runs: np.ndarray, limits: Limits, times: ArrayLike) -> Estimate:
    random = [level for level, count in zip(LEVELS, runs.shape, strict=False) if count > 1]
    with np.errstate(invalid="ignore"):
        units = variance.independent_units(runs)
    return mean_interval(units, limits, certain=variance.is_certain(random, times))


def _curves(arms: dict[str, Arm], times: np.ndarray, limits: Limits) -> xr.Dataset:
    dims = ("schedule", "time")
    values = [arm.values for arm in arms.values()]
    means = [_mean(runs, limits, times) for runs in values]
    splits = [variance.split(runs, limits, at_start=times == 0) for runs in values]
    variables = columns_of("mean", dims, means)
    coordinates: dict[str, object] = {"schedule": list(arms), "time": times}
    for axis, level in enumerate(LEVELS):
        variables |= columns_of(f"var_{level}", dims, [split[level] for split in splits])
        coordinates[f"{level}s"] = ("schedule", [runs.shape[axis] for runs in values])
    coordinates["engine"] = ("schedule", [arm.engine for arm in arms.values()])
    coordinates["description"] = ("schedule", [arm.description for arm in arms.values()])
    return xr.Dataset(variables, coordinates)


def _padded(runs: dict[str, np.ndarray], *inner: str) -> xr.DataArray:
    """Along (schedule, initial, order, noise, …), with NaN where a level is run once."""
    shape = np.max([values.shape for values in runs.values()], axis=0)
    padded = np.full((len(runs), *shape), np.nan)
    for target, values in zip(padded, runs.values(), strict=True):
        target[tuple(map(slice, values.shape))] = values
    return xr.DataArray(padded, {"schedule": list(runs)}, ("schedule", *LEVELS, *inner))


def _notes(summary: xr.Dataset, arms: dict[str, Arm], further: int | None) -> tuple[str, ...]:
    notes = [arm.remark for arm in arms.values() if arm.remark]
    for level in LEVELS:
        negative = summary["schedule"].values[summary[f"var_{level}"].values < 0]
        if len(negative):
            notes.append(
                f"var_{level} is estimated below zero under {', '.join(negative)}. An unbiased "
                "estimate does that when the variance is too small to resolve; go by its upper "
                "limit."
            )
    if (summary["initials"] == 1).all():
        notes.append("The start is fixed, so it is run once and the verdict holds for it alone.")
    few = [label for label, arm in arms.items() if variance.rests_on_few(arm.values[..., -1])]
    if few:
        notes.append(
            f"Under {', '.join(few)} a variance is zero or comes from a few replicates. Its "
            "interval allows for rarer outcomes that may have been missed."
        )
    if further:
        notes.append(
            "So many replicates agreed that a rare outcome could have decided the verdict. It, the "
            f"shifts and any other observables therefore rest on {further:,} further ones."
        )
    return tuple(notes)
