"""`mean_field`: check that a model can be averaged, and put its equations together."""

import jax
import numpy as np

from jaxca import parameters
from jaxca._support import checks
from jaxca.averaging import degrees, reading
from jaxca.averaging.averages import ChangeTable, DegreeRange
from jaxca.averaging.closures import Pairs, Singles
from jaxca.averaging.degrees import DegreeClasses
from jaxca.averaging.equations import MeanField, at_first
from jaxca.averaging.neighborhoods import Arranged, Counted, Neighborhoods
from jaxca.errors import InputError, NotSupportedError
from jaxca.model import Model
from jaxca.parameters import PerSite
from jaxca.rules import BooleanNetwork, RateRule, Rule
from jaxca.spaces import Graph, Space, WellMixed, grid_of
from jaxca.transitions.outcomes import check_listable
from jaxca.transitions.probing import RuleInfo, probe
from jaxca.transitions.transition import as_32_bits

MOST_STATES = 64
OPTIONS = ("synchronous", "pairs", "degree_correlations")


def mean_field(
    model: Model,
    *,
    synchronous: bool = False,
    pairs: bool = False,
    degree_correlations: bool = False,
) -> MeanField:
    """The equations that the model would follow if a site's neighbours were independent.

    They are those of continuous time: of the rule's rates, or of its probabilities under clocks of
    rate 1. With `synchronous` they are the map of one step in which all sites act together.

    `pairs` gives the pair approximation, in which a neighbour's state depends on the site's own.
    Where sites differ in degree, each degree has its own shares. A neighbour's degree is then that
    at the end of any link, or with `degree_correlations` of a link from a site of the same degree.
    """
    if not isinstance(model, Model):
        given = "a rule alone" if isinstance(model, Rule) else type(model).__name__
        raise InputError(
            f"mean_field takes a Model(rule, space, initial), not {given}. It averages a rule with "
            "finitely many states over the neighbours of a site."
        )
    synchronous, pairs = checks.flag("synchronous", synchronous), checks.flag("pairs", pairs)
    correlated = checks.flag("degree_correlations", degree_correlations)
    _check_rule(model.rule)
    rule, space, what = at_first(model.rule), model.space, f"The rule {model.rule.describe()}"
    info = probe(jax.tree.map(as_32_bits, rule), space.numbered(), model.blank)
    if space.weighted and not info.ignores_weights:
        raise NotSupportedError(
            f"{what} reads the weights of edges, which differ between sites of one degree, so it "
            "has no mean field by degree. Make the graph without weights."
        )
    if synchronous and info.moves:
        raise NotSupportedError(
            f"{what} has events that write two sites. When all sites act together these conflict, "
            "and no average over one neighbourhood says which prevail. Leave out synchronous."
        )
    groups = reading.counted_groups(rule, space, info.moves)
    if pairs:
        _check_pairs(what, space, info, groups is not None, correlated)
    grid = grid_of(space)
    by_degree = degrees.has_varying_degree(space) and (groups is not None or grid is None)
    classes = DegreeClasses.of(space, by_degree, correlated)
    neighborhoods: Neighborhoods
    if groups is None:
        linear, offsets = False, reading.offsets_read(rule, space)
        neighborhoods = Arranged(classes, rule.states, grid, offsets, what)
    else:
        # In one step a rate R gives the probability 1 - exp(-R), which is not linear.
        converted = synchronous and isinstance(rule, RateRule)
        linear = not info.moves and not converted and reading.is_linear(rule)
        neighborhoods = Counted(classes, groups, pairs or info.moves, linear, what)
    degree_range = DegreeRange(space.max_degree, space.regular)
    table = ChangeTable(neighborhoods, degree_range, info, synchronous, linear)
    closure = (Pairs if pairs else Singles)(classes, table)
    return MeanField(model, closure, _assumptions(space, classes, by_degree, correlated))


def _check_rule(rule: Rule) -> None:
    what = f"The rule {rule.describe()}"
    if rule.stage_names:
        raise NotSupportedError(
            f"A mean field averages the events of one rule, but the model has the stages "
            f"{', '.join(rule.stage_names)}. Each of model.stages has its own."
        )
    if rule.fields:
        raise NotSupportedError(
            f"{what} has the fields {', '.join(rule.fields)}, but a mean field follows only the "
            "share of sites in each state."
        )
    check_listable(rule, "A mean field")
    if rule.states > MOST_STATES:
        raise NotSupportedError(
            f"{what} has {rule.states:,} states, but a mean field takes at most {MOST_STATES}."
        )
    if isinstance(rule, BooleanNetwork):
        raise NotSupportedError(
            "Each node of a Boolean network has a function of its own, but a mean field takes all "
            "sites of one degree to be alike."
        )
    if parameters.find(rule, PerSite):
        raise NotSupportedError(
            f"{what} has a parameter that differs between sites, but a mean field takes all sites "
            "of one degree to be alike."
        )


def _check_pairs(what: str, space: Space, info: RuleInfo, counts: bool, correlated: bool) -> None:
    if info.moves or not counts:
        does = "has events that write two sites" if info.moves else "tells its neighbours apart"
        raise NotSupportedError(
            f"{what} {does}, but the pair approximation is for rules that only count neighbours."
        )
    if isinstance(space, WellMixed):
        raise NotSupportedError(
            "In a well-mixed population any two sites are neighbours, so pairs say no more than "
            "the shares of states do. Leave out pairs."
        )
    if not degrees.has_two_way_links(space):
        raise NotSupportedError(
            "The pair approximation needs links along which both sites see each other, but those "
            f"of the {space.describe()} have a direction."
        )
    if correlated:
        raise NotSupportedError(
            "The pair approximation takes degrees to be uncorrelated. Leave out pairs or "
            "degree_correlations."
        )


def _assumptions(
    space: Space, classes: DegreeClasses, by_degree: bool, correlated: bool
) -> tuple[str, ...]:
    """What the equations make of the space, in words."""
    if classes.number == 1:
        found = [f"Every site has the degree {classes.degrees[0]:,}."]
    else:
        mixing = "correlated as in the space" if correlated else "uncorrelated"
        found = [
            f"Sites go by their {classes.number} degrees, from {classes.degrees[0]} to "
            f"{classes.degrees[-1]}, and the degrees of neighbours are {mixing}."
        ]
    grid = grid_of(space)
    if grid is not None and not by_degree and (space is not grid or not all(grid.wraps)):
        found.append("The edges of the grid are left out.")
    if isinstance(space, Graph) and np.any(np.equal(*degrees.links_of(space))):
        found.append("A link from a node to itself counts as one to another node.")
    return tuple(found)
