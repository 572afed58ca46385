"""What a site holds: a bare state, or a `Cell` with a state and named fields.

The functions here take either form, for one site or for many, so no engine tells them apart.

Every leaf of a cell holds one number of 32 bits for each site. A vector field has a leaf for each
component, and a 64-bit field two. They are put together only when the field is read.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxca._support import checks
from jaxca._support.cell_leaves import CellLeaf
from jaxca._support.doubles import DoubleWords
from jaxca.errors import InputError, NotSupportedError, unknown
from jaxca_kernels import executors


@jax.tree_util.register_pytree_node_class
class Cell:
    """`cell.state`, and an attribute for each of the rule's fields.

    The components of a vector field lie along the last axis.
    """

    def __init__(self, values: Mapping[str, object]) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> Array:
        if not _entries(self, name):
            raise AttributeError(f"'Cell' object has no attribute {name!r}")
        return field(self, name)

    def replace(self, **values: object) -> "Cell":
        """A copy with other values for the state or some fields."""
        stored = dict(vars(self))
        for name, value in values.items():
            stored |= _taken_apart(self, name, value)
        return Cell(stored)

    def __setattr__(self, name: str, value: object) -> None:
        raise InputError(f"A cell cannot be changed in place. Return cell.replace({name}=...).")

    def __eq__(self, other: object) -> bool:
        # Otherwise `cell == 1` would quietly be False.
        raise InputError("With fields a cell is more than a number. Compare cell.state.")

    def __repr__(self) -> str:
        return f"Cell({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def tree_flatten(self) -> tuple[tuple[Array, ...], tuple[str, ...]]:
        return tuple(vars(self).values()), tuple(vars(self))

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Iterable[object]) -> "Cell":
        return cls(dict(zip(names, values, strict=True)))


#: What one site holds, or many: bare states, or a `Cell` of arrays that have one shape.
Cells: TypeAlias = Array | Cell
#: The same where the arrays may be NumPy's, as they are before a run and after it.
CellsLike: TypeAlias = ArrayLike | Cell
#: Any tree of arrays. A function that takes one gives back the same kind.
Tree = TypeVar("Tree")


def make(state: ArrayLike, fields: Mapping[str, ArrayLike]) -> Cells:
    return Cell({"state": state, **fields}) if fields else cast(Array, state)


def by_name(cell: CellsLike) -> dict[str, Array]:
    """The leaves, each under the key of its `CellLeaf`. For a plain field that is its name."""
    return vars(cell) if isinstance(cell, Cell) else {"state": cast(Array, cell)}


def field(cell: CellsLike, name: str) -> Array:
    """The state, a field, or one component of a vector field, such as traits_0."""
    if name in by_name(cell):
        return by_name(cell)[name]
    if names := components(cell, name):
        return _stacked([field(cell, component) for component in names])
    found = stored_column(cell, name)
    if not isinstance(found, DoubleWords):
        return found
    if checks.is_traced(found) and not jax.config.read("jax_enable_x64"):
        raise NotSupportedError(
            f"The field {name} has 64 bits, but this code is traced in 32. A rule, its energy and "
            "an observed function can read such a field. Other code can within "
            "jax.enable_x64(True), and a schedule's attribute needs a field of 32 bits."
        )
    return found.joined()


def components(cell: CellsLike, name: str) -> list[str]:
    """The columns of a vector field. Any other field has none."""
    return list(dict.fromkeys(e.column for e in _known_entries(cell, name) if e.column != name))


def column_names(cell: CellsLike) -> list[str]:
    """The state, each field that is one number, and each component of the others."""
    return list(dict.fromkeys(CellLeaf.of(key).column for key in by_name(cell)))


def columns(cell: CellsLike) -> dict[str, Array]:
    return {name: field(cell, name) for name in column_names(cell)}


def with_columns(cell: CellsLike, values: Mapping[str, object]) -> Cells:
    """`replace` for a cell of either form."""
    return cell.replace(**values) if isinstance(cell, Cell) else cast(Array, values["state"])


def stored_column(cell: CellsLike, name: str) -> Array | DoubleWords:
    """A column as it is stored: as its two words, if it has 64 bits."""
    first, *rest = (by_name(cell)[entry.key] for entry in _known_entries(cell, name))
    return DoubleWords(first, *rest) if rest else first


def column_in_32_bits(cell: CellsLike, name: str) -> Array:
    found = stored_column(cell, name)
    return found.rounded() if isinstance(found, DoubleWords) else found


def is_ground(cell: CellsLike, name: str) -> bool:
    return _known_entries(cell, name)[0].ground


def is_double(cell: CellsLike, name: str) -> bool:
    return _known_entries(cell, name)[0].word is not None


def has_doubles(cell: CellsLike) -> bool:
    return any(CellLeaf.of(key).word for key in by_name(cell))


def finite_doubles(cell: CellsLike) -> list[Array]:
    """For each column of 64 bits, whether it is finite."""
    found = (stored_column(cell, name) for name in column_names(cell))
    return [column.is_finite() for column in found if isinstance(column, DoubleWords)]


def _entries(cell: CellsLike, name: str) -> list[CellLeaf]:
    return [
        entry for entry in map(CellLeaf.of, by_name(cell)) if name in (entry.field, entry.column)
    ]


def _known_entries(cell: CellsLike, name: str) -> list[CellLeaf]:
    if entries := _entries(cell, name):
        return entries
    raise unknown("field", name, dict.fromkeys(CellLeaf.of(key).field for key in by_name(cell)))


def _stacked(arrays: list[Array]) -> Array:
    on_host = all(isinstance(array, np.ndarray | np.generic) for array in arrays)
    return cast(Array, (np if on_host else jnp).stack(arrays, axis=-1))


def _taken_apart(cell: Cell, name: str, value: Any) -> dict[str, Any]:
    """The leaves that hold a new value of a field. One number sets all of a vector's components."""
    if name in vars(cell):
        return {name: value}
    names = components(cell, name)
    if not names:
        keys = [entry.key for entry in _entries(cell, name)]
        return dict(zip(keys, DoubleWords.of(value) if len(keys) > 1 else [value], strict=True))
    if isinstance(value, list | tuple):
        value = (jnp if checks.is_traced(value) else np).asarray(value)
    if np.shape(value)[-1:] not in ((), (len(names),)):
        raise InputError(
            f"The field {name} has {len(names)} components, so it cannot take a value of shape "
            f"{np.shape(value)}."
        )
    leaves: dict[str, Any] = {}
    for number, component in enumerate(names):
        leaves |= _taken_apart(cell, component, value[..., number] if np.ndim(value) else value)
    return leaves


