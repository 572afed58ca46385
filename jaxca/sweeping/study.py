"""A sweep's definition, checked point by point and summed up for the store."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxca import observables, streams
from jaxca._support import caching, checks
from jaxca._support.user_code import Fingerprint
from jaxca.comparison.design import shape_of
from jaxca.engines import Engine
from jaxca.errors import InputError, choice, reworded
from jaxca.model import Model
from jaxca.observables import state_names
from jaxca.observables.names import Observed
from jaxca.observables.stopping import StopWhen
from jaxca.schedules import Schedule
from jaxca.schedules.staged import of_each_stage
from jaxca.simulation import room
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.planning import Plan, plan
from jaxca.simulation.runner import Runner
from jaxca.simulation.simulator import Point, Simulator
from jaxca.simulation.timeline import Timeline
from jaxca.sweeping import outcomes, variables
from jaxca.sweeping.design import Design
from jaxca.sweeping.points import Maker
from jaxca.sweeping.schema import GroupOutcomes, Variable

#: How the parts of a point's description begin that are digests of the user's own code and data.
CODE_PARTS = ("code of", "data of")
# A forecast checks every point of a design this small. Of a larger one it checks a sample, and ends
# that early at so many groups, since each has to be traced.
_SMALL_DESIGN, _SAMPLED_POINTS, _SAMPLED_GROUPS = 128, 512, 16


class SweepSettings(NamedTuple):
    """All that decides a sweep's numbers, but for its points and its count of realizations."""

    time: float | None
    every: float | None
    seed: int
    random_numbers: str
    keep: str
    orders: int | None
    noises: int | None
    stop_at_absorption: bool
    times: ArrayLike | None = None
    stop_when: StopWhen | None = None

    @property
    def timeline(self) -> Timeline:
        return Timeline.of(self.time, self.every, self.times)

    def stored(self) -> dict[str, object]:
        """As the manifest holds them.

        Those with a default are left out unless they are used, since older stores lack them.
        """
        unused = {name for name in self._field_defaults if getattr(self, name) is None}
        return {name: value for name, value in self._asdict().items() if name not in unused}

    def checked(self) -> "SweepSettings":
        timeline = self.timeline
        if self.noises is not None and self.orders is None:
            raise InputError("noises is part of the variance split, which orders turns on.")
        return SweepSettings(
            float(timeline.end),
            None if timeline.listed else float(min(timeline.every, timeline.end or 1)),
            self.seed,
            choice("kind of random numbers", self.random_numbers, ("independent", "common")),
            choice("thing to keep", self.keep, ("runs", "moments")),
            None if self.orders is None else checks.whole("orders", self.orders, 2),
            None if self.orders is None else checks.whole("noises", self.noises or 4, 2),
            checks.flag("stop_at_absorption", self.stop_at_absorption),
            timeline.times().tolist() if timeline.listed else None,
            self.stop_when,
        )


class Group(NamedTuple):
    """Points with one structure, which can share compiled code."""

    sites: int
    #: The replicates of (start, order, noise), with -1 for the level that realizations count.
    levels: tuple[int, ...]
    #: Site updates and bytes of output, for one run.
    work: float
    output: int
    #: The bounds of each observable and the random levels, as the manifest holds them.
    outcomes: GroupOutcomes


