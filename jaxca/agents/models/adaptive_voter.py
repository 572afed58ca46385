"""Opinions and a network that change each other (after Vazquez, Eguiluz and San Miguel, 2008)."""

import numpy as np

from jaxca._support import checks
from jaxca.agents.model import AgentModel
from jaxca.agents.parts import Kind, Links
from jaxca.agents.snapshots import Snapshot
from jaxca.agents.views import Agent
from jaxca.agents.world import World
from jaxca.errors import InputError
from jaxca.rules.generator import Generator
from jaxca.spaces import Graph


def adaptive_voter(
    voters: int | None = None,
    degree: int | None = None,
    graph: Graph | None = None,
    **parameters: object,
) -> AgentModel:
    """Voters copy a neighbour who disagrees, or break with it.

    A voter picks a random neighbour. If they disagree, then with the probability `rewiring` it
    moves their link to a random voter, and otherwise it takes the neighbour's opinion. The link
    stays if the two are linked already. With rewire_to="same" the new neighbour is picked among
    those who agree, which takes a pass through all voters, and with "anyone" among all.

    They start on your `graph`. Without one, each run links voters * degree / 2 random pairs, by
    default of 200 voters with the degree 4. A pair that is drawn twice has one link.
    """
    if graph is None:
        voters = checks.whole("voters", 200 if voters is None else voters, 2)
        degree = checks.whole("degree", 4 if degree is None else degree, 2, 32)
        if degree % 2:
            raise InputError(f"degree must be even, not {degree}. For others, give a graph.")
        links, linking = Links(), [link_a_pair] * (degree // 2)
    elif not isinstance(graph, Graph) or graph.directed:
        raise InputError("The voters' network must be an undirected Graph.")
    elif voters is not None or degree is not None:
        raise InputError("A graph has its own number of voters and its own degrees.")
    else:
        voters, links, linking = graph.size, Links(graph), []
    return AgentModel(
        {"voter": Kind(voters, {"opinion": False})},
        copy_or_rewire,
        links=links,
        setup=[form_opinion, *linking],
        parameters=parameters,
        limits={"share": (0, 1), "rewiring": (0, 1), "rewire_to": ("same", "anyone")},
        reporters={
            "active_links": active_links,
            "components": components,
            "largest_component": largest_component,
        },
        headline="active_links",
        schedule="with-replacement",
        name="adaptive-voter",
    )


def form_opinion(me: Agent, world: World, rng: Generator, share: float = 0.5) -> None:
    me.set(opinion=rng.bernoulli(share))


def link_a_pair(me: Agent, world: World, rng: Generator) -> None:
    one = world.agents().pick(rng)
    one.link_to(one.others().pick(rng))


def copy_or_rewire(
    me: Agent, world: World, rng: Generator, rewiring: float = 0.3, rewire_to: str = "same"
) -> None:
    neighbor = me.linked().pick(rng)
    disagree = neighbor.exists & (neighbor.opinion != me.opinion)
    rewires = rng.bernoulli(rewiring)
    me.set(opinion=neighbor.opinion, when=disagree & ~rewires)

    candidates = me.others()
    if rewire_to == "same":
        candidates = candidates.where(lambda other: other.opinion == me.opinion)
    new = candidates.pick(rng)
    is_stranger = ~me.linked().where(lambda other: other.identity == new.identity).any()
    # Without this claim, two who picked each other at once would cut two links and make one.
    moves = new.claim(when=disagree & rewires & is_stranger)
    neighbor.link.cut(when=moves)
    me.link_to(new, when=moves)


def active_links(snapshot: Snapshot) -> float:
    """The share of the links whose ends disagree."""
    opinion, links = snapshot.agents().opinion, snapshot.links
    return float((opinion[links.source] != opinion[links.target]).sum() / max(len(links.source), 1))


def components(snapshot: Snapshot) -> int:
    """The number of connected components, in which a voter with no links counts as one."""
    return len(_component_sizes(snapshot))


def largest_component(snapshot: Snapshot) -> float:
    """The share of the voters in the largest connected component."""
    sizes = _component_sizes(snapshot)
    return float(sizes.max() / sizes.sum())


def _component_sizes(snapshot: Snapshot) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    links, voters = snapshot.links, snapshot.model.population
    matrix = coo_array((np.ones(len(links.source)), (links.source, links.target)), (voters, voters))
    return np.bincount(csgraph.connected_components(matrix.tocsr(), directed=False)[1])
