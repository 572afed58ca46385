"""What `jaxca run` prints of its result, as data and as text."""

import textwrap
from typing import Any

import numpy as np
import xarray as xr

from jaxca.comparison.censoring import QUARTILES, quantile
from jaxca.comparison.ensembles import ending_in, final_mean, restricted_mean
from jaxca.comparison.estimates import Estimate, mean_interval
from jaxca.observables.state_names import COORDINATE
from jaxca.reporting.tables import table
from jaxca.rules import BooleanNetwork
from jaxca.simulation.simulator import ABSORPTION_TIME, STOPPING_TIME

_STOPPED = {ABSORPTION_TIME: "absorbed", STOPPING_TIME: "stopped"}
_MOST_NODES = 200


def summarize(result: xr.Dataset) -> dict[str, Any]:
    final = result.isel(time=-1)
    means = {}
    state_names = {}
    arrays = []
    for name, array in final.data_vars.items():
        if "time" in result[name].dims and set(array.dims) <= {"realization", "value"}:
            estimate = final_mean(result, str(name))
            for index in np.ndindex(array.shape[1:]):
                own = Estimate(*(part[index] for part in estimate))
                key = "_".join(map(str, (name, *index)))
                means[key] = _as_dict(own, len(array))
                if COORDINATE in array.coords:
                    state_names[key] = str(array[COORDINATE].values[index])
        elif name == BooleanNetwork.headline and _has_few_nodes(array):
            estimate = final_mean(result, str(name))
            for site, node in enumerate(array["node"].values):
                own = Estimate(*(part[site] for part in estimate))
                means[f"{name}[{node}]"] = _as_dict(own, len(array))
        elif "time" in result[name].dims:
            arrays.append(f"{name} along {' and '.join(map(str, array.dims[1:]))}")
    for dim in ("agent", "link"):
        if dim in result.dims:
            arrays.append(f"the table of {dim}s with {result.sizes[dim]:,} rows")
    summary = {
        "time": final["time"].item(),
        "realizations": result.sizes["realization"],
        "observables": means,
    }
    if arrays:
        summary["arrays"] = arrays
    if state_names:
        summary["state_names"] = state_names
    if ending := ending_in(result):
        summary |= _of_endings(result, ending)
    return summary


def _has_few_nodes(array: xr.DataArray) -> bool:
    return array.dims == ("realization", "node") and array.sizes["node"] <= _MOST_NODES


def _of_endings(result: xr.Dataset, ending: str) -> dict[str, object]:
    every_run, stopped = result[ending].values, _STOPPED[ending]
    times = every_run[~result["censored"].values]
    if_stopped = None
    if len(times):
        certain = result.attrs["random_levels"] == "none"
        estimate = mean_interval(times, (0, result["time"].values[-1]), certain=certain)
        if_stopped = _as_dict(estimate, len(times))
    return {
        stopped: len(times),
        "censored": len(every_run) - len(times),
        f"{ending}_if_{stopped}": if_stopped,
        f"{ending}_restricted": _as_dict(restricted_mean(result, ending), len(every_run)),
        **{
            f"{ending}_{key}": float(quantile(every_run, share)) for key, share in QUARTILES.items()
        },
    }


def _as_dict(estimate: Estimate, runs: int) -> dict[str, float | None]:
    mean, *limits = map(float, estimate)
    low, high = limits if runs > 1 else (None, None)
    return {"mean": mean, "mean_low": low, "mean_high": high}


def as_text(summary: dict[str, Any]) -> str:
    count = summary["realizations"]
    labels = {key: f"{key} ({name})" for key, name in summary.get("state_names", {}).items()}
    rows = [
        {"observable": labels.get(key, key), "mean": _shown(estimate)}
        for key, estimate in summary["observables"].items()
    ]
    heading = f"At {'the stop or at ' if 'stop_when' in summary else ''}time {summary['time']:g}"
    if count > 1:
        heading += " [95% interval]"
    sections = [
        f"{summary['model']}\n{summary['schedule']} schedule, {summary['engine']} engine, "
        f"{count} {'realizations' if count > 1 else 'realization'}, seed {summary['seed']}",
        *(
            textwrap.fill(summary[term], 100)
            for term in ("rate_conversion", "conflicts", "edge_weights", "not_compiled")
            if term in summary
        ),
        table(heading, rows),
    ]
    if arrays := summary.get("arrays"):
        sections.append(textwrap.fill(f"Saved, but too large to print: {', '.join(arrays)}.", 100))
    if "censored" in summary:
        sections.append(_text_of_endings(summary))
    return "\n\n".join(filter(None, sections))


def _text_of_endings(summary: dict[str, Any]) -> str:
    ending = STOPPING_TIME if "stop_when" in summary else ABSORPTION_TIME
    stopped, censored, end = _STOPPED[ending], summary["censored"], summary["time"]
    what = (
        f"met the condition '{summary['stop_when']}'" if "stop_when" in summary else "were absorbed"
    )
    line = f"{summary[stopped]} of {summary['realizations']} runs {what}"
    if summary[stopped]:
        line += f", at mean time {_shown(summary[f'{ending}_if_{stopped}'])}"
    if censored:
        if "stop_when" in summary:
            line += f". The other {censored} are censored: they had not met it yet, or never will"
        else:
            line += f". The other {censored} are censored: they were still running"
            line += ", so this mean is too low" if summary[stopped] else ""
    lines = [f"{line}."]
    if censored and summary[stopped]:
        lines.append(
            f"The restricted mean, in which they count with the end time {end:g}, is "
            f"{_shown(summary[f'{ending}_restricted'])}."
        )
    if summary[stopped] and summary["realizations"] > 1:
        median = summary[f"{ending}_median"]
        shown = f"beyond {end:g}" if np.isnan(median) else f"{median:.6g}"
        lines.append(f"The median time of all runs is {shown}.")
    return "\n".join(lines)


def _shown(item: dict[str, float | None]) -> str:
    mean, low, high = item["mean"], item["mean_low"], item["mean_high"]
    if low is None or high is None or low == high:
        return f"{mean:.6g}"
    # Only values that all agree leave an interval open. They do not prove the value a constant.
    if np.isinf([low, high]).any():
        return f"{mean:.6g} in each of these runs"
    return f"{mean:.6g} [{low:.6g}, {high:.6g}]"
