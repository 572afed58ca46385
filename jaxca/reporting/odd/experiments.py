"""What was run with a model and what came of it, from a result."""

from typing import SupportsFloat

import numpy as np
import xarray as xr

from jaxca.comparison.ensembles import ending_in, final_mean, restricted_mean
from jaxca.comparison.step_and_order import PARTS
from jaxca.comparison.variance import LEVELS
from jaxca.reporting.odd.scheduling import amount
from jaxca.reporting.odd.wording import Wording, inline, table
from jaxca.sweeping.loading import axes_of


def describe(say: Wording, result: xr.Dataset) -> list[str]:
    facts = result.attrs
    final = result.isel(time=-1)
    versions = {
        name: facts[name] for name in ("jaxca_version", "jax_version", "stream_version", "seed")
    }
    opening = say("experiments.software", device=inline(facts["device"]), **versions)
    if "verdict" in facts:
        return [opening, *_comparison(say, final)]
    if "design" in facts:
        return [opening, *_sweep(say, final)]
    rows = [
        [inline(name), _interval(*final_mean(result, str(name)))]
        for name, values in final.data_vars.items()
        if values.dims == ("realization",) and "time" in result[name].dims
    ]
    runs = say(
        "experiments.runs", count=result.sizes["realization"], time=f"{final['time'].item():g}"
    )
    means = [table([say("words.observable"), say("words.mean")], rows)] if rows else []
    if ending := ending_in(result):
        runs += " " + say(
            "experiments.censored_runs",
            censored=int(result["censored"].sum()),
            ending=inline(ending),
            mean=_interval(*restricted_mean(result, ending)),
        )
    return [opening, runs, *means]


def _comparison(say: Wording, final: xr.Dataset) -> list[str]:
    facts = final.attrs
    rows = []
    for label in final["schedule"].values:
        own = final.sel(schedule=label)
        columns = ("mean", *(f"var_{level}" for level in LEVELS))
        figures = [
            _interval(*(own[name + end] for end in ("", "_low", "_high"))) for name in columns
        ]
        rows.append([inline(label), " × ".join(str(int(own[f"{n}s"])) for n in LEVELS), *figures])
        if "ending" in facts:
            rows[-1].append(
                _interval(*(own[f"share_censored{end}"] for end in ("", "_low", "_high")))
            )
    compared = facts.get("compared", "schedule")
    names = (compared, "design", "mean", *LEVELS, *(["censored"] if "ending" in facts else []))
    headings = [say(f"words.{name}") for name in names]
    criterion = next((key for key in ("claim", "tolerance") if key in facts), "neither")
    judged = final["observable"].values.tolist() if "observable" in final.dims else []
    together = say("experiments.together", names=", ".join(map(inline, judged)))
    if "axis" in facts:
        together = say("experiments.along", count=len(judged), axis=inline(facts["axis"]))
    closing = [say(f"experiments.{criterion}", value=inline(facts.get(criterion, "")))]
    if "too_censored" in facts:
        closing.append(say("experiments.too_censored"))
    if "audit_verdict" in facts:
        closing.append(say("experiments.audited"))
    # Where there are steps, the error of a step can decide the verdict alone.
    verdicts = "with_steps" if "step_error" in final else "experiments"
    closing.append(say(f"{verdicts}.{facts.get('audit_verdict', facts['verdict'])}"))
    subject = "at_time"
    if "ending" in facts and facts["observable"] != "censored":
        subject = "restricted" if facts["observable"] == facts["ending"] else "at_stop"
    by = say(
        f"experiments.{subject}",
        observable=inline(facts["observable"]),
        time=f"{final['time'].item():g}",
    )
    return [
        say(f"experiments.{compared}s", by=by),
        table(headings, rows),
        *([together] if len(judged) > 1 else []),
        *_step_errors(say, final),
        *_step_and_order(say, final),
        " ".join(closing),
    ]


def _step_errors(say: Wording, final: xr.Dataset) -> list[str]:
    if "step_error" not in final:
        return []
    rows = []
    for label in final["schedule"].values[np.isfinite(final["step_error"].values)]:
        own = [final[f"step_error{end}"].sel(schedule=label) for end in ("", "_low", "_high")]
        rows.append([inline(label), _interval(*own)])
    # Under a schedule the effect of the order vanishes with the step too, so halving shows both.
    error = "halving" if "solution" in final.attrs else "step_part"
    headings = [say(f"words.{name}") for name in (final.attrs.get("compared", "schedule"), error)]
    return [say("experiments.halving"), table(headings, rows)]


def _step_and_order(say: Wording, final: xr.Dataset) -> list[str]:
    if "solution" not in final.attrs:
        return []
    rows = []
    for label in final["schedule"].values:
        own = final.sel(schedule=label)
        parts = ([own[name + end] for end in ("", "_low", "_high")] for name in PARTS)
        rows.append([inline(label), *(_interval(*part) for part in parts)])
    headings = [say(f"words.{name}") for name in ("schedule", "step_part", "order_part")]
    solution = inline(final.attrs["solution"])
    return [say("experiments.step_and_order", solution=solution), table(headings, rows)]


def _sweep(say: Wording, final: xr.Dataset) -> list[str]:
    facts = final.attrs
    done = final["complete"]
    rows = []
    for name in axes_of(final):
        values = np.array(list(dict.fromkeys(final[name].values.tolist())))
        shown = amount(say, values) if values.dtype.kind in "iuf" else inline(", ".join(values))
        rows.append([inline(name), shown])
    counts = {"points": done.size, "done": int(done.sum()), "runs": facts["realizations"]}
    return [
        say("experiments.sweep", design=say(f"designs.{facts['design']}"), **counts)
        + " "
        + say(f"experiments.{facts['random_numbers']}"),
        table([say("words.parameter"), say("words.values")], rows),
    ]


def _interval(value: SupportsFloat, low: SupportsFloat, high: SupportsFloat) -> str:
    limits = f" ({float(low):.4g}; {float(high):.4g})" if float(low) != float(high) else ""
    return f"{float(value):.4g}{limits}"
