"""A sweep's definition, checked point by point and summed up for the store."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxca import streams
from jaxca._support import checks
from jaxca._support.user_code import Fingerprint
from jaxca.comparison.design import shape_of
from jaxca.engines import Engine
from jaxca.errors import InputError, choice, reworded
from jaxca.observables import state_names
from jaxca.observables.names import Observed
from jaxca.observables.stopping import StopWhen
from jaxca.simulation import workers
from jaxca.simulation.kinds import ModelKind, Observables, RunOptions
from jaxca.simulation.runner import Runner
from jaxca.simulation.simulator import POINTS_IN_CHUNK, Point, ScheduleOrMethod, Simulator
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
# Most parts of a description are the same from one point to the next.
_digest_of_text = lru_cache(maxsize=64)(streams.digest)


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

    #: The sites, agents or variables of one run.
    sites: int
    #: The replicates of (start, order, noise), with -1 for the level that realizations count.
    levels: tuple[int, ...]
    #: Site updates and bytes of output, for one run.
    work: float
    output: int
    #: The bounds of each observable and the random levels, as the manifest holds them.
    outcomes: GroupOutcomes
    points_in_chunk: int = POINTS_IN_CHUNK


class _AtPoint:
    """A class, since `contextmanager` would cost more than some points take to make."""

    def __init__(self, design: Design, number: int) -> None:
        self._design, self._number = design, number

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            raise reworded(error, f"At {self._design.name(self._number)}: {error}") from error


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
        self._observe = observe
        self._options = RunOptions(engine, settings.stop_at_absorption, settings.stop_when)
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
        self._observed: list[Observables] = []
        self._variables: list[dict[str, Variable]] = []
        self._code: list[dict[str, str]] = []
        self._fingerprints: list[list[Fingerprint]] = []
        #: The most runs of points side by side that memory allows.
        self.workers = checks.INT32_MAX
        self.spans_devices = self.keeps_to_cpu = False
        known: dict[Hashable, int] = {}
        sample &= design.size > _SMALL_DESIGN
        #: The points that were checked, in that order.
        self.checked = design.spread(_SAMPLED_POINTS) if sample else np.arange(design.size)
        for count, number in enumerate(map(int, self.checked)):
            if sample and len(known) == _SAMPLED_GROUPS:
                self.checked = self.checked[:count]
                break
            with self.at(number):
                kind, schedule = maker(design.point(number))
                group = known.setdefault((type(kind), kind.structure(schedule)), len(known))
                if group == len(self.groups):
                    self._add_group(kind, schedule)
                self.group_of[number] = group
                if maker.runs_users_code:
                    self._check_shared_state(group)
                self._note_digests(number, self._describe(number, kind, schedule))
        # Only tracing shows a change inside an object of a library, such as a data frame.
        for fingerprint in chain.from_iterable(self._fingerprints):
            fingerprint.verify()
        self.whole = len(self.checked) == design.size
        others = np.delete(np.arange(design.size), self.checked)
        self.group_of[others] = np.resize(self.group_of[self.checked], len(others))

    def devices(self) -> list[jax.Device]:
        """That of each chunk that can run at one time."""
        with workers.placement(self.keeps_to_cpu):
            return workers.available(self.spans_devices, self.workers)

    def follow(self, stored_groups: np.ndarray) -> None:
        """Put each point that was not checked with a checked one of its group in a store."""
        groups, checked = np.zeros(stored_groups.max() + 1, np.int32), self.group_of[self.checked]
        groups[stored_groups[self.checked]] = checked
        self.group_of = groups[stored_groups]
        self.group_of[self.checked] = checked

    def kind(self, number: int) -> ModelKind:
        """The model at a point."""
        with self.at(number):
            return self._maker(self.design.point(number))[0]

    def point(self, number: int) -> Point[Simulator]:
        """The simulator and the seed of a point, checked."""
        with self.at(number):
            kind, schedule = self._maker(self.design.point(number))
            observed = self._observed[self.group_of[number]]
            simulator = kind.simulator(schedule, observed, self.timeline, self._options)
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

    def at(self, number: int) -> AbstractContextManager[None]:
        """In this context an error in the input names the point."""
        return _AtPoint(self.design, number)

    def _check_shared_state(self, group: int) -> None:
        """Points run side by side, so making one must not change what the code of another reads."""
        for fingerprint in self._fingerprints[group]:
            fingerprint.verify_if_touched()

    def _add_group(self, kind: ModelKind, schedule: ScheduleOrMethod) -> None:
        settings = self.settings
        observed = kind.resolve_observables(self._observe or kind.default_observables("sweep"))
        # Under every schedule, since all points record the same.
        observed |= kind.watched(None, self.timeline.end)
        simulator = kind.simulator(schedule, observed, self.timeline, self._options)
        batching, random = Runner(simulator, 1).batching, simulator.random_levels
        quantities = {name: kind.quantity(item) for name, item in observed.items()}
        own = variables.described(simulator.templates, kind, observed, quantities, self.design.dims)
        self.variables = variables.joined(self.variables or own, own)
        labels = kind.site_labels(observed, {dim for item in own.values() for dim in item["dims"]})
        self._note_nodes(labels.get("node"))
        self._note_state_names(labels.get(state_names.COORDINATE, []))
        levels: tuple[int, ...] = (-1, 1, 1)
        if settings.orders is not None:
            shape = shape_of(random, 2, settings.orders, settings.noises)
            top = next((axis for axis, count in enumerate(shape) if count > 1), 0)
            levels = (*shape[:top], -1, *shape[top + 1 :])
        cost, known = simulator.cost, outcomes.noted(quantities, random)
        sizes = simulator.work, simulator.output_bytes
        self.groups.append(Group(cost.elements, levels, *sizes, known, simulator.points_in_chunk))
        self._variables.append(own)
        self._observed.append(observed)
        meanings = {f"meaning of {name}": text for name, text in kind.meanings(observed).items()}
        self.condition = simulator.condition
        self._code.append(simulator.code_digests() | meanings)
        self._fingerprints.append(simulator.fingerprints)
        self.workers = min(self.workers, batching.in_memory)
        self.spans_devices |= cost.devices > 1
        self.keeps_to_cpu |= cost.keeps_to_cpu

    def _note_nodes(self, nodes: list[object] | None) -> None:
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
            self.code[part][number] = _digest_of_text(str(parts.pop(part)))
        self.digests[number] = streams.digest(parts)

    def _describe(self, number: int, kind: ModelKind, schedule: ScheduleOrMethod) -> dict[str, str]:
        parts = kind.definition(schedule)
        # The order of the parts enters the digests in stores.
        words = {part: text for part, text in parts.items() if not part.startswith(CODE_PARTS)}
        code = self._code[self.group_of[number]]
        return words | code | parts | {"stream version": str(streams.STREAM_VERSION)}
