"""What can be said of the rule alone, from the configurations around one site or two."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from jaxca import cells
from jaxca.auditing.findings import DRAWS, Basis, Finding, counted, not_examined
from jaxca.auditing.patches import AuditPatches, Branches, Values
from jaxca.simulation.replay import pick

# Probabilities are float32, so smaller differences may be rounding.
_ROUNDING = 1e-5
_LAST_DIGITS = 16 * np.finfo(np.float32).eps


class _Survey:
    """Goes through the patches around some sites or pairs, and keeps count of what it covered."""

    def __init__(self, patches: AuditPatches, places: list[tuple[int, ...]], noun: str) -> None:
        self._patches, self._noun, self._cases = patches, noun, 0
        self._places = patches.affordable(places)
        self._every_place, self._listed = len(self._places) == len(places), True

    def __iter__(self) -> Iterator[tuple[tuple[int, ...], np.ndarray, Values]]:
        for place in self._places:
            patch = self._patches.around(*place)
            values = self._patches.values(patch)
            self._cases += len(cells.state_of(values))
            self._listed &= self._patches.lists(len(patch))
            yield place, patch, values

    def conclude(self, topic: str, outcome: str, statement: str, witness: str = "") -> Finding:
        patches = self._patches
        far = patches.lister.rule_info.moves_anywhere and not patches.lists(patches.space.size)
        complete = self._every_place and self._listed and not patches.lister.driven and not far
        source = "met in a run" if patches.from_runs else "drawn at random"
        cases = f"{self._cases:,} configurations"
        places = f"a sample of {counted(len(self._places), self._noun)}"
        scope = (
            f"{f'all {cases}' if self._listed else f'{cases} {source}'} around "
            f"{f'every kind of {self._noun}' if self._every_place else places}"
        )
        if patches.lister.driven:
            scope += ", at time 0"
        if far:
            scope += ", with no vacancy elsewhere"
        basis: Basis = "proved" if complete or witness else "observed"
        return Finding(topic, outcome, statement, basis, scope, witness)


def validity(patches: AuditPatches) -> Finding:
    """Whether the rule has a possible answer everywhere, including where no run happened to go."""
    if patches.rule.uses_rng:
        return not_examined("validity", DRAWS)
    survey = _sites(patches)
    found = _first_fault(patches, survey)
    if found is None:
        return survey.conclude("validity", "valid", "The rule always gives a possible outcome.")
    fault, witness = found
    return survey.conclude("validity", "faulty", patches.lister.explain(fault), witness)


def witness_of(fault: int, patches: AuditPatches) -> str | None:
    """The smallest case in which the rule has this fault, if it is the first to be found."""
    if patches.rule.uses_rng:
        return None
    found = _first_fault(patches, _sites(patches))
    return found[1] if found is not None and found[0] == fault else None


def _first_fault(patches: AuditPatches, survey: _Survey) -> tuple[int, str] | None:
    """The code of a fault, and the smallest case that shows it."""
    for (site,), patch, values in survey:

        def faulty(values: Values) -> np.ndarray:
            return patches.outcomes(site, patch, values).fault != 0  # noqa: B023

        if (wrong := faulty(values)).any():
            witness = patches.smallest(values, wrong, faulty)
            fault = int(patches.outcomes(site, patch, witness).fault[0])
            case = patches.text(patch, pick(witness, 0))
            return fault, f"Site {patches.space.site_name(site)} in {case}."
    return None


def commutation(patches: AuditPatches) -> Finding:
    """Whether updating i and then j has the same distribution of outcomes as j and then i."""
    if patches.rule.uses_rng:
        return not_examined("commutation", DRAWS)
    pairs = _interacting(patches)
    if not pairs:
        scope = "the links of the space"
        return Finding("commutation", "commute", "No site can affect another.", "proved", scope)
    survey = _Survey(patches, pairs, "pair")
    shares, witnesses = [], []
    for pair, patch, values in survey:
        test = partial(_depends_on_order, patches, pair, patch)
        depends = test(values)
        shares.append(1 - depends.mean())
        if depends.any():
            witness = patches.smallest(values, depends, test)
            size = np.count_nonzero(cells.state_of(witness))
            witnesses.append((size, pair, patch, witness))
    low, high = min(shares), max(shares)
    if not witnesses:
        found = survey.conclude("commutation", "commute", "The order of two updates never matters.")
    else:
        _, pair, patch, witness = min(witnesses, key=lambda found: found[0])
        share = f"{low:.1%}" if f"{low:.1%}" == f"{high:.1%}" else f"{low:.1%} to {high:.1%}"
        found = survey.conclude(
            "commutation",
            "do not commute",
            f"The updates of two sites that can affect each other commute on {share} of the "
            "configurations around them.",
            _both_orders(patches, pair, patch, witness),
        )
    found.figures.update(share_low=float(low), share_high=float(high))
    return found


def closure(patches: AuditPatches) -> Finding:
    """Whether the rule is monotone and moves states one way, so that fair schedules end alike."""
    rule_info = patches.lister.rule_info
    if rule_info.stochastic or rule_info.moves or patches.from_runs:
        return not_examined(
            "closure", "The test is for a deterministic rule that changes only its own state."
        )
    survey, top = _sites(patches), patches.rule.states - 1
    witnesses: dict[str, str] = {}
    for (site,), patch, values in survey:
        name, here = patches.space.site_name(site), np.searchsorted(patch, site)

        def next_state(values: np.ndarray) -> np.ndarray:
            return patches.outcomes(site, patch, values).cell[:, 0]  # noqa: B023

        tests = {
            ("rises", 0): lambda values: next_state(values) > values[:, here],  # noqa: B023
            ("falls", 0): lambda values: next_state(values) < values[:, here],  # noqa: B023
        }
        for place, step in enumerate(np.eye(len(patch), dtype=np.int32)):
            tests["inverts", place] = lambda values, step=step: (  # type: ignore[misc]
                next_state(np.minimum(values + step, top)) < next_state(values)
            )
        for (kind, place), test in tests.items():
            if kind not in witnesses and (shows := test(values)).any():
                shown = patches.text(patch, pick(patches.smallest(values, shows, test), 0))
                other = patches.space.site_name(patch[place])
                witnesses[kind] = (
                    f"In {shown}, raising site {other} lowers the next state of site {name}."
                    if kind == "inverts"
                    else f"Site {name} {kind} in {shown}."
                )
    faults = {
        "can both raise and lower a state": [witnesses.get("rises"), witnesses.get("falls")],
        "is not monotone": [witnesses.get("inverts")],
    }
    faults = {word: shown for word, shown in faults.items() if all(shown)}
    if not faults:
        return survey.conclude(
            "closure",
            "one closure",
            "The rule is monotone and changes states in one direction only, so from any start "
            "every fair schedule reaches the same final state.",
        )
    return survey.conclude(
        "closure",
        "no guarantee",
        f"The rule {' and '.join(faults)}, so fair schedules need not end alike.",
        " ".join(str(text) for shown in faults.values() for text in shown),
    )


def _sites(patches: AuditPatches) -> _Survey:
    return _Survey(patches, [(s,) for s in patches.representatives(patches.rule.reach)], "site")


def _interacting(patches: AuditPatches) -> list[tuple[int, ...]]:
    """Pairs in which one site can write what the other reads."""
    if patches.all_alike:
        return [(0, 1)]
    space, reach, moves = patches.space, patches.rule.reach, patches.lister.rule_info.moves
    sites = patches.representatives(2 * reach + moves)
    others = space.around(sites, reach + moves, either_way=moves)
    if patches.lister.rule_info.moves_anywhere and patches.lists(space.size):
        others = np.tile(np.arange(space.size), (len(sites), 1))
    pairs = np.sort(np.stack(np.broadcast_arrays(sites[:, None], others), -1).reshape(-1, 2))
    return list(map(tuple, np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0).tolist()))


def _gaps(patches: AuditPatches, pair: tuple[int, ...], patch: np.ndarray, values: Values) -> tuple:
    """The branches of both orders, and how likely each one's end is under either order."""
    orders = [patches.after(order, patch, values) for order in (pair, pair[::-1])]
    both: Branches = jax.tree.map(lambda *parts: np.concatenate(parts), *orders)
    leaves = [
        _labels(leaf, both.source) if leaf.dtype.kind == "f" else leaf
        for leaf in jax.tree.leaves(both.values)
    ]
    rows = np.ascontiguousarray(np.column_stack([both.source, *leaves]), np.int32)
    ends = np.unique(rows.view(f"V{rows.strides[0]}").ravel(), return_inverse=True)[1]
    first = np.arange(len(ends)) < len(orders[0].source)
    return both, *(np.bincount(ends, both.chance * side)[ends] for side in (first, ~first))


