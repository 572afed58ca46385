"""What an engine must know about a model's behaviours, found by tracing each once."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxca._support import user_code
from jaxca.agents.behaviors import Behavior, Evaluated, Scene, attribute_of
from jaxca.agents.conditions import StopCondition
from jaxca.agents.model import AgentModel
from jaxca.agents.tables import Tables
from jaxca.schedules.attributes import Attribute

_ROWS = 4


class BehaviorInfo(NamedTuple):
    fingerprint: user_code.Fingerprint
    draws: bool
    #: The lists that it goes through.
    lists: frozenset[str]
    reads_peers: bool
    #: What its writes do, and whether each is to the one who acts.
    actions: frozenset[tuple[str, bool]]
    has_claims: bool
    #: How many words hold its writes.
    words: int

    def does(self, *actions: str) -> bool:
        return any(action in actions for action, _ in self.actions)

    @property
    def changes_only_itself(self) -> bool:
        return all(is_own and action in ("set", "add", "move") for action, is_own in self.actions)


def probe(model: AgentModel, behavior: Behavior) -> BehaviorInfo:
    arrays, scene_with = blank_scene(model)
    seen: list[Evaluated] = []

    def evaluate(arrays: list, row: jax.Array, key: tuple) -> object:
        found = behavior.evaluate(scene_with(arrays), row, key, row)
        seen.append(found)
        # The names of fields and actions are in the structure, which the trace does not show.
        return found.event, found.fault, str(jax.tree.structure(found.event))

    word = np.uint32(0)
    arguments = arrays, np.int32(1), (word, word)
    source = [behavior.function, *behavior.functions_among(model.parameters)]
    code = user_code.fingerprint(behavior.what, evaluate, *arguments, source=source)
    last = seen.pop()
    return BehaviorInfo(
        code,
        last.draws,
        last.lists,
        last.reads_peers,
        frozenset((write.action, write.row is None) for write in last.event.writes),
        bool(last.event.claims),
        sum(np.size(leaf) for leaf in jax.tree.leaves(last.event.writes)),
    )


def probe_attribute(model: AgentModel, table: str, attribute: Attribute) -> user_code.Fingerprint:
    arrays, scene_with = blank_scene(model)

    def evaluate(arrays: list, row: jax.Array) -> object:
        return attribute_of(scene_with(arrays), table, row, attribute.source)

    what = f"The attribute {attribute.describe()}"
    return user_code.fingerprint(what, evaluate, arrays, np.int32(1), source=attribute.source)


def probe_condition(
    model: AgentModel, condition: StopCondition
) -> tuple[user_code.Fingerprint, frozenset[str]]:
    """Its digest, and the lists that it goes through."""
    arrays, scene_with = blank_scene(model)
    lists: set[str] = set()

    def evaluate(arrays: list) -> object:
        found, own = condition.evaluate(scene_with(arrays))
        lists.update(own)
        return found

    code = user_code.fingerprint(condition.what, evaluate, arrays, source=condition.function)
    return code, frozenset(lists)


def blank_scene(model: AgentModel) -> tuple[list, Any]:
    """The arrays of a scene with small tables, and a function that makes a scene of such arrays."""
    layout = model.layout
    kinds, whole = len(layout.kinds), np.int32
    tables = Tables(
        **{name: np.zeros((_ROWS, own.width), whole) for name, own in layout.columns.items()},
        by_birth=np.zeros(_ROWS, whole),
        used=np.zeros((), whole),
        counts=np.zeros(kinds, whole),
        members=np.zeros((kinds, _ROWS), whole),
        occupants=np.zeros(_ROWS, whole),
        cells=np.ones(max(layout.dimensions, 1), whole),
        demand=np.zeros((max(len(layout.resources), 1), 2), whole),
        now=(np.zeros((), np.uint32),) * 2,
    )
    arrays, rest = eqx.partition((model.space, model.parameters, tables), eqx.is_array)
    # As a list, since JAX would hold on to the structure of its arguments.
    leaves, structure = jax.tree.flatten(arrays)

    def scene_with(leaves: list) -> Scene:
        return Scene(
            layout, *eqx.combine(jax.tree.unflatten(structure, map(jnp.asarray, leaves)), rest)
        )

    return user_code.shapes_of(leaves), scene_with
