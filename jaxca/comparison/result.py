"""The outcome of a comparison."""

import dataclasses
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxca.comparison.variance import LEVELS
from jaxca.io import storage
from jaxca.markov.attractor_table import AttractorTable
from jaxca.reporting import comparison_text
from jaxca.reporting.contents import ComparisonContents, ComparisonInputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = ("comparison.nc", "summary.csv", "summary.json", "comparison.png")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. Printing it gives the tables and the verdict."""

    #: "persists", "changes" or "undecided".
    verdict: str
    #: Why, and which schedules were examined.
    reason: str
    #: Along `schedule`, at the end time: mean, var_initial, var_order and var_noise, each with
    #: NAME_low and NAME_high (95%). Runs that may stop early add share_censored, and the
    #: lower_quartile, median and upper_quartile of their ending times. Methods and schedules with a
    #: step in time add its `step_error`, here and in `curves` and `judged`.
    summary: xr.Dataset
    #: The mean and the variances along (schedule, time), and `survival` if runs may stop early.
    curves: xr.Dataset
    #: Along `pair`: the `second` schedule's mean minus the `first`'s, with simultaneous intervals.
    shifts: xr.Dataset
    #: Every observable that the verdict rests on, along `observable`: its `verdict` and
    #: `tolerance`, its `mean` along `schedule`, and its `shift` and `status` along `pair`.
    judged: xr.Dataset
    #: Every run, along (schedule, initial, order, noise, time). NaN where a level is run once.
    runs: xr.DataArray
    #: What a reader should know before quoting the numbers.
    notes: tuple[str, ...]
    source: ComparisonInputs
    #: If runs may stop early, each one's absorption_time or stopping_time and whether it is
    #: `censored`, along (schedule, initial, order, noise).
    endings: xr.Dataset | None = None
    #: For a Boolean network, its attractors under the schedules for which they are quick to find.
    attractors: AttractorTable | None = None
    #: If it was asked for: the mean field's `curve` along `time`, and along (schedule, time) the
    #: `gap`, which is the schedule's mean minus that curve, with gap_low and gap_high (95%).
    mean_field: xr.Dataset | None = None

    def __repr__(self) -> str:
        return comparison_text.as_text(contents_of(self))

    def _repr_html_(self) -> str:
        from jaxca.reporting import page

        return page.fragment(contents_of(self), None)

    def finals(self, schedule: str) -> np.ndarray:
        """The runs under one schedule at the end time, along (initial, order, noise)."""
        return _made(self.runs.isel(time=-1), self.summary, schedule)

    def report(
        self, path: str | PathLike[str], overwrite: bool = False, command: str | None = None
    ) -> Path:
        """Write one self-contained HTML page. `command` is what it says repeats the run."""
        from jaxca.reporting import page

        return page.write(contents_of(self), None, path, overwrite, command)

    def to_dict(self) -> dict[str, Any]:
        """The tables and the verdict, ready for JSON."""
        return comparison_text.as_dict(contents_of(self))

    def to_dataset(self) -> xr.Dataset:
        """Everything in one Dataset. The summary is its last time."""
        claims = self.summary.drop_vars(list(self.curves.data_vars), errors="ignore")
        judged = self.judged.rename({name: f"judged_{name}" for name in self.judged.data_vars})
        parts = [self.curves, claims, self.shifts, judged, self.runs.to_dataset(name="runs")]
        if self.mean_field is not None:
            names = {name: f"mean_field_{name}" for name in self.mean_field.data_vars}
            # An observable's own axis is a coordinate in `judged`, so it cannot be a dimension.
            parts.append(
                self.mean_field.rename(names).drop_dims(
                    self.summary.attrs.get("axis", []), errors="ignore"
                )
            )
        merged = xr.merge([*parts, *filter(None, [self.endings])], compat="equals")
        return merged.assign_attrs(self.summary.attrs)

    def plot(self) -> "Figure":
        """Curves, the variance split and the shifts, as a Matplotlib figure."""
        from jaxca.reporting.comparison_figure import draw

        return draw(contents_of(self))

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> list[Path]:
        """Write the data, the summary and the figure into a folder, and give their paths."""
        data, table, summary, figure = paths = self.check_folder(folder, overwrite)
        storage.save(self.to_dataset(), data, overwrite)
        storage.write_table(self.summary.assign(model=self.summary.attrs["name"]), table, overwrite)
        storage.write_json(self.to_dict(), summary, overwrite)
        storage.write_figure(self.plot(), figure, overwrite)
        return paths

    @staticmethod
    def check_folder(folder: str | PathLike[str], overwrite: bool = False) -> list[Path]:
        """The files that `save` would write, or an error if it could not."""
        return [storage.check_writable(Path(folder) / name, overwrite) for name in FILES]


def contents_of(study: Comparison) -> ComparisonContents:
    labels = study.summary["schedule"].values.tolist()
    ending_times = {}
    if study.endings is not None:
        padded = study.endings[study.summary.attrs["ending"]]
        ending_times = {label: _made(padded, study.summary, label) for label in labels}
    return ComparisonContents(
        verdict=study.verdict,
        reason=study.reason,
        summary=study.summary,
        curves=study.curves,
        shifts=study.shifts,
        judged=study.judged,
        finals={label: study.finals(label) for label in labels},
        ending_times=ending_times,
        notes=study.notes,
        source=study.source,
        attractors=None if study.attractors is None else study.attractors.dataset,
        mean_field=study.mean_field,
    )


def _made(runs: xr.DataArray, summary: xr.Dataset, schedule: str) -> np.ndarray:
    """Those under one schedule, without the padding of the levels that it ran once."""
    row = summary.sel(schedule=schedule)
    return runs.sel(schedule=schedule).values[tuple(slice(int(row[f"{n}s"])) for n in LEVELS)]
