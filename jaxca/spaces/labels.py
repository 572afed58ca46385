"""The names that users give to sites, and values that come with such names."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from jaxca.errors import InputError

Module = TypeVar("Module")


class Labels:
    """Distinct labels in an order. Unlike a pandas Index, this can be a static field."""

    def __init__(self, labels: Iterable[Hashable]) -> None:
        import pandas as pd

        if isinstance(labels, pd.MultiIndex):
            labels = labels.to_flat_index()
        given = labels if isinstance(labels, pd.Index | np.ndarray | range) else list(labels)
        self.index: pd.Index = pd.Index(given, tupleize_cols=False, copy=True).infer_objects()
        try:
            repeated = self.index[self.index.duplicated()]
        except TypeError as error:
            raise InputError("A label is a number, a string or a tuple, not a list.") from error
        if len(repeated):
            raise InputError(f"The label {repeated.tolist()[0]!r} is given twice.")

    def __len__(self) -> int:
        return len(self.index)

    def __hash__(self) -> int:
        return len(self.index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self.index.equals(other.index)

    def __repr__(self) -> str:
        first = ", ".join(map(repr, self.index[:4].tolist()))
        return f"{first}, …" if len(self) > 4 else first

    def find(self, wanted: Iterable[Hashable]) -> np.ndarray:
        """The position of each of some labels, or -1 for one that is not here."""
        import pandas as pd

        given = wanted if isinstance(wanted, pd.Index | np.ndarray) else list(wanted)
        return self.index.get_indexer(pd.Index(given, tupleize_cols=False))


class Positions(Labels):
    """The flat indices at which a raster has data."""

    def __init__(self, has_data: np.ndarray, coordinates: Mapping[Hashable, Any]) -> None:
        super().__init__(np.flatnonzero(has_data))
        self.coordinates = coordinates
        self._has_data = has_data

    def check_covers(self, name: str, is_site: np.ndarray) -> None:
        if self._has_data.shape != is_site.shape:
            raise InputError(
                f"{name} has shape {self._has_data.shape}, but the space has shape {is_site.shape}."
            )
        if len(lacking := np.argwhere(is_site & ~self._has_data)):
            raise InputError(
                f"{name} has no data at {len(lacking):,} of the sites, first at "
                f"{tuple(lacking[0].tolist())}. Fill those in, as in raster.fillna(0), or leave "
                "them out with a MaskedGrid."
            )


def split(given: Any) -> tuple[object, Labels | None]:
    """The values of a mapping, a pandas Series or a DataArray on one axis, and their labels.

    A raster, which is any other DataArray with missing values, gives the rest and their positions.
    Anything else has no labels, and comes back as it is.
    """
    if isinstance(given, Mapping):
        return list(given.values()), Labels(given)
    if hasattr(given, "iloc") and given.ndim == 1:
        return given.to_numpy(), Labels(given.index)
    if hasattr(given, "indexes") and given.ndim == 1 and given.dims[0] in given.indexes:
        return given.to_numpy(), Labels(given.indexes[given.dims[0]])
    if hasattr(given, "indexes") and given.ndim and given.isnull().any():
        has_data = given.notnull().to_numpy()
        return given.to_numpy()[has_data], Positions(has_data, dict(given.indexes))
    return given, None


def to_json(label: object) -> Any:
    """A label, or a list of them, as JSON holds it. One of an unusual type becomes text."""
    if isinstance(label, list | tuple):
        return [to_json(part) for part in label]
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, int | float | str) else str(label)


def from_json(stored: list[object]) -> np.ndarray:
    """The labels that `to_json` gave, with their tuples back."""

    def restored(label: object) -> Hashable:
        return tuple(map(restored, label)) if isinstance(label, list) else label

    return Labels(map(restored, stored)).index.to_numpy()


def replaced(module: Module, **fields: object) -> Module:
    """A copy with other values for some fields. Unlike `eqx.tree_at`, this reaches static ones."""
    changed = object.__new__(type(module))
    vars(changed).update(vars(module), **fields)
    return changed


def are_positions(labels: Iterable[Hashable]) -> bool:
    """Whether some labels are the numbers 0 to N - 1, in any order."""
    if not isinstance(labels, np.ndarray) or labels.dtype == object:
        if not all(isinstance(label, int | np.integer) for label in labels):
            return False
        labels = np.array(list(labels))
    return np.array_equal(np.sort(labels), np.arange(len(labels)))
