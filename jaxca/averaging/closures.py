"""The equations for the shares of states, or of pairs of states, in each class of sites.

A closure is the assumption that gives a neighbourhood's probability from those shares alone. All
of this needs 64-bit mode. For synchronous updating the rates of change are the changes in one step.
"""

from abc import abstractmethod
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.averaging.averages import ChangeTable, ListedChanges, by_state
from jaxca.averaging.degrees import DegreeClasses
from jaxca.rules import Rule

# Conditioning on a rarer event than this would overflow in a gradient.
_NEGLIGIBLE = 1e-60


class Closure(eqx.Module):
    classes: DegreeClasses
    table: ChangeTable
    has_pairs: ClassVar[bool] = False

    @abstractmethod
    def shares(self, variables: Array) -> Array:
        """The share of each class's sites that is in each state, along (class, state)."""

    @abstractmethod
    def near(self, variables: Array) -> Array:
        """The probability of a neighbour's state, along (class, own state, state)."""

    @abstractmethod
    def uncorrelated(self, shares: Any) -> Any:
        """The variables of independent sites with these shares."""

    @abstractmethod
    def constraints(self, variables: np.ndarray) -> np.ndarray:
        """Linear functions of the variables whose values follow from what those mean."""

    @abstractmethod
    def _rates_of_change(self, variables: Array, changes: ListedChanges) -> Array: ...

    def overall(self, variables: Array) -> Array:
        """The share of all sites that is in each state."""
        return self.classes.shares @ self.shares(variables)

    def links(self, variables: Array) -> Array:
        """The share of all links, along (state of the site that looks, state that is seen)."""
        pairs = self.shares(variables)[:, :, None] * self.near(variables)
        return jnp.tensordot(self.classes.link_shares, pairs, 1)

    def derivatives(self, rule: Rule, variables: Array) -> tuple[Array, Array]:
        """Of the variables, and of the entries into each state per site. NaN if the rule faults."""
        changes = self.changes(rule, variables)
        rates = self._rates_of_change(variables, changes)
        entries = self.frequencies(variables) @ changes.entries
        return jnp.where(jnp.any(changes.fault < 0), jnp.nan, rates), entries

    def changes(self, rule: Rule, variables: Array) -> ListedChanges:
        anywhere = self.table.rule_info.moves_anywhere
        return self.table.changes(rule, self.overall(variables)[0] > 0 if anywhere else True)

    def frequencies(self, variables: Array) -> Array:
        """The share of all sites that is in each case."""
        cases = self.table.neighborhoods.cases
        sites = self.classes.shares[:, None] * self.shares(variables)
        return sites[cases.degree_class, cases.own] * self._given_own(self.near(variables))

    def _given_own(self, near: Array) -> Array:
        """The probability of each case, given the site's class and state."""
        neighborhoods = self.table.neighborhoods
        found, cases = neighborhoods.probabilities(near), neighborhoods.cases
        if neighborhoods.has_tagged:
            return found * near[cases.degree_class, cases.own, cases.tagged]
        return found


