"""The events of a run, as the engines log them and as an accumulator reads them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells
from jaxca.cells import Cells
from jaxca.errors import InputError
from jaxca.spaces import Space
from jaxca.transitions.scoring import Scorer, ScoreTerm
from jaxca.transitions.writing import Rows
from jaxca_kernels import instants
from jaxca_kernels.wide import Wide


class Picks(NamedTuple):
    """Of a sweep in which each site is picked to act with one probability."""

    probability: Array
    picked: Array
    #: The sites that would have changed if they had been picked, whether or not they were.
    would_change: Array


class EventLog(NamedTuple):
    """Some events of one step, along (run, row). What no accumulator needs may be None."""

    before: Cells
    after: Cells
    acted: Array
    ticks: Wide | None = None
    #: If None, the log is a whole sweep, and row i belongs to site i. Otherwise it is in order.
    site: Array | None = None
    moved: Array | None = None
    partner: Array | None = None
    score_term: ScoreTerm | None = None
    picks: Picks | None = None
    exchanged: Array | None = None

    @classmethod
    def of(cls, rows: Rows) -> "EventLog":
        return cls(
            before=rows.before,
            after=rows.after,
            acted=rows.acted,
            ticks=rows.ticks,
            site=rows.site,
            moved=rows.moved,
            partner=rows.partner,
            score_term=rows.score_term,
            exchanged=rows.exchanged,
        )


class Moment(NamedTuple):
    """The step in which some events fall."""

    #: How many whole steps came before it.
    step: Array
    #: The ticks in a step, as two words.
    length: Array
    #: The time units in a step. None if no accumulator needs times.
    period: ArrayLike | None


class Events:
    """Some events of one run. Each array has one entry for each row, as in `jaxca.trace`.

    A site may have several rows. Some rows are only padding: in those nothing acted, changed or
    moved. The rows are not in order of time unless they come from `in_order`.
    """

    def __init__(
        self,
        log: EventLog,
        space: Space,
        scorer: Scorer | None,
        moment: Moment,
        *,
        with_times: bool,
        with_opportunities: bool,
    ) -> None:
        self.log = log
        #: The model's space.
        self.space = space
        self.scorer = scorer
        self.moment = moment
        self._with_times = with_times
        self._with_opportunities = with_opportunities

    @property
    def site(self) -> Array:
        """The number of the site, counted row by row."""
        if self.log.site is None:
            return jnp.arange(self.space.size, dtype=jnp.int32)
        return self.log.site

    @property
    def before(self) -> Cells:
        """The site's state before the event, as int32. If the rule has fields, it is a Cell."""
        return cells.as_type(self.log.before, jnp.int32)

    @property
    def after(self) -> Cells:
        """The same after the event."""
        return cells.as_type(self.log.after, jnp.int32)

    @property
    def changed(self) -> Array:
        """Whether the state or a field changed."""
        return cells.differ(self.log.before, self.log.after)

    @property
    def acted(self) -> Array:
        """Whether the site had an opportunity, used or not. This takes `needs_opportunities`."""
        if not self._with_opportunities:
            raise _undeclared("events.acted", "needs_opportunities")
        return self.log.acted

    @property
    def moved(self) -> Array:
        """Whether the site's agent moved away on its own account."""
        return jnp.zeros_like(self.log.acted) if self.log.moved is None else self.log.moved

    @property
    def exchanged(self) -> Array:
        """Whether the row is one of the two ends of a move."""
        return jnp.zeros_like(self.log.acted) if self.log.exchanged is None else self.log.exchanged

    @property
    def partner(self) -> Array:
        """The other site of a move or of a pair event, or -1."""
        return jnp.full_like(self.site, -1) if self.log.partner is None else self.log.partner

    @property
    def time(self) -> Array:
        """The time of the event, as float32. This takes `needs_times`."""
        steps = self.moment.step.astype(jnp.float32) + self.share_of_step
        assert self.moment.period is not None
        return steps * self.moment.period

    @property
    def share_of_step(self) -> Array:
        """How far into its step the event falls, from 0 to 1. This takes `needs_times`."""
        return instants.share_of_step(self._ticks("events.time"), self.moment.length)

    def add_by_site(self, totals: Array, amounts: ArrayLike) -> Array:
        """A flat array of totals, after each row's amount has been added at its site."""
        if totals.shape != (self.space.size,):
            raise InputError(
                f"add_by_site takes one total for each of the {self.space.size} sites, in a flat "
                f"array, and not an array of shape {totals.shape}."
            )
        amounts = jnp.asarray(amounts)
        if amounts.dtype.kind == "f" and totals.dtype.kind != "f":
            raise InputError(
                "add_by_site cannot add real numbers to whole ones. Start with floats."
            )
        amounts = amounts.astype(totals.dtype)
        if self.log.site is None:
            return totals + amounts
        return totals.at[self.log.site].add(amounts)

    def in_order(self) -> "Events":
        """The same events in order of time. This takes `needs_times`, and may cost a sort."""
        ticks = self._ticks("events.in_order()")
        if self.log.site is not None:
            return self
        order = jnp.argsort(ticks[0], stable=True).astype(jnp.int32)
        by_site = EventLog(self.log.before, self.log.after, self.log.acted, ticks, self.site)
        return Events(
            jax.tree.map(lambda column: column[order], by_site),
            self.space,
            self.scorer,
            self.moment,
            with_times=True,
            with_opportunities=self._with_opportunities,
        )

    def _ticks(self, used: str) -> Wide:
        if not self._with_times:
            raise _undeclared(used, "needs_times")
        assert self.log.ticks is not None
        return self.log.ticks


def _undeclared(used: str, flag: str) -> InputError:
    return InputError(
        f"An observable that uses {used} must say so. Set {flag} = True in its class."
    )
