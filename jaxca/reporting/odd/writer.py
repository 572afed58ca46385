"""The frame of an ODD description, which each kind of model fills in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import xarray as xr

from jaxca._support import checks, user_code
from jaxca.errors import InputError, choice
from jaxca.reporting.contents import ComparisonInputs
from jaxca.reporting.odd import code, observing
from jaxca.reporting.odd.wording import Wording, inline, plain
from jaxca.simulation.kinds import AnyModel, kind_of
from jaxca.sweeping.loading import axes_of
from jaxca.version import __version__

#: What only a model's author knows.
QUESTIONS = (
    "version",
    "descends_from",
    "purpose",
    "patterns",
    "states",
    "scales",
    "basic_principles",
    "emergence",
    "adaptation",
    "objectives",
    "learning",
    "prediction",
    "collectives",
    "submodels",
)
#: What is worked out from the model, and an author may add to.
REMARKS = (
    "scheduling",
    "sensing",
    "interaction",
    "stochasticity",
    "observation",
    "initialization",
    "input_data",
)
_CONCEPTS = (
    "basic_principles",
    "emergence",
    "adaptation",
    "objectives",
    "learning",
    "prediction",
    "sensing",
    "interaction",
    "stochasticity",
    "collectives",
    "observation",
)


class DescribedRuns(NamedTuple):
    """How the model is run: as `odd` was told, or as a result says."""

    #: By label, as the model's kind has resolved them.
    schedules: dict[str, Any]
    time: float | None
    records: observing.Records
    #: These two are as the user gave them, or None.
    observe: Any
    stop_when: Any
    stop_at_absorption: bool
    data: xr.Dataset | None
    #: Of a comparison or an audit.
    source: ComparisonInputs | None


class OddWriter(ABC):
    """A subclass gives the paragraphs of each section, and refuses a result of another model."""

    #: The name of any files with phrases of its own.
    texts: ClassVar[str | None] = None
    #: Of the model's code.
    digest: str
    #: The stopping condition as a result records it, if there is one.
    condition: str | None = None
    #: The phrase that says when a run ends.
    end_phrase = "stopping.time"

    def __init__(
        self, say: Wording, model: AnyModel, runs: DescribedRuns, answers: Mapping[str, object]
    ) -> None:
        self._say, self._model, self._runs = say, model, runs
        self._known = self.built_in_answers() | _given(answers)
        self.unanswered: list[str] = []

    def built_in_answers(self) -> dict[str, str]:
        return {}

    def question(self, key: str) -> str:
        return self._say(f"questions.{key}")

    @abstractmethod
    def entities(self) -> tuple[list[str], list[str]]:
        """The entities with their variables, and then the space."""

    @abstractmethod
    def process(self, stopping: str) -> list[str]:
        """Who acts when, under each schedule. `stopping` says when a run ends."""

    @abstractmethod
    def concepts(self) -> dict[str, str]:
        """The texts for "sensing", "interaction", "stochasticity" and "observation"."""

    @abstractmethod
    def initialization(self) -> list[str]: ...

    @abstractmethod
    def input_data(self) -> list[str]: ...

    @abstractmethod
    def submodels(self) -> list[str]: ...

    def protocol(self) -> list[str]:
        say, answer, runs = self._say, self._answer, self._runs
        process = self.process(self._stopping())
        if callable(runs.stop_when) and user_code.name_of(runs.stop_when) == self.condition:
            process += [say("stopping.code"), code.listing(say, runs.stop_when)]
        variables, space = self.entities()
        elements = {
            "purpose": [answer("purpose"), answer("patterns")],
            "entities": [*variables, answer("states"), *space, answer("scales")],
            "process": [*process, *self._remark("scheduling")],
            "concepts": self._all_concepts(),
            "initialization": [*self.initialization(), *self._remark("initialization")],
            "input_data": [*self.input_data(), *self._remark("input_data")],
            "submodels": [answer("submodels"), *self.submodels()],
        }
        name = kind_of(self._model).descriptions()["name"]
        front = [
            f"# {say('front.title', name=inline(name))}",
            say("front.citation"),
            f"**{say('headings.version')}.** {answer('version')} "
            + say("front.software", version=__version__, digest=self.digest),
            f"**{say('headings.descends_from')}.** {answer('descends_from')}",
        ]
        if axes := [] if runs.data is None else axes_of(runs.data):
            front.append(say("front.swept", axes=say.joined(list(map(inline, axes)))))
        for number, (key, paragraphs) in enumerate(elements.items(), 1):
            front += [f"## {number}. {say(f'headings.{key}')}", *paragraphs]
        return front

    def _stopping(self) -> str:
        say, time = self._say, self._runs.time
        if time is None:
            self.unanswered.append("time")
            end = self._open("time")
        else:
            end = say(self.end_phrase, time=checks.show(checks.parameter("time", time, 0)))
        if self.condition:
            return f"{end} {say('stopping.condition', condition=inline(self.condition))}"
        ending = "absorption" if self._runs.stop_at_absorption else "never"
        return f"{end} {say(f'stopping.{ending}')}"

    def _all_concepts(self) -> list[str]:
        say, derived = self._say, self.concepts()
        return [
            f"**{say(f'headings.{key}')}.** "
            + (
                " ".join([derived[key], *self._remark(key)])
                if key in derived
                else self._answer(key)
            )
            for key in _CONCEPTS
        ]

    def _answer(self, key: str) -> str:
        if key in self._known:
            return self._known[key]
        self.unanswered.append(key)
        return self._open(key)

    def _open(self, key: str) -> str:
        return self._say("front.unanswered", key=inline(key), question=self.question(key))

    def _remark(self, key: str) -> list[str]:
        return [self._known[key]] if key in self._known else []


def _given(answers: Mapping[str, object]) -> dict[str, str]:
    given = {}
    for key, text in answers.items():
        name = choice("ODD question", key, QUESTIONS + REMARKS)
        if not isinstance(text, str | int | float):
            raise InputError(f"The answer to {name} must be text, not {type(text).__name__}.")
        if str(text).strip():
            given[name] = plain(text)
    return given
