"""Boolean networks in the .bnet format of BoolNet, PyBoolNet, bioLQM and AEON."""

import re
import warnings
from os import PathLike
from pathlib import Path

from jaxca.errors import InputError, NotSupportedError, reworded
from jaxca.initial import Uniform
from jaxca.model import Model
from jaxca.rules import expressions
from jaxca.rules.boolean import BooleanNetwork, NodeNames
from jaxca.rules.branching import MAX_CHARACTERS

_HEADER = re.compile(
    r"targets?\s*,\s*(?:factor|function)s?(?P<probabilities>\s*,\s*probabilities)?", re.IGNORECASE
)
_ONE_FUNCTION = "Probabilistic networks, with several functions for a node, are not supported."
_MOST_NAMED = 10


def read_bnet(
    path: str | PathLike[str],
    initial: object = None,
    *,
    knock_out: NodeNames = (),
    overexpress: NodeNames = (),
) -> Model:
    """The model in a file that has a line `name, expression` for each node.

    `initial` is any start that `Model` takes. By default every configuration is equally likely.
    The nodes in `knock_out` are fixed at 0, and those in `overexpress` at 1.
    """
    file = Path(path).expanduser()
    try:
        # Comments come in any encoding. In a name, a byte that is not UTF-8 is refused later.
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(MAX_CHARACTERS + 1)
        rule = BooleanNetwork(_functions(text), knock_out, overexpress)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError as error:
        raise reworded(error, f"{path}: {error}") from error
    if inputs := rule.inputs:
        # A misspelt name looks just like an input.
        more = f" and {len(inputs) - _MOST_NAMED:,} more" if len(inputs) > _MOST_NAMED else ""
        warnings.warn(
            f"{file.name} has no function for {', '.join(inputs[:_MOST_NAMED])}{more}. Such a "
            "node is an input, and keeps its initial state.",
            stacklevel=2,
        )
    return Model(rule, rule.graph(), Uniform() if initial is None else initial, file.stem)


def _functions(text: str) -> dict[str, str]:
    if len(text) > MAX_CHARACTERS:
        raise NotSupportedError(f"A network may have at most {MAX_CHARACTERS:,} characters.")
    if "\0" in text:
        raise InputError("This is not UTF-8 text. Save it as UTF-8.")
    functions: dict[str, str] = {}
    has_probabilities = False
    for number, whole in enumerate(text.split("\n"), 1):
        line = whole.partition("#")[0].strip()
        if header := _HEADER.fullmatch(line):
            if functions:
                raise InputError(f"Line {number} is a header, but functions come before it.")
            has_probabilities = bool(header["probabilities"])
        elif line:
            try:
                name, function = _entry(line, has_probabilities)
                if name in functions:
                    raise InputError(f"{name} has a function already. {_ONE_FUNCTION}")
            except InputError as error:
                raise reworded(error, f"Line {number}: {error}") from error
            functions[name] = function
    if not functions:
        raise InputError("There is no line with a node and its function, such as A, B & !C.")
    return functions


def _entry(line: str, has_probabilities: bool) -> tuple[str, str]:
    name, comma, function = line.partition(",")
    if not comma:
        raise InputError("Expected a node, a comma and its function, as in A, B & !C.")
    if has_probabilities:
        before, comma, last = function.rpartition(",")
        # The column may be left out, and a comma may be one between a function's arguments.
        if comma and ")" not in last:
            if not re.fullmatch(r"1(\.0*)?", last.strip()):
                raise NotSupportedError(f"The probability is not 1. {_ONE_FUNCTION}")
            function = before
    return expressions.check_name(name.strip()), function
