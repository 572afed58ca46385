"""Every configuration of a small system, and what each site may do in each."""

import math
from functools import cached_property

import jax
import numpy as np

from jaxca import parameters
from jaxca.errors import NotSupportedError, RunError
from jaxca.model import Model
from jaxca.transitions.outcomes import Lister, Outcomes, check_listable, spread_over_vacancies

MAX_CONFIGURATIONS = 2**20


def check_size(model: Model) -> int:
    """The number of configurations, if they can be listed."""
    states, sites = model.rule.states, model.space.size
    check_listable(model.rule, "exact")
    if model.rule.fields:
        raise NotSupportedError(
            f"exact lists the states of the sites, but cannot list the values of the fields "
            f"{', '.join(model.rule.fields)}."
        )
    if sites * math.log2(states) > math.log2(MAX_CONFIGURATIONS):
        raise NotSupportedError(
            f"{sites:,} sites of {states:,} states have {states}^{sites} configurations, and exact "
            f"takes at most 2^20 = {MAX_CONFIGURATIONS:,}. Use a smaller space, or simulate."
        )
    if parameters.find(model.rule, parameters.Series):
        raise NotSupportedError(
            "exact needs a rule that stays the same over time, not one with a Series."
        )
    return states**sites


class OutcomeTable:
    """A configuration's number has its states as digits, those of site 0 first."""

    def __init__(self, model: Model) -> None:
        self.model, self.size = model, check_size(model)
        self.sites, self.states = model.space.size, model.rule.states
        self.places = self.states ** np.arange(self.sites)[::-1]

    @cached_property
    def lister(self) -> Lister:
        return Lister(self.model)

    @cached_property
    def configurations(self) -> np.ndarray:
        digits = np.indices((self.states,) * self.sites, self.model.blank.dtype)
        return np.ascontiguousarray(digits.reshape(self.sites, -1).T)

    @cached_property
    def outcomes(self) -> list[Outcomes]:
        """For each site, along the configurations."""
        sites, states = np.arange(self.sites), self.configurations
        listed = []
        for site in sites:
            found = self._listed(int(site))
            for row in np.flatnonzero(found.fault)[:1]:
                raise RunError(
                    f"{self.lister.explain(found.fault[row])} It does so at site {site} of the "
                    f"configuration {self.label(row)}."
                )
            found = found._replace(
                cell=found.cell.astype(states.dtype), partner=found.partner.astype(np.int8)
            )
            if found.pairs is not None:
                own, other = (end.astype(states.dtype) for end in found.pairs[1:])
                found = found._replace(pairs=found.pairs._replace(own=own, other=other))
            listed.append(spread_over_vacancies(found, sites, states))
        return listed

    def _listed(self, site: int) -> Outcomes:
        """The rule is asked once for each arrangement of the states that the site can see."""
        sites, states = np.arange(self.sites), self.configurations
        if self.lister.rule_info.moves:
            return self.lister.list_precisely(site, sites, states, (states == 0).any(1))
        seen = np.isin(sites, self.model.space.around(np.array([site]), self.model.rule.reach))
        # With an axis for each site, those configurations that are 0 wherever it cannot see.
        shape = (self.states,) * self.sites
        numbers = np.arange(self.size).reshape(shape)
        cases = numbers[tuple(slice(None if is_seen else 1) for is_seen in seen)]
        found = self.lister.list_precisely(site, sites, states[cases.ravel()], True)
        rows = np.broadcast_to(np.arange(cases.size).reshape(cases.shape), shape).ravel()
        return jax.tree.map(lambda array: array.take(rows, axis=0), found)

    def label(self, number: int | np.integer) -> str:
        return self.model.space.label(self.configurations[number])

    def shaped(self, numbers: np.ndarray) -> np.ndarray:
        return self.configurations[numbers].reshape(-1, *self.model.space.shape)

    def simplest(self, numbers: np.ndarray) -> int:
        """Of some configurations, the first with the fewest sites that are not 0."""
        return numbers[np.argmin(np.count_nonzero(self.configurations[numbers], axis=1))]
