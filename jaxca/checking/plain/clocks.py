"""Continuous time in plain Python: renewal clocks, and the draws of Gillespie's direct method."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from fractions import Fraction
from typing import Any

import numpy as np

from jaxca.checking.plain.bits import Streams, Words, threefry

#: A time, and the site, the noise step and the noise index of each event that happens then.
Firings = tuple[Fraction, list[tuple[int, int, int]]]
#: From the key, the site and the number of a firing to the time before it.
Wait = Callable[[Words, int, int], float | Fraction]


def exponential(high: int, low: int) -> np.float32:
    """The wait of mean 1 that lies at this 64-bit fraction of its distribution."""
    return np.float32(-math.log1p(-((high << 32 | low) + 0.5) / 2**64))


def renewal(wait: Wait, ties: str) -> Callable[[Streams, int, Sized], list[Firings]]:
    """The turns of clocks."""

    def firings(streams: Streams, site: int, end: int) -> Iterator[tuple[Fraction, int]]:
        time = Fraction(0)
        for firing in itertools.count():
            span = wait(threefry(streams.keys[2], (site, firing), 20), site, firing)
            if time + span > end:
                return
            time += Fraction(span)
            yield time, firing

    def turns(streams: Streams, step: int, cells: Sized) -> list[Firings]:
        found = []
        for site in range(len(cells)):
            for time, firing in firings(streams, site, step + 1):
                lot = {"together": 0, "site-order": site}.get(ties, streams.word(4, firing, site))
                found += [((time, lot), (site, firing, site))] * (time > step)
        groups = itertools.groupby(sorted(found), lambda entry: entry[0])
        return [(key[0], [entry[1] for entry in group]) for key, group in groups]

    return turns


def periodic(periods: Sequence[float], phases: Sequence[float] | None = None) -> Wait:
    """With no phases they are random."""

    def wait(key: Words, site: int, firing: int) -> float | Fraction:
        if firing:
            return Fraction(str(periods[site]))
        if phases is None:
            return float(np.float32((key[0] >> 8) / 2**24) * np.float32(periods[site]))
        return Fraction(str(phases[site] or periods[site]))

    return wait


def refractory(period: float, means: Sequence[float]) -> Wait:
    return lambda key, site, firing: period + (means[site] - period) * float(exponential(*key))


def weibull(shape: float, means: Sequence[float]) -> Wait:
    def wait(key: Words, site: int, firing: int) -> float | Fraction:
        return means[site] * float(exponential(*key)) ** (1 / shape) / math.gamma(1 + 1 / shape)

    return wait


def next_change(
    streams: Streams, step: int, number: int, rates: Sequence[float]
) -> tuple[Any, Any]:
    """The wait and the site that Gillespie's method draws for the `number`th time in a step."""

    def words(stream: int) -> Words:
        return threefry(threefry(streams.keys[2], (stream, 0), 20), (number, step), 13)

    leaves = 16
    while leaves < len(rates):
        leaves *= 16
    levels = [np.array([*rates, *[0] * (leaves - len(rates))], np.float32)]
    while len(levels[0]) > 1:
        levels.insert(0, levels[0][::2] + levels[0][1::2])
    if levels[0][0] == 0:
        return math.inf, None

    site = 0
    for halving, sums in enumerate(levels[1:]):
        left, right = sums[2 * site : 2 * site + 2]
        # The limit is worked out from the smaller of the two shares.
        share = round(float(min(left, right) / (left + right)) * 2**31)
        limit = share if left <= right else 2**31 - share
        site = 2 * site + (words(1 + halving // 2)[halving % 2] >> 1 >= limit)
    return Fraction(float(exponential(*words(0)) / levels[0][0])), site


class PlainStateClocks:
    """A clock for each agent whose state has a waiting time."""

    def __init__(self, streams: Streams, waits: Mapping[int, Wait | None], ties: str) -> None:
        self.streams, self.waits, self.ties = streams, waits, ties
        #: By site: the state for which its agent's clock was set, the firing, and its tie-break.
        self.clocks: dict[int, tuple[int | None, Any, int]] = {}
        self.settings = Counter[int]()

    def first(self) -> tuple[Any, int]:
        """The time and the site of the next firing."""
        site = min(self.clocks, key=lambda site: (*self.clocks[site][1:], site))
        return self.clocks[site][1], site

    def spend(self, site: int) -> None:
        self.clocks[site] = None, math.inf, 0

    def exchange(self, site: int, other: int) -> None:
        self.clocks[site], self.clocks[other] = self.clocks[other], self.clocks[site]

    def refresh(self, states: Sequence[int], now: Fraction) -> None:
        """Set each clock that is spent, or that was set for another state."""
        for site, state in enumerate(states):
            if site in self.clocks and self.clocks[site][0] == state:
                continue
            number, wait = self.settings[site], self.waits.get(state)
            key = threefry(self.streams.keys[3], (site, number), 20)
            span = wait(key, site, number) if wait else math.inf
            lot = self.streams.word(4, number, site) if self.ties == "random" else 0
            self.clocks[site] = state, (span if span == math.inf else now + Fraction(span)), lot
            self.settings[site] += 1
