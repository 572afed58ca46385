"""Trace a rule once, to check it and to learn what it reads and writes."""

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jaxca import cells, parameters
from jaxca._support import caching, user_code
from jaxca.cells import Cells
from jaxca.errors import InputError, NotSupportedError
from jaxca.moves import Move
from jaxca.parameters import Forcing, PerSite
from jaxca.rules import DeterministicRule, RateRule, Rule
from jaxca.rules.base import method_of
from jaxca.spaces import Grid, Neighbors, Space
from jaxca.spaces.base import WrappedNeighbors
from jaxca.spaces.grid import GridNeighbors
from jaxca.transitions import answering, drawing
from jaxca.transitions.channels import LocalTransitions
from jaxca.transitions.pairs import Partners
from jaxca.transitions.queries import Answers, Query, Unlisted, table_size
from jaxca_kernels.halo import Offset
from jaxca_kernels.wide import Wide

_TABLE_LIMIT = 1 << 16


class RuleInfo(NamedTuple):
    fingerprint: user_code.Fingerprint
    #: Whether noise has a say in what happens.
    stochastic: bool
    #: Whether it gives the probability of each state.
    by_state: bool
    #: Whether it writes two sites, and whether the second can be anywhere.
    moves: bool
    moves_anywhere: bool
    #: Whether any such event is an exchange, in which an agent travels, and whether any is a pair
    #: event, which changes the two cells in some other way.
    exchanges: bool
    pairs: bool
    #: Whether state 0 is a vacancy, so that the other states are agents.
    has_vacancies: bool
    #: The offsets that it reads, if it stays put on a grid where these are fixed and few.
    footprint: tuple[Offset, ...] | None
    #: All that it asks, if that makes a small table.
    queries: tuple[Query, ...] | None
    #: All that it asks, if that is only counts, on a graph or a grid too wide to unroll.
    wide_counts: tuple[Query, ...] | None
    #: Whether the links have weights that it never reads.
    ignores_weights: bool
    #: Whether it is proved to give only possible cells, whatever it sees.
    outcomes_are_possible: bool


Found = TypeVar("Found")


def probe(rule: Rule, space: Space, blank: Cells) -> RuleInfo:
    """`blank` is a cell of the rule's kind."""
    # Only its types matter, and under jit its values would be traced.
    blank = jax.tree.map(lambda leaf: np.zeros((), leaf.dtype), blank)
    key = RuleInfo, caching.structure_of((rule, space, blank))
    return remembered(key, lambda: _probe(rule, space, blank), rule.built_in)


def remembered(key: Hashable, trace: Callable[[], Found], built_in: bool) -> Found:
    """What tracing some code finds. A user's code is traced again in each study."""
    if built_in:
        # It reads nothing but its own attributes, so what was found once still holds.
        return caching.cached(key, trace)
    known = _REMEMBERED.get()
    if known is None:
        return trace()
    if key not in known:
        known[key] = trace()
    return known[key]


_REMEMBERED: ContextVar[dict[Hashable, Any] | None] = ContextVar("rule_info", default=None)


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """For one study, in which the user's rules are taken not to change and no code is dropped."""
    token = _REMEMBERED.set({})
    try:
        with caching.keeping():
            yield
    finally:
        _REMEMBERED.reset(token)


class _MoveInfo(NamedTuple):
    among: str
    random: bool
    is_pair: bool
    has_vacancies: bool

    @classmethod
    def of(cls, move: Move, random: bool) -> "_MoveInfo":
        return cls(move.among, random, move.function is not None, move.has_vacancies)


