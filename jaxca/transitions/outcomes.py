"""Every way in which an opportunity can go, listed and not sampled, for use on the host."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxca import cells, parameters
from jaxca._support import caching, doubles, faults
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells, CellsLike, Tree
from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.parameters import PerSite, Series
from jaxca.rules import RateRule, Rule
from jaxca.spaces import Space
from jaxca.spaces.base import Reader, WrappedNeighbors
from jaxca.transitions.channels import LocalTransitions
from jaxca.transitions.pairs import Partners
from jaxca.transitions.probing import probe
from jaxca.transitions.transition import as_32_bits

#: As a partner: no move, and a move to any vacancy with equal probability.
NOBODY, ANY_VACANCY = -1, -2
_ROWS_A_CALL = 2048


class PairOutcomes(NamedTuple):
    """Which outcomes are pair events, and what those write. The rest have the site's old cell."""

    is_pair: np.ndarray
    own: Any
    other: Any


class Outcomes(NamedTuple):
    """Arrays with the axes (case, outcome). In the last outcome nothing changes."""

    chance: np.ndarray
    #: The rate in continuous time. A rule that gives probabilities has rate-1 clocks.
    rate: np.ndarray
    #: What the site's own cell becomes, before any move or pair event.
    cell: Any
    partner: np.ndarray
    needs_vacancy: np.ndarray
    #: None if the rule has no pair events.
    pairs: PairOutcomes | None
    #: One of `faults`, or 0, along the first axis alone.
    fault: np.ndarray

    def both_ends(self, index: tuple, own: Tree, other: Tree) -> tuple[np.ndarray, Tree, Tree]:
        """Whether some outcomes with a partner are exchanges, and what the two sites then hold."""
        exchanged = [cells.on_ground_of(other, own), cells.on_ground_of(own, other)]
        if self.pairs is None:
            return np.ones(len(index[0]), bool), exchanged[0], exchanged[1]
        is_pair, *written = jax.tree.map(lambda array: array[index], self.pairs)
        ends = jax.tree.map(lambda a, b: np.where(is_pair, a, b), written, exchanged)
        return ~is_pair, ends[0], ends[1]


def check_listable(rule: Rule, who: str) -> None:
    if rule.uses_rng:
        raise NotSupportedError(
            f"{who} needs a rule's outcomes with their probabilities, but {rule.describe()} draws "
            "random numbers of its own, so they cannot be listed."
        )