class Study:
    """With `sample`, only some points of a large design are checked. They stand for the rest."""

    def __init__(
        self,
        design: Design,
        maker: Maker,
        settings: SweepSettings,
        observe: Observed | None,
        engine: str | Engine,
        sample: bool = False,
    ) -> None:
        self.design, self._maker, self.settings = design, maker, settings
        self._observe, self._engine = observe, engine
        self.timeline = settings.timeline
        self.groups: list[Group] = []
        #: For each point, its group and a digest of all that it runs, but for the user's code.
        self.group_of = np.zeros(design.size, np.int32)
        self.digests = np.zeros(design.size, np.uint64)
        #: For each part that is the user's own, a digest at each point that has it, and else 0.
        self.code: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(design.size, np.uint64))
        #: For each observable: its dimensions after time, their sizes and its type.
        self.variables: dict[str, Variable] = {}
        #: The names along `value`, if some observable lies along it and all points have the same.
        self.state_names: list[str] | None = None
        #: The labels along `node`, if some observable lies along it.
        self.nodes: list[object] | None = None
        #: The stopping condition in its usual spelling, or the name of its function.
        self.condition: str | None = None
        self._observed: list[dict[str, observables.Observable]] = []
        self._variables: list[dict[str, Variable]] = []
        self._code: list[dict[str, str]] = []
        self._fingerprints: list[list[Fingerprint]] = []
        #: The most runs of points side by side that memory allows.
        self.workers = checks.INT32_MAX
        self.spans_devices = False
        known: dict[Hashable, int] = {}
        sample &= design.size > _SMALL_DESIGN
        #: The points that were checked, in that order.
        self.checked = design.spread(_SAMPLED_POINTS) if sample else np.arange(design.size)
        for count, number in enumerate(map(int, self.checked)):
            if sample and len(known) == _SAMPLED_GROUPS:
                self.checked = self.checked[:count]
                break
            with self.at(number):
                model, schedule = maker(design.point(number))
                # The numbers of a user's schedule may end up in its code, which a group shares.
                own = "" if schedule.built_in else _data_digest(schedule)
                key = caching.structure_of((model, schedule)), model.initial.random, own
                if key not in known:
                    known[key] = len(self.groups)
                    self._add_group(model, schedule)
                self.group_of[number] = known[key]
                self._check_shared_state(known[key])
                self._note_digests(number, self._describe(number, model, schedule))
        # Only tracing shows a change inside an object of a library, such as a data frame.
        for fingerprint in chain.from_iterable(self._fingerprints):
            fingerprint.verify()
        self.whole = len(self.checked) == design.size
        others = np.delete(np.arange(design.size), self.checked)
        self.group_of[others] = np.resize(self.group_of[self.checked], len(others))

    def follow(self, stored_groups: np.ndarray) -> None:
        """Put each point that was not checked with a checked one of its group in a store."""
        groups, checked = np.zeros(stored_groups.max() + 1, np.int32), self.group_of[self.checked]
        groups[stored_groups[self.checked]] = checked
        self.group_of = groups[stored_groups]
        self.group_of[self.checked] = checked

    def plan(self, number: int) -> Plan:
        with self.at(number):
            model, schedule = self._maker(self.design.point(number))
            return self._plan(model, schedule, self._observed[self.group_of[number]])

    def point(self, number: int) -> Point[Simulator]:
        """The simulator and the seed of a point, checked."""
        simulator = AutomatonSimulator(self.plan(number), self.timeline)
        with self.at(number):
            simulator.check()
        return Point(simulator, self.seed(number))

    def group(self, number: int) -> Group:
        return self.groups[self.group_of[number]]

    def variables_at(self, number: int) -> dict[str, Variable]:
        """Those of one point, whose own axes may be shorter than the sweep's."""
        return self._variables[self.group_of[number]]

    def describe(self, number: int) -> dict[str, str]:
        """All that a point runs, part by part."""
        return self._describe(number, *self._maker(self.design.point(number)))

    def seed(self, number: int) -> int:
        seed = self.settings.seed
        common = self.settings.random_numbers == "common"
        return seed if common else streams.child_seed(seed, number)

    @contextmanager
    def at(self, number: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise reworded(error, f"At {self.design.name(number)}: {error}") from error

    def _check_shared_state(self, group: int) -> None:
        """Points run side by side, so making one must not change what the code of another reads."""
        for fingerprint in self._fingerprints[group]:
            fingerprint.verify_if_touched()

    def _plan(
        self, model: Model, schedule: Schedule, observed: dict[str, observables.Observable]
    ) -> Plan:
        absorbing, stop_when = self.settings.stop_at_absorption, self.settings.stop_when
        return plan(model, schedule, self._engine, observed, absorbing, stop_when=stop_when)

    def _add_group(self, model: Model, schedule: Schedule) -> None:
        observed = observables.resolve(self._observe or model.rule.headline, model)
        # Under every schedule, since all points record the same.
        observed |= room.watch(model, "poisson", self.timeline.end)
        planned, settings = self._plan(model, schedule, observed), self.settings
        simulator = AutomatonSimulator(planned, self.timeline)
        batching = Runner(simulator, 1).batching
        own = variables.described(simulator.templates, observed, model, self.design.dims)
        self.variables = variables.joined(self.variables or own, own)
        self._note_nodes(model)
        self._note_state_names(state_names.of(observed, model))
        levels: tuple[int, ...] = (-1, 1, 1)
        if settings.orders is not None:
            shape = shape_of(planned, 2, settings.orders, settings.noises)
            top = next((axis for axis, count in enumerate(shape) if count > 1), 0)
            levels = (*shape[:top], -1, *shape[top + 1 :])
        steps = planned.clock.steps_covering(self.timeline.end) + 1
        work = float(steps * max(planned.clock.events, model.space.size))
        output = simulator.output_bytes
        self.groups.append(Group(model.space.size, levels, work, output, outcomes.noted(planned)))
        self._variables.append(own)
        self._observed.append(observed)
        usual = observables.named(model)
        meanings = {
            f"meaning of {name}": variables.meaning(item, usual)
            for name, item in observed.items()
            if usual.get(name) != item
        }
        if planned.condition is not None:
            self.condition = planned.condition.text
        self._code.append(planned.code_digests() | meanings)
        self._fingerprints.append([*chain.from_iterable(planned.program.fingerprints.values())])
        self.workers = min(self.workers, batching.in_memory)
        self.spans_devices |= simulator.cost.devices > 1

    def _note_nodes(self, model: Model) -> None:
        if not any("node" in item["dims"] for item in self.variables.values()):
            return
        nodes = model.space.coordinates()["node"].tolist()
        if self.nodes not in (None, nodes):
            raise InputError(
                "The graph has other labels than at the first point, or has them in another "
                "order, so its results cannot lie along the same nodes. Give every graph the same "
                "nodes=, or observe nothing node by node."
            )
        self.nodes = nodes

    def _note_state_names(self, names: list[str]) -> None:
        # Where rules differ in their names, only the numbers hold for all points.
        self.state_names = names if self.state_names in (None, names) else []

    def _note_digests(self, number: int, parts: dict[str, str]) -> None:
        # Those of code are kept apart, since they also change with JAX's version and precision.
        for part in [part for part in parts if part.startswith(CODE_PARTS)]:
            self.code[part][number] = streams.digest(parts.pop(part))
        self.digests[number] = streams.digest(parts)

    def _describe(self, number: int, model: Model, schedule: Schedule) -> dict[str, str]:
        rule, rules = model.rule, [stage.rule for stage in model.stages]
        return {
            "rule": rule.describe(),
            "space": model.space.describe(),
            # By position, which is what decides the numbers.
            "start": model.initial.numbered(model.space).describe(),
            "schedule": f"{schedule.name}: {schedule.describe()}",
            "states and fields": f"{rule.states} states, {dict(rule.fields)}",
            "bound on the rates": ", ".join(str(getattr(own, "bound", None)) for own in rules),
            **self._code[self.group_of[number]],
            # A class of the user's may leave some of its numbers out of its description.
            **{
                f"data of the {name}": _data_digest(part)
                for name, part, pieces in (
                    ("rule", rule, rules),
                    ("start", model.initial, [model.initial]),
                    ("schedule", schedule, of_each_stage(schedule)),
                )
                if not all(type(piece).__module__.startswith("jaxca.") for piece in pieces)
            },
            "stream version": str(streams.STREAM_VERSION),
        }


def _data_digest(part: object) -> str:
    leaves = filter(eqx.is_array_like, jax.tree.leaves(part))
    return str(streams.digest([np.asarray(leaf).tobytes() for leaf in leaves]))
