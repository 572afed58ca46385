"""The parameters to fit, as one vector that has no bounds."""

from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from scipy import special

from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError, reworded
from jaxca.gradients.parameters import Parameter, Setup
from jaxca.initial import Bernoulli

# A start on a bound is moved this far inside, as a share of the range, to where it has a gradient.
_MARGIN = 0.02
#: Coordinates stay within this, which is a share of 0.00005 from each bound.
FARTHEST = 10.0


class Extra(NamedTuple):
    """A number to fit that belongs to neither the model nor the schedule."""

    start: float
    limits: tuple[float, float]


class Bounds:
    """A coordinate is the logit of the place between the bounds, logarithmic if they are wide."""

    def __init__(
        self,
        setup: Setup,
        fit: Mapping[str, tuple[float, float]],
        extras: Mapping[str, Extra] | None = None,
    ) -> None:
        """The `extras` come last in the vector."""
        extras = extras or {}
        self.setup, self.params = setup, list(setup.named(fit).values())
        given = [np.asarray(setup.value(parameter), float) for parameter in self.params]
        self.shapes = [value.shape for value in given]
        self.labels = [label for parameter in self.params for label in setup.labels(parameter)]
        #: The place of each of the extras.
        self.extras = {name: len(self.labels) + n for n, name in enumerate(extras)}
        self.labels += extras
        ends = [np.zeros((0, 2))]
        for parameter, value, limits in zip(self.params, given, fit.values(), strict=True):
            ends.append(_ends(parameter.name, value, limits, "the model's"))
        for name, extra in extras.items():
            given.append(np.asarray(extra.start))
            ends.append(_ends(name, given[-1], extra.limits, "the given"))
        self.low, self.high = np.concatenate(ends).T
        self._logarithmic = (self.low > 0) & (self.high > 10 * self.low)
        self._origin = self._scaled(self.low)
        self._span = self._scaled(self.high) - self._origin
        shares = (
            self._scaled(np.concatenate([[], *map(np.ravel, given)])) - self._origin
        ) / self._span
        self.start = special.logit(
            np.where((shares > 0) & (shares < 1), shares, np.clip(shares, _MARGIN, 1 - _MARGIN))
        )
        for end in (-FARTHEST, FARTHEST):
            self.check(self.values(np.full(len(self.low), end)))

    def values(self, coordinates: np.ndarray) -> np.ndarray:
        scaled = self._origin + self._span * special.expit(coordinates)
        return np.where(self._logarithmic, np.exp(scaled * self._logarithmic), scaled)

    def derivatives(self, coordinates: np.ndarray) -> np.ndarray:
        """Of each value in its own coordinate."""
        scaled = self._span * special.expit(coordinates) * special.expit(-coordinates)
        return scaled * np.where(self._logarithmic, self.values(coordinates), 1)

    def shaped(self, values: np.ndarray | jax.Array) -> dict[Parameter, np.ndarray | jax.Array]:
        """For each parameter, its part of a vector."""
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes])
        parts = zip(self.params, self.shapes, [0, *ends], ends, strict=False)
        return {
            parameter: values[first:end].reshape(shape) for parameter, shape, first, end in parts
        }

    def extra_values(self, values: np.ndarray) -> dict[str, float]:
        return {name: values[place] for name, place in self.extras.items()}

    def at(self, values: np.ndarray | jax.Array) -> Setup:
        return self.setup.with_values(self.shaped(values))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._logarithmic, np.log(np.where(self._logarithmic, values, 1)), values)

    def check(self, values: np.ndarray) -> None:
        """Bounds must lie within what each parameter can be."""
        for parameter, value in self.shaped(values).items():
            model, schedule = self.setup.with_values({parameter: value})
            rule = self.setup.model.rule
            arguments = (
                model.rule.parameter_values() if parameter.kind in ("rule", "per-site") else {}
            )
            remade = model.rule
            if parameter.name in arguments:
                # A rule that cannot be made anew says so, whatever the bounds are.
                rule.with_parameters()
            if parameter.kind == "start" and value.ndim:
                raise NotSupportedError("Only a start with one probability can be fitted.")
            try:
                schedule.checked()
                if parameter.kind == "start":
                    Bernoulli(value)
                elif parameter.name in arguments:
                    remade = rule.with_parameters(**{parameter.name: arguments[parameter.name]})
            except InputError as error:
                message = f"The bounds of {parameter.name} are too wide. {error}"
                raise reworded(error, message) from error
            pairs = zip(jax.tree.leaves(remade), jax.tree.leaves(model.rule), strict=True)
            if not all(np.allclose(a, b) for a, b in pairs if eqx.is_array_like(a)):
                raise NotSupportedError(
                    f"{type(rule).__name__} works out other attributes from {parameter.name} "
                    "when it is made, and a fit would leave them behind. Work them out where they "
                    "are used."
                )


def _ends(name: str, start: np.ndarray, limits: object, whose: str) -> np.ndarray:
    """The two bounds of each of a parameter's numbers."""
    pair = checks.numbers(f"A bound of {name}", limits)
    if pair.shape != (2,) or pair[0] >= pair[1]:
        raise InputError(f"The bounds of {name} must be (low, high), not {pair.tolist()}.")
    if np.any((start < pair[0]) | (start > pair[1])):
        raise InputError(
            f"The fit starts from {whose} {name}, {checks.show(start)}, which is outside the "
            f"bounds {pair[0]:g} to {pair[1]:g}."
        )
    return np.tile(pair, (start.size, 1))