class Lister:
    """Lists a model's outcomes for many cases at once. A case is a site and what lies around it."""

    def __init__(self, model: Model) -> None:
        self.model, space = model, model.space.numbered()
        self._space = space
        # Numbers stay as the user gave them, so that they can be used in double precision.
        self._rule = parameters.substitute(
            model.rule, PerSite, lambda p: PerSite(space.per_site("A parameter", p.values))
        )
        self.driven = bool(parameters.find(model.rule, Series))
        one_site = parameters.substitute(self._rule, Series, lambda series: series.values[0])
        self.rule_info = probe(jax.tree.map(as_32_bits, one_site), space, model.blank)
        self._bound = model.rule.bound_on(space) if isinstance(model.rule, RateRule) else None

    def list(
        self,
        acting: ArrayLike,
        sites: np.ndarray,
        values: CellsLike,
        has_vacancy: ArrayLike = True,
        time: ArrayLike = 0.0,
    ) -> Outcomes:
        """In the engines' own precision. `sites` and `values` have the axes (case, place).

        `has_vacancy` says whether there is a vacancy anywhere. What all cases share may be given
        once.
        """
        return self._in_chunks(np.int32, acting, sites, values, has_vacancy, time)

    def list_precisely(
        self, acting: ArrayLike, sites: np.ndarray, values: CellsLike, has_vacancy: ArrayLike
    ) -> Outcomes:
        """`list` in double precision, wherever that leads to the same decisions."""
        plain = self.list(acting, sites, values, has_vacancy)
        if not self.rule_info.stochastic:
            return plain
        try:
            with jax.enable_x64(True):
                precise = self._in_chunks(np.int64, acting, sites, values, has_vacancy, 0.0)
        except TypeError:
            # The rule itself asks for 32 bits, in the value that it carries through a loop.
            return plain
        return refined(plain, precise, np)

    def differentiable(
        self, rule: Rule, acting: np.ndarray, sites: np.ndarray, values: CellsLike, time: np.ndarray
    ) -> Outcomes:
        """`list` on the device, for this model's rule with other numbers, which may be traced."""
        if cells.has_doubles(values):
            doubles.refuse_gradient()
        rule = parameters.flattened(rule)
        fixed = (
            _for_cases(rule, acting, time, np.int32),
            None,
            self._space,
            self.rule_info.fingerprint,
        )
        return _list(
            fixed, acting, sites, cells.as_type(values, np.int32), np.ones(len(acting), bool)
        )

    def explain(self, fault: int) -> str:
        rule = self.model.rule
        return faults.message(fault, rule.describe(), rule.states, self._bound)

    def _in_chunks(
        self,
        whole: DTypeLike,
        acting: ArrayLike,
        sites: np.ndarray,
        values: CellsLike,
        has_vacancy: ArrayLike,
        time: ArrayLike,
    ) -> Outcomes:
        count, places = cells.state_of(values).shape
        acting, has_vacancy, time = (np.broadcast_to(a, count) for a in (acting, has_vacancy, time))
        sites, parts = np.broadcast_to(sites, (count, places)), []
        # Repeated rows and places bring cases of like size to one compiled shape.
        columns = np.minimum(np.arange(1 << max(places - 1, 15).bit_length()), places - 1)
        for first in range(0, count, _ROWS_A_CALL):
            rows = np.minimum(np.arange(first, first + _ROWS_A_CALL), count - 1)
            seen = jax.tree.map(lambda array: array[rows][:, columns], (sites, values))  # noqa: B023
            rule = _for_cases(self._rule, acting[rows], time[rows], whole)
            found = _list(
                (rule, self._bound, self._space, self.rule_info.fingerprint),
                acting[rows].astype(np.int32),
                seen[0].astype(np.int32),
                cells.as_type(seen[1], whole),
                has_vacancy[rows],
            )
            parts.append(jax.device_get(found))
        found = jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)
        return found._replace(chance=found.chance.astype(float), rate=found.rate.astype(float))


def refined(plain: Outcomes, precise: Outcomes, library: ModuleType) -> Outcomes:
    """`plain`, with the weights of `precise` in each case where the two decide alike."""
    same = library.isclose(precise.rate, plain.rate, 1e-4, 1e-6) & (precise.cell == plain.cell)
    for mine, theirs in zip(*map(jax.tree.leaves, (precise.pairs, plain.pairs)), strict=True):
        same &= mine == theirs
    same = (same & (precise.partner == plain.partner)).all(1, keepdims=True)
    return plain._replace(
        chance=library.where(same, precise.chance, plain.chance),
        rate=library.where(same, precise.rate, plain.rate),
    )


def _for_cases(rule: Rule, acting: np.ndarray, time: np.ndarray, whole: DTypeLike) -> Rule:
    """The rule, in which each parameter that varies has one value a case."""
    rule = parameters.substitute(rule, PerSite, lambda p: PerSite(p.values[acting]))
    rule = parameters.substitute(rule, Series, lambda series: PerSite(series.at(time)))
    return jax.tree.map(as_32_bits, rule) if whole == np.int32 else rule


@caching.jit
def _list(
    fixed: tuple[Rule, ArrayLike | None, Space, Fingerprint],
    acting: ArrayLike,
    sites: ArrayLike,
    values: CellsLike,
    has_vacancy: ArrayLike,
) -> Outcomes:
    rule, bound, space, fingerprint = fixed
    check_listable(rule, "This")
    if not rule.built_in:
        fingerprint.verify()

    def one(
        case: Array, acting: Array, sites: Array, values: Cells, has_vacancy: Array
    ) -> Outcomes:
        def read(site: Array) -> Cells:
            return cells.read(values, jnp.argmax(sites == site))

        own = parameters.substitute(rule, PerSite, lambda parameter: parameter.values[case])
        cell, view = read(acting), space.neighbors(acting, read, rule.reach)
        precise = cells.real_type(cell) == np.float64
        view = WideCounts(view) if precise else view
        local_transitions = LocalTransitions(own, space, cell, view, bound, None, has_vacancy)
        return spell_out(local_transitions, cell, read, space.max_degree)

    cases = jax.tree.map(jnp.asarray, (acting, sites, values, has_vacancy))
    return jax.vmap(one)(jnp.arange(len(cases[0])), *cases)


