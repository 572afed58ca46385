"""The file in which a sweep or a fit keeps its progress.

It is a NumPy archive. "id" is a digest of all that the progress depends on. An array is stored
under its name, and the leaves of any other value under its name followed by 0, 1, 2, …
"""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxca.errors import first_line
from jaxca.io import storage

Tree = TypeVar("Tree")


class UnreadableCheckpoint(Exception):
    """The file is damaged, or is no checkpoint. The message gives the cause."""


class Checkpoint(NamedTuple):
    identity: str
    arrays: dict[str, np.ndarray]

    def tree(self, name: str, like: Tree) -> Tree | None:
        """The value of that name, or None unless it has the structure and shapes of `like`."""
        expected, structure = jax.tree.flatten(like)
        leaves: list[np.ndarray] = []
        while (key := f"{name}{len(leaves)}") in self.arrays:
            leaves.append(self.arrays[key])
        if [leaf.shape for leaf in leaves] != [np.shape(leaf) for leaf in expected]:
            return None
        return jax.tree.unflatten(structure, leaves)


def read(path: Path) -> Checkpoint | None:
    """None if there is no such file."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            arrays = dict(saved)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, EOFError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise UnreadableCheckpoint(first_line(error)) from error
    # The fits of jaxca 0.1.0 used the longer name.
    identity = arrays.pop("id" if "id" in arrays else "identity", "")
    return Checkpoint(str(identity), arrays)


def write(path: Path, identity: str, entries: Mapping[str, object]) -> None:
    arrays = {"id": np.array(identity)}
    for name, value in entries.items():
        if isinstance(value, np.ndarray):
            arrays[name] = value
        else:
            for number, leaf in enumerate(jax.tree.leaves(value)):
                arrays[f"{name}{number}"] = np.asarray(leaf)
    with storage.new_file(path, overwrite=True) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
