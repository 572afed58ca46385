"""Rules that give the derivatives of a cell's real fields, and so couple differential equations."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells
from jaxca.cells import Cell
from jaxca.errors import InputError, NotSupportedError, unknown
from jaxca.rules.base import DeterministicRule, takes_rng
from jaxca.rules.fields import Field
from jaxca.spaces import Neighbors
from jaxca.spaces.labels import replaced


class DerivativeRule(DeterministicRule):
    """A rule whose `derivatives` say how fast each real field changes.

    Under a method, such as "rk4:0.01", all the sites are one system of differential equations.
    Under a schedule, such as "fixed-sweep:step=0.01", an update is one Euler step of one site.
    `default_step` is the step of a schedule that names none.
    """

    #: The length of the step that `update` takes. A run sets it, from its schedule.
    euler_step: ArrayLike | None = eqx.field(init=False, repr=False, default=None)

    if TYPE_CHECKING:

        @property
        def default_step(self) -> float | None: ...
    else:
        states = 1
        default_step = None

    def __check_init__(self) -> None:
        if not self.real_fields:
            raise InputError(
                "A rule that gives derivatives needs a real field, as in fields={'x': 0.0}."
            )
        if takes_rng(self.source):
            raise NotSupportedError(
                "A rule that gives derivatives cannot take rng: noise does not scale with the "
                "step as a derivative does. Write the noisy update as an ordinary rule."
            )

    @abstractmethod
    def derivatives(self, cell: Any, neighbors: Neighbors) -> Mapping[str, ArrayLike]:
        """The derivative in time of some real fields, by name. All else stays as it is."""

    @property
    def source(self) -> Callable[..., Any]:
        return self.derivatives

    @property
    def real_fields(self) -> tuple[str, ...]:
        defaults = {name: Field.of(field).default for name, field in self.fields.items()}
        return tuple(
            name for name, value in defaults.items() if np.asarray(value).dtype.kind == "f"
        )

    @property
    def headline(self) -> str:  # type: ignore[override]
        return f"mean_{self.real_fields[0]}"

    def checked_counters(self) -> tuple[str, ...]:
        # A delayed step that overwrote the one before it would lose that much of the site's time.
        return self.real_fields

    def checked_derivatives(self, cell: Any, neighbors: Neighbors) -> dict[str, Array]:
        """Each in the shape of its field."""
        given = self.derivatives(cell, neighbors)
        if not isinstance(given, Mapping) or not given:
            raise InputError(
                f"The rule {self.describe()} must return the derivative of each field by name, as "
                f"in {{{self.real_fields[0]!r}: ...}}, not {type(given).__name__}."
            )
        found = {}
        for name, derivative in given.items():
            if name not in self.real_fields:
                raise unknown(f"real field of {self.describe()}", name, self.real_fields)
            derivative, shape = jnp.asarray(derivative), np.shape(cells.field(cell, name))
            if derivative.shape not in ((), shape) or jnp.iscomplexobj(derivative):
                raise InputError(
                    f"The derivative of {name} must be real and have the shape {shape} of its "
                    f"field, but is {derivative.dtype} of shape {derivative.shape}."
                )
            found[name] = jnp.broadcast_to(derivative, shape)
        return found

    def with_euler_step(self, step: float) -> Self:
        return replaced(self, euler_step=np.array(step, float))

    def update(self, cell: Any, neighbors: Neighbors) -> Cell:
        if self.euler_step is None:
            raise NotSupportedError(
                f"{self.describe()} gives derivatives, so an update has no outcome until a "
                "schedule gives the length of its step."
            )
        derivatives = self.checked_derivatives(cell, neighbors).items()
        return cell.replace(
            **{name: cells.field(cell, name) + self.euler_step * rate for name, rate in derivatives}
        )


def laplacian(cell: Cell, neighbors: Neighbors, field: str) -> Array:
    """The sum of the neighbours' differences from the site in a field, each times its weight."""
    if not isinstance(field, str):
        raise InputError("laplacian takes a field's name, as in laplacian(cell, neighbors, 'u').")
    own = cells.field(cell, field)
    # Differences are added, and not values, so that a uniform field stays exactly as it is.
    return sum_over(neighbors, lambda other: cells.field(other, field) - own, own)


def sum_over(neighbors: Neighbors, term_of: Callable[[Cell], Array], like: Array) -> Array:
    """The sum of a term for each neighbour, times the weight of any edge that has one."""

    def add(total: Array, other: Cell, view: Neighbors) -> Array:
        return total + (view.weight * term_of(other) if neighbors.weighted else term_of(other))

    return neighbors.fold(add, jnp.zeros_like(like))
