"""The random streams as docs/reproducibility.md defines them, in Python integers."""

import copy
import math
from functools import lru_cache

import numpy as np

MASK = 2**32 - 1

Words = tuple[int, int]


@lru_cache(1 << 16)
def threefry(key: Words, counter: Words, rounds: int) -> Words:
    schedule = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    a, b = (counter[0] + key[0]) & MASK, (counter[1] + key[1]) & MASK
    for r in range(rounds):
        turn = [13, 15, 26, 6, 17, 29, 16, 24][r % 8]
        a = (a + b) & MASK
        b = ((b << turn | b >> 32 - turn) & MASK) ^ a
        if r % 4 == 3:
            n = r // 4 + 1
            a, b = (a + schedule[n % 3]) & MASK, (b + schedule[(n + 1) % 3] + n) & MASK
    return a, b


class Streams:
    """Streams 0-1 are the start's, 2-5 the order's and 6-7 the rule's."""

    def __init__(self, seed: int, realization: int, shape: tuple[int, ...] = ()) -> None:
        self.shape = shape
        root = divmod(seed, 2**32)
        self.keys = [threefry(threefry(root, (s, realization), 20), (0, 0), 20) for s in range(8)]

    def of_stage(self, number: int) -> "Streams":
        """Each stage after the first has keys of its own for the order and the rule."""
        own = copy.copy(self)
        if number:
            own.keys = self.keys[:2] + [threefry(key, (number, 2**31), 20) for key in self.keys[2:]]
        return own

    def word(self, stream: int, step: int, index: int) -> int:
        return threefry(self.keys[stream], (index // 2, step), 13)[index % 2]

    def draws(self, step: int, index: int) -> "PlainDraws":
        """The rule's own random numbers in an event."""
        keys = (threefry(key, (0x726E67, 0), 20) for key in self.keys[6:])
        first, second = (threefry(key, (index // 2, step), 13)[index % 2] for key in keys)
        return PlainDraws((first, second))

    def long_word(self, stream: int, step: int, index: int) -> int:
        return self.word(stream, step, index) << 32 | self.word(stream + 1, step, index)

    def number(self, stream: int, step: int, site: int) -> int:
        """A site's 64 bits, from the bit planes."""
        sides, place = list(self.shape), [int(x) for x in np.unravel_index(site, self.shape)]
        axis = max(axis for axis, side in enumerate(sides) if side == max(sides))
        columns = (sides.pop(axis) + 31) // 32
        lane, column = divmod(place.pop(axis), columns)
        word = int(np.ravel_multi_index([*place, column], [*sides, columns]))
        planes = (
            p for k in range(32) for p in threefry(self.keys[stream], (32 * word + k, step), 13)
        )
        return int("".join(str(plane >> lane & 1) for plane in planes), 2)


class PlainDraws:
    """A rule's `rng`. Each call takes the next block of its key."""

    def __init__(self, key: Words) -> None:
        self.key, self.taken = key, 0

    def words(self, entry: int = 0) -> Words:
        self.taken += 1
        return threefry(self.key, (self.taken - 1, entry), 13)

    def children(self, count: int) -> list["PlainDraws"]:
        """One for each neighbour of a fold, or one for a function of a move."""
        self.taken += 1
        return [PlainDraws(threefry(self.key, (self.taken - 1, n), 13)) for n in range(count)]

    def random(self) -> float:
        return (self.words()[0] >> 8) / 2**24

    def bernoulli(self, p: float) -> bool:
        return self.words()[0] >> 1 < round(p * 2**31)

    def integers(self, low: int, high: int) -> int:
        first, second = self.words()
        return low + ((first << 32 | second) * (high - low) >> 64)

    def normal(self) -> float:
        first, second = self.words()
        fraction = (first + ((second << 24 & MASK) + 0.5) / 2**32) / 2**32
        return math.sqrt(-2 * math.log1p(-fraction)) * math.cos(math.tau * (second >> 8) / 2**24)

    def pick(self, count: int) -> int:
        """Which of so many neighbours, on a space with no weights."""
        return self.words()[0] * count >> 32
