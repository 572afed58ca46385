"""The transitions of a model's stages, as one."""

import dataclasses
from collections.abc import Sequence

import equinox as eqx

from jaxca._support.user_code import Fingerprint
from jaxca.rules.stages import Stages
from jaxca.transitions.probing import RuleInfo
from jaxca.transitions.transition import Transition

_IF_ANY_STAGE = ("stochastic", "moves", "moves_anywhere", "exchanges", "pairs", "has_vacancies")


class StagedTransition(Transition):
    """It tells observables and results about the whole model. It decides no events."""

    stages: tuple[Transition, ...]

    def __init__(self, rule: Stages, stages: Sequence[Transition]) -> None:
        self.stages = tuple(stages)
        infos = [stage.rule_info for stage in stages]
        rated = next((stage for stage in stages if stage.bound is not None), stages[0])
        own = {
            "rule": eqx.tree_at(lambda whole: whole.rules, rule, tuple(s.rule for s in stages)),
            "rule_info": _joined(infos),
            # The message for a rate above its bound names these.
            "bound": rated.bound,
            "thinned_from": rated.thinned_from,
            "attribute_fingerprints": sum((s.attribute_fingerprints for s in stages), ()),
            "thresholds": None,
            "scorer": None,
        }
        for field in dataclasses.fields(Transition):
            setattr(self, field.name, own.get(field.name, getattr(stages[0], field.name)))

    @property
    def parts(self) -> tuple[Transition, ...]:
        return self.stages

    @property
    def uses_noise(self) -> bool:
        return any(stage.uses_noise for stage in self.stages)

    @property
    def needs_ticks(self) -> bool:
        return False

    def check_changes_are_known(self, what: str, instead: str) -> None:
        for stage in self.stages:
            stage.check_changes_are_known(what, instead)


def _joined(infos: Sequence[RuleInfo]) -> RuleInfo:
    return infos[0]._replace(
        fingerprint=Fingerprint("".join(info.fingerprint for info in infos)),
        footprint=None,
        queries=None,
        wide_counts=None,
        ignores_weights=all(info.ignores_weights for info in infos),
        **{name: any(getattr(info, name) for info in infos) for name in _IF_ANY_STAGE},
    )
