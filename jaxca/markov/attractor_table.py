"""`compare_attractors`: the attractors of one model under several schedules, side by side."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from jaxca._support import checks
from jaxca.errors import NotSupportedError
from jaxca.markov import building
from jaxca.markov.attractors import Attractors, side_by_side
from jaxca.markov.chain import Chain, chain_of
from jaxca.markov.table import OutcomeTable
from jaxca.model import Model
from jaxca.reporting import attractor_text
from jaxca.rules import BooleanNetwork
from jaxca.schedules import Schedule
from jaxca.simulation import schedule_lists
from jaxca.simulation.planning import check_model

if TYPE_CHECKING:
    import xarray as xr

_MOST_LISTED = 100
# What a comparison solves unasked should take seconds: so many configurations, and so many pairs of
# a configuration and a stage of a step.
_QUICK_CONFIGURATIONS, _QUICK_PAIRS = 2**16, 2**20
_ON_REQUEST = "To wait for them, use compare_attractors, or the command jaxca attractors."


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class AttractorTable:
    """What `compare_attractors` gives. Printing it gives the tables."""

    #: Along `attractor`: its `kind`, its `size`, a `description`, and its `state` along `site`,
    #: which is NaN where it varies. Along (attractor, schedule): whether it `exists`, the
    #: `probability` of ending there, and the sizes of its `strong_basin` and its `weak_basin`.
    #: `count` is the number of attractors under each schedule, listed or not.
    dataset: "xr.Dataset"

    def __repr__(self) -> str:
        return attractor_text.as_text(self.dataset)

    def to_dict(self) -> dict[str, object]:
        """Ready for JSON."""
        return attractor_text.as_dict(self.dataset)


def compare_attractors(
    model: Model, schedules: schedule_lists.Schedules = None, *, most: int = _MOST_LISTED
) -> AttractorTable:
    """List the attractors of a small model under each schedule, with their basins.

    The table holds the `most` attractors that are most probable. A schedule that `exact` refuses is
    left out with a note, unless it refuses them all.
    """
    labelled = schedule_lists.labelled(schedules, check_model(model, "compare_attractors"))
    most = checks.whole("most", most, 1)
    found, refusals = _solved(model, labelled, quick=False)
    if not found:
        raise NotSupportedError(" ".join(refusals))
    return _table(model, found, refusals, most)


def quick_attractors(model: object, labelled: Mapping[str, Schedule]) -> AttractorTable | None:
    """Of a Boolean network, under the schedules for which they take seconds to find.

    Notes name the other schedules. Any other model gives None.
    """
    if not isinstance(model, Model) or not isinstance(model.rule, BooleanNetwork):
        return None
    return _table(model, *_solved(model, labelled, quick=True), _MOST_LISTED)


def _solved(
    model: Model, labelled: Mapping[str, Schedule], quick: bool
) -> tuple[dict[str, Attractors], dict[str, list[str]]]:
    """The attractors under each label, and for each reason to refuse, the labels that have it."""
    try:
        table = OutcomeTable(model)
    except NotSupportedError as error:
        return {}, {str(error): list(labelled)}
    found, refusals = {}, defaultdict(list)
    for label, schedule in labelled.items():
        try:
            chain = chain_of(table, schedule)
            if quick and not _is_quick(chain):
                raise NotSupportedError(f"They would take longer to find. {_ON_REQUEST}")
            found[label] = chain.attractors()
        except NotSupportedError as error:
            refusals[str(error)].append(label)
    return found, refusals


def _is_quick(chain: Chain) -> bool:
    size = chain.table.size
    if size > _QUICK_CONFIGURATIONS or size * building.stages(chain.events) > _QUICK_PAIRS:
        return False
    return chain.step.size <= _QUICK_CONFIGURATIONS and chain.step.assembled.matrix is not None


def _table(
    model: Model, found: dict[str, Attractors], refusals: dict[str, list[str]], most: int
) -> AttractorTable:
    dataset = side_by_side(model, found, most)
    notes = attractor_text.notes(dataset) + [
        f"No attractors are listed under {', '.join(labels)}. {reason}"
        for reason, labels in refusals.items()
    ]
    return AttractorTable(dataset.assign_attrs(notes="\n".join(notes)))
