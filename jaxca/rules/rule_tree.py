"""Any deterministic rule on a grid, as a decision tree whose equal branches are shared."""

import copy
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.rules.base import DeterministicRule, checked_names
from jaxca.spaces import Neighbors, Space, grid_of
from jaxca_kernels.executors import read
from jaxca_kernels.halo import Offset

Color = tuple[int, ...]

# Trees are padded to a power of two, and to at least this many nodes, so that most have one shape.
_FEWEST_NODES = 512


class RuleTree(DeterministicRule):
    """A rule that looks up the next state. `jaxca.read_rule` makes one from a file of Golly's.

    `nodes` has a row for each node and a column for each state. The lookup begins at node 0 and
    reads the sites at `offsets` in turn, where an offset of zeros is the site itself. The entry for
    the state that it reads is the next node or, for the last offset, the next state. An open edge
    reads as 0.

    `name` is what pattern files call the rule, and `colors` has the red, green and blue of each
    state in pictures, from 0 to 255.
    """

    nodes: Array | np.ndarray
    offsets: tuple[Offset, ...] = eqx.field(static=True)
    name: str | None = eqx.field(static=True)
    colors: tuple[Color, ...] | None = eqx.field(static=True)
    states: int = eqx.field(static=True, default=2)
    state_names: tuple[str, ...] = eqx.field(static=True, default=())

    def __init__(
        self,
        nodes: ArrayLike | Sequence[Sequence[int]],
        offsets: Sequence[Sequence[int]],
        name: str | None = None,
        state_names: Sequence[str] = (),
        colors: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self.offsets = _checked_offsets(offsets)
        rows = _checked_nodes(nodes, len(self.offsets))
        padded = max(_FEWEST_NODES, 1 << (len(rows) - 1).bit_length())
        self.nodes = np.pad(rows, [(0, padded - len(rows)), (0, 0)])
        self.states = rows.shape[1]
        if not isinstance(name, str | None):
            raise InputError(f"A rule's name is text, not {name!r}.")
        self.name = name
        self.state_names = checked_names(state_names)
        self.colors = None if colors is None else _checked_colors(colors, self.states)

    @property
    def neighborhood(self) -> list[Offset]:
        """The offsets of the neighbours, as `Grid` takes them."""
        return sorted(offset for offset in self.offsets if any(offset))

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        entries = jnp.ravel(self.nodes)
        entry = jnp.int32(0)
        # Clipping changes nothing, but proves all in range, so that no faults are tracked.
        for offset in self.offsets:
            state = neighbors.at(*offset) if any(offset) else cell
            node = jnp.clip(entry, 0, len(self.nodes) - 1)
            # Plain indexing uses its index three times, and XLA would compile 3^9 lookups.
            entry = read(entries, node * self.states + state)
        return jnp.clip(entry, 0, self.states - 1)

    @property
    def keeps_empty_space(self) -> bool:
        """Whether a site in state 0 stays so among neighbours in state 0."""
        entry = 0
        for _ in self.offsets:
            entry = int(self.nodes[entry, 0])
        return entry == 0

    def check_fits(self, space: Space) -> None:
        if (grid := grid_of(space)) is None or sorted(grid.offsets) != self.neighborhood:
            raise InputError(
                f"The rule {self.name or 'tree'} needs a grid with the neighbours "
                f"{self.neighborhood}, not the {space.describe()}. Use "
                "Grid(shape, rule.neighborhood)."
            )

    def unlabelled(self) -> Self:
        bare = copy.copy(self)
        # The constructor would check the nodes again, and they may be traced by now.
        object.__setattr__(bare, "name", None)
        object.__setattr__(bare, "colors", None)
        return bare

    def describe(self) -> str:
        parts = [self.name, f"nodes={checks.show(self.nodes)}"]
        parts.append(f"offsets={checks.show(np.array(self.offsets, np.int32))}")
        return f"RuleTree({', '.join(filter(None, parts))})"


def _checked_offsets(given: Sequence[Sequence[int]]) -> tuple[Offset, ...]:
    array = checks.integers("An offset of a rule tree", given, -checks.INT32_MAX)
    if array.ndim != 2 or not array.any():
        raise InputError(
            "The offsets of a rule tree are a list with at least one neighbour, such as "
            "[(-1,), (0,), (1,)]."
        )
    if len(np.unique(array, axis=0)) < len(array):
        raise InputError("A rule tree reads each offset only once.")
    return tuple(map(tuple, array.tolist()))


def _checked_nodes(given: object, depth: int) -> np.ndarray:
    nodes = checks.integers("An entry of a rule tree", given)
    if nodes.ndim != 2 or not len(nodes) or nodes.shape[1] < 2:
        raise InputError(
            "A rule tree has a row for each node and a column for each of 2 or more states, not "
            f"the shape {nodes.shape}."
        )
    count, states = nodes.shape
    reached = np.array([0])
    for _ in range(depth):
        if reached[-1] >= count:
            raise InputError(f"The rule tree leads to node {reached[-1]}, but has {count} nodes.")
        reached = np.unique(nodes[reached])
    if reached[-1] >= states:
        raise InputError(f"The rule tree gives the state {reached[-1]}, but has 0 to {states - 1}.")
    return nodes


def _checked_colors(given: Sequence[Sequence[int]], states: int) -> tuple[Color, ...]:
    colors = checks.integers("A colour", given, 0, 255)
    if colors.shape != (states, 3):
        raise InputError(f"colors needs the red, green and blue of each of {states} states.")
    return tuple(map(tuple, colors.tolist()))
