"""Local rules: a site's next state from a view of its neighbours."""

from jaxca.rules.base import DeterministicRule, RateRule, Rule, StochasticRule
from jaxca.rules.competition import Competition
from jaxca.rules.contact import Contact
from jaxca.rules.custom import local_rule
from jaxca.rules.domany_kinzel import DomanyKinzel
from jaxca.rules.elementary import Elementary
from jaxca.rules.exclusion import Exclusion
from jaxca.rules.fermi import Fermi
from jaxca.rules.forest_fire import ForestFire
from jaxca.rules.generations import Generations
from jaxca.rules.glauber import Glauber
from jaxca.rules.isotropic import Isotropic
from jaxca.rules.kawasaki import Kawasaki
from jaxca.rules.life import Life
from jaxca.rules.majority import Majority
from jaxca.rules.noisy_life import NoisyLife
from jaxca.rules.notation import parse
from jaxca.rules.nowak_may import NowakMay
from jaxca.rules.queue import Queue
from jaxca.rules.sandpile import Sandpile
from jaxca.rules.schelling import Schelling
from jaxca.rules.sir import SIR
from jaxca.rules.threshold import Threshold
from jaxca.rules.voter import Voter

__all__ = [
    "SIR",
    "Competition",
    "Contact",
    "DeterministicRule",
    "DomanyKinzel",
    "Elementary",
    "Exclusion",
    "Fermi",
    "ForestFire",
    "Generations",
    "Glauber",
    "Isotropic",
    "Kawasaki",
    "Life",
    "Majority",
    "NoisyLife",
    "NowakMay",
    "Queue",
    "RateRule",
    "Rule",
    "Sandpile",
    "Schelling",
    "StochasticRule",
    "Threshold",
    "Voter",
    "local_rule",
    "parse",
]
