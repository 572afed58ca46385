"""What `jaxca run` and `jaxca compare` do."""

import contextlib
import itertools
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import jaxca
from jaxca import storage
from jaxca.cli import settings
from jaxca.comparison.estimates import mean_interval
from jaxca.comparison.study import default_schedules
from jaxca.errors import InputError
from jaxca.rules import RateRule
from jaxca.schedules import Delayed
from jaxca.tables import table

_SHARED = ("time", "seed", "observe", "every", "engine", "batch_size")


def run(options: dict[str, Any]) -> None:
    name, model, given = _gather(options)
    usual = "gillespie" if isinstance(model.rule, RateRule) else "synchronous"
    schedules = _delayed(given.get("schedule") or given.get("swept") or [usual], given)
    given.setdefault("observe", model.rule.headline)
    if len(schedules) != 1:
        raise InputError(f"run takes one schedule, not {len(schedules)}. Use compare for several.")
    if options["out"]:
        storage.check_target(options["out"], options["overwrite"])
    else:
        storage.check_target(_unused(f"{name}-run", ".nc"), overwrite=False)

    arguments = _pick(given, *_SHARED, "realizations", "stop_at_absorption")
    result = jaxca.simulate(model, schedules[0], progress=not options["quiet"], **arguments)
    summary = {**result.attrs, **_summarize(result)}
    _deliver(
        options,
        f"{name}-run",
        ".nc",
        lambda *to: [storage.save(result, *to)],
        summary,
        _text(summary),
    )


def compare(options: dict[str, Any]) -> None:
    name, model, given = _gather(options)
    if given.get("stop_at_absorption"):
        raise InputError("compare judges the state at the end time: drop stop_at_absorption.")
    if options["out"]:
        jaxca.Comparison.check_folder(options["out"], options["overwrite"])
    else:
        jaxca.Comparison.check_folder(_unused(f"{name}-compare", ""))

    # One schedule under [run] is for `jaxca run`; several can only be meant for a comparison.
    listed = given["schedule"] if len(given.get("schedule", ())) > 1 else None
    named = given.get("schedules") or given.get("swept") or listed or default_schedules(model)
    given["schedules"] = _delayed(named, given)
    design = ("schedules", "initials", "orders", "noises", "tolerance", "claim")
    study = jaxca.compare(model, progress=not options["quiet"], **_pick(given, *_SHARED, *design))
    _deliver(options, f"{name}-compare", "", study.save, study.to_dict(), str(study))


def _gather(options: dict[str, Any]) -> tuple[str, jaxca.Model, dict[str, Any]]:
    # What a model's file prints must not get into the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        return settings.gather(options)


def _delayed(schedules: Any, given: dict[str, Any]) -> list[Any]:
    delays = [given.get(f"{kind}_delay", 0) for kind in ("observation", "execution")]
    return [Delayed(schedule, *delays) if any(delays) else schedule for schedule in schedules]


def _pick(given: dict[str, Any], *names: str) -> dict[str, Any]:
    return {"time": 100, "seed": 0} | {name: given[name] for name in names if name in given}


def _unused(stem: str, suffix: str) -> Path:
    numbered = (Path(f"{stem}-{number}{suffix}") for number in itertools.count(2))
    return next(p for p in itertools.chain([Path(stem + suffix)], numbered) if not p.exists())


def _deliver(
    options: dict[str, Any],
    stem: str,
    suffix: str,
    save: Callable[[Path, bool], list[Path]],
    summary: dict[str, Any],
    text: str,
) -> None:
    """Save and print. The findings are printed even if saving fails."""
    files: list[Path] = []
    try:
        target = options["out"] or _unused(stem, suffix)
        try:
            files = save(target, options["overwrite"])
        except InputError:
            # Another job took the name during this run. Both results are worth keeping.
            taken = Path(target)
            ending = taken.suffix if suffix else ""
            files = save(_unused(str(taken).removesuffix(ending), ending), False)
    finally:
        if options["json"]:
            print(storage.to_json({**summary, "files": list(map(str, files))}))
        else:
            print(text + (f"\n\nSaved {', '.join(map(str, files))}" if files else ""))


def _summarize(result: xr.Dataset) -> dict[str, Any]:
    final, means = result.isel(time=-1), {}
    for name, array in final.data_vars.items():
        if "time" in result[name].dims and set(array.dims) <= {"realization", "value"}:
            for index in np.ndindex(array.shape[1:]):
                means["_".join(map(str, (name, *index)))] = _mean(array.values[:, *index])
    summary = {
        "time": final["time"].item(),
        "realizations": result.sizes["realization"],
        "observables": means,
    }
    if "censored" in result:
        times = result["absorption_time"].values[~result["censored"].values]
        summary["absorbed"] = len(times)
        summary["censored"] = result.sizes["realization"] - len(times)
        summary["absorption_time_if_absorbed"] = _mean(times) if len(times) else None
    return summary


def _mean(values: np.ndarray) -> dict[str, float | None]:
    with np.errstate(invalid="ignore"):
        mean, *limits = map(float, mean_interval(values.astype(float)))
    low, high = limits if len(values) > 1 else (None, None)
    return {"mean": mean, "mean_low": low, "mean_high": high}


def _text(summary: dict[str, Any]) -> str:
    def show(item: dict[str, Any]) -> str:
        sampled = item["mean_low"] is not None
        limits = f" [{item['mean_low']:.6g}, {item['mean_high']:.6g}]" if sampled else ""
        return f"{item['mean']:.6g}{limits}"

    count = summary["realizations"]
    rows = [{"observable": name, "mean": show(x)} for name, x in summary["observables"].items()]
    sections = [
        f"{summary['model']}\n{summary['schedule']} schedule, {summary['engine']} engine, "
        f"{count} realization{'s' * (count > 1)}, seed {summary['seed']}",
        *(
            textwrap.fill(summary[term], 100)
            for term in ("rate_conversion", "conflicts")
            if term in summary
        ),
        table(f"At time {summary['time']:g}" + " [95% interval]" * (count > 1), rows),
    ]
    if "censored" in summary:
        line = f"{summary['absorbed']} of {count} runs were absorbed"
        if summary["absorbed"]:
            line += f", at mean time {show(summary['absorption_time_if_absorbed'])}"
        if summary["censored"]:
            line += f". The other {summary['censored']} are censored: they were still running"
            line += ", so this mean is too low" if summary["absorbed"] else ""
        sections.append(f"{line}.")
    return "\n\n".join(filter(None, sections))
