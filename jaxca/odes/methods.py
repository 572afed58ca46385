"""Methods for differential equations, and their names: rk4:0.01, adaptive, stiff:1e-6."""

import functools
import math
from abc import abstractmethod
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jaxca._support import arguments, checks
from jaxca.errors import InputError, NotSupportedError, choice, spelling, unknown

#: The order of each method that takes steps of one size.
FIXED_ORDERS = {"euler": 1, "implicit-euler": 1, "heun": 2, "rk4": 4} | {
    f"adams-{kind}-{order}": order for kind in ("bashforth", "moulton") for order in (1, 2, 3, 4)
}
ADAPTIVE_FAMILIES = ("adaptive", "stiff")
FAMILIES = (*FIXED_ORDERS, *ADAPTIVE_FAMILIES)

_TOLERANCE = 1e-8
_ABSOLUTE_SHARE = 1e-4
_MAX_STEPS = 1_000_000
#: Below this, rounding errors are as large as those that the tolerance is to bound.
SMALLEST_TOLERANCE = 1e-14


class Method(eqx.Module):
    """How differential equations are solved. Its numbers are traced, and its family is static."""

    family: eqx.AbstractVar[str]
    #: As for a schedule. No code of the user's is in a method.
    built_in: ClassVar[bool] = True

    # As for `ODE`: a sweep uses a method at each of its points.
    __getattribute__ = object.__getattribute__

    @property
    @abstractmethod
    def name(self) -> str:
        """The text that `resolve` turns into this method."""

    @property
    @abstractmethod
    def order(self) -> int:
        """The power of the step to which the error is proportional."""

    @abstractmethod
    def halved(self) -> "Method":
        """The same method with steps of half the size."""

    @property
    def is_implicit(self) -> bool:
        return self.family.startswith(("implicit", "adams-moulton", "stiff"))

    def describe(self) -> str:
        return self.name

    def checked(self) -> "Method":
        """As for a schedule. No fit changes the numbers of a method."""
        return self


class FixedStep(Method):
    """Steps that end at the multiples of `step`, and at the times of any series."""

    family: str = eqx.field(static=True)
    step: Any
    #: Of a halved method: so many steps make one of the original's, even one that a series cuts.
    parts: Any

    def __init__(self, family: str, step: float, parts: int = 1) -> None:
        self.family = choice("method with a fixed step", family, FIXED_ORDERS)
        self.step = _positive("The step", step)
        self.parts = np.array(checks.whole("parts", parts, 1))

    @property
    def name(self) -> str:
        return f"{self.family}:{checks.show(self.step)}"

    @property
    def order(self) -> int:
        return FIXED_ORDERS[self.family]

    def halved(self) -> "FixedStep":
        return FixedStep(self.family, self.step / 2, 2 * int(self.parts))


class Adaptive(Method):
    """Steps whose estimated error in each variable y is below `absolute + tolerance·|y|`.

    "adaptive" is the explicit Runge–Kutta pair of Tsitouras, and "stiff" the implicit pair of
    Kværnø. Both have order 5. `absolute` is by default 10⁻⁴ of `tolerance`. No step is longer than
    `max_step`, and it is an error to need more than `max_steps` tries.
    """

    family: str = eqx.field(static=True)
    tolerance: Any
    absolute: Any
    max_step: Any
    max_steps: Any

    def __init__(
        self,
        family: str = "adaptive",
        tolerance: float = _TOLERANCE,
        absolute: float | None = None,
        max_step: float | None = None,
        max_steps: int = _MAX_STEPS,
    ) -> None:
        self.family = choice("adaptive method", family, ADAPTIVE_FAMILIES)
        self.tolerance = checks.parameter("The tolerance", tolerance, SMALLEST_TOLERANCE, 0.1)
        absolute = self.tolerance * _ABSOLUTE_SHARE if absolute is None else absolute
        self.absolute = _positive("The absolute tolerance", absolute)
        self.max_step = np.array(math.inf) if max_step is None else _positive("max_step", max_step)
        self.max_steps = np.array(checks.whole("max_steps", max_steps, 1, 2**62))

    @property
    def name(self) -> str:
        tolerance = float(self.tolerance)
        usual = {
            "absolute": tolerance * _ABSOLUTE_SHARE,
            "max_step": math.inf,
            "max_steps": _MAX_STEPS,
        }
        words = [self.family]
        if tolerance != _TOLERANCE:
            words.append(checks.show(tolerance))
        for key, default in usual.items():
            if not math.isclose(getattr(self, key), default, rel_tol=1e-14):
                words.append(f"{key}={checks.show(getattr(self, key))}")
        return ":".join(words)

    @property
    def order(self) -> int:
        return 5

    def halved(self) -> "Adaptive":
        """The estimate of a step's error goes as its fifth power, so tolerances fall 32-fold."""
        if self.tolerance / 32 < SMALLEST_TOLERANCE:
            raise NotSupportedError(
                f"The steps of {self.name} cannot be halved, since that needs a tolerance below "
                f"{SMALLEST_TOLERANCE:g}, which 64 bits cannot meet."
            )
        longest = None if np.isinf(self.max_step) else self.max_step / 2
        steps = 2 * int(self.max_steps)
        return Adaptive(self.family, self.tolerance / 32, self.absolute / 32, longest, steps)


def is_method(value: object) -> bool:
    """Whether it is a method, or a text that begins with the name of one."""
    if isinstance(value, str):
        return spelling(value.partition(":")[0]) in FAMILIES
    return isinstance(value, Method)


def resolve(method: object) -> Method:
    """The method that a name stands for. A Method passes through."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise InputError(
            "Differential equations are solved by a method, such as 'adaptive' or 'rk4:0.01', and "
            f"not by a {type(method).__name__}."
        )
    return _parsed(method)


@functools.lru_cache(maxsize=256)
def _parsed(method: str) -> Method:
    family, *words = method.split(":")
    family = spelling(family)
    if family not in FAMILIES:
        raise unknown("method for differential equations", method, FAMILIES)
    values, named = arguments.split(f"the method {method!r}", words)
    keys = (
        ["step"] if family in FIXED_ORDERS else ["tolerance", "absolute", "max_step", "max_steps"]
    )
    if stray := named.keys() - set(keys):
        raise unknown(f"option of {family}", min(stray), keys)
    if len(values) + (keys[0] in named) > 1:
        raise InputError(f"The method {method!r} has more than one {keys[0]}.")
    given = dict(zip(keys, values, strict=False)) | named
    numbers: dict[str, Any] = {key: _number(method, text) for key, text in given.items()}
    if family in ADAPTIVE_FAMILIES:
        return Adaptive(family, **numbers)
    if not numbers:
        raise InputError(f"The method {family} needs the size of its step, as in {family}:0.01.")
    return FixedStep(family, **numbers)


def _number(method: str, text: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        number = float(top) / float(bottom) if slash else float(text)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"In the method {method!r}, {text!r} is not a number.") from None
    return int(number) if number.is_integer() and abs(number) < 2**62 else number


def _positive(name: str, value: Any) -> Any:
    number = checks.parameter(name, value)
    if not checks.is_traced(number) and number <= 0:
        raise InputError(f"{name} must be above 0, not {number:g}.")
    return number
