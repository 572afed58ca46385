"""What a run records, when it does so, and when it stops."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxca import observables
from jaxca._support import checks
from jaxca.comparison.censoring import CENSORED
from jaxca.model import Model
from jaxca.observables import Observable
from jaxca.observables.nodes import NodeState, NodeStates
from jaxca.observables.options import WithOptions, options_of
from jaxca.observables.time_mean import TimeMean
from jaxca.reporting.odd.scheduling import amount
from jaxca.reporting.odd.wording import Wording, inline
from jaxca.simulation.simulator import ABSORPTION_TIME, STOPPING_TIME
from jaxca.simulation.timeline import Timeline

# A longer list of record times is given by its range.
_MOST_TIMES = 64


class Records(NamedTuple):
    """At the listed `times`, or else at each multiple of `every`, or else at the two ends."""

    every: float | None
    times: np.ndarray | None = None

    @classmethod
    def at(cls, times: np.ndarray) -> "Records":
        """The simplest account of these times."""
        if times[0] != 0:
            return cls(None, times)
        if len(times) <= 2:
            return cls(None)
        regular = Timeline.of(times[-1], times[1])
        if regular.records == len(times) and np.allclose(regular.times(), times, 1e-12, 0):
            return cls(times[1])
        return cls(None, times)


def names_in(result: xr.Dataset) -> list[str]:
    """Those of the observables of a result."""
    facts = result.attrs
    names = [str(name) for name in result.data_vars if "time" in result[name].dims]
    if "axis" in facts:
        names = [facts["observable"].rpartition(f"[{facts['axis']}=")[0]]
    elif named := facts.get("observable") or facts.get("observables"):
        names = named.split(",")
    return names


def describe(
    say: Wording, model: Model, observed: dict[str, Observable | None], records: Records
) -> str:
    meanings = {name: _meaning(say, model, name, item) for name, item in observed.items()}
    return recorded(say, meanings, records)


def recorded(say: Wording, meanings: dict[str, str], records: Records) -> str:
    """What a run records and when, from each name and its meaning, which may be empty."""
    shown = [f"{inline(name)} ({own})" if own else inline(name) for name, own in meanings.items()]
    key = "once" if meanings.keys() <= {ABSORPTION_TIME, STOPPING_TIME, CENSORED} else "observation"
    return say(f"concepts.{key}", names=say.joined(shown), when=_when(say, records))


def _when(say: Wording, records: Records) -> str:
    if records.times is None and records.every is None:
        return say("concepts.ends")
    if records.times is None:
        return say("concepts.every", every=checks.show(records.every))
    if len(records.times) > _MOST_TIMES:
        return say("concepts.many_times", times=amount(say, records.times))
    return say("concepts.times", times=say.joined([f"{time:.12g}" for time in records.times]))


def _meaning(say: Wording, model: Model, name: str, item: Observable | None) -> str:
    if isinstance(item, TimeMean):
        return _time_mean(say, model, item)
    meant = observables.named(model).get(name) if item is None else item
    if isinstance(meant, NodeState | NodeStates):
        return say("network.one_node" if isinstance(meant, NodeState) else "network.each_node")
    # A field or an observable of the rule's may have taken a built-in name.
    if name in model.rule.fields or name in model.rule.observables:
        return ""
    key = name if item is None else _built_in_name(item)
    meaning = say.phrases["observables"].get(key or "", "")
    if meaning and isinstance(item, WithOptions) and (options := options_of(item)):
        given = ", ".join(f"{key}={value}" for key, value in options.items())
        return say("concepts.options", meaning=meaning, options=inline(given))
    return meaning


def _built_in_name(item: Observable) -> str | None:
    """Whatever its label and its options."""
    for name, usual in observables.BUILT_IN.items():
        if type(item) is type(usual) and (isinstance(item, WithOptions) or item == usual):
            return name
    return None


def _time_mean(say: Wording, model: Model, mean: TimeMean) -> str:
    name = _built_in_name(mean.inner)
    of = inline(name) if name else say("time_mean.own")
    if name and (meaning := _meaning(say, model, name, mean.inner)):
        of = f"{of}, {meaning},"
    parts = [say("time_mean.mean", of=of, after=checks.show(mean.after))]
    if mean.every > 1:
        parts.append(say("time_mean.every", every=int(mean.every)))
    if mean.power > 1:
        parts.append(say("time_mean.power", power=mean.power))
    return "; ".join(parts)
