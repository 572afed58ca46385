"""Which run each row of a table belongs to."""

import numpy as np
import pandas as pd

from jaxca._support.tabular import headings
from jaxca._support.tabular.table import Table
from jaxca.errors import InputError

HEADINGS = (
    *("replicate", "realization", "run", "rep"),
    *("realisation", "run number", "run id", "runid", "trial", "simulation"),
)
_SUMMARY = r"mean|average|avg|median|std|stde?v|std\W*(?:dev|err)\w*|standard \w+|variance|total"
# These could also be names, as of places.
_SHORT_SUMMARY = r"s\.?d|s\.?e|sem|var|min|max|sum|all|count|lower|upper|ci"


def refuse_summaries(table: Table, time: str, replicate: str | None) -> None:
    """A row of means or deviations is no run."""
    if replicate is None:
        labelled = [name for name in table.rows if name != time]
        suspect = table.texts(time).duplicated(keep=False)
    else:
        labelled, suspect = [replicate], pd.Series(True, table.rows.index)
    for name in labelled:
        labels = table.texts(name).str.lower().str.strip(".: ")
        summary = labels.str.fullmatch(_SUMMARY)
        short = labels.str.fullmatch(_SHORT_SUMMARY)
        others = labels[~summary & ~short & (labels != "")]
        if not others.empty and others.str.contains(r"\d").all():
            summary |= short
        if (summary & suspect).any() and labels.nunique() > 1:
            row = (summary & suspect).idxmax()
            raise table.error(
                row,
                f"a row labelled {table.texts(name)[row]!r} sums up runs, and is not one. Keep "
                "only the rows of the runs.",
            )


def settings(table: Table) -> list[str]:
    """The columns of a BehaviorSpace table that hold the model's settings, which must not vary."""
    if not {"[run number]", "[step]"} <= set(table.names):
        return []
    names = table.names[table.names.index("[run number]") + 1 : table.names.index("[step]")]
    for name in names:
        if table.rows[name].nunique() > 1 and "seed" not in headings.name(name):
            raise InputError(
                f"The runs differ in the setting {name}, so they are not replicates of one model. "
                "Keep the rows of one value."
            )
    return names


def of_rows(
    table: Table, replicate: str | None, times: np.ndarray
) -> tuple[np.ndarray, list[str] | None]:
    """The number of each row's run, and the runs' labels if it is known which rows go together."""
    if replicate is None:
        # Rows that share a time are replicates in their order, unless whole runs are stacked.
        in_order = pd.Series(times).groupby(times).cumcount().to_numpy()
        stacked = np.cumsum(np.diff(times, prepend=-np.inf) <= 0)
        if stacked[-1] != in_order.max():
            return in_order, None
        return stacked, [str(run + 1) for run in range(stacked[-1] + 1)]
    written = table.texts(replicate).str.normalize("NFKC").str.lower().str.rstrip(".")
    # A spreadsheet may name a replicate only on its first row.
    runs, labels = pd.factorize(written.mask(written == "").ffill(), use_na_sentinel=False)
    repeated = pd.DataFrame({"run": runs, "time": times}).duplicated().to_numpy()
    if repeated.any():
        raise table.error(
            table.rows.index[repeated.argmax()],
            f"the time {times[repeated.argmax()]:g} comes twice in one replicate.",
        )
    return runs, list(labels)
