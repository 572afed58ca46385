"""Local rules: a site's next state from a view of its neighbours."""

import typing

from jaxca.rules.adsorption import Adsorption as Adsorption
from jaxca.rules.annihilation import Annihilation as Annihilation
from jaxca.rules.axelrod import Axelrod as Axelrod
from jaxca.rules.base import DeterministicRule as DeterministicRule
from jaxca.rules.base import RateRule as RateRule
from jaxca.rules.base import Rule as Rule
from jaxca.rules.base import StochasticRule as StochasticRule
from jaxca.rules.boolean import BooleanNetwork as BooleanNetwork
from jaxca.rules.competition import Competition as Competition
from jaxca.rules.contact import Contact as Contact
from jaxca.rules.custom import local_rule as local_rule
from jaxca.rules.deffuant import Deffuant as Deffuant
from jaxca.rules.derivatives import DerivativeRule as DerivativeRule
from jaxca.rules.derivatives import laplacian as laplacian
from jaxca.rules.diffusion import Diffusion as Diffusion
from jaxca.rules.dimers import DimerAdsorption as DimerAdsorption
from jaxca.rules.domany_kinzel import DomanyKinzel as DomanyKinzel
from jaxca.rules.elementary import Elementary as Elementary
from jaxca.rules.exclusion import Exclusion as Exclusion
from jaxca.rules.fermi import Fermi as Fermi
from jaxca.rules.forest_fire import ForestFire as ForestFire
from jaxca.rules.generations import Generations as Generations
from jaxca.rules.glauber import Glauber as Glauber
from jaxca.rules.gray_scott import GrayScott as GrayScott
from jaxca.rules.isotropic import Isotropic as Isotropic
from jaxca.rules.kawasaki import Kawasaki as Kawasaki
from jaxca.rules.kuramoto import Kuramoto as Kuramoto
from jaxca.rules.life import Life as Life
from jaxca.rules.majority import Majority as Majority
from jaxca.rules.metropolis import Metropolis as Metropolis
from jaxca.rules.noisy_life import NoisyLife as NoisyLife
from jaxca.rules.notation import parse as parse
from jaxca.rules.nowak_may import NowakMay as NowakMay
from jaxca.rules.potts import Potts as Potts
from jaxca.rules.predator_prey import PredatorPrey as PredatorPrey
from jaxca.rules.queue import Queue as Queue
from jaxca.rules.rule_tree import RuleTree as RuleTree
from jaxca.rules.sandpile import Sandpile as Sandpile
from jaxca.rules.schelling import Schelling as Schelling
from jaxca.rules.sir import SIR as SIR
from jaxca.rules.stages import Stages as Stages
from jaxca.rules.threshold import Threshold as Threshold
from jaxca.rules.traffic import NagelSchreckenberg as NagelSchreckenberg
from jaxca.rules.voter import Voter as Voter
from jaxca.rules.wireworld import WireWorld as WireWorld

# Type checkers read the imports above. The submodules are the only other names that are bound here.
if not typing.TYPE_CHECKING:
    __all__ = sorted(name for name, value in globals().items() if callable(value))
