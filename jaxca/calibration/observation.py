"""How the model's counts become the reported ones: a reporting fraction, and noise."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from jaxca._support import checks
from jaxca._support.tabular import headings
from jaxca.calibration.bounds import Extra
from jaxca.calibration.curves import Curves
from jaxca.errors import InputError, choice, spelling

NOISES = ("poisson", "negative-binomial", "binomial")
DISPERSION, REPORTING = "dispersion", "reporting"


class ObservationOptions(NamedTuple):
    """The arguments of `calibrate` that concern the observation."""

    reporting: float | Mapping[str, float] | None
    noise: str | None
    dispersion: float | None

    def given(self) -> list[str]:
        return [name for name, value in self._asdict().items() if value is not None]


def is_parameter(name: object) -> bool:
    """Whether a name is that of a number of the observation."""
    spelt = spelling(str(name))
    return spelt in (DISPERSION, REPORTING) or spelt.startswith(f"{REPORTING}-")


class Observation(NamedTuple):
    """Given the model's count x, a reported count has the mean (fraction × x)."""

    noise: str
    #: For each column, the name of its reporting fraction. It is None if the column is no count.
    fractions: tuple[str | None, ...]
    fixed: dict[str, float]
    fitted: dict[str, Extra]

    def at(self, values: Mapping[str, float], columns: np.ndarray) -> "Noise":
        """For cells in these columns, with these values of the fitted parameters."""
        known = {REPORTING: 1.0, DISPERSION: np.inf, **self.fixed, **values}
        fractions = np.array([known[name] if name else 1.0 for name in self.fractions])
        counted = np.array([name is not None for name in self.fractions])
        return Noise(self.noise, counted[columns], fractions[columns], 1 / known[DISPERSION])

    def describe(self) -> str:
        return ", ".join([f"{self.noise} noise", *(f"{n} {v:g}" for n, v in self.fixed.items())])


class Noise(NamedTuple):
    """The observation of some cells. Given a run, their noise is independent."""

    kind: str
    counted: np.ndarray
    fraction: np.ndarray
    #: One over the dispersion k. A count with the mean m has the variance m + m²/k.
    excess: float

    def variance(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """That of the noise alone, averaged over runs that have these moments."""
        share = 1 - self.fraction if self.kind == "binomial" else 1
        sampling = self.counted * share * self.fraction * np.abs(mean)
        return sampling + self.excess * self.squares(mean, covariance)

    def squares(self, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The derivative of that variance in `excess`."""
        return self.counted * self.fraction**2 * (mean**2 + np.diag(covariance))

    def scaled(self, covariance: np.ndarray) -> np.ndarray:
        """The part of the covariance of the reported counts that is due to the runs."""
        return covariance * np.outer(self.fraction, self.fraction)

    def draw(self, runs: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Reported values for runs along (…, cell)."""
        counts = np.abs(runs) * self.counted
        if self.kind == "binomial":
            drawn = generator.binomial(np.round(counts).astype(np.int64), self.fraction)
        elif self.excess:
            factors = generator.gamma(1 / self.excess, self.excess, counts.shape)
            drawn = generator.poisson(self.fraction * counts * factors)
        else:
            drawn = generator.poisson(self.fraction * counts)
        return np.where(self.counted, drawn, runs)


def of(
    options: ObservationOptions, fit: Mapping[str, tuple[float, float]], data: Curves
) -> Observation:
    """`fit` has the bounds of those parameters of the observation that are to be fitted."""
    own = {column: _own_fraction(column) for column in data.columns}
    given: dict[str, object] = {DISPERSION: options.dispersion}
    if isinstance(options.reporting, Mapping):
        for heading, value in options.reporting.items():
            given[choice("reporting fraction", _own_fraction(heading), own.values())] = value
    else:
        given[REPORTING] = options.reporting
    values = {
        name: _checked(name, value, name) for name, value in given.items() if value is not None
    }
    fitted = {}
    for written, limits in fit.items():
        name = choice("parameter", written, [REPORTING, DISPERSION, *own.values()])
        fitted[name] = _extra(name, limits, values.pop(name, None))
    named = {*values, *fitted}
    fractions = tuple(
        own[column] if own[column] in named else REPORTING if item.is_count else None
        for column, (item, _) in data.columns.items()
    )
    _check_counts(data, fractions, named)
    return Observation(_noise(options.noise, DISPERSION in named), fractions, values, fitted)


def _own_fraction(heading: object) -> str:
    return f"{REPORTING}_{headings.name(str(heading)).replace('-', '_')}"


def _checked(name: str, value: object, what: str) -> float:
    number = float(checks.parameter(what, value))
    if name == DISPERSION and number <= 0:
        raise InputError(
            f"{what} must be above 0, not {number:g}. A count with the mean m has the variance "
            "m + m²/dispersion."
        )
    if name != DISPERSION and not 0 < number <= 1:
        raise InputError(f"{what} must be above 0 and at most 1, as in 0.4, not {number:g}.")
    return number


def _extra(name: str, limits: tuple[float, float], start: float | None) -> Extra:
    pair = checks.numbers(f"A bound of {name}", limits)
    # A fit never reaches a bound, so a fraction's may be 0.
    for end in pair.ravel()[1:] if name != DISPERSION and pair.min() == 0 else pair.ravel():
        _checked(name, end, f"A bound of {name}")
    if start is None:
        start = np.exp(np.log(pair).mean()) if name == DISPERSION else pair.mean()
    return Extra(float(start), limits)


def _noise(noise: str | None, has_dispersion: bool) -> str:
    if noise is None:
        return "negative-binomial" if has_dispersion else "poisson"
    noise = choice("noise", noise, NOISES)
    if noise == "negative-binomial" and not has_dispersion:
        raise InputError(
            "Negative-binomial noise needs a dispersion. Give it, as in dispersion=10, or fit it, "
            "as in fit={..., 'dispersion': (1, 1000)}."
        )
    if noise != "negative-binomial" and has_dispersion:
        raise InputError(f"Only negative-binomial noise has a dispersion, and {noise} has none.")
    return noise


def _check_counts(data: Curves, fractions: tuple[str | None, ...], named: Collection[str]) -> None:
    if not any(fractions):
        raise InputError(
            "A reporting fraction and noise apply to counts, such as incidence_1 or counts_1, and "
            f"the data have none: {', '.join(data.columns)}. If a function of yours gives a count, "
            "name its column, as in reporting={'cases': 0.4}."
        )
    if REPORTING in named and REPORTING not in fractions:
        raise InputError(
            "Each column has its own reporting fraction, so none is left to share one."
        )
    for index, column in enumerate(data.columns):
        values = data.values[..., index]
        wrong = values[(values < 0) | (values % 1 > 0)]
        if fractions[index] and wrong.size:
            raise InputError(
                f"Reported counts are whole numbers from 0 up, but {column} has {wrong[0]:g}. Give "
                "the counts themselves, and not rates or averages."
            )
