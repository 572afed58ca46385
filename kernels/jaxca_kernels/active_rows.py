"""Many steps of a deterministic update, which leave alone the rows where nothing can change."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_PAGE = 16
# While more than this share of the rows is active, it is quicker to update them all.
_BUSY = 1 / 8
# Looking for changes costs a part of a step, so a busy grid is looked at only this often.
_STEPS_UNWATCHED = 31


def repeat(
    update: Callable[[Array], Array],
    update_rows: Callable[[Array, Array], Array],
    near: Callable[[Array], Array],
    grid: Array,
    steps: Array,
) -> Array:
    """`update(grid)`, `steps` times.

    `update_rows(grid, rows)` gives some rows of that, and `near(marked)` the rows that read a
    marked one. A row none of whose inputs changed in the last step cannot change in this one.
    """
    total = len(grid)
    capacity = _PAGE * int(np.ceil(total * _BUSY / _PAGE))

    def differ(first: Array, second: Array) -> Array:
        return jnp.any((first != second).reshape(len(first), -1), axis=1)

    def some_rows(carry: tuple) -> tuple:
        left, grid, active, staged = carry
        rows = jnp.nonzero(active, size=capacity, fill_value=total)[0].astype(jnp.int32)
        rows, pages = (
            rows.reshape(-1, _PAGE),
            (jnp.sum(active, dtype=jnp.int32) + _PAGE - 1) // _PAGE,
        )

        def stage(page: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            real = jnp.minimum(rows[page], total - 1)
            new = update_rows(grid, real)
            return carry[0].at[page].set(new), carry[1].at[rows[page]].set(
                differ(new, grid[real]), mode="drop"
            )

        # All pages are worked out before any is written, since each must see the old rows.
        staged, changed = lax.fori_loop(0, pages, stage, (staged, jnp.zeros_like(active)))
        grid = lax.fori_loop(
            0, pages, lambda page, grid: grid.at[rows[page]].set(staged[page], mode="drop"), grid
        )
        return jnp.where(pages > 0, left - 1, 0), grid, near(changed), staged

    def all_rows_then_some(carry: tuple) -> tuple:
        left, grid, unwatched, staged = carry
        grid = lax.fori_loop(
            0, jnp.minimum(unwatched, left - 1), lambda _, grid: update(grid), grid
        )
        new = update(grid)
        left, grid, _, staged = lax.while_loop(
            lambda carry: (carry[0] > 0) & (jnp.sum(carry[2]) <= capacity),
            some_rows,
            (jnp.maximum(left - unwatched - 1, 0), new, near(differ(new, grid)), staged),
        )
        return left, grid, jnp.int32(_STEPS_UNWATCHED), staged

    staged = jnp.zeros((capacity // _PAGE, _PAGE, *grid.shape[1:]), grid.dtype)
    start = steps, grid, jnp.int32(0), staged
    return lax.while_loop(lambda carry: carry[0] > 0, all_rows_then_some, start)[1]