def _labels(reals: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Whole numbers that are equal where the branches of one source differ only by rounding."""
    scale, labels = np.zeros(source.max(initial=0) + 1), np.zeros(reals.shape, np.int32)
    np.maximum.at(scale, source, np.abs(reals).max(1))
    for column, label in zip(reals.T.astype(float), labels.T, strict=True):
        order = np.lexsort((column, source))
        label[order[1:]] = np.cumsum(
            np.diff(column[order]) > _LAST_DIGITS * scale[source[order[1:]]]
        )
    return labels


def _depends_on_order(
    patches: AuditPatches, pair: tuple[int, ...], patch: np.ndarray, values: Values
) -> np.ndarray:
    both, forwards, backwards = _gaps(patches, pair, patch, values)
    differs = both.source[np.abs(forwards - backwards) > _ROUNDING]
    return np.bincount(differs, minlength=len(cells.state_of(values))) > 0


def _both_orders(
    patches: AuditPatches, pair: tuple[int, ...], patch: np.ndarray, witness: Values
) -> str:
    both, forwards, backwards = _gaps(patches, pair, patch, witness)
    first, second = (patches.space.site_name(site) for site in pair)
    start = f"From {patches.text(patch, pick(witness, 0))}, updating {first} and then {second}"
    favoured, other = np.argmax(forwards - backwards), np.argmin(forwards - backwards)
    end, other_end = (
        patches.text(patch, pick(both.values, row), pick(witness, 0)) for row in (favoured, other)
    )
    if forwards[favoured] == backwards[other] == 1:
        return f"{start} gives {end}, and the other order gives {other_end}."
    return (
        f"{start} gives {end} with probability {forwards[favoured]:.4g}, and the other order does "
        f"with {backwards[favoured]:.4g}."
    )
