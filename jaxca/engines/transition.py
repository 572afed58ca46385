"""A rule made ready to run on a space: checked, probed and, where it helps, tabulated."""

import contextlib
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import user_code
from jaxca.engines.queries import Answers, Query, Unlisted, table_index, table_size
from jaxca.errors import InputError
from jaxca.rules import DeterministicRule, Rule, StochasticRule
from jaxca.rules.base import MAX_OUTCOMES
from jaxca.spaces import Grid, Neighbors, Space
from jaxca.spaces.grid import GridNeighbors
from jaxca_kernels import sampling
from jaxca_kernels.executors import read
from jaxca_kernels.halo import Offset

#: What a site becomes when its rule gives an impossible answer. It stays so for good, which lets
#: the host notice and raise an error without any flag in the compiled loops.
INVALID = -1

_NO_THRESHOLD = np.uint32(0xFFFFFFFF)
_TABLE_LIMIT = 1 << 16
_SUM_TOLERANCE = 1e-4


class Transition(eqx.Module):
    rule: Rule
    space: Space
    #: The offsets that the rule reads, on a grid where these are fixed and few.
    footprint: tuple[Offset, ...] | None = eqx.field(static=True)
    #: All that the rule asks, if that makes a small table.
    queries: tuple[Query, ...] | None = eqx.field(static=True)
    #: A stochastic rule's thresholds for each row of that table.
    thresholds: list[Array] | None
    fingerprint: str = eqx.field(static=True)

    def __init__(self, rule: Rule, space: Space) -> None:
        self.rule, self.space = jax.tree.map(_as_32_bits, rule), space
        if self.stochastic and rule.states > MAX_OUTCOMES:
            raise InputError(f"A stochastic rule has at most {MAX_OUTCOMES} states.")
        self.fingerprint, self.footprint, self.queries = _probe(self.rule, space)
        tabulated = self.stochastic and self.queries is not None
        self.thresholds = self.table() if tabulated else None

    @property
    def stochastic(self) -> bool:
        return self.rule.stochastic

    @property
    def dtype(self) -> Any:
        return jnp.int8 if self.rule.states <= 128 else jnp.int32

    def table(self) -> Any:
        """The next state, or the thresholds, for every combination of answers to `queries`."""
        assert self.queries is not None
        return _tabulate(self.rule, self.space, self.queries, self.fingerprint)

    def next_state(self, cell: Array, neighbors: Neighbors, noise: Array | None) -> Array:
        if noise is None:
            chosen = _outcome(self.rule, cell, neighbors)
        else:
            limits = self._limits(cell, neighbors)
            chosen = jnp.where(limits[0] == _NO_THRESHOLD, INVALID, sampling.choose(limits, noise))
        return jnp.where(cell == INVALID, INVALID, chosen).astype(self.dtype)

    def could_change(self, cell: Array, neighbors: Neighbors) -> Array:
        if not isinstance(self.rule, StochasticRule):
            return _outcome(self.rule, cell, neighbors) != cell
        chances = _probabilities(self.rule, cell, neighbors)
        return ~_valid(chances) | jnp.any(
            jnp.stack([(chance > 0) & (cell != state) for state, chance in enumerate(chances)])
        )

    def change_chance(self, cell: Array, neighbors: Neighbors) -> Array:
        """The probability that acting changes the site, in units of 2^-31."""
        if not self.stochastic:
            return jnp.where(self.could_change(cell, neighbors), sampling.CERTAIN, np.uint32(0))
        edges = jnp.stack([np.uint32(0), *self._limits(cell, neighbors), sampling.CERTAIN])
        return sampling.CERTAIN - (edges[cell + 1] - edges[cell])

    def _limits(self, cell: Array, neighbors: Neighbors) -> list[Array]:
        if self.thresholds is None or self.queries is None:
            return _outcome(self.rule, cell, neighbors)
        row = table_index(self.queries, cell, neighbors)
        return [read(column, row) for column in self.thresholds]

    def explain_invalid(self) -> InputError:
        wrong = (
            "probabilities that are negative, NaN or do not add up to 1"
            if self.stochastic
            else f"a state outside 0 to {self.rule.states - 1}"
        )
        return InputError(f"The rule {self.rule.describe()} gave {wrong}.")


