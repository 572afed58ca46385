"""Where a schedule depends on the agents: their attributes, and conflicts between their moves."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks, user_code
from jaxca.cells import Cells, CellsLike
from jaxca.errors import InputError, choice
from jaxca.parameters import ParameterLike, keeping_labels
from jaxca.spaces import Space
from jaxca_kernels import matching, wide
from jaxca_kernels.wide import Wide

POLICIES = ("random", "priority", "all-lose")

#: "state", the name of a field, or a function of the cell.
AttributeLike = str | Callable[[Cells], ArrayLike]
#: An attribute of the agents, or one number for each site.
Priority = AttributeLike | ParameterLike | None


class Attribute(eqx.Module):
    """A number read from a cell: "state", a field, or `function(cell)`."""

    source: AttributeLike = eqx.field(static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.source, str) and not callable(self.source):
            raise InputError(
                f"An attribute is a field's name or a function of the cell, not {self.source!r}."
            )

    def of(self, cell: Cells) -> Array:
        return self.evaluated(cell).result

    def evaluated(self, cell: Cells, states: int = checks.INT32_MAX) -> user_code.Checked:
        """The number, and any fault in the arithmetic of the user's function."""
        cell, source = cells.as_type(cell, jnp.int32), self.source
        if isinstance(source, str):
            if components := cells.components(cell, source):
                raise InputError(
                    f"An attribute is one number for each cell, but {source} is a vector. Name one "
                    f"of its components, such as {components[0]}."
                )
            return user_code.Checked(jnp.asarray(cells.field(cell, source)), None)

        def function() -> Array:
            state = user_code.in_range(cells.state_of(cell), 0, states - 1)
            return jnp.asarray(source(cells.with_state(cell, state)))

        found = user_code.call(f"The attribute {self.describe()}", function)
        # A constant comes back as a Python number.
        number = jnp.asarray(found.result)
        if number.shape != ():
            raise InputError(f"The attribute {self.describe()} must be one number for each cell.")
        return found._replace(result=number)

    def may_fault(self, like: CellsLike, states: int) -> bool:
        return jax.eval_shape(lambda cell: self.evaluated(cell, states), like).fault is not None

    def ranks(self, many: Cells, highest_first: bool = True) -> Array:
        words = wide.sortable(jax.vmap(lambda cell: self.of(cell))(many))
        return ~words if highest_first else words

    def fingerprint(self, like: CellsLike) -> user_code.Fingerprint:
        return user_code.fingerprint(
            f"The attribute {self.describe()}", self.of, like, source=self.source
        )

    def describe(self) -> str:
        return self.source if isinstance(self.source, str) else user_code.name_of(self.source)


class Conflicts(eqx.Module):
    """What happens when simultaneous moves share a site.

    `priority` is an attribute of the agents or one number a site, and the highest wins.
    """

    policy: str = eqx.field(static=True)
    #: Numbers by label are a PerSite, until `Schedule.on` puts them in the order of the sites.
    priority: Attribute | np.ndarray | None

    def __init__(self, policy: str = "random", priority: Priority = None) -> None:
        self.policy = choice("conflict policy", policy, POLICIES)
        if priority is not None and self.policy != "priority":
            raise InputError(f"A priority needs conflicts='priority', not {self.policy!r}.")
        if isinstance(priority, str) or callable(priority):
            self.priority = Attribute(priority)
        elif priority is None:
            self.priority = None
        else:
            self.priority = keeping_labels(checks.numbers, "A priority", priority)  # type: ignore[assignment]

    def on(self, space: Space) -> "Conflicts":
        """With any priorities of sites checked, and turned into flat ranks."""
        if self.priority is None or isinstance(self.priority, Attribute):
            return self
        ranks = np.unique(-space.per_site("The priority", self.priority), return_inverse=True)[1]
        return eqx.tree_at(lambda conflicts: conflicts.priority, self, ranks.astype(np.uint32))

    def winners(
        self,
        ends: Array,
        wanted: Array,
        movers: Cells,
        tie_breaks: Array,
        sites: int,
        mirrors: Callable[[Array], Array | bool],
    ) -> Array:
        """Which of the wanted moves happen, given the movers' cells and a random word for each."""
        if self.policy == "all-lose":
            return matching.uncontested(ends, wanted, sites, mirrors)
        return matching.by_rank(ends, wanted, self.ranks(ends[0], movers, tie_breaks), sites)

    def ranks(self, sites: Array, movers: Cells, tie_breaks: Array) -> Wide:
        """Moves from these sites are granted in this order, unless the policy is "all-lose"."""
        ranks: Wide = (tie_breaks,) if self.policy == "random" else ()
        if isinstance(self.priority, Attribute):
            ranks = (self.priority.ranks(movers),)
        elif self.priority is not None:
            ranks = (jnp.asarray(self.priority)[sites],)
        return *ranks, sites.astype(jnp.uint32)

    def rank_of(self, site: Array, mover: Cells, tie_break: Array) -> Wide:
        """`ranks` for one move."""
        lanes = jax.tree.map(lambda leaf: leaf[None], (site, mover, tie_break))
        return tuple(word[0] for word in self.ranks(*lanes))

    def describe(self) -> str:
        if self.policy == "all-lose":
            return "Simultaneous moves that share a site all fail."
        order = "a random order" if self.policy == "random" else "the order of their sites"
        if self.priority is not None:
            priority = self.priority
            by = priority.describe() if isinstance(priority, Attribute) else checks.show(priority)
            order = f"order of {by}, highest first and ties by site"
        return f"Simultaneous moves are granted in {order}, each unless one of its sites is taken."
