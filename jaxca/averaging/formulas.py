"""The equations of a mean field as text. Each right-hand side is an expression in Python."""

import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxca.averaging.averages import ChangeTable, ListedChanges, changes_of
from jaxca.averaging.closures import Closure
from jaxca.errors import NotSupportedError
from jaxca.rules import Rule

_MOST_CASES = 20_000
#: Above this power, multiplying out loses too many digits.
_HIGHEST_EXPANDED = 16
_ROUNDING = 1e-11

#: For the powers of the groups' shares, a coefficient: a constant, and a factor for each parameter.
Polynomial = dict[tuple[int, ...], np.ndarray]
#: For the factors of each term, its coefficient.
Sum = dict[tuple[str, ...], np.ndarray]


class _Event(NamedTuple):
    degree_class: int
    before: int
    after: int
    #: The state of the partner or of the tagged neighbour, or -1, and what that becomes.
    other_before: int
    other_after: int
    anywhere: bool


def written_out(
    closure: Closure, rule_at: Callable[[dict[str, Any]], Rule], values: dict[str, Any]
) -> list[str]:
    """`rule_at` gives the rule with other values for some of the parameters in `values`."""
    cases = len(closure.table.neighborhoods.cases.own)
    if cases > _MOST_CASES or closure.table.neighborhoods.cases.log_coefficient.max() > 700:
        raise NotSupportedError(
            f"The equations are sums over {cases:,} neighbourhoods, which are too long to write "
            "out. They can still be solved."
        )
    changes, symbols, coefficients = _coefficients(closure.table, rule_at, values)
    names = _names(rule_at({}), symbols)
    writer = _FormulaWriter(closure, names, symbols)
    events = _events(closure, changes, coefficients)
    return (
        writer.of_pairs(events)
        if closure.has_pairs
        else writer.of_shares(_untagged(events, len(names)))
    )


def _coefficients(
    table: ChangeTable, rule_at: Callable[[dict[str, Any]], Rule], values: dict[str, Any]
) -> tuple[ListedChanges, list[str], np.ndarray]:
    """The changes, the parameters in which their weights are linear, and the coefficients."""

    def at(moved: dict[str, Any]) -> ListedChanges:
        arrays = {name: np.asarray(value) for name, value in moved.items()}
        with jax.enable_x64(True):
            return jax.device_get(changes_of(table, rule_at(arrays)))

    present = at({})
    real = {
        name: float(value)
        for name, value in values.items()
        if isinstance(value, float | np.ndarray | jax.Array) and not np.ndim(value)
        if np.result_type(value).kind == "f" and np.isfinite(value)
    }
    # Towards zero, a rate or a probability stays one.
    steps = {name: -value / 8 if value else 2.0**-10 for name, value in real.items()}
    slopes: list[Any] = [
        (at({n: real[n] + steps[n]}).weight - present.weight) / steps[n] for n in real
    ]
    other = {name: real[name] + 3.7 * steps[name] for name in real}
    expected = present.weight + sum(3.7 * steps[n] * s for n, s in zip(real, slopes, strict=True))
    noise = _ROUNDING * np.abs(present.weight).max()
    if np.abs(at(other).weight - expected).max() > noise:
        real, slopes = {}, []
    slopes = [
        np.where(abs(s * steps[n]) > noise / 1e4, s, 0) for n, s in zip(real, slopes, strict=True)
    ]
    constant: Any = present.weight - sum(real[n] * s for n, s in zip(real, slopes, strict=True))
    constant = np.where(abs(constant) > _ROUNDING * present.weight, constant, 0)
    return present, list(real), np.stack([constant, *slopes], -1)


def _events(
    closure: Closure, changes: ListedChanges, weights: np.ndarray
) -> dict[_Event, Polynomial]:
    """The rate of each kind of event, given the states of the site and of the other one."""
    neighborhoods = closure.table.neighborhoods
    cases = neighborhoods.cases
    found: dict[_Event, Polynomial] = defaultdict(dict)
    for case, outcome in zip(*np.nonzero(weights.any(-1)), strict=True):
        place, powers = (case, outcome), cases.powers[case].copy()
        before, after = int(changes.other_before[place]), int(changes.other_after[place])
        anywhere = bool(changes.with_vacancy[place])
        if changes.with_neighbor[place]:
            if not neighborhoods.has_tagged:
                powers[before] -= 1
        elif not anywhere:
            before = after = int(cases.tagged[case]) if neighborhoods.has_tagged else -1
        own = int(cases.degree_class[case]), int(cases.own[case]), int(changes.own[place])
        # A move to anywhere has a vacancy for its partner, and beside that a tagged neighbour.
        tagged = int(cases.tagged[case]) if neighborhoods.has_tagged else -1
        event = _Event(*own, tagged if anywhere else before, after, anywhere)
        size = np.exp(cases.log_coefficient[case])
        _add(found[event], tuple(powers.tolist()), size * weights[place])
    return found


