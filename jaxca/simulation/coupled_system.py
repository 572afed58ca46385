"""A model whose rule gives derivatives, as one system of differential equations."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells, parameters, streams
from jaxca._support import user_code
from jaxca._support.cell_leaves import CellLeaf
from jaxca.cells import Cell, Cells
from jaxca.initial import Fields, Initial
from jaxca.model import Model
from jaxca.observables import Observable
from jaxca.observables.samples import sample_without_events
from jaxca.odes.system import ODE, Variables
from jaxca.parameters import PerSite
from jaxca.rules import DerivativeRule
from jaxca.rules.fields import Field
from jaxca.simulation import starts
from jaxca.spaces import Neighbors, Space
from jaxca.spaces.labels import replaced
from jaxca.transitions import answering, lattice
from jaxca_kernels.halo import Offset


class CoupledDerivative(eqx.Module):
    """The rule's derivatives at all sites. A variable is one column of the cells, flat."""

    rule: DerivativeRule
    space: Space
    #: A cell whose real fields are plain numbers of 64 bits.
    blank: Cell
    #: The offsets that the rule reads, as in `RuleInfo`.
    footprint: tuple[Offset, ...] | None = eqx.field(static=True)

    def __call__(self, t: Array, y: Variables) -> Variables:
        rule, space = self.rule, self.space

        def at_site(cell: Cell, neighbors: Neighbors, values: list[Array]) -> Variables:
            remaining = iter(values)
            own = parameters.substitute(rule, PerSite, lambda _: next(remaining))
            found, fault = answering.derivatives(own, space, cell, neighbors)
            zero = jax.tree.map(lambda leaf: jnp.zeros((), np.float64), cell)
            rates = self.variables(zero.replace(**found))
            if fault is None:
                return rates
            return {name: jnp.where(fault < 0, jnp.nan, rate) for name, rate in rates.items()}

        per_site = [parameter.values for parameter in parameters.find(rule, PerSite)]
        state = self.cells(y)
        return lattice.everywhere(at_site, space, rule.reach, self.footprint, state, per_site)

    def variables(self, state: Cells) -> Variables:
        """Whole numbers are among them, with a derivative of 0, since they may differ by run."""
        columns = cells.columns(state)
        if self.rule.states == 1:
            del columns["state"]
        return {name: jnp.asarray(values, np.float64) for name, values in columns.items()}

    def cells(self, y: Variables) -> Cell:
        def stored(key: str, like: Array) -> Array:
            values = y.get(CellLeaf.of(key).column, jnp.zeros(self.space.size))
            return (values if like.dtype.kind == "f" else jnp.round(values)).astype(like.dtype)

        return Cell({key: stored(key, like) for key, like in cells.by_name(self.blank).items()})


class CoupledSystem(ODE):
    """It starts from the same cells as a run under a schedule with the same seed."""

    derivative: CoupledDerivative
    start: Initial
    random: bool = eqx.field(static=True, default=False)

    # A rule is not told the time, and `CoupledSetup` refuses a gradient through a threshold.
    may_jump = False

    def __init__(self, model: Model, footprint: tuple[Offset, ...] | None) -> None:
        rule = parameters.flattened(model.rule.unlabelled())
        rule = jax.tree.map(lambda leaf: np.array(leaf) if type(leaf) is float else leaf, rule)
        assert isinstance(rule, DerivativeRule)
        derivative = CoupledDerivative(rule, model.space.numbered(), _in_64_bits(model), footprint)
        super().__init__(derivative, {"state": 0})
        # The model's start takes the place of that one. Here no field is stored as two words.
        start = model.initial
        start = replaced(start, doubles=()) if isinstance(start, Fields) else start
        self.start, self.random = start.numbered(model.space), model.initial.random

    @property
    def is_random(self) -> bool:
        return self.random

    def shapes(self) -> dict[str, tuple[int, ...]]:
        names = cells.column_names(self.derivative.blank)[self.derivative.rule.states == 1 :]
        return dict.fromkeys(names, (self.derivative.space.size,))

    def initial(self, keys: streams.Keys | None = None) -> Variables:
        """A start that the cells cannot hold is NaN, which the solver reports."""
        assert keys is not None
        system = self.derivative
        state, possible = starts.admit(
            starts.sampled(self.start, keys.start, system.space, system.rule.states, system.blank),
            system.blank,
            system.rule.states,
        )
        return {n: jnp.where(possible, v, jnp.nan) for n, v in system.variables(state).items()}

    def rates(self, t: Any, y: Variables, since: Any = None) -> Variables:
        system = self._at(t, t if since is None else since).derivative
        with user_code.explained(f"The rule {self.derivative.rule.describe()}"):
            return system(t, y)

    def measure(self, function: Observable, t: Any, y: Variables) -> Any:  # type: ignore[override]
        """What the observable measures on the device. Its `finish` makes the value of that."""
        system = self._at(t, t * (1 - 1e-15)).derivative
        return function.measure(sample_without_events(system.space, system.rule, system.cells(y)))


def _in_64_bits(model: Model) -> Cell:
    leaves: dict[str, Any] = {}
    for key, default in cells.by_name(model.blank).items():
        leaf = CellLeaf.of(key)
        if leaf.word or default.dtype.kind == "f":
            declared = np.array(Field.of(model.rule.fields[leaf.field]).default, np.float64)
            own = declared if leaf.component is None else declared[leaf.component]
            leaves[leaf._replace(word=None).key] = np.array(own)
        else:
            leaves[key] = default
    return Cell(leaves)
