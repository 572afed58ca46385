"""The mean solution of an ODE, and its derivatives in the parameters and the start."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export, lax
from jax.tree_util import keystr

from jaxca import streams
from jaxca._support import caching, checks, thresholds
from jaxca.errors import NotSupportedError
from jaxca.gradients.parameters import Parameter, Seed, Setup
from jaxca.gradients.traced import on_host
from jaxca.odes import integration, observing
from jaxca.odes.integration import Solution
from jaxca.odes.methods import Method
from jaxca.odes.observing import Measure, Source
from jaxca.odes.sensitivity import Sensitivity
from jaxca.odes.system import INITIAL, ODE
from jaxca.parameters import Series
from jaxca.simulation.timeline import Timeline

# Solutions are found side by side until they have so many variables between them.
_SIDE_BY_SIDE = 2**9
_PARAMETER = re.compile(r"\.model\.parameters\['(.+?)'\](.*)")
_START = re.compile(r"\.model\.start\['(.+?)'\]")


class OdeSetup(Setup):
    """An ODE and a method, in the places of a model and a schedule."""

    def params(self) -> dict[str, Parameter]:
        """The real numbers among the parameters, and the start of each variable x as initial_x."""
        found: dict[str, Parameter] = {}
        series = {
            f".model.parameters[{n!r}]" for n, v in self._parameters() if isinstance(v, Series)
        }
        for place, (path, leaf) in enumerate(jax.tree.leaves_with_path(self)):
            text = keystr(path)
            owner, _, last = text.rpartition(".")
            if not eqx.is_array(leaf) or (owner in series and last != "values"):
                continue
            if match := _PARAMETER.fullmatch(owner if owner in series else text):
                found[match[1] + match[2]] = Parameter(match[1] + match[2], "rule", place)
            elif match := _START.fullmatch(text):
                name = INITIAL + match[1]
                found.setdefault(name, Parameter(name, "field", place))
        return found

    def labels(self, parameter: Parameter) -> list[str]:
        shape = np.shape(self.value(parameter))
        return [f"{parameter.name}{list(index) or ''}" for index in np.ndindex(shape)]

    def check_smooth(self, places: tuple[int, ...], observed: Mapping[str, Measure]) -> None:
        """For a subclass to refuse a gradient in the leaves at these places."""

    def check_for_jumps(self, places: tuple[int, ...]) -> None:
        """The trace cannot tell a jump from two sides that meet, so both are refused."""
        ode: Any = self.model
        if ode.may_jump and self.meets_threshold(places, {}):
            raise NotSupportedError(
                "A variable or a parameter goes through a hard threshold in the derivative of "
                f"{ode.title}. If the derivative jumps there, the gradient would be wrong. Write a "
                "kink with jnp.maximum or jnp.minimum, and a switch with a sigmoid or a Series."
            )

    def meets_threshold(
        self, places: tuple[int, ...], observed: Mapping[str, Measure], fixed: Collection[str] = ()
    ) -> bool:
        """Whether a leaf at these places, or a variable that is not `fixed`, goes through one."""
        ode: Any = self.model
        leaves, structure = jax.tree.flatten(ode)

        def used(numbers: list[Array], y: dict[str, Array]) -> object:
            changed = dict(zip(places, numbers, strict=True))
            own = jax.tree.unflatten(structure, [changed.get(n, v) for n, v in enumerate(leaves)])
            t = jnp.zeros(())
            values = [observing.value(own, item.source, t, y) for item in observed.values()]
            return own.rates(t, y), values

        y = {name: np.zeros(shape) for name, shape in ode.shapes().items()}
        varied = frozenset(["varied"])
        moving = {name: frozenset() if name in fixed else varied for name in y}
        numbers = [np.zeros(np.shape(leaves[place])) for place in places]
        with jax.enable_x64(True):
            return bool(thresholds.follow(used, (numbers, y), ([varied] * len(places), moving))[1])

    def _parameters(self) -> Any:
        return self.model.parameters.items()  # type: ignore[attr-defined]


def runs_needed(ode: Any, realizations: int | None) -> int:
    """An ODE with a fixed start has one solution, however many are asked for."""
    if realizations is None and not ode.is_random:
        return 1
    return checks.whole("realizations", realizations, 1)


class MeanSolution:
    """Some observables at some times, averaged over the starts of some realizations.

    Its results lie along (time, number), with the numbers of all the observables side by side.
    """

    def __init__(
        self, observed: Mapping[str, Measure], timeline: Timeline, realizations: int = 1
    ) -> None:
        self._observed, self._timeline, self._realizations = observed, timeline, realizations

    def values(self, setup: Setup, seed: Seed) -> Any:
        return self._found(setup, (), seed)[0]

    def mean(self, setup: Setup, seed: Seed) -> Array:
        return jnp.asarray(self.values(setup, seed))

    def pushed(self, setup: Setup, seed: Seed, tangents: dict[int, Any]) -> tuple[Array, Array]:
        """The means, and their change for changes of the leaves at some places."""
        if max(tangents) >= len(jax.tree.leaves(setup.model)):
            raise NotSupportedError("The step and the tolerances of a method have no gradient.")
        values, jacobian = map(jnp.asarray, self._found(setup, tuple(tangents), seed))
        assert isinstance(setup, OdeSetup)
        setup.check_for_jumps(tuple(tangents))
        change = jnp.concatenate([jnp.ravel(tangent) for tangent in tangents.values()])
        return values, jacobian @ change.astype(jacobian.dtype)

    def with_jacobian(self, setup: Setup, params: Sequence[Parameter], seed: Seed) -> Any:
        """The Jacobian has a last axis for all the numbers of the parameters."""
        return self._found(setup, tuple(parameter.place for parameter in params), seed)

    def differences(
        self, setup: Setup, parameter: Parameter, seed: Seed, share: float = 1e-4
    ) -> np.ndarray:
        """The Jacobian in one parameter by central differences, of this share of each number."""
        value, columns = np.asarray(setup.value(parameter), float), []
        for index in np.ndindex(value.shape):
            step = np.zeros(value.shape)
            step[index] = share * (abs(value[index]) or np.abs(value).max() or 1e-2)
            up, down = (setup.with_values({parameter: value + s}) for s in (step, -step))
            columns.append((self.values(up, seed) - self.values(down, seed)) / (2 * step.sum()))
        return np.stack(columns, -1)

    def _found(self, setup: Setup, places: tuple[int, ...], seed: Seed) -> Any:
        """NumPy arrays if all is known, and otherwise arrays of JAX's present precision."""
        ode, method = setup.model, setup.schedule
        assert isinstance(ode, ODE) and isinstance(method, Method)
        if places and isinstance(setup, OdeSetup):
            setup.check_smooth(places, self._observed)
        for series in ode.series:
            if not checks.is_traced(series.times):
                series.check_covers(self._timeline.end)
        observing.check_for_pulses(method, self._observed)
        sources = tuple(item.source for item in self._observed.values())
        labels = streams.labels(np.arange(self._realizations if ode.is_random else 1))
        width = max(_SIDE_BY_SIDE // next(iter(self._observed.values())).numbers, 1)
        times = np.asarray(self._timeline.times(), np.float64)
        given = observing.with_code(ode, self._observed), method, seed

        def solved(ode: ODE, method: Method, seed: Seed) -> Solution:
            words = streams.traced_seed_words(seed)
            return _solved(ode, method, places, sources, times, words, labels, width)

        def check(solution: Solution, method: Method) -> np.ndarray:
            failed = np.argwhere(solution.failure)
            which = f" of realization {failed[0, -1]}" if ode.is_random and failed.size else ""
            solution.check(method, which + " or one of its derivatives" * bool(places))
            return np.zeros(())

        if not checks.is_traced(given):
            # Known numbers are solved at once, even inside jax.grad or jax.jit.
            with jax.enable_x64(True), jax.core.eval_context():
                found = jax.tree.map(np.asarray, solved(*given))
            check(found, method)
            return found.values
        found = _sealed(solved, given)
        status = found._replace(values=None)
        nothing = on_host(check, jax.ShapeDtypeStruct((), np.float32), status, method)
        return jax.tree.map(lambda leaf: leaf + nothing, found.values)


def _sealed(function: Callable[..., Solution], arguments: tuple) -> Solution:
    """The function of traced arguments in 64 bits, with results in JAX's present precision.

    Some of diffrax's primitives are traced only when they are lowered, which for the caller's `jit`
    is outside the 64-bit mode. Exporting the function lowers it within.
    """
    traced, rest = eqx.partition(arguments, lambda leaf: isinstance(leaf, jax.core.Tracer))
    leaves, structure = jax.tree.flatten(traced)
    real = jnp.result_type(float)

    def narrowed(*leaves: Array) -> Solution:
        found = function(*eqx.combine(jax.tree.unflatten(structure, leaves), rest))
        return jax.tree.map(lambda leaf: leaf.astype(real), found)

    with jax.enable_x64(True), jax.core.eval_context():
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        exported = export.export(jax.jit(narrowed))(*shapes)
    return jax.custom_batching.sequential_vmap(lambda *leaves: exported.call(*leaves))(*leaves)


@caching.jit
def _solved(
    ode: ODE,
    method: Method,
    places: tuple[int, ...],
    sources: tuple[Source, ...],
    times: Array,
    seed: Array,
    labels: Array,
    width: int,
) -> Solution:
    """Its values are the means and their Jacobian, which is None if there are no `places`."""
    for digest in ode.digests:
        digest.verify()
    leaves, structure = jax.tree.flatten(ode)
    for place in places:
        leaves[place] = jnp.asarray(leaves[place], np.float64)
    ode = jax.tree.unflatten(structure, leaves)

    def measured(ode: ODE, t: Array, y: Any) -> Array:
        return jnp.concatenate([observing.value(ode, s, t, y).ravel() for s in sources])

    def mean(system: Any, observe: Callable[[Array, Any], Any], width: int) -> Solution:
        def of_run(label: Array) -> Solution:
            start = system.initial(streams.derive(seed, label))
            return integration.solve(system, method, times, start, observe)

        runs = _mapped(of_run, labels, width)
        return runs._replace(values=jax.tree.map(lambda leaf: leaf.mean(0), runs.values))

    if not places:
        found = mean(ode, lambda t, y: measured(ode, t, y), width)
        return found._replace(values=(found.values, None))

    # In units of each number the derivatives are of the variables' size, and suit their tolerance.
    numbers = [leaves[place] for place in places]
    sizes = jnp.concatenate([jnp.abs(number).ravel() for number in numbers])
    units = jnp.where(sizes > 0, sizes, 1)
    ends = np.cumsum([number.size for number in numbers])[:-1]

    def in_direction(index: Array) -> Solution:
        parts = jnp.split(jnp.where(jnp.arange(len(units)) == index, units, 0), ends)
        direction = [part.reshape(n.shape) for part, n in zip(parts, numbers, strict=True)]
        system = Sensitivity(ode, direction, places)

        def observe(t: Array, pair: Any) -> Any:
            return system.along(lambda ode, y: measured(ode, t, y), pair)

        return mean(system, observe, width)

    found = _mapped(in_direction, jnp.arange(len(units)), max(width // len(labels), 1))
    values, derivatives = found.values
    return found._replace(values=(values[0], jnp.moveaxis(derivatives, 0, -1) / units))


def _mapped(function: Callable[[Array], Solution], rows: Array, width: int) -> Solution:
    """`width` rows at a time. The last is repeated, so that one compiled width serves all."""
    count = len(rows)
    width = min(width, count)
    if width == 1:
        return lax.map(function, rows)
    padded = rows[np.minimum(np.arange(count + -count % width), count - 1)]
    return jax.tree.map(lambda leaf: leaf[:count], lax.map(function, padded, batch_size=width))
