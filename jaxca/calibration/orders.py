"""What data say about the order of events, whatever the sites then did."""

import numpy as np

from jaxca.calibration.rejection import ScheduleRejected
from jaxca.errors import NotSupportedError
from jaxca.schedules.order_probability import FixedOrder, ObservedOrder, OrderProbability
from jaxca.simulation.planning import Analysis
from jaxca.simulation.replay import Log


def of_log(log: Log, rows: np.ndarray, planned: Analysis) -> OrderProbability:
    """The probability of these rows' order. The log must have idle events too."""
    process = planned.problem.process
    times = None if log.time is None else log.time[rows]
    observed = ObservedOrder(log.site[rows], times, process.one_at_a_time)
    found = process.order_probability(planned.clock, planned.transition.rule_info.moves, observed)
    if found.violated:
        raise ScheduleRejected(
            f"The log is impossible under {planned.schedule.name}, where {found.violated}."
        )
    return found


def subject(order: OrderProbability, planned: Analysis) -> str:
    """What the likelihood of such a log is the probability of."""
    if order.covers == "order and times":
        return "the events and their times"
    if order.covers == "order":
        alone = planned.process.one_at_a_time
        return "the events in their order" if alone else "the events in groups"
    return f"the outcomes alone, with the turns taken to be those of {planned.schedule.name}"


def of_snapshots(planned: Analysis) -> FixedOrder:
    """The order in which the sites acted, without which snapshots have no likelihood."""
    if planned.transition.rule_info.moves or planned.model.rule.fields:
        raise _hidden_views(planned, "The rule writes more than a site's own state.")
    try:
        order = planned.event_distribution().fixed_order()
    except NotSupportedError as error:
        raise _hidden_views(planned, str(error)) from error
    if order is None:
        raise _hidden_views(planned, "The order is random.")
    return order


def _hidden_views(planned: Analysis, reason: str) -> NotSupportedError:
    return NotSupportedError(
        f"Under {planned.schedule.name} snapshots of this rule do not show what each site saw, so "
        f"they have no exact likelihood. {reason} It takes a rule that writes only its own state, "
        "and synchronous, alpha or an order that is fixed in advance. Fit observables or an event "
        "log."
    )
