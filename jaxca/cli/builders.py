"""Built-in models that are not a rule on a lattice. A function makes each from its settings."""

import inspect
from collections.abc import Callable, Mapping

from jaxca import odes
from jaxca.agents import models
from jaxca.cli import networks
from jaxca.errors import InputError, choice, spelling
from jaxca.simulation.kinds import AnyModel, kind_of

#: Each can be called with no arguments, and takes the model's parameters as keywords.
BUILDERS: dict[str, Callable[..., AnyModel]] = {
    spelling(name): getattr(module, name)
    for module in (models, odes.models)
    for name in module.__all__
}
#: What describes the space and the start of a lattice model.
LATTICE_KEYS = ("size", "neighborhood", "radius", "boundary", "mask", "initial", *networks.KEYS)


def settings_of(name: str) -> list[str]:
    """The arguments of its function, and its parameters."""
    builder = BUILDERS[name]
    arguments = inspect.signature(builder).parameters.values()
    named = [own.name for own in arguments if own.kind is not own.VAR_KEYWORD]
    return list(dict.fromkeys([*named, *kind_of(builder()).parameters()]))


def build(name: str, settings: Mapping[str, object]) -> AnyModel:
    known, given = settings_of(name), dict(settings)
    if "graph" in known:
        of_graph = {key: given.pop(key) for key in networks.KEYS if key in given}
        given |= {"graph": networks.graph_of(of_graph)} if of_graph else {}
    refuse_lattice_keys(name, given, known)
    return BUILDERS[name](**{choice(f"setting of {name}", k, known): v for k, v in given.items()})


def refuse_lattice_keys(name: str, given: Mapping[str, object], known: list[str]) -> None:
    if stray := given.keys() & set(LATTICE_KEYS) - set(known):
        own = f"Its settings are {', '.join(known)}." if known else "It has no parameters."
        raise InputError(f"{min(stray)} is a setting of a lattice model, and not of {name}. {own}")
