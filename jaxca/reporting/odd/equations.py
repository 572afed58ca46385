"""The ODD description of differential equations."""

from collections.abc import Mapping

import xarray as xr

from jaxca._support import user_code
from jaxca.averaging.equations import MeanField
from jaxca.errors import InputError
from jaxca.odes import ODE
from jaxca.odes.observing import EQUATIONS
from jaxca.reporting.odd import code, matching, methods, observing, parts
from jaxca.reporting.odd.scheduling import amount, as_items
from jaxca.reporting.odd.wording import Wording, fenced, inline, table
from jaxca.reporting.odd.writer import DescribedRuns, OddWriter
from jaxca.simulation.kinds import RunOptions, kind_of
from jaxca.simulation.planning import digest_method
from jaxca.simulation.schedule_lists import SCHEDULE_AXES
from jaxca.simulation.timeline import Timeline
from jaxca.sweeping.loading import axes_of

_OF_AGENTS = ("adaptation", "objectives", "learning", "prediction", "collectives")


class OdeWriter(OddWriter):
    end_phrase = "equations.end"

    def __init__(
        self, say: Wording, model: ODE, runs: DescribedRuns, answers: Mapping[str, object]
    ) -> None:
        super().__init__(say, model, runs, answers)
        kind = kind_of(model)
        self._form = "map" if isinstance(model, MeanField) and model.synchronous else "equations"
        observed = kind.resolve_observables(runs.observe or kind.default_observables("simulate"))
        # Setting up a run refuses any stopping rule.
        options = RunOptions("auto", runs.stop_at_absorption, runs.stop_when)
        first = kind.simulator(
            next(iter(runs.schedules.values())), observed, Timeline.of(0), options
        )
        self.digest, self._observed = str(first.code_digests()[EQUATIONS]), list(observed)
        if runs.data is not None:
            self._check_model(runs.data)
            self._check_methods(runs.data)
            self._observed = observing.names_in(runs.data)

    def built_in_answers(self) -> dict[str, str]:
        return dict.fromkeys(_OF_AGENTS, self._say("equations.no_agents"))

    def question(self, key: str) -> str:
        return self._say.phrases["equations"].get(key) or super().question(key)

    def _check_model(self, data: xr.Dataset) -> None:
        kind, facts = kind_of(self._model), data.attrs
        mismatch = InputError(
            f"The result is of another model, {facts['model']}, and not of "
            f"{kind.descriptions()['model']}."
        )
        # A sweep records the model at its first point.
        own = [n for n in axes_of(data) if n in kind.parameters() or n not in SCHEDULE_AXES]
        try:
            at_first = kind.varied({axis: data[axis].values.flat[0] for axis in own})
        except InputError as error:
            raise mismatch from error
        if at_first.descriptions()["model"] != facts["model"].removesuffix(", at the first point"):
            raise mismatch
        ran = facts.get("equations_digest")
        if ran and facts.get("digest_method") == digest_method() and ran != self.digest:
            raise InputError(
                f"The result is of another model: the code of {self._model.title} differs."
            )

    def _check_methods(self, data: xr.Dataset) -> None:
        names = [method.name for method in self._runs.schedules.values()]
        if set(axes_of(data)) & {"step", "tolerance"}:
            return
        if "description" in data.coords:
            ran = data["description"].values.tolist()
        else:
            ran = [self._model.method(name).name for name in matching.schedules_of(data)]
        if names != ran:
            raise InputError(
                f"The result was run under {', '.join(ran)}, and not under {', '.join(names)} as "
                "given here."
            )

    def entities(self) -> tuple[list[str], list[str]]:
        return [self._say(f"{self._form}.entities"), self._variables()], []

    def process(self, stopping: str) -> list[str]:
        paragraphs = [self._say(f"{self._form}.process")]
        if self._form == "map":
            items = {"time_unit": self._say("map.time_unit"), "stopping": stopping}
            return [*paragraphs, as_items(self._say, items)]
        for label, method in self._runs.schedules.items():
            paragraphs.append(f"### {self._say('methods.heading')}: {inline(label)}")
            paragraphs += methods.describe(self._say, method, stopping)
        return paragraphs

    def concepts(self) -> dict[str, str]:
        say = self._say
        observed = dict.fromkeys(self._observed, "")
        return {
            "sensing": say("equations.no_agents"),
            "interaction": say(f"{self._form}.interaction"),
            "stochasticity": say(f"equations.{'random' if self._model.is_random else 'certain'}"),
            "observation": observing.recorded(say, observed, self._runs.records),
        }

    def input_data(self) -> list[str]:
        return [parts.series_among(self._say, self._model.parameters)]

    def _variables(self) -> str:
        say, dims, rows = self._say, dict(self._model.dims), []
        for name, shape in self._model.shapes().items():
            words = say("equations.array", shape=" × ".join(map(str, shape)))
            if name in dims:
                words = say("equations.along", array=words, axes=inline(", ".join(dims[name])))
            rows.append([inline(name), words if shape else say("equations.number")])
        return table([say("words.variable"), say("words.values")], rows)

    def initialization(self) -> list[str]:
        say, ode = self._say, self._model
        if not callable(ode.start):
            rows = [[inline(name), amount(say, ode.start[name])] for name in ode.shapes()]
            return [
                say("equations.start"),
                table([say("words.variable"), say("words.value")], rows),
            ]
        if ode.equations():
            return [say("equations.derived_start", start=inline(ode.descriptions()["start"]))]
        named = say("equations.start_function", name=inline(user_code.name_of(ode.start)))
        return [named, code.listing(say, ode.start)]

    def submodels(self) -> list[str]:
        say, ode = self._say, self._model
        name, listed = inline(ode.describe()), parts.parameter_table(say, ode.parameters)
        if formulas := ode.equations():
            return [say("equations.derived", name=name), fenced(formulas, "text"), listed]
        paragraphs = [say("equations.derivative", name=name), listed, say("submodels.code")]
        paragraphs.append(code.listing(say, ode.derivative))
        for output, function in ode.outputs.items():
            paragraphs += [
                say("equations.outputs", name=inline(output)),
                code.listing(say, function),
            ]
        return paragraphs
