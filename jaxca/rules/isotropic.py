"""Life-like rules that tell arrangements of neighbours apart, in Hensel's notation."""

import re
from functools import cache

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.rules.base import DeterministicRule, numbered_names
from jaxca.rules.generations import aged
from jaxca.rules.life import birth_and_survival
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space, grid_of

#: Clockwise from north. Neighbour k is bit k of an arrangement.
_RING = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))
#: For each count and letter, the live neighbours of one arrangement. Counts above 4 have the
#: letters of their dead neighbours.
_EXAMPLES = {
    0: {"": ""},
    1: {"c": "1", "e": "0"},
    2: {"c": "13", "e": "02", "k": "03", "a": "01", "i": "04", "n": "15"},
    3: {"c": "135", "e": "024", "k": "025", "a": "012", "i": "017", "n": "013", "y": "035"}
    | {"q": "015", "j": "016", "r": "014"},
    4: {"c": "1357", "e": "0246", "k": "0136", "a": "0123", "i": "0134", "n": "0137", "y": "0135"}
    | {"q": "0125", "j": "0146", "r": "0124", "t": "0147", "w": "0156", "z": "0145"},
}


class Isotropic(DeterministicRule):
    """In "B2-a/S12" the letters after a count are the arrangements meant, or after a dash those
    left out. With more than two `states`, cells take time to die as under `Generations`.
    """

    text: str = eqx.field(static=True)
    states: int = eqx.field(static=True, default=2)
    presets = (Preset("isotropic", {"text": "B2-a/S12"}),)

    def __init__(self, text: str, states: int = 2) -> None:
        birth, survival = birth_and_survival(text)
        self.text = f"B{birth}/S{survival}"
        self.states = checks.whole("states", states, 2, 256)
        _table(self.text)

    @property
    def state_names(self) -> tuple[str, ...]:
        return numbered_names(("dead", "alive"), "dying", self.states)

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        arrangement = sum(jnp.int32(neighbors.at(*o) == 1) << k for k, o in enumerate(_RING))
        return aged(
            cell, jnp.asarray(_table(self.text))[256 * (cell == 1) + arrangement], self.states
        )

    def check_fits(self, space: Space) -> None:
        if (grid := grid_of(space)) is None or set(grid.offsets) != set(_RING):
            raise InputError(
                f"{self.describe()} needs a two-dimensional Moore grid of radius 1, not the "
                f"{space.describe()}."
            )

    def describe(self) -> str:
        if self.states > 2:
            return f"Isotropic({self.text}, states={self.states})"
        return f"Isotropic({self.text})"


@cache
def _table(text: str) -> np.ndarray:
    """Whether a dead cell, and then a live one, is alive after each arrangement."""
    table = np.zeros((2, 256), bool)
    for row, part in zip(table, birth_and_survival(text), strict=True):
        if not re.fullmatch(r"(?:[0-8](?:-?[a-z]+|-)?)*", part):
            raise InputError(f"Cannot read {part!r} in the rule {text!r}. Write it as in B2-a/S12.")
        for digit, dash, letters in re.findall(r"(\d)(-?)([a-z]*)", part):
            known = _EXAMPLES[min(int(digit), 8 - int(digit))]
            if stray := set(letters) - known.keys():
                raise InputError(
                    f"The rule {text!r} has {digit}{min(stray)}, which is no arrangement."
                )
            for letter in known.keys() - set(letters) if dash or not letters else letters:
                live = np.array(list(map(int, known[letter])), int)
                turned = [(way * live + turn) % 8 for way in (1, -1) for turn in (0, 2, 4, 6)]
                row[[np.sum(1 << places) ^ 255 * (int(digit) > 4) for places in turned]] = True
    return table.ravel()