def _as_32_bits(leaf: Any) -> Any:
    # One precision whether or not 64-bit mode is on, so that the mode does not change a run.
    if not eqx.is_array(leaf) and not isinstance(leaf, float):
        return leaf
    kind = jnp.result_type(leaf)
    if jnp.issubdtype(kind, jnp.floating):
        return jnp.asarray(leaf, jnp.float32)
    return jnp.asarray(leaf, jnp.int32 if jnp.issubdtype(kind, jnp.signedinteger) else kind)


def _outcome(rule: Rule, cell: Array, neighbors: Neighbors) -> Any:
    """A deterministic rule's next state or a stochastic one's thresholds, marked if impossible."""
    if isinstance(rule, StochasticRule):
        chances = _probabilities(rule, cell, neighbors)
        valid = _valid(chances)
        return [jnp.where(valid, limit, _NO_THRESHOLD) for limit in sampling.thresholds(chances)]
    assert isinstance(rule, DeterministicRule)
    answer = rule.update(cell, neighbors)
    state = None if answer is None else jnp.asarray(answer)
    if state is None or state.shape != () or jnp.issubdtype(state.dtype, jnp.inexact):
        got = "None" if state is None else f"{state.dtype} of shape {state.shape}"
        raise InputError(
            f"The rule {rule.describe()} must return one integer or boolean, not {got}. To return "
            "probabilities, declare it with stochastic=True."
        )
    state = state.astype(jnp.int32)
    return jnp.where(state.astype(jnp.uint32) < rule.states, state, INVALID)


def _probabilities(rule: StochasticRule, cell: Array, neighbors: Neighbors) -> list[Array]:
    answer = rule.probabilities(cell, neighbors)
    listed = isinstance(answer, list | tuple) or jnp.ndim(answer) > 0
    chances = [jnp.asarray(chance, jnp.float32) for chance in (answer if listed else [answer])]
    if not listed and rule.states == 2:
        return [1 - chances[0], chances[0]]
    if len(chances) != rule.states or any(chance.shape != () for chance in chances):
        raise InputError(
            f"The rule {rule.describe()} must return one probability for each of its "
            f"{rule.states} states, not the shapes {[chance.shape for chance in chances]}."
        )
    return chances


def _valid(chances: list[Array]) -> Array:
    # Rounding may leave 1 - a - b just under zero; the thresholds then treat it as zero.
    valid = jnp.abs(sum(chances) - 1) <= _SUM_TOLERANCE
    for chance in chances:
        valid &= chance >= -1e-6
    return valid


def _probe(
    rule: Rule, space: Space
) -> tuple[str, tuple[Offset, ...] | None, tuple[Query, ...] | None]:
    """Trace the rule to check it and to learn what it reads."""
    what = f"The rule {rule.describe()}"
    offsets: set[Offset] = set()
    queries: set[Query] = set()
    stencil = isinstance(space, Grid) and space.unrolls(rule.reach)
    arrays, structure = eqx.partition((rule, space), eqx.is_array)

    def on_sites(arrays: Any, value: Array) -> Any:
        rule, space = eqx.combine(arrays, structure)

        def note(offset: Offset) -> tuple[Array, Any]:
            offsets.add(offset)
            return value + hash(offset) % 997, space.regular or value > 0

        if stencil:
            return _outcome(rule, value, GridNeighbors(space, note, rule.reach))
        return _outcome(rule, value, space.neighbors(value, lambda site: site, rule.reach))

    def on_queries(value: Array) -> Any:
        def note(query: Query) -> Array:
            queries.add(query)
            return value

        view = Answers(space, rule.states, note)
        return _outcome(rule, view.cell, view)

    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arrays)
    fingerprint = user_code.fingerprint(what, on_sites, shapes, np.int32(0))
    listed = None
    with contextlib.suppress(Unlisted):
        jax.eval_shape(on_queries, np.int32(0))
        # The cell goes last, where it costs the least bit logic.
        listed = tuple(sorted(queries, key=lambda query: (query.kind == "cell", query)))
    small = listed is not None and table_size(listed) <= _TABLE_LIMIT
    return fingerprint, tuple(sorted(offsets)) if stencil else None, listed if small else None


@eqx.filter_jit
def _tabulate(rule: Rule, space: Space, queries: tuple[Query, ...], fingerprint: str) -> Any:
    del fingerprint  # only here to key the cache

    def row(answers: list[Array]) -> Any:
        view = Answers(space, rule.states, dict(zip(queries, answers, strict=True)).__getitem__)
        return _outcome(rule, view.cell, view)

    grids = np.indices([query.answers for query in queries], np.int32)
    return jax.vmap(row)([grid.reshape(-1) for grid in grids])
