"""How a rule depends on its parameters: smoothly, by jumps, or through its real fields."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxca import cells, parameters
from jaxca._support import doubles, thresholds, user_code
from jaxca.errors import NotSupportedError
from jaxca.gradients.parameters import Parameter, Setup
from jaxca.moves import Move
from jaxca.rules import Rule
from jaxca.spaces import Neighbors, Space
from jaxca.transitions import answering, euler
from jaxca.transitions.drawing import BLANK_KEY

# A rule's probabilities or rates, and the fields of each cell that it can give.
_Answer = tuple[list[object], list[dict[str, jax.Array]]]


def moved_fields(setup: Setup, params: Sequence[Parameter]) -> set[str]:
    """The real fields whose values depend on these parameters. Refuses what has no gradient."""
    model, rule = setup.model, setup.model.rule
    if params and cells.has_doubles(model.blank):
        doubles.refuse_gradient()
    for parameter in params:
        owners = [
            s
            for s in parameters.find(rule, parameters.Series)
            if s.values is setup.value(parameter)
        ]
        if parameter.kind == "other" or owners:
            raise NotSupportedError(
                f"{parameter.name} has no gradient. There are gradients for a rule's numbers and "
                "per-site values, a Bernoulli start, and a schedule's alpha, weights or rates."
            )
    if rule.stage_names:
        _check_stages(setup, params)
        return set()
    own = [parameter for parameter in params if parameter.kind in ("rule", "per-site")]
    blank = cells.as_type(model.blank, np.int32)
    fields = {name: frozenset[str]() for name in cells.column_names(blank)}
    fields |= {
        parameter.path: frozenset([parameter.name])
        for parameter in params
        if parameter.kind == "field"
    }

    def answer(values: list[jax.Array], cell: cells.Cells) -> _Answer:
        changed = euler.stepped(*setup.with_values(dict(zip(own, values, strict=True)))).rule
        local = parameters.substitute(changed, parameters.Varying, lambda p: p.values.ravel()[0])
        with user_code.explained(f"The rule {rule.describe()}"), user_code.present_code():
            return _spelt_out(local, cell, _Alike(cell, model.space))

    values, before = [jnp.asarray(setup.value(parameter), jnp.float32) for parameter in own], None
    while fields != before:
        before, labels = dict(fields), [frozenset([parameter.name]) for parameter in own]
        (weights, outcomes), jumps = thresholds.follow(
            answer, (values, blank), (labels, list(fields.values()))
        )
        for outcome in outcomes:
            fields |= {name: fields[name] | reached for name, reached in outcome.items()}
    smooth = frozenset[str]().union(*weights, *fields.values())
    has_reals = rule.uses_rng or any(
        leaf.dtype.kind == "f" for leaf in jax.tree.leaves(model.blank)
    )
    for parameter in params:
        if parameter not in own and parameter.kind != "field":
            continue
        # Among finitely many states, jumps lie at single values. Among real ones, or with random
        # draws, they are all over.
        if parameter.name not in smooth or (has_reals and parameter.name in jumps):
            raise _too_hard(parameter.name, rule, parameter.name in smooth, parameter.name in jumps)
    return {name for name, reached in fields.items() if reached}


def _check_stages(setup: Setup, params: Sequence[Parameter]) -> None:
    """Through stages there is only the score, which does not follow real fields."""
    paths = {parameter.path for parameter in params if parameter.kind in ("rule", "per-site")}
    refused = [parameter.name for parameter in params if parameter.kind in ("field", "schedule")]
    for number, model in enumerate(setup.model.stages):
        stage = Setup(model, setup.schedule)
        own = [p for p in stage.params().values() if f".rules[{number}]{p.path}" in paths]
        if own and moved_fields(stage, own):
            refused += [parameter.name for parameter in own]
    if refused:
        raise NotSupportedError(
            f"A model with stages has gradients in its probabilities, its rates and its start, but "
            f"{refused[0]} acts through a real field or belongs to the schedule."
        )


def _too_hard(name: str, rule: Rule, smooth: bool, jumps: bool) -> NotSupportedError:
    if not jumps:
        return NotSupportedError(
            f"The rule {rule.describe()} does not use {name} in any smooth way."
        )
    return NotSupportedError(
        f"{name} acts {'also' if smooth else 'only'} through a hard threshold in "
        f"{rule.describe()}, so its gradient would be {'wrong' if smooth else 'zero'}. Use "
        f"{rule.smooth_alternative}."
    )


def _spelt_out(rule: Rule, cell: cells.Cells, view: Neighbors) -> _Answer:
    """The rule's probabilities or rates, and the cells that it can give."""
    found = answering.ask(rule, cell, view, BLANK_KEY)
    weights: list[object] = []
    outcomes = []
    for part in jax.tree.leaves(found, lambda x: isinstance(x, Move | cells.Cell)):
        if isinstance(part, Move):
            weights.append(part.chance(cell, view) if callable(part.chance) else part.chance)
            if part.function is not None:
                ends = part.function(cell, cell)
                outcomes += [cells.columns(end) for end in ends if isinstance(end, cells.Cell)]
            part = part.becoming
        if isinstance(part, cells.Cell):
            outcomes.append(cells.columns(part))
        elif part is not None:
            weights.append(part)
    return weights, outcomes


class _Alike(Neighbors):
    """A view in which every site is the same, and which needs no loop."""

    def __init__(self, cell: cells.Cells, space: Space) -> None:
        self._cell = cell
        self._space = space
        self.weighted = space.weighted

    def fold(self, visit: Callable[..., cells.Tree], initial: cells.Tree) -> cells.Tree:
        return visit(visit(initial, self._cell, self), self._cell, self)

    def at(self, *offset: int) -> cells.Cells:
        return self._cell

    def has(self, *offset: int) -> jax.Array:
        return jnp.asarray(True)

    @property
    def weight(self) -> jax.Array:
        return jnp.float32(1) if self.weighted else super().weight

    @property
    def offsets(self) -> tuple[tuple[int, ...], ...]:
        return getattr(self._space, "offsets", ())

    @property
    def offset(self) -> tuple[int, ...]:
        return self.offsets[0]
