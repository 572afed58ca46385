"""The nested design: starts, orders for each start, and noise for each order."""

from collections.abc import Collection

import numpy as np

from jaxca._support import checks
from jaxca.errors import InputError


def shape_of(
    random: Collection[str], initials: int, orders: int, noises: int | None
) -> tuple[int, ...]:
    """How many replicates each level gets. One that is not `random` is run once."""
    if noises is None:
        noises = 4 if "initial" in random else 32
    return (
        _replicates("initials", initials, "initial" in random),
        _replicates("orders", orders, "order" in random),
        _replicates("noises", noises, "noise" in random),
    )


def labels_of(shape: tuple[int, ...], first: int = 0) -> np.ndarray:
    """The labels (start, order, noise) of a design. Another `first` gives an independent one."""
    labels = np.indices(shape, np.uint32).reshape(3, -1).T
    labels[:, 0] += np.uint32(first)
    if shape[:2] == (1, 1):
        # With no starts to pair by, its noise must be independent of the other schedules'.
        labels[:, 1] = 2**32 - 1
    return labels


def _replicates(name: str, count: int, random: bool) -> int:
    count = checks.whole(name, count, 1)
    if random and count < 2:
        raise InputError(f"{name} must be at least 2: one replicate cannot show a variance.")
    return count if random else 1
