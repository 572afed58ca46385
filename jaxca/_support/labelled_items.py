"""The forms in which `observe=` takes its items, for every kind of model."""

from collections.abc import Iterable, Mapping
from typing import Any


def labelled(observe: object) -> list[tuple[Any, Any]]:
    """Each item with its label or None, from one item, a mapping, or a list of either."""
    if isinstance(observe, str | Mapping) or not isinstance(observe, Iterable):
        observe = [observe]
    pairs: list[tuple[Any, Any]] = []
    for item in observe:
        pairs.extend(item.items() if isinstance(item, Mapping) else [(None, item)])
    return pairs
