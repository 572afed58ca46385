"""The energy of a rule that has one."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells, parameters
from jaxca._support import faults, user_code
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells
from jaxca.errors import InputError, NotSupportedError, RunError
from jaxca.model import Model
from jaxca.observables import counting
from jaxca.observables.base import TOLERANCE, Frame, Observable, Sample, WithFault
from jaxca.observables.options import WithOptions
from jaxca.parameters import Forcing, PerSite
from jaxca.rules import Rule
from jaxca.rules.custom import FunctionRule
from jaxca.rules.spins import SpinRule
from jaxca.spaces import Grid, Neighbors, Space
from jaxca.spaces.labels import replaced
from jaxca.transitions import answering, lattice
from jaxca.transitions.transition import Transition

_WHAT = "The rule's energy"
# The device adds up this many sites in 32 bits, and the host adds those sums in 64.
_SITES_IN_A_SUM = 1024


class _Terms(NamedTuple):
    """The total energy is the sum of the products of `amounts` and `energies`."""

    amounts: Array
    energies: Array
    #: One of `faults`, or 0.
    fault: Array


class Energy(WithOptions):
    """The rule's energy for each site: the mean of its `site_energy`.

    A link to a site past a fixed edge counts in full, since no other site has a share in it.
    """

    #: The digest of a user's energy, once the rule is known.
    digests: tuple[Fingerprint, ...] = eqx.field(static=True)
    has_parameters: bool = eqx.field(static=True)
    #: Whether it reads a series that changes in the middle of a step.
    changes_within_steps: bool = eqx.field(static=True)
    tolerance = TOLERANCE

    def __init__(self) -> None:
        self.digests = ()
        self.has_parameters = True
        self.changes_within_steps = False

    def in_model(self, name: str, model: Model) -> Observable:
        if not model.rule.has_energy:
            raise InputError(
                f"{name} needs a rule that has an energy, such as Glauber, Metropolis, Kawasaki or "
                "Potts. Give your own a method site_energy(cell, neighbors), or pass energy= to "
                "local_rule."
            )
        read = jax.tree.leaves(_parameters_read(model.rule))
        return replaced(self, has_parameters=bool(read))

    def on(self, name: str, transition: Transition) -> Observable:
        forcings = parameters.find(_parameters_read(transition.rule), Forcing)
        return replaced(
            self,
            digests=() if transition.rule.built_in else (_fingerprint(transition),),
            changes_within_steps=any(forcing.within_steps for forcing in forcings),
        )

    @property
    def reads_rule(self) -> bool:
        return self.has_parameters

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return self.digests

    def measure(self, sample: Sample) -> _Terms:
        rule = _after_steps(sample.rule, sample.step)
        if _follows_from_counts(rule, sample.space):
            assert isinstance(rule, SpinRule)
            return _from_counts(rule, sample)
        return _from_sites(rule, sample.space, sample.cells)

    def finish(self, measured: _Terms, frame: Frame) -> np.ndarray:
        if np.any(measured.fault):
            raise RunError(faults.arithmetic_message(int(measured.fault.min()), _WHAT))
        steps = frame.times / frame.period
        if self.changes_within_steps and not np.allclose(steps, np.round(steps), 1e-12, 0):
            raise NotSupportedError(
                "The energy depends on a series that changes in the middle of a step, and is then "
                f"known only at the end of a step. Record at multiples of {frame.period:g}."
            )
        products = np.multiply(measured.amounts, measured.energies, dtype=float)
        return products.sum(-1) / frame.space.size

    def device_value(self, sample: Sample) -> WithFault:
        amounts, energies, fault = self.measure(sample)
        total = jnp.sum(amounts.astype(jnp.float32) * energies)
        return WithFault(total / float(sample.space.size), fault)


def _after_steps(rule: Rule, step: Array) -> Rule:
    """The rule with each series at the value that governs the events just after so many steps."""
    instant = jnp.asarray(step).astype(jnp.uint32), jnp.uint32(0), jnp.uint32(1)
    return parameters.substitute(rule, Forcing, lambda forcing: forcing.at(instant))


def _parameters_read(rule: Rule) -> object:
    """Those of the rule's parameters on which its energy may depend."""
    if rule.built_in:
        # None of the built-in energies depends on the temperature.
        return getattr(rule, "field", None)
    return rule.energy_parameters if isinstance(rule, FunctionRule) else rule