def spell_out(
    local_transitions: LocalTransitions, cell: Cells, read: Reader, degree: int
) -> Outcomes:
    """The outcomes of one case, with one for each of up to `degree` partners of a move."""
    *chances, stay = local_transitions.chances("exponential")
    if local_transitions.by_state is not None:
        stay = jnp.stack(local_transitions.by_state)[cells.state_of(cell)]
    elif local_transitions.has_rates:
        # Staying is possible at any rate, even where exp underflows.
        stay = jnp.maximum(stay, 4 * jnp.finfo(stay.dtype).tiny)
    else:
        # What is left of 1 after the rule's probabilities may be nothing but rounding.
        stay = jnp.where(stay > 8 * jnp.finfo(stay.dtype).eps, stay, 0)
    has_pairs = any(isinstance(ways, Partners) for ways in local_transitions.moves)
    no_pair = PairOutcomes(np.False_, cell, cell) if has_pairs else None  # type: ignore[arg-type]
    rows, fault = [], local_transitions.fault
    for chance, (rate, new, ways) in zip(chances, local_transitions.channels, strict=True):
        leads: Iterable[tuple[Array | int, Array | int]] = [
            (NOBODY if ways is None else ANY_VACANCY, 1)
        ]
        if ways is not None and ways.move.among != "vacancies":
            leads = zip(*ways.shares(1 if ways.move.offset else degree), strict=True)
        needs = ways is not None and ways.move.needs_vacancy
        for site, share in leads:
            pair = no_pair
            if isinstance(ways, Partners):
                _, own, other = ways.rewrite(read(jnp.asarray(site)))
                pair = cells.where(share > 0, PairOutcomes(np.True_, own, other), no_pair)  # type: ignore[arg-type]
            rows.append((chance * share, rate * share, new, site, needs, pair))
        state = cells.state_of(new)
        fault = jnp.where((fault == 0) & (rate > 0) & (state < 0), state, fault)
    rows.append((jnp.maximum(stay, 0), 0 * stay, cell, NOBODY, False, no_pair))
    chance, *rest = jax.tree.map(lambda *column: jnp.stack(column), *rows)
    return Outcomes(chance / chance.sum(), *rest, fault)  # type: ignore[call-arg]


class WideCounts(WrappedNeighbors):
    """A view whose counts have 64 bits, since JAX divides 32-bit ones in single precision."""

    def count(self, state: ArrayLike = 1) -> Array:
        return self._view.count(state).astype(jnp.int64)

    @property
    def degree(self) -> Array:
        return self._view.degree.astype(jnp.int64)


def spread_over_vacancies(found: Outcomes, sites: np.ndarray, states: np.ndarray) -> Outcomes:
    """With each move to anywhere as one outcome for each of `sites`, which hold all vacancies."""
    anywhere = (found.partner == ANY_VACANCY).any(0)
    if not anywhere.any():
        return found
    columns = np.repeat(np.arange(len(anywhere)), np.where(anywhere, len(sites), 1))
    # The faults have no axis of outcomes.
    spread = jax.tree.map(lambda array: array[:, columns] if array.ndim > 1 else array, found)
    vacant, moved = states == 0, anywhere[columns]
    shares = np.tile(vacant / np.maximum(vacant.sum(1, keepdims=True), 1), anywhere.sum())
    spread.chance[:, moved] *= shares
    spread.rate[:, moved] *= shares
    spread.partner[:, moved] = np.tile(sites, anywhere.sum())
    return spread