def _untagged(events: dict[_Event, Polynomial], states: int) -> dict[_Event, Polynomial]:
    """With one event for all those of a site alone that are alike beside any tagged neighbour."""
    found = {}
    for event, polynomial in events.items():
        each = (event._replace(other_before=state, other_after=state) for state in range(states))
        is_alone = event.other_before == event.other_after and not event.anywhere
        if is_alone and all(eqx.tree_equal(events.get(other), polynomial) for other in each):
            event = event._replace(other_before=-1, other_after=-1)
        found[event] = polynomial
    return found


def _add(terms: dict[Any, np.ndarray], key: object, coefficient: np.ndarray) -> None:
    old = terms.pop(key, 0 * coefficient)
    total = old + coefficient
    total = np.where(abs(total) > _ROUNDING * abs(old), total, 0)
    if total.any():
        terms[key] = total


def _shortest(polynomial: Polynomial) -> Polynomial:
    """It, or if half as long, the same with 1 minus the other shares for the first group's."""
    if len(polynomial) > 200 or any(sum(powers) > _HIGHEST_EXPANDED for powers in polynomial):
        return polynomial
    expanded = dict(polynomial)
    while pending := [powers for powers in expanded if powers[0]]:
        powers = max(pending)
        coefficient, lowered = (
            expanded.pop(powers),
            np.subtract(powers, np.eye(1, len(powers), dtype=int)[0]),
        )
        _add(expanded, tuple(lowered.tolist()), coefficient)
        for unit in np.eye(len(powers), dtype=int)[1:]:
            _add(expanded, tuple((lowered + unit).tolist()), -coefficient)
    return expanded if 2 * len(expanded) <= len(polynomial) else polynomial


def _names(rule: Rule, symbols: list[str]) -> list[str]:
    """Those of the states, if they can stand in a formula."""
    names = [re.sub(r"\W", "_", name) for name in rule.state_names]
    usable = {n for n in names if n.isidentifier() and not keyword.iskeyword(n)} - set(symbols)
    return names if len(usable) == rule.states else [f"x_{s}" for s in range(rule.states)]


