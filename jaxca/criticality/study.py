"""`critical_point`: check the question, search under each schedule, and compare."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path

from jaxca._support import caching, checks
from jaxca.criticality import arguments, shifts
from jaxca.criticality.arguments import ScheduleSources
from jaxca.criticality.result import CriticalPoint, assemble
from jaxca.criticality.roots import Root
from jaxca.criticality.scans import NoEstimate
from jaxca.criticality.search import Search
from jaxca.criticality.stores import ScanStores, Size, claim_folder
from jaxca.engines import Engine
from jaxca.errors import InputError
from jaxca.observables.names import Observed
from jaxca.simulation.planning import check_model, model_facts
from jaxca.statistics import ShortRunWarning
from jaxca.sweeping.points import ModelSource

_FEWEST_RUNS = 4


def critical_point(
    model: ModelSource,
    schedule: ScheduleSources,
    ranges: Mapping[str, Sequence[float]],
    *,
    method: str | None = None,
    sizes: Sequence[Size] | None = None,
    seed: int | None = None,
    observe: Observed | None = None,
    time: int | None = None,
    realizations: int | None = None,
    precision: float | None = None,
    exponent: float | None = None,
    tolerance: float | None = None,
    out: str | PathLike[str] | None = None,
    engine: str | Engine = "auto",
    batch_size: int | None = None,
    progress: bool = False,
) -> CriticalPoint:
    """Find the critical value of one parameter in its range, as in `{"beta": (0.3, 0.6)}`.

    `method` is "binder", the crossing of Binder cumulants over `sizes`, or "decay", the power law
    of an absorbing transition. The length and the number of the runs are chosen unless `time` or
    `realizations` is given. `precision` asks for a standard error. The 95% interval allows for the
    finite size or time too.

    With a list of schedules it also gives the shifts between them, and judges those by `tolerance`.
    With a folder `out`, the same call resumes.
    """
    if not callable(model):
        check_model(model, "critical_point")
    parameter, low, high = arguments.checked_range(ranges)
    progress = checks.flag("progress", progress)
    if realizations is not None:
        if precision is not None:
            raise InputError("Give realizations or precision, not both.")
        realizations = checks.whole("realizations", realizations, _FEWEST_RUNS)
    if (
        precision is not None
        and (precision := float(checks.parameter("precision", precision, 0))) == 0
    ):
        raise InputError("precision must be above 0: it is the standard error to aim for.")
    if tolerance is not None:
        tolerance = float(checks.parameter("tolerance", tolerance, 0))

    with caching.keeping(), _folder(out) as folder:
        families = arguments.families(model, schedule, parameter)
        recipe = arguments.Recipe.checked(
            list(families.values()), (low, high), method, sizes, observe, time, exponent, engine
        )
        question: dict[str, object] = {
            "parameter": parameter,
            "range": [low, high],
            "method": recipe.method,
            "rule": recipe.model.rule.describe(),
        }
        seed = claim_folder(folder, question, seed)
        searches, found = {}, {}
        for label, family in families.items():
            stores = ScanStores(family, label, folder, seed, engine, batch_size, progress)
            searches[label] = Search(recipe.method_for(stores), low, high, realizations)
            found[label] = _outcome(searches[label], None, precision)
        if tolerance is None:
            tolerance = shifts.default_tolerance(found)
        if realizations is None and precision is None:
            for label, root in _worth_sharpening(found, parameter, tolerance).items():
                scan = searches[label].scan
                sharper = _outcome(searches[label], root, root.plain.error / 2)
                if isinstance(sharper, Root):
                    found[label] = sharper
                else:
                    # The user did not ask for these runs, so their failure costs no estimate.
                    searches[label].scan = scan

    facts = question | model_facts(recipe.model, seed)
    # The model at one end of the range would be mistaken for the one that was studied.
    facts["model"] = f"{facts['model']}, at the lower end of the range"
    del facts["rule"]
    facts["name"] = recipe.model.name or str(facts["name"]).split("(")[0]
    result = assemble(searches, found, tolerance, facts)
    for label in shifts.roots_of(found):
        for bias in searches[label].biases():
            warnings.warn(f"Under {label}: {bias}", ShortRunWarning, stacklevel=2)
    return result


def _outcome(search: Search, root: Root | None, error: float | None) -> Root | NoEstimate:
    try:
        root = root or search.find()
        return root if error is None else search.sharpen(root, error)
    except NoEstimate as reason:
        return reason


def _worth_sharpening(found: shifts.Found, parameter: str, tolerance: float) -> dict[str, Root]:
    """The roots that leave the verdict open."""
    if shifts.verdict(found, parameter, tolerance).word != "undecided":
        return {}
    roots = shifts.roots_of(found)
    return {
        label: roots[label]
        for pair, shift in shifts.shifts(found).items()
        if shifts.status(shift, tolerance) == "undecided"
        for label in pair
    }


@contextlib.contextmanager
def _folder(out: str | PathLike[str] | None) -> Iterator[Path]:
    if out is not None:
        yield Path(out).expanduser()
        return
    with tempfile.TemporaryDirectory(prefix="jaxca-") as temporary:
        yield Path(temporary)
