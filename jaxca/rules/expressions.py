"""Boolean expressions as the .bnet format writes them, parsed into gates.

Nothing here is recursive, since exported files nest their parentheses hundreds deep.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jaxca.errors import InputError, NotSupportedError

_NAME = r"\w[\w.]*"
_TOKEN = re.compile(rf"(?P<function>{_NAME})\s*\(|(?P<word>{_NAME})|&&|\|\||<=>|=>|\S")
_CONSTANTS = {"0": 0, "1": 1, "false": 0, "true": 1}
_BINARY = ("&", "|", "^", "=>", "<=>")
_SUMS = ("sumgt", "sumlt", "sumis")
_FUNCTIONS = ("all", "any", "maj", *_SUMS)
_OF_TIME = ("timeis", "timelt", "timegt")
_HINT = "Write & for and, | for or, and ! for not. A name has letters, digits, _ and dots."


class Gate(NamedTuple):
    """One operation. Its operands are the places of earlier gates in a list."""

    kind: Literal["node", "number", "not", "at least", "xor"]
    operands: tuple[int, ...] = ()
    #: The value of a number, or how many operands must at least be true.
    number: int = 0
    name: str = ""


def check_name(name: object) -> str:
    """The name of a node, if an expression could refer to it."""
    if not isinstance(name, str) or not re.fullmatch(_NAME, name):
        raise InputError(
            f"{_shortened(str(name))!r} cannot name a node. A name has letters, digits, _ and dots."
        )
    if _is_number(name):
        raise InputError(f"{_shortened(name)!r} is a constant, so it cannot name a node.")
    return name


def parse(text: str) -> list[Gate]:
    """The gates of an expression. The last gives its value."""
    return _Parser(text).gates


@dataclass
class _Group:
    """What has been read since a parenthesis opened, or since the expression began."""

    function: str | None = None
    arguments: list[int] = field(default_factory=list)
    operands: list[int] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)
    #: Whether the next operand is negated.
    negated: bool = False

    @property
    def wants_operand(self) -> bool:
        return len(self.operands) == len(self.operators)


class _Parser:
    def __init__(self, text: str) -> None:
        self.gates: list[Gate] = []
        self._groups = [_Group()]
        for token in _TOKEN.finditer(text):
            try:
                self._read(token)
            except InputError as error:
                near = text[max(token.start() - 20, 0) : token.start() + 20]
                raise type(error)(f"near {near!r}: {error}") from None
        if len(self._groups) > 1:
            raise InputError("a parenthesis is never closed.")
        if self._groups[0].wants_operand:
            raise InputError("a name or a constant is missing at the end.")
        self._checked(self._joined(self._groups[0]))

    def _read(self, token: re.Match[str]) -> None:
        if token[0] == "[" or (token["function"] or "").lower() in _OF_TIME:
            raise NotSupportedError(
                "a function can read only the present states, and not earlier ones or the time."
            )
        if self._groups[-1].wants_operand:
            self._read_operand(token)
        else:
            self._read_operator(token[0])

    def _read_operand(self, token: re.Match[str]) -> None:
        if token[0] == "!":
            self._groups[-1].negated ^= True
        elif token[0] == "(":
            self._groups.append(_Group())
        elif function := token["function"]:
            if function.lower() not in _FUNCTIONS:
                raise InputError(
                    f"{_shortened(function)} is not one of the functions {', '.join(_FUNCTIONS)}. "
                    f"{_HINT}"
                )
            self._groups.append(_Group(function.lower()))
        elif word := token["word"]:
            self._add_operand(self._add(_leaf(word)))
        else:
            raise InputError(f"expected a name, but found {token[0]!r}. {_HINT}")

    def _read_operator(self, symbol: str) -> None:
        group = self._groups[-1]
        symbol = {"&&": "&", "||": "|"}.get(symbol, symbol)
        if symbol in _BINARY:
            group.operators.append(symbol)
        elif symbol == "," and group.function:
            group.arguments.append(self._joined(group))
            group.operands, group.operators = [], []
        elif symbol == ")" and len(self._groups) > 1:
            self._groups.pop()
            value = self._joined(group)
            if group.function:
                value = self._called(group.function, [*group.arguments, value])
            self._add_operand(value)
        elif symbol == ")":
            raise InputError("a parenthesis is closed that was never opened.")
        else:
            raise InputError(f"expected an operator, but found {_shortened(symbol)!r}. {_HINT}")

    def _add_operand(self, place: int) -> None:
        group = self._groups[-1]
        group.operands.append(self._not(place) if group.negated else place)
        group.negated = False

    def _joined(self, group: _Group) -> int:
        """The value of operands that have binary operators between them."""
        operands, kinds = group.operands, set(group.operators)
        if not kinds:
            return operands[0]
        if kinds <= {"&", "|"}:
            terms = [[operands[0]]]
            for operator, operand in zip(group.operators, operands[1:], strict=True):
                if operator == "|":
                    terms.append([])
                terms[-1].append(operand)
            return self._at_least(1, [self._at_least(len(term), term) for term in terms])
        if kinds == {"^"}:
            return self._xor(operands)
        if group.operators == ["<=>"]:
            return self._not(self._xor(operands))
        if group.operators == ["=>"]:
            return self._at_least(1, [self._not(operands[0]), operands[1]])
        raise InputError(
            f"add parentheses to show what {min(kinds - {'&', '|'})} applies to. Only the "
            "precedence of !, & and | is the same in every language."
        )

    def _called(self, function: str, arguments: list[int]) -> int:
        if function not in _SUMS:
            needed = {"all": len(arguments), "any": 1, "maj": len(arguments) // 2 + 1}
            return self._at_least(needed[function], arguments)
        operands, bound = arguments[:-1], self.gates[arguments[-1]]
        if not operands or bound.kind != "number":
            raise InputError(f"{function} takes some expressions and then a whole number.")
        if function == "sumlt":
            return self._not(self._at_least(bound.number, operands))
        above = self._at_least(bound.number + 1, operands)
        if function == "sumgt":
            return above
        return self._at_least(2, [self._at_least(bound.number, operands), self._not(above)])

    def _at_least(self, count: int, operands: list[int]) -> int:
        return self._add(Gate("at least", tuple(map(self._checked, operands)), count))

    def _xor(self, operands: list[int]) -> int:
        return self._add(Gate("xor", tuple(map(self._checked, operands))))

    def _not(self, operand: int) -> int:
        return self._add(Gate("not", (self._checked(operand),)))

    def _checked(self, place: int) -> int:
        gate = self.gates[place]
        if gate.kind == "number" and gate.number > 1:
            raise InputError(f"a constant is 0 or 1, not {gate.number}.")
        return place

    def _add(self, gate: Gate) -> int:
        self.gates.append(gate)
        return len(self.gates) - 1


def _leaf(word: str) -> Gate:
    if word.lower() in _CONSTANTS:
        return Gate("number", number=_CONSTANTS[word.lower()])
    if not _is_number(word):
        return Gate("node", name=word)
    if not word.isdecimal() or len(word) > 9:
        raise InputError(f"a constant is 0 or 1, not {_shortened(word)}.")
    return Gate("number", number=int(word))


def _is_number(word: str) -> bool:
    return word.lower() in _CONSTANTS or word.replace(".", "").isdecimal()


def _shortened(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:40]}..."
