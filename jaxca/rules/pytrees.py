"""A pytree as one parameter of a rule: a dictionary of arrays, say, or an Equinox network."""

import zlib
from collections.abc import Hashable
from typing import TypeVar

import equinox as eqx
import jax
import numpy as np

from jaxca import parameters
from jaxca._support import checks, user_code
from jaxca.errors import InputError

Module = TypeVar("Module", bound=eqx.Module)


def is_pytree(value: object) -> bool:
    """Whether it has parts. A list of numbers, or of lists of one length, is an array."""
    if value is None or isinstance(value, parameters.Varying) or is_piece_of_model(value):
        return False
    if type(value) not in (list, tuple):
        return not jax.tree_util.all_leaves([value])
    assert isinstance(value, list | tuple)
    if any(is_pytree(item) or callable(item) or _is_varying(item) for item in value):
        return True
    return len({np.shape(item) for item in value}) > 1


def has_arrays(value: object) -> bool:
    """Whether it is a pytree with arrays among its leaves, and not only settings."""
    return any(map(eqx.is_array, jax.tree.leaves(value))) and is_pytree(value)


def is_piece_of_model(value: object) -> bool:
    """Whether its class is one of jaxca's, or derives from one."""
    return any(kind.__module__.startswith("jaxca.") for kind in type(value).__mro__)


def checked_pytree(name: str, tree: object) -> object:
    """With its arrays and real numbers checked. Other leaves are settings, and are not traced."""

    def leaf(path: jax.tree_util.KeyPath, value: object) -> object:
        where = f"{name}{jax.tree_util.keystr(path)}"
        if eqx.is_array(value) or isinstance(value, float):
            return parameters.as_array(where, value)
        if not _is_varying(value) and not isinstance(value, Hashable):
            raise InputError(
                f"{where} is a {type(value).__name__}, which is neither an array nor a setting "
                "that cannot change."
            )
        return value

    return jax.tree.map_with_path(leaf, tree, is_leaf=_is_varying)


def describe_pytree(tree: object) -> str:
    """Its class, its number of numbers, and a checksum of all its leaves and their places."""
    if checks.is_traced(tree):
        return f"<traced {type(tree).__name__}>"
    checksum = count = 0
    for path, leaf in jax.tree.leaves_with_path(tree):
        if eqx.is_array(leaf):
            count += leaf.size
            text = checks.show(leaf)
        else:
            text = user_code.name_of(leaf) if callable(leaf) else repr(leaf)
        checksum = zlib.crc32(f"{jax.tree_util.keystr(path)}={text};".encode(), checksum)
    return f"<{type(tree).__name__} of {count} numbers {checksum:08x}>"


def restored(kind: type[Module], /, **fields: object) -> Module:
    """A module with these fields, for a listing. Its constructor would draw new weights."""
    module = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(module, name, value)
    return module


def _is_varying(value: object) -> bool:
    return isinstance(value, parameters.Varying)
