"""What a comparison or an audit hands over to be printed, drawn or written as a page.

The results call on this package, so it takes their data in these forms and does not know them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxca.reporting.tables import Rows
from jaxca.simulation.kinds import AnyModel

#: The sources of variance, outermost first: their names in the data, and for a reader.
SOURCES = {"initial": "start", "order": "order", "noise": "noise"}


class ComparisonInputs(NamedTuple):
    """What was run, so that it can be described and repeated."""

    model: AnyModel
    #: These and the observable are of the classes that the model's kind uses.
    schedules: dict[str, Any]
    #: None if what is judged is how or when a run ends.
    observable: Any
    arguments: Mapping[str, object]
    #: For each schedule, the digests of the user's code as it was in the run.
    code_digests: dict[str, dict[str, str]]


class ComparisonContents(NamedTuple):
    """`finals` has each schedule's runs at the end time. The rest is as in `Comparison`."""

    verdict: str
    reason: str
    summary: xr.Dataset
    curves: xr.Dataset
    shifts: xr.Dataset
    judged: xr.Dataset
    finals: dict[str, np.ndarray]
    #: When each of them stopped, or NaN if it was censored. Empty if the runs do not stop early.
    ending_times: dict[str, np.ndarray]
    notes: tuple[str, ...]
    source: ComparisonInputs
    attractors: xr.Dataset | None = None
    mean_field: xr.Dataset | None = None


class AuditContents(NamedTuple):
    """What an audit adds to its comparison."""

    verdict: str
    statement: str
    #: A row for each topic, with its outcome under each schedule.
    overview: Rows
    #: Under each heading, a row for each finding: topic, outcome, statement, witness and evidence.
    sections: dict[str, Rows]
    #: The arguments that `compare` does not have.
    options: Mapping[str, object]
