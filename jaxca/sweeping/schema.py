"""The entries of a store's manifest, which is a JSON file."""

from typing import Any, NotRequired, TypedDict

#: All that decides a sweep's numbers, by name: its settings, its axes and its first point.
Definition = dict[str, Any]


class Layer(TypedDict):
    """The realizations from `first` up to `end`, and how they are cut into chunks."""

    first: int
    end: int
    #: For each group of points, how many of each a chunk holds.
    points: list[int]
    realizations: list[int]


class Variable(TypedDict):
    """An observable: its dimensions after time, their sizes and its type."""

    dims: list[str]
    shape: list[int]
    type: str
    #: Along the observable's own axes. A store of format 1 has none.
    coordinates: NotRequired[dict[str, list[object]]]
    #: Only a time mean has one.
    power: NotRequired[int]


class GroupOutcomes(TypedDict):
    #: The least and greatest value of each observable. JSON has no infinity, so they are text.
    limits: dict[str, list[str]]
    #: The levels at which chance enters a run.
    random: list[str]


class Manifest(TypedDict, total=False):
    """A store of format 1 has no code, outcomes or nodes."""

    format: str
    format_version: int
    id: str
    facts: dict[str, object]
    study: Definition
    #: By the method of digesting, for each group, a digest of each part that is the user's.
    code: dict[str, list[dict[str, str]]]
    first_schedule: str
    times: list[float]
    variables: dict[str, Variable]
    levels: list[list[int]]
    outcomes: list[GroupOutcomes]
    layers: list[Layer]
    format_1_layers: list[Layer]
    #: The labels along `node`.
    nodes: list[object]
    #: The names along `value`, if the rules at all points have the same.
    state_names: list[str]
