"""The mean over the runs of an agent model, and its score-function gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import streams
from jaxca._support import checks, thresholds
from jaxca.agents import probing
from jaxca.agents.behaviors import Behavior
from jaxca.agents.model import AgentModel
from jaxca.agents.scores import SCORED_DRAWS
from jaxca.errors import InputError, NotSupportedError
from jaxca.gradients.parameters import Seed
from jaxca.observables.of_agents import AgentObservable, Recorded
from jaxca.schedules import Schedule
from jaxca.simulation.agent_simulator import AgentSimulator
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline
from jaxca.spaces.labels import replaced

AgentSetup = tuple[AgentModel, Schedule]


@dataclass(frozen=True, eq=False)
class AgentMean:
    """Along (time, number), over the runs that `simulate` makes."""

    observable: AgentObservable
    timeline: Timeline
    runs: int

    def mean(self, setup: AgentSetup, seed: Seed) -> Array:
        return jnp.asarray(self._run(setup, seed, ())[0].mean(0), jnp.float32)

    def pushed(
        self, setup: AgentSetup, seed: Seed, tangents: dict[int, Any]
    ) -> tuple[Array, Array]:
        """Also the change of the means, for changes of the setup's leaves at some places."""
        if self.runs < 2:
            raise InputError(
                "A gradient needs at least 2 realizations, each a baseline for the others."
            )
        names = _parameters_at(setup, list(tangents))
        values, scores = self._run(setup, seed, names)
        # Each run against the mean of the others, which is what a sample covariance does.
        gradient = np.einsum("rtn,rtk->tnk", values - values.mean(0), scores) / (self.runs - 1)
        change = jnp.concatenate([jnp.ravel(tangent) for tangent in tangents.values()])
        pushed = jnp.asarray(gradient, jnp.float32) @ change.astype(jnp.float32)
        return jnp.asarray(values.mean(0), jnp.float32), pushed

    def _run(
        self, setup: AgentSetup, seed: Seed, names: tuple[str, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        if checks.is_traced((setup, seed)):
            raise NotSupportedError(
                "The runs of an agent model grow by being compiled anew, which cannot happen "
                "inside jax.jit or jax.vmap. Call expectation and jax.grad outside them."
            )
        model, schedule = jax.tree.map(lambda x: np.asarray(x) if eqx.is_array(x) else x, setup)
        model = model.with_parameters(**{name: model.parameters[name] for name in names})
        observed = {"value": _blind_to(names, self.observable)}
        if names:
            size = sum(model.parameters[name].size for name in names)
            observed["score"] = AgentObservable(lambda r: r.counters.score, axes={"": range(size)})
        with jax.core.eval_context():
            simulator = AgentSimulator(model, schedule, observed, self.timeline, scored=names)
            _check_dependence(simulator, names)
            found = Runner(simulator, self.runs).run(int(seed), streams.labels(range(self.runs)))
        scores = found.values.get("score", np.zeros(0))
        if not np.isfinite(scores).all():
            raise NotSupportedError(
                f"{' or '.join(names)} is at a limit, where it would make an impossible event "
                "possible, so no sample can show its gradient. Move it a little inside its range."
            )
        values = found.values["value"].reshape(self.runs, self.timeline.records, -1)
        return values.astype(float), scores


class _OtherParameters(dict):
    """Those of a model, as a reporter sees them while some are being differentiated."""

    def __init__(self, parameters: Mapping[str, Any], scored: tuple[str, ...]) -> None:
        super().__init__({name: parameters[name] for name in parameters if name not in scored})
        self._scored = scored

    def __missing__(self, name: str) -> NoReturn:
        if name not in self._scored:
            raise KeyError(name)
        raise NotSupportedError(
            f"The reporter reads the parameter {name}, whose direct effect the score-function "
            "gradient would miss. Take the expectation of the rest, and apply the parameter to it."
        )

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._scored else super().get(name, default)


def _blind_to(names: tuple[str, ...], observable: AgentObservable) -> AgentObservable:
    def measure(found: Recorded) -> np.ndarray:
        model = replaced(found.model, parameters=_OtherParameters(found.model.parameters, names))
        return observable.measure(found._replace(model=model))

    return observable._replace(measure=measure)


def _parameters_at(setup: AgentSetup, places: Sequence[int]) -> tuple[str, ...]:
    paths = [path for path, _ in jax.tree.leaves_with_path(setup)]
    for path in (paths[place] for place in places):
        if getattr(path[1], "name", None) != "parameters" or path[0].idx:
            raise NotSupportedError(
                "An agent model has gradients in the parameters of its behaviours alone, and not "
                "in its schedule, its space or the values that its fields start with."
            )
    return tuple(paths[place][2].key for place in places)


def _check_dependence(simulator: AgentSimulator, names: tuple[str, ...]) -> None:
    """The score is the whole gradient only if a parameter acts through draws and nothing else."""
    problem = simulator.problem
    for behavior in dict.fromkeys(problem.model.behaviors):
        if own := [name for name in names if behavior.takes(name)]:
            _check_behavior(problem.model, behavior, own, problem.acts_together(behavior))


def _check_behavior(model: AgentModel, behavior: Behavior, names: list[str], rivals: bool) -> None:
    arrays, scene_with = probing.blank_scene(model)
    seen = []

    def event(values: Mapping[str, Array], arrays: list, row: Array, key: tuple) -> object:
        scene = scene_with(arrays)
        scene = scene._replace(parameters={**scene.parameters, **values})
        seen.append(behavior.scored(scene, row, key, row)[0])
        return jax.tree.leaves(eqx.filter(seen[-1].event, eqx.is_array))

    values, word = {name: model.parameters[name] for name in names}, np.uint32(0)
    others = arrays, np.int32(1), (word, word)
    labels = (
        {name: frozenset([name]) for name in names},
        jax.tree.map(lambda _: frozenset(), others),
    )
    reached, jumps = thresholds.follow(event, (values, *others), labels)
    for name in sorted(jumps.union(*reached)):
        raise NotSupportedError(
            f"In the behaviour {behavior.name}, {name} acts on the state directly or through a "
            "threshold, which the score-function gradient would miss. It has a gradient only as "
            f"a parameter of rng.{', '.join(SCORED_DRAWS[:-1])} or {SCORED_DRAWS[-1]}."
        )
    if rivals and seen[-1].draws_between_claims:
        raise NotSupportedError(
            f"The behaviour {behavior.name} draws after one claim and before another. Among "
            "simultaneous events such a draw has no single probability. Draw before the claims."
        )
