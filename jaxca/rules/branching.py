"""The functions of a Boolean network as one branching program.

Each instruction reads one node and jumps to one of two earlier instructions, until it comes to
`FALSE` or `TRUE`. With only !, & and | there is at most one instruction for each name in the text,
so a node may have any number of inputs, where a truth table would double with each.
"""

import functools
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from jaxca.errors import InputError, NotSupportedError, reworded
from jaxca.rules import expressions
from jaxca.rules.expressions import Gate

#: The two instructions that end the program.
FALSE, TRUE = 0, 1
#: These keep the time to read a network, or to refuse it, within seconds.
MAX_CHARACTERS, _MAX_SYMBOLS, _MAX_JUMPS = 2**22, 2**19, 2**20

#: A gate, and the instructions to go to if it is false and if it is true.
_Jump = tuple[int, int, int]


class BranchingProgram(NamedTuple):
    #: Those that have a function, and then the inputs in the order in which they appear.
    nodes: tuple[str, ...]
    #: For each node, its first instruction.
    entries: np.ndarray
    #: For each instruction: the node that it reads, and the node to whose function it belongs.
    reads: np.ndarray
    owners: np.ndarray
    #: Along (instruction, state that was read), the next instruction.
    jumps: np.ndarray


@functools.lru_cache(maxsize=8)
def compile_network(functions: tuple[tuple[str, str], ...]) -> BranchingProgram:
    """From pairs of a name and an expression. A name with no function keeps its state."""
    if (length := sum(len(text) for _, text in functions)) > MAX_CHARACTERS:
        raise NotSupportedError(
            f"The functions have {length:,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    symbols = sum(1 + sum(map(text.count, "(!&|^=,")) for _, text in functions)
    if symbols > _MAX_SYMBOLS:
        raise NotSupportedError(
            f"The network has {symbols:,} nodes, operators and parentheses, and the limit is "
            f"{_MAX_SYMBOLS:,}."
        )
    compiler = _NetworkCompiler([name for name, _ in functions])
    for name, text in functions:
        try:
            compiler.add(expressions.parse(text))
        except InputError as error:
            raise reworded(error, f"In the function of {name}, {error}") from None
    for name in list(compiler.numbers)[len(functions) :]:
        compiler.add([Gate("node", name=name)])
    rows = np.array(compiler.instructions, np.int32)
    entries = np.array(compiler.entries, np.int32)
    return BranchingProgram(tuple(compiler.numbers), entries, rows[:, 0], rows[:, 1], rows[:, 2:])


class _NetworkCompiler:
    def __init__(self, names: list[str]) -> None:
        self.numbers = {name: number for number, name in enumerate(names)}
        self.entries: list[int] = []
        self.instructions = [(0, 0, FALSE, FALSE), (0, 0, TRUE, TRUE)]
        self._jumps_left = _MAX_JUMPS

    def add(self, gates: list[Gate]) -> None:
        """Compile the function of the next node."""
        for gate in gates:
            if gate.kind == "node":
                self.numbers.setdefault(gate.name, len(self.numbers))
        # A stack of generators stands in for recursion, which Python would not take deep enough.
        known: dict[_Jump, int] = {}
        whole = len(gates) - 1, FALSE, TRUE
        stack = [(whole, self._compiled(gates[-1], FALSE, TRUE))]
        answer = None
        while stack:
            jump, steps = stack[-1]
            try:
                asked = next(steps) if answer is None else steps.send(answer)
            except StopIteration as finished:
                answer = known[jump] = finished.value
                stack.pop()
                continue
            self._count_jump()
            if (answer := known.get(asked)) is None:
                stack.append((asked, self._compiled(gates[asked[0]], *asked[1:])))
        self.entries.append(known[whole])

    def _count_jump(self) -> None:
        self._jumps_left -= 1
        if self._jumps_left < 0:
            raise NotSupportedError(
                f"the network comes to more than {_MAX_JUMPS:,} branches, which is the limit."
            )

    def _compiled(self, gate: Gate, if_false: int, if_true: int) -> Generator[_Jump, int, int]:
        """Yields each jump on an operand that it needs, and returns its first instruction."""
        if if_false == if_true:
            return if_true
        if gate.kind == "number":
            return if_true if gate.number else if_false
        if gate.kind == "node":
            owner = len(self.entries)
            self.instructions.append((self.numbers[gate.name], owner, if_false, if_true))
            return len(self.instructions) - 1
        if gate.kind == "not":
            return (yield gate.operands[0], if_true, if_false)
        if gate.kind == "xor":
            # Where to go on if an even or an odd number of the earlier operands were true.
            even, odd = if_false, if_true
            for operand in reversed(gate.operands[1:]):
                even, odd = (yield operand, even, odd), (yield operand, odd, even)
            return (yield gate.operands[0], even, odd)
        # Where to go on, by the number of true operands that are still needed.
        later = {0: if_true}
        for left, operand in enumerate(reversed(gate.operands), 1):
            fewest = max(gate.number - (len(gate.operands) - left), 1)
            here = {0: if_true}
            for needed in range(fewest, min(gate.number, left) + 1):
                here[needed] = yield operand, later.get(needed, if_false), later[needed - 1]
            later = here
        return later.get(gate.number, if_false)