class _FormulaWriter:
    def __init__(self, closure: Closure, names: list[str], symbols: list[str]) -> None:
        self._classes, self._table = closure.classes, closure.table
        self._names, self._symbols = names, symbols
        self._unit = np.eye(1, len(symbols) + 1)[0]

    def of_shares(self, events: dict[_Event, Polynomial]) -> list[str]:
        classes, is_map = self._classes, self._table.per_update
        sums: dict[tuple[int, int], Sum] = defaultdict(dict)

        def flow(place: int, old: int, new: int, factors: tuple[str, ...], size: Any) -> None:
            # The outcomes of a map include staying, so its gains are all that there is.
            for state, sign in [(new, 1)] if is_map else [(old, -1), (new, 1)]:
                _add(sums[place, state], tuple(sorted(factors)), sign * size)

        for event, polynomial in events.items():
            own = event.degree_class
            tagged = (self._near(own, event.other_before),) * (event.other_before >= 0)
            for factors, size in self._terms(event, polynomial, self._near):
                acting = (self._share(own, event.before), *factors)
                flow(own, event.before, event.after, acting + tagged, size)
                for other in range(classes.number):
                    scaled = size * classes.shares[own]
                    if event.anywhere:
                        where = (self._share(other, 0), f"(1/{self._names[0]}_overall)")
                        spread = acting + tagged + where * (classes.number > 1)
                        flow(other, 0, event.other_after, spread, scaled)
                    elif event.other_before != event.other_after:
                        scaled *= classes.mixing[own % len(classes.mixing), other]
                        both = (*acting, self._share(other, event.other_before))
                        change = event.other_before, event.other_after
                        flow(other, *change, both, scaled / classes.shares[other])
        lines = list(self._definitions(any(event.anywhere for event in events)))
        for place, state in np.ndindex(classes.number, len(self._names)):
            name = self._share(place, state)
            left = f"next {name}" if is_map else f"d {name}/dt"
            lines.append(f"{left} = {self._text(sums[place, state])}")
        return lines

    def of_pairs(self, events: dict[_Event, Polynomial]) -> list[str]:
        by_degree, is_map = self._classes.number > 1, self._table.per_update
        kind = "probability" if is_map else "rate"
        lines = [
            "P(a, b) is the probability that a site is in state a and a given neighbour in b, and "
            "P(b, given=a) that of b next to a.",
            f"r(a, x, b) is the {kind} of going from a to x next to a neighbour in b.",
        ]
        neighbor = "r"
        if by_degree:
            neighbor = "mean_r"
            lines.append(
                "Each has an index for the site's degree, and mean_r(a, x, b) is the mean of "
                "r(a, x, b) over the links from a to b."
            )
        own = "[k]" * by_degree
        if is_map:
            lines.append(
                f"next P{own}(x, y) = sum of P{own}(a, b)*r{own}(a, x, b)*{neighbor}(b, y, a)"
            )
        else:
            lines.append(
                f"d P{own}(a, b)/dt = sum over x of P{own}(x, b)*r{own}(x, a, b) - P{own}(a, b)*"
                f"r{own}(a, x, b) + P{own}(a, x)*{neighbor}(x, b, a) - P{own}(a, b)*"
                f"{neighbor}(b, x, a)"
            )
        for event in sorted(events):
            index, given = self._index(event.degree_class), self._names[event.before]
            terms = self._terms(
                event,
                events[event],
                lambda _, state: f"P{index}({self._names[state]}, given={given})",  # noqa: B023
            )
            states = (
                self._names[state] for state in (event.before, event.after, event.other_before)
            )
            lines.append(f"r{index}({', '.join(states)}) = {self._text(dict(terms))}")
        return [*lines, "Every other r is 0."]

    def _index(self, degree_class: int) -> str:
        return f"[{self._classes.degrees[degree_class]}]" * (self._classes.number > 1)

    def _share(self, degree_class: int, state: int) -> str:
        return self._names[state] + self._index(degree_class)

    def _near(self, degree_class: int, state: int) -> str:
        if self._classes.number == 1:
            return self._names[state]
        correlated = len(self._classes.mixing) > 1
        return f"{self._names[state]}_near" + self._index(degree_class) * correlated

    def _definitions(self, moves_anywhere: bool) -> Iterator[str]:
        """Of the shares among neighbours, where those are not the variables themselves."""

        def mean(weights: np.ndarray, state: int) -> str:
            places = np.flatnonzero(weights).tolist()
            return self._text({(self._share(p, state),): weights[p] * self._unit for p in places})

        if self._classes.number == 1:
            return
        for row, state in np.ndindex(len(self._classes.mixing), len(self._names)):
            yield f"{self._near(row, state)} = {mean(self._classes.mixing[row], state)}"
        if moves_anywhere:
            yield f"{self._names[0]}_overall = {mean(self._classes.shares, 0)}"

    def _terms(
        self, event: _Event, polynomial: Polynomial, near: Callable[[int, int], str]
    ) -> Iterable[tuple[tuple[str, ...], np.ndarray]]:
        groups = []
        for members in self._table.neighborhoods.members[event.before]:
            parts = [near(event.degree_class, state) for state in np.flatnonzero(members).tolist()]
            groups += [f"({' + '.join(parts)})" if len(parts) > 1 else parts[0]] if parts else []
        in_use = {powers[: len(groups)]: size for powers, size in polynomial.items()}
        for powers, size in _shortest(in_use).items():
            yield tuple(np.repeat(groups, powers).tolist()), size

    def _text(self, terms: Sum) -> str:
        gains_first = sorted(
            (
                (size < 0, factors, symbol, abs(size))
                for factors, coefficient in terms.items()
                for symbol, size in zip(["", *self._symbols], coefficient, strict=True)
                if size
            ),
        )
        text = ""
        for negative, factors, symbol, size in gains_first:
            powers = [f"{f}**{n}" if n > 1 else f for f, n in Counter(factors).items()]
            number = f"{size:.10g}"
            product = "*".join(filter(None, [number * (number != "1"), symbol, *powers])) or "1"
            text += f" - {product}" if negative else f" + {product}"
        return re.sub(r"^ - ", "-", text).removeprefix(" + ") or "0"
