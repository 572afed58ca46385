"""Local rules: a site's next state from a view of its neighbours."""

from jaxca.rules.base import DeterministicRule, Rule, StochasticRule
from jaxca.rules.custom import local_rule
from jaxca.rules.elementary import Elementary
from jaxca.rules.glauber import Glauber
from jaxca.rules.life import Life
from jaxca.rules.nowak_may import NowakMay
from jaxca.rules.opinion import Majority, Threshold, Voter

__all__ = [
    "DeterministicRule",
    "Elementary",
    "Glauber",
    "Life",
    "Majority",
    "NowakMay",
    "Rule",
    "StochasticRule",
    "Threshold",
    "Voter",
    "local_rule",
]
