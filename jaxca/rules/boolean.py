"""Boolean networks, in which every node has a function of its own."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca._support import checks
from jaxca.cells import read
from jaxca.errors import InputError
from jaxca.parameters import PerSite
from jaxca.rules import branching, expressions
from jaxca.rules.base import DeterministicRule, signature
from jaxca.rules.branching import TRUE
from jaxca.spaces import Graph, Neighbors, Space
from jaxca.spaces.edges import Edges
from jaxca.spaces.labels import Labels

#: In place of a node that is read: the one that acts. In place of a fixed state: none.
_ITSELF, _FREE = -1, -1

#: One name, a list of names, or several in one text with + between them.
NodeNames = str | Iterable[str]


class BooleanNetwork(DeterministicRule):
    """`functions` maps the name of each node to an expression, such as "A & !(B | C)".

    A name that has no function is an input, and keeps its state. The nodes in `knock_out` are
    fixed at 0, and those in `overexpress` at 1: all others read that value from time 0 on, and the
    node itself takes it at its first opportunity. The rule runs on its own `graph()`.
    """

    _functions: tuple[tuple[str, str], ...] = eqx.field(static=True)
    _nodes: tuple[str, ...] = eqx.field(static=True)
    # Fixing a node changes only these arrays, so a screen of knock-outs is compiled once.
    _fixed: np.ndarray
    _entry: PerSite
    _reads: np.ndarray
    _jumps: np.ndarray

    state_names = ("off", "on")
    headline = "node_state"

    def __init__(
        self, functions: Mapping[str, str], knock_out: NodeNames = (), overexpress: NodeNames = ()
    ) -> None:
        if not isinstance(functions, Mapping) or not functions:
            raise InputError(
                "A Boolean network maps each node to its function, as in {'A': '!B', 'B': 'A'}."
            )
        self._functions = tuple(_checked(name, text) for name, text in functions.items())
        program = branching.compile_network(self._functions)
        self._nodes = program.nodes
        off = _places("knock_out", knock_out, program.nodes)
        on = _places("overexpress", overexpress, program.nodes)
        if both := set(off) & set(on):
            raise InputError(f"{program.nodes[min(both)]} is both knocked out and overexpressed.")
        self._fixed = np.full(len(program.nodes), _FREE, np.int32)
        self._fixed[off], self._fixed[on] = 0, 1

        # The instructions that end the program have the numbers of the two states.
        self._entry = PerSite(np.where(self._fixed == _FREE, program.entries, self._fixed))
        self._reads = np.where(program.reads == program.owners, _ITSELF, program.reads)
        fixed = self._fixed[program.reads, None]
        seen = np.where(fixed == _FREE, [0, 1], fixed)
        self._jumps = np.take_along_axis(program.jumps, seen, axis=1).ravel()

    @property
    def nodes(self) -> tuple[str, ...]:
        return self._nodes

    @property
    def functions(self) -> dict[str, str]:
        return dict(self._functions)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The nodes that were given no function."""
        return self._nodes[len(self._functions) :]

    @property
    def knock_out(self) -> tuple[str, ...]:
        return self._fixed_at(0)

    @property
    def overexpress(self) -> tuple[str, ...]:
        return self._fixed_at(1)

    def graph(self) -> Graph:
        """An edge leads to each node from every other node that its function reads."""
        return Graph(Edges(self._links(), len(self._nodes), Labels(self._nodes), None, True))

    def update(self, cell: Array, neighbors: Neighbors) -> Array:
        reads, jumps = jnp.asarray(self._reads), jnp.asarray(self._jumps)

        def following(instruction: Array) -> Array:
            node = read(reads, instruction)
            state = jnp.where(node == _ITSELF, cell, neighbors._state_of(jnp.maximum(node, 0)))
            return read(jumps, 2 * instruction + state)

        first = jnp.asarray(self._entry, jnp.int32)
        return lax.while_loop(lambda instruction: instruction > TRUE, following, first) == TRUE

    def check_fits(self, space: Space) -> None:
        if checks.is_traced(space):
            return
        advice = "Give the model rule.graph() as its space."
        if not isinstance(space, Graph) or tuple(space.labels) != self._nodes:
            raise InputError(
                f"A Boolean network runs on a graph of its own nodes, in their order. {advice}"
            )
        sources, targets = self._links().T
        if len(sources):
            seen = space.within(np.arange(space.size), 1)[targets, sources]
            if not seen.all():
                source, target = (self._nodes[ends[np.argmin(seen)]] for ends in (sources, targets))
                raise InputError(f"{target} reads {source}, but no edge leads there. {advice}")

    def describe(self) -> str:
        text = "\n".join(f"{name},{''.join(text.split())}" for name, text in self._functions)
        values: dict[str, object] = {
            "nodes": len(self._nodes),
            "functions": hashlib.sha256(text.encode()).hexdigest()[:12],
        }
        if not checks.is_traced(self._fixed):
            values["knock_out"] = "+".join(self.knock_out) or None
            values["overexpress"] = "+".join(self.overexpress) or None
        return signature(type(self).__name__, values)

    def _fixed_at(self, state: int) -> tuple[str, ...]:
        return tuple(self._nodes[node] for node in np.flatnonzero(np.asarray(self._fixed) == state))

    def _links(self) -> np.ndarray:
        program = branching.compile_network(self._functions)
        return np.column_stack([program.reads, program.owners])[program.reads != program.owners]


def _checked(name: object, function: object) -> tuple[str, str]:
    name = expressions.check_name(name)
    if not isinstance(function, str | int):
        raise InputError(f"The function of {name} is text such as 'A & !B', not {function!r}.")
    return str(name), " ".join(str(function).split())


def _places(what: str, names: object, nodes: tuple[str, ...]) -> list[int]:
    """The numbers of some nodes. "none" stands for no node, unless one is called that."""
    numbers = {name: number for number, name in enumerate(nodes)}
    if isinstance(names, str):
        is_none = names.lower() == "none" and names not in numbers
        names = [] if is_none else re.findall(r"[^+,\s]+", names)
    if not isinstance(names, Iterable) or isinstance(names, Mapping):
        raise InputError(f"{what} takes the names of nodes, as in 'A' or 'A+B', not {names!r}.")
    places = []
    for name in names:
        if not isinstance(name, str) or name not in numbers:
            by_lower_case = {node.lower(): node for node in nodes}
            near = get_close_matches(str(name).lower(), by_lower_case, n=1)
            hint = f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""
            raise InputError(f"{what} names {name!r}, which is not a node of the network.{hint}")
        places.append(numbers[name])
    return places