def _follows_from_counts(rule: Rule, space: Space) -> bool:
    return (
        rule.built_in
        and isinstance(rule, SpinRule)
        and not isinstance(rule.external_field, PerSite)
        and counting.can_count_unequal(space)
    )


def _from_counts(rule: SpinRule, sample: Sample) -> _Terms:
    space, unequal = sample.space, counting.count_unequal(sample)
    # Only a rule with two states has a field. An engine that counts links counts sites cheaply.
    up = sample.occupied.sum(dtype=jnp.int32)
    if sample.unequal_links is None:
        ones = partial(counting.count_true, [cells.state_of(sample.cells) == 1])
        up = lax.cond(rule.external_field != 0, ones, lambda: jnp.int32(0))
    # Each link is counted from both of its ends.
    if_equal, if_unequal = (energy / 2 for energy in rule.link_energies)
    energies = [if_equal, if_unequal - if_equal, -rule.external_field]
    amounts = jnp.stack([space.size * space.max_degree, unequal, 2 * up - space.size])
    return _Terms(amounts, jnp.array(energies, jnp.float32), jnp.int32(0))


def _from_sites(rule: Rule, space: Space, state: Cells) -> _Terms:
    shares, fault = _shares(rule, space, state)
    if isinstance(space, Grid) and "fixed" in space.boundaries:
        # What the sites past the edge add to the shares is half the energy of the links to them.
        opened = ["open" if boundary == "fixed" else boundary for boundary in space.boundaries]
        inner, inner_fault = _shares(rule, Grid(space.shape, space.offsets, 1, opened), state)
        shares, fault = 2 * shares - inner, jnp.minimum(fault, inner_fault)
    length = min(space.size, _SITES_IN_A_SUM)
    sums = jnp.pad(shares, (0, -space.size % length)).reshape(-1, length).sum(1)
    return _Terms(sums, jnp.ones(1, jnp.float32), fault)


def _shares(rule: Rule, space: Space, state: Cells) -> tuple[Array, Array]:
    """Each site's share of the energy, and one of `faults` or 0."""

    def at_site(cell: Cells, neighbors: Neighbors, values: list[Array]) -> tuple[Array, Array]:
        remaining = iter(values)
        own = parameters.substitute(rule, PerSite, lambda _: next(remaining))
        share, fault = answering.energy(own, space, cell, neighbors)
        if not eqx.is_array_like(share) or np.ndim(share):
            raise InputError(f"{_WHAT} must be one number for a site.")
        return jnp.asarray(share, jnp.float32), jnp.int32(0 if fault is None else fault)

    # Kawasaki's rule looks further than its energy does.
    reach = 1 if rule.built_in else rule.reach
    unrolls = isinstance(space, Grid) and space.unrolls(reach)
    footprint = space.offsets_in_view(reach) if isinstance(space, Grid) and unrolls else None
    per_site = [parameter.values for parameter in parameters.find(rule, PerSite)]
    shares, found = lattice.everywhere(at_site, space, reach, footprint, state, per_site)
    return shares, found.min()


def _fingerprint(transition: Transition) -> Fingerprint:
    rule, size = transition.rule, transition.space.size
    arrays, structure = eqx.partition((rule, transition.space), eqx.is_array)
    # As a list, since JAX would hold on to the structure of its arguments, and so to the rule.
    leaves, places = jax.tree.flatten(arrays)

    def total(leaves: list[Array], state: Cells, step: Array) -> _Terms:
        rule, space = eqx.combine(jax.tree.unflatten(places, leaves), structure)
        return _from_sites(_after_steps(rule, step), space, state)

    shapes = user_code.shapes_of(leaves)
    state = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((size,), leaf.dtype), transition.blank)
    source = rule.energy_function if isinstance(rule, FunctionRule) else rule.site_energy
    return user_code.fingerprint(_WHAT, total, shapes, state, np.int32(0), source=source)
