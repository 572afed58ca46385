"""The code that a description shows: a function, with its helpers and the constants it reads."""

import dataclasses
import inspect
from types import FunctionType

from jaxca.reporting.listing import definitions
from jaxca.reporting.listing.definitions import NoSource
from jaxca.reporting.listing.script import Script
from jaxca.reporting.odd.wording import Wording, fenced
from jaxca.rules import Rule
from jaxca.rules.custom import FunctionRule

#: Where the built-in models are, whose code is written out as the user's is.
_MODELS = ("jaxca.rules", "jaxca.agents.models", "jaxca.odes.models")


def of_rule(say: Wording, rule: Rule) -> str:
    if isinstance(rule, FunctionRule):
        return listing(say, rule.function)
    if rule.built_in:
        entry = next(
            name
            for name in ("derivatives", "update", "probabilities", "rates")
            if hasattr(rule, name)
        )
        return listing(say, *_methods(rule, [entry], []))
    # A class of the user's may keep further functions in its attributes.
    values = (getattr(rule, field.name) for field in dataclasses.fields(rule))
    return listing(say, type(rule), *filter(callable, values))


def listing(say: Wording, *pieces: object) -> str:
    """A block of Python that defines these functions or classes, or a note that there is none."""
    home = getattr(pieces[0], "__module__", None) or "__main__"
    # A function of JAX's, such as a start, is given by its name and not with all that it calls.
    package = home.partition(".")[0]
    if package in ("jaxca", "jax"):
        package = next((own for own in _MODELS if home.startswith(own)), _MODELS[0])
    script = Script(for_reading=True, spell_out=package)
    try:
        expressions = [script.expression(piece) for piece in pieces]
    except NoSource:
        return say("submodels.no_code")
    # A lambda or a partial function has no definition of its own.
    blocks = [script.text(), *(text for text in expressions if not text.isidentifier())]
    return fenced("\n\n".join(filter(None, blocks)), "python")


def _methods(rule: Rule, names: list[str], found: list[FunctionType]) -> list[FunctionType]:
    """Add to `found` the named methods of a rule or its parts, and the methods that they use."""
    fields = (getattr(rule, field.name) for field in dataclasses.fields(rule))
    owners = [rule, *(value for value in fields if isinstance(value, Rule))]
    for name in names:
        members = (inspect.getattr_static(type(owner), name, None) for owner in owners)
        functions = (inspect.unwrap(getattr(member, "fget", member)) for member in members)
        function = next(filter(inspect.isfunction, functions), None)
        if function and function not in found:
            found.append(function)
            _methods(rule, definitions.of_function(function).attributes, found)
    return found