class Singles(Closure):
    """All sites are independent. The variables are the shares, along (class, state)."""

    def shares(self, variables: Array) -> Array:
        return variables

    def near(self, variables: Array) -> Array:
        seen = (self.classes.mixing @ variables)[:, None]
        return jnp.broadcast_to(seen, (*variables.shape, variables.shape[1]))

    def uncorrelated(self, shares: Any) -> Any:
        return shares

    def constraints(self, variables: np.ndarray) -> np.ndarray:
        return variables.sum(1)

    def _rates_of_change(self, variables: Array, changes: ListedChanges) -> Array:
        cases, states = self.table.neighborhoods.cases, variables.shape[1]
        likely = self._given_own(self.near(variables))[:, None]
        rates = jnp.zeros((*variables.shape, states))
        rates = rates.at[cases.degree_class, cases.own].add(
            likely * by_state(changes.weight, changes.own, states)
        )
        flows = variables[:, :, None] * rates
        if self.table.rule_info.moves:
            acting = variables[cases.degree_class, cases.own][:, None] * changes.weight
            flows += self._of_partners(variables, changes, acting, likely)
        return _net(flows)

    def _of_partners(
        self, shares: Array, changes: ListedChanges, acting: Array, likely: Array
    ) -> Array:
        """The flows of sites that another's event changes, along (class, before, after)."""
        cases, classes = self.table.neighborhoods.cases, self.classes

        def total(flows: Array, chosen: Array) -> Array:
            """Per site of the whole space, by the class of the site that acts."""
            place = cases.degree_class[:, None], changes.other_before, changes.other_after
            found = jnp.zeros((*shares.shape, shares.shape[1]))
            return classes.shares[:, None, None] * found.at[place].add(jnp.where(chosen, flows, 0))

        if classes.number == 1:
            return total(acting * likely, changes.with_neighbor | changes.with_vacancy)
        given = self.table.neighborhoods.given_partner(self.near(shares))
        offers = acting * jnp.take_along_axis(given, changes.other_before, 1)
        reaching = jnp.broadcast_to(classes.mixing / classes.shares, (classes.number,) * 2)
        rates = jnp.tensordot(reaching.T, total(offers, changes.with_neighbor), 1)
        vacant = self.overall(shares)[0]
        rates += total(acting * likely, changes.with_vacancy).sum(0) / jnp.where(
            vacant > _NEGLIGIBLE, vacant, 1
        )
        return shares[:, :, None] * rates


class Pairs(Closure):
    """A site's neighbours are independent, given its own state.

    The variables are the shares of pairs, along (class of a site, its state, a neighbour's state).
    """

    has_pairs = True

    def shares(self, variables: Array) -> Array:
        return variables.sum(2)

    def near(self, variables: Array) -> Array:
        # Next to a state that no site is in, the neighbours are like those of any other site.
        return _normalized(
            variables, 2, jnp.tensordot(self.classes.link_shares, variables, 1).sum(0)
        )

    def uncorrelated(self, shares: Any) -> Any:
        return shares[:, :, None] * (self.classes.link_shares @ shares)

    def constraints(self, variables: np.ndarray) -> np.ndarray:
        links = np.tensordot(self.classes.link_shares, variables, 1)
        return np.append(variables.sum((1, 2)), links - links.T)

    def _rates_of_change(self, variables: Array, changes: ListedChanges) -> Array:
        neighborhoods, states = self.table.neighborhoods, variables.shape[1]
        cases = neighborhoods.cases
        likely = neighborhoods.probabilities(self.near(variables))[:, None]
        # Along (class, state, the neighbour's state, next state), as a generator matrix.
        own = jnp.zeros((*variables.shape, states))
        own = own.at[cases.degree_class, cases.own, cases.tagged].add(
            likely * by_state(changes.weight, changes.own, states)
        )
        own -= own.sum(3, keepdims=True) * np.eye(states)[:, None]
        # The neighbour's class is not known, so its rates are averaged over the classes.
        by_class = self.classes.link_shares[:, None, None]
        other = (_normalized(by_class * variables, 0, by_class)[..., None] * own).sum(0)
        rates = jnp.einsum("cab,cabx->cxb", variables, own)
        rates += jnp.einsum("cab,bay->cay", variables, other)
        if self.table.per_update:
            rates += jnp.einsum("cab,cabx,bay->cxy", variables, own, other)
        return rates


def _net(flows: Array) -> Array:
    """Gains minus losses, from flows along (class, before, after)."""
    flows = flows * (1 - np.eye(flows.shape[1]))
    return flows.sum(1) - flows.sum(2)


def _normalized(weights: Array, axis: int, otherwise: Array | np.ndarray) -> Array:
    # A solver may leave a weight just below zero. jnp.maximum would halve the gradient at 0.
    weights = jnp.where(weights < 0, 0, weights)
    total = weights.sum(axis, keepdims=True)
    some = total > _NEGLIGIBLE
    return jnp.where(some, weights / jnp.where(some, total, 1), otherwise)
