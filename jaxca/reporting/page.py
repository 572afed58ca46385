"""A comparison or an audit as HTML that needs nothing from outside."""

import base64
import io
from numbers import Real
from os import PathLike
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from jaxca import pictures
from jaxca.errors import NotSupportedError, RunError
from jaxca.io import storage
from jaxca.pictures.views import is_line
from jaxca.reporting import attractor_text, comparison_figure, comparison_text
from jaxca.reporting.contents import AuditContents, ComparisonContents
from jaxca.reporting.listing.definitions import NoSource
from jaxca.reporting.repeating import script_of
from jaxca.simulation.kinds import kind_of

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxca.reporting", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write(
    study: ComparisonContents,
    audit: AuditContents | None,
    path: str | PathLike[str],
    overwrite: bool,
    command: str | None,
) -> Path:
    target = storage.check_named(path, overwrite, ".html", ".htm")
    facts = study.summary.attrs
    source = study.source
    view = pictures.spacetime if is_line(source.model) else pictures.snapshot
    try:
        snapshots = _image(view(source.model, source.schedules, facts["time"], facts["seed"]))
    except (NotSupportedError, RunError):
        # The model has no pictures, its grid is too large to unpack, or its rule fails once a run
        # has gone past its stop. The rest of the page still stands.
        snapshots = None
    content = _content(study, audit) | {
        "snapshots": snapshots,
        "methods": _methods(study, audit),
        "command": command,
        **_repeating(study, audit),
    }
    with storage.new_file(target, overwrite) as partial:
        partial.write_text(_TEMPLATES.get_template("page.html").render(content), encoding="utf-8")
    return target


def fragment(study: ComparisonContents, audit: AuditContents | None) -> str:
    """For a notebook: what can be shown without running anything."""
    content = _content(study, audit) | dict.fromkeys(("snapshots", "methods", "command"))
    return _TEMPLATES.get_template("body.html").render(content)


def _content(study: ComparisonContents, audit: AuditContents | None) -> dict[str, object]:
    found = study.attractors
    return {
        "attractors": [] if found is None else attractor_text.tables(found),
        "attractor_notes": [] if found is None else attractor_text.notes(found),
        "facts": study.summary.attrs,
        "verdict": audit.verdict if audit else study.verdict,
        "reason": audit.statement if audit else study.reason,
        "notes": study.notes,
        "tables": comparison_text.tables(study),
        "images": {name: _image(drawn) for name, drawn in comparison_figure.rows(study).items()},
        "overview": audit.overview if audit else [],
        "sections": audit.sections if audit else {},
    }


def _image(drawn: Figure) -> str:
    data = io.BytesIO()
    drawn.savefig(data, format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"


def _methods(study: ComparisonContents, audit: AuditContents | None) -> list[str]:
    summary = study.summary
    facts = summary.attrs
    criterion = "No tolerance or claim was given."
    if "claim" in facts:
        criterion = f"The claim '{facts['claim']}' was judged under each schedule."
    elif "tolerance" in facts:
        criterion = (
            "A shift counts as a change if its whole interval lies beyond "
            f"±{facts['tolerance']:g}, and as none if it lies within that."
        )
    judged = study.judged["observable"].values
    if "axis" in facts:
        criterion += (
            f" The means at {len(judged)} values of {facts['axis']} were judged together, with "
            "intervals that hold for all of them at once."
        )
    elif len(judged) > 1:
        criterion += (
            f" The observables {', '.join(judged)} were judged together, with intervals that hold "
            "for all of them at once."
        )
    paragraphs = [
        f"We simulated {facts['model']}, up to time {facts['time']:g}, with jaxca "
        f"{facts['jaxca_version']} (JAX {facts['jax_version']}, {facts['device']}, seed "
        f"{facts['seed']}, stream version {facts['stream_version']}). "
        f"{kind_of(study.source.model).time_unit} {_design(study)} {criterion}"
    ]
    if "ending" in facts:
        stop = f"'{facts['stop_when']}' held" if "stop_when" in facts else "nothing could change"
        paragraphs[0] += (
            f" A run stopped at the first event after which {stop}, and was censored if it had not "
            f"by time {facts['time']:g}. We judged the {facts['statistic']} over all runs, "
            "censored or not."
        )
        if comparison_text.is_of_ending_time(study):
            paragraphs[0] += f" That is the mean of {facts['quantity']}."
        if len(getattr(study.source.model, "stages", ())) > 1:
            paragraphs[0] += " All the stages of a time unit count as one event, at its end."
    if "step_error" in summary:
        paragraphs[0] += (
            " Whatever takes steps in time was run again with half the step, or an adaptive method "
            "with 1/32 of its tolerance. The error of the step is Richardson's estimate from the "
            "two, and was judged by the same criterion."
        )
    if audit:
        paragraphs[0] += (
            " Findings marked proved rest on an enumeration or on a witness, and those marked "
            "observed on the samples that they name. Distributions were compared by their "
            "Wasserstein distance, against the same tolerance."
        )
    described = zip(summary["schedule"].values, summary["description"].values, strict=True)
    return paragraphs + [f"{label}: {text}" for label, text in described if text != label]


def _design(study: ComparisonContents) -> str:
    if not comparison_text.has_variance(study):
        return "Each was run once, from the same start."
    shared = "All methods shared the same starts."
    if comparison_text.compared(study) == "schedule":
        shared = (
            "All schedules shared the same starts; update orders were nested in starts, and the "
            "rule's noise in orders."
        )
    return (
        f"{shared} Variance components are the unbiased estimates of a nested analysis of "
        "variance, with modified large-sample 95% intervals. Intervals of means are Student's, "
        "over the outermost random level, extended for skewness and for outcomes too rare to have "
        "been seen. Those of shifts hold for all pairs at once (Bonferroni)."
    )


def _repeating(study: ComparisonContents, audit: AuditContents | None) -> dict[str, str | None]:
    options = audit.options if audit else None
    try:
        return {"script": script_of(study.source, options), "obstacle": None}
    except NoSource as error:
        given = {**study.source.arguments, **(options or {})}
        settings = [
            f"{name}={value}" for name, value in given.items() if isinstance(value, Real | str)
        ]
        return {"script": None, "obstacle": str(error), "settings": ", ".join(settings)}