def state_of(cell: CellsLike) -> Array:
    return field(cell, "state")


def with_state(cell: CellsLike, state: ArrayLike) -> Cells:
    return cell.replace(state=state) if isinstance(cell, Cell) else cast(Array, state)


def blank(like: CellsLike, state: int) -> Cells:
    """A cell in the state whose fields are all zero."""
    return with_state(jax.tree.map(lambda leaf: np.zeros((), leaf.dtype), like), np.int32(state))


def as_type(cell: CellsLike, dtype: DTypeLike) -> Cells:
    """The cell with its state in another integer type."""
    return with_state(cell, jnp.asarray(state_of(cell)).astype(dtype))


def real_type(cell: CellsLike) -> type[np.float32] | type[np.float64]:
    """The type of the probabilities of a cell: double only where it has a leaf of 64 bits."""
    is_wide = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(cell))
    return np.float64 if is_wide or state_of(cell).dtype == np.int64 else np.float32


def has_real_fields(cell: CellsLike) -> bool:
    return has_doubles(cell) or any(leaf.dtype.kind == "f" for leaf in jax.tree.leaves(cell))


def ground_of(cell: CellsLike) -> dict[str, Array]:
    """The leaves that stay at their site when an agent moves."""
    return {key: leaf for key, leaf in by_name(cell).items() if CellLeaf.of(key).ground}


def on_ground_of(agent: Tree, site: Any) -> Tree:
    """What a site holds once the agent of another cell has come to it."""
    return cast(Tree, Cell(vars(agent) | ground_of(site))) if isinstance(agent, Cell) else agent


def agents_differ(first: CellsLike, second: CellsLike) -> Array:
    """`differ`, but for the ground."""
    travelling = [key for key in by_name(first) if not CellLeaf.of(key).ground]
    return reduce(
        jnp.logical_or, [jnp.not_equal(by_name(first)[k], by_name(second)[k]) for k in travelling]
    )


def differ(first: CellsLike, second: CellsLike) -> Array:
    return reduce(jnp.logical_or, jax.tree.leaves(jax.tree.map(jnp.not_equal, first, second)))


def where(condition: ArrayLike, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def reshape(arrays: Tree, *shape: int) -> Tree:
    return jax.tree.map(lambda array: array.reshape(shape), arrays)


def read(arrays: Tree, index: Array) -> Tree:
    """The entries of flat arrays at one index or many."""
    if jnp.ndim(index):
        return jax.tree.map(lambda array: array[index], arrays)
    return jax.tree.map(lambda array: executors.read(array, index), arrays)


def write(arrays: Tree, index: Array, values: Tree, wanted: Array | bool = True) -> Tree:
    """Flat arrays with new entries: at one index, or at those of many that are wanted."""

    def write_one(array: Array, value: Array) -> Array:
        if wanted is True and not jnp.ndim(index):
            return executors.write(array, index, value)
        return array.at[jnp.where(wanted, index, len(array))].set(value, mode="drop")

    return jax.tree.map(write_one, arrays, values)
