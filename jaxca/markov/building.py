"""From the distribution of a schedule's events to the step of a Markov chain."""

import itertools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxca.errors import NotSupportedError, RunError
from jaxca.markov import updates
from jaxca.markov.listed import Listed, OrderGraph
from jaxca.markov.steps import Clocked, Ordered, Shuffled, Step
from jaxca.markov.table import MAX_CONFIGURATIONS, OutcomeTable
from jaxca.markov.updates import BlockUpdate
from jaxca.rules import RateRule
from jaxca.schedules.distributions import (
    BlockOrder,
    EventDistribution,
    IndependentDraws,
    ListedOrders,
    PoissonClocks,
    UniformGroups,
)

#: A step in a random order follows every pair of a configuration and a stage of the step.
_MAX_PAIRS = 2**26


def stages(events: EventDistribution) -> int:
    """How many cases a step has for each configuration, if its order varies."""
    if isinstance(events, ListedOrders):
        return len(OrderGraph(events).nodes)
    if isinstance(events, BlockOrder) and events.shuffle == "each step":
        return 2**events.count
    if isinstance(events, UniformGroups):
        # Each group leads from a configuration to some two for each of its sites.
        return events.count * 2**events.picked
    return 1


def check_size(table: OutcomeTable, events: EventDistribution) -> None:
    if (pairs := table.size * stages(events)) > _MAX_PAIRS:
        raise NotSupportedError(
            f"The possible orders of a step and {table.size:,} configurations make {pairs:,} "
            f"cases, and exact takes {_MAX_PAIRS:,}: any order of 13 sites of 2 states."
        )
    if isinstance(events, BlockOrder) and events.shuffle == "once":
        orders = math.factorial(events.count)
        if table.size * orders > MAX_CONFIGURATIONS:
            raise NotSupportedError(
                f"{orders:,} fixed orders of {table.size:,} configurations are too many: exact "
                f"takes {MAX_CONFIGURATIONS:,} in all, which is 7 sites of 2 states."
            )


def can_act(table: OutcomeTable, events: EventDistribution) -> np.ndarray:
    """Along (site, configuration): whether the site gets opportunities."""
    if isinstance(events, IndependentDraws | PoissonClocks):
        return _weights(table, events) > 0
    return np.ones((table.sites, table.size), bool)


def build(table: OutcomeTable, events: EventDistribution) -> Step:
    if isinstance(events, IndependentDraws | PoissonClocks):
        return _one_site_a_step(table, events)
    if isinstance(events, ListedOrders):
        graph = OrderGraph(events)
        each = [updates.of_block(table, sites, events.conflicts) for sites in graph.blocks]
        sizes = [Fraction(len(sites), table.sites) for sites in graph.blocks]
        return Listed(each, sizes, events.period, graph)
    if isinstance(events, UniformGroups):
        return Ordered([_mean_over_groups(table, events)], [Fraction(1)], events.period)
    assert isinstance(events, BlockOrder)
    members = [np.flatnonzero(events.blocks == block) for block in range(events.count)]
    each = [updates.of_block(table, sites, events.conflicts, events.chance) for sites in members]
    sizes = [Fraction(len(sites), table.sites) for sites in members]
    if events.shuffle == "once":
        # The order is part of the state: there is a copy of every configuration for each one.
        orders = np.array(list(itertools.permutations(range(len(each)))))
        each = [_side_by_side(each, picks) for picks in orders.T]
    return (Shuffled if events.shuffle == "each step" else Ordered)(each, sizes, events.period)


def _mean_over_groups(table: OutcomeTable, events: UniformGroups) -> BlockUpdate:
    matrix, moves = sparse.csr_array((table.size, table.size)), np.zeros((table.size, 1))
    for sites in itertools.combinations(range(table.sites), events.picked):
        update = updates.of_block(table, np.array(sites), events.conflicts)
        if not sparse.issparse(update.matrix) or matrix.nnz > _MAX_PAIRS:
            raise NotSupportedError(
                f"Random groups of {events.picked} sites give {table.size:,} configurations more "
                "transitions than exact can hold. Use a smaller space, or simulate."
            )
        matrix, moves = matrix + update.matrix, moves + update.moves
    return BlockUpdate(matrix / events.count, moves / events.count)


def _side_by_side(each: list[BlockUpdate], picks: np.ndarray) -> BlockUpdate:
    matrix = sum(
        sparse.kron(sparse.diags_array((picks == index) * 1.0).tocsr(), update.matrix, "csr")
        for index, update in enumerate(each)
    )
    return BlockUpdate(matrix, np.concatenate([each[index].moves for index in picks]))


def _weights(table: OutcomeTable, events: IndependentDraws | PoissonClocks) -> np.ndarray:
    """Each site's weight or rate in each configuration, along (site, configuration)."""
    if isinstance(events, IndependentDraws):
        return np.broadcast_to(events.weights[:, None], (table.sites, table.size))
    factors = np.ones(table.states)
    if events.factor is not None:
        factors = np.array(jax.vmap(events.factor.of)(jnp.arange(table.states)), np.float64)
        if not np.all(factors >= 0):
            raise RunError(f"The factor {events.factor.describe()} on a rate is negative or NaN.")
    return events.rates[:, None] * factors[table.configurations.T]


def _one_site_a_step(table: OutcomeTable, events: IndependentDraws | PoissonClocks) -> Step:
    matrix, moves = sparse.csr_array((table.size, table.size)), np.zeros((table.size, 1))
    for site, weights in enumerate(_weights(table, events)):
        found = table.outcomes[site]
        if isinstance(events, IndependentDraws):
            own = found.chance / events.weights.sum()
        elif isinstance(table.model.rule, RateRule) and not events.follows_rule:
            own = found.chance
        else:
            own = found.rate
        update = updates.of_site(table, site, own * weights[:, None])
        matrix, moves = matrix + update.matrix, moves + update.moves
    if isinstance(events, IndependentDraws):
        return Ordered([BlockUpdate(matrix, moves)], [Fraction(1)], events.interval)
    leaving = matrix.sum(1)
    # Faster than any state is left, so that the chain of firings has no period.
    rate = 1.0625 * leaving.max() or 1.0
    matrix = (matrix + sparse.diags_array(rate - leaving)).tocsr() / rate
    return Clocked([BlockUpdate(matrix, moves / rate)], [Fraction(1)], 1 / Fraction(rate))