def _probe(rule: Rule, space: Space, blank: Cells) -> RuleInfo:
    offsets: set[Offset] = set()
    moves: list[_MoveInfo] = []
    forms: set[bool] = set()
    reads: set[str] = set()
    stencil = isinstance(space, Grid) and space.unrolls(rule.reach)
    arrays, structure = eqx.partition((rule, space), eqx.is_array)
    # As a list, since JAX would hold on to the structure of its arguments, and so to the rule.
    leaves, places = jax.tree.flatten(arrays)

    def at_one_site(arrays: list[Array], value: Array) -> tuple[Rule, Space, Cells, Neighbors]:
        rule, space = eqx.combine(jax.tree.unflatten(places, arrays), structure)
        rule = parameters.substitute(rule, PerSite | Forcing, lambda varying: varying.values[value])

        def cell(label: Array) -> Cells:
            leaves, kind = jax.tree.flatten(cells.as_type(blank, np.int32))
            return jax.tree.unflatten(
                kind, [(label + n).astype(leaf.dtype) for n, leaf in enumerate(leaves)]
            )

        def note(offset: Offset) -> tuple[Cells, Array | bool]:
            offsets.add(offset)
            label = label_at(offset)
            return cell(label), space.regular or label > 0

        def label_at(offset: Offset) -> Array:
            # Each step enters the trace as a constant, so the digest tells all offsets apart.
            return reduce(operator.xor, offset, value)

        if stencil:
            view: Neighbors = GridNeighbors(space, note, rule.reach, label_at)
        else:
            view = space.neighbors(value, cell, rule.reach)
        if space.weighted:
            view = _NotingWeights(view, reads)
        return rule, space, cell(value), view

    def on_sites(arrays: list[Array], value: Array, key: Wide | None) -> tuple:
        local_transitions = LocalTransitions(*at_one_site(arrays, value), key=key)
        forms.add(local_transitions.by_state is not None)
        moves.extend(_MoveInfo.of(ways.move, ways.random) for ways in local_transitions.moves)
        near = [
            ways.pick_with_rewrite(None) if isinstance(ways, Partners) else ways.pick(None, None)
            for ways in local_transitions.moves
            if ways.move.among != "vacancies"
        ]
        kinds = [(ways.move.among, ways.move.needs_vacancy) for ways in local_transitions.moves]
        channels = [channel[:2] for channel in local_transitions.channels]
        return (
            channels,
            local_transitions.fault,
            near,
            kinds,
            local_transitions.by_state,
            local_transitions.has_rates,
        )

    # The weights of a graph are still on the host, where they have 64 bits.
    shapes = user_code.shapes_of(leaves)
    what = f"The rule {rule.describe()}"
    key = drawing.BLANK_KEY if rule.uses_rng else None
    source = method_of(rule)
    fingerprint = user_code.fingerprint(what, on_sites, shapes, np.int32(0), key, source=source)
    if "pick" in reads and getattr(space, "signed", False):
        raise InputError(f"{what} picks a neighbour by weight, but some weights are negative.")
    if rule.uses_rng and isinstance(rule, RateRule):
        eqx.filter_eval_shape(
            lambda *inputs: _check_rates(what, *at_one_site(*inputs)), shapes, np.int32(0)
        )
    varying: list[PerSite | Forcing] = parameters.find(rule, PerSite | Forcing)
    plain = not (moves or rule.fields or varying or rule.uses_rng)
    asked = _queries(rule, space) if plain else None
    counts = asked is not None and not {query.kind for query in asked} & {"at", "has"}
    # Weights are only ever proved sound in a table, so without one this proof would be wasted.
    certain = isinstance(rule, DeterministicRule) and not rule.uses_rng
    provable = not moves and (certain or asked is not None)

    def prove() -> bool:
        return eqx.filter_eval_shape(
            lambda *inputs: answering.outcomes_are_possible(*at_one_site(*inputs)),
            shapes,
            np.int32(0),
        )

    # A proof holds for as long as the code and the ranges of its inputs are the same.
    case = "proof", str(fingerprint), rule.states, space.max_degree, space.regular
    return RuleInfo(
        fingerprint,
        stochastic=not certain or any(move.random for move in moves),
        by_state=any(forms),
        moves=bool(moves),
        moves_anywhere=any(move.among == "vacancies" for move in moves),
        exchanges=any(not move.is_pair for move in moves),
        pairs=any(move.is_pair for move in moves),
        has_vacancies=any(move.has_vacancies for move in moves),
        footprint=tuple(sorted(offsets)) if stencil and not moves else None,
        queries=asked if asked is not None and table_size(asked) <= _TABLE_LIMIT else None,
        wide_counts=asked if counts and not stencil else None,
        ignores_weights=space.weighted and "weight" not in reads,
        outcomes_are_possible=provable and caching.cached(case, prove),
    )


def _check_rates(what: str, rule: Rule, space: Space, cell: Cells, neighbors: Neighbors) -> None:
    def rates(key: Wide) -> object:
        with user_code.present_code():
            found = answering.ask(rule, cell, neighbors, key)
        if not isinstance(found, list | tuple):
            return found
        return [item[0] if isinstance(item, list | tuple) else item for item in found]

    if drawing.depends_on_draws(rates):
        raise NotSupportedError(
            f"{what} works out a rate from its random draws. Those belong to one event, whereas a "
            "rate holds between events. Use the draws in the outcomes, or keep one in a field."
        )


class _NotingWeights(WrappedNeighbors):
    def __init__(self, view: Neighbors, reads: set[str]) -> None:
        super().__init__(view)
        self._reads = reads

    @property
    def weight(self) -> Array:
        self._reads.add("weight")
        return self._view.weight

    def _pick(self, word: Array, otherwise: Cells) -> Cells:
        self._reads.update(["weight", "pick"])
        return self._view._pick(word, otherwise)


def _queries(rule: Rule, space: Space) -> tuple[Query, ...] | None:
    asked: set[Query] = set()

    def on_queries(value: Array) -> None:
        def note(query: Query) -> Array:
            asked.add(query)
            return value

        view = Answers(space, rule.states, note)
        LocalTransitions(rule, space, view.cell, view)

    with contextlib.suppress(Unlisted):
        jax.eval_shape(on_queries, np.int32(0))
        # The cell goes last, where it costs the least bit logic.
        return tuple(sorted(asked, key=lambda query: (query.kind == "cell", query)))
    return None
