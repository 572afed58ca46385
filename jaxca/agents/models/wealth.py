"""Random gifts make wealth unequal (after Dragulescu and Yakovenko, 2000)."""

from jaxca._support import checks
from jaxca.agents.model import AgentModel
from jaxca.agents.models._sizes import Size, two_sides
from jaxca.agents.parts import Kind
from jaxca.agents.snapshots import Snapshot
from jaxca.agents.views import Agent
from jaxca.agents.world import World
from jaxca.errors import InputError, choice
from jaxca.rules.generator import Generator
from jaxca.spaces import Grid


def wealth(
    size: Size | None = None, people: int = 100, partner: str = "cellmate", endowment: int = 1
) -> AgentModel:
    """Each person who has money gives one unit to a random other.

    With partner="cellmate", as in Mesa's example, a person first steps to one of the eight
    neighbouring patches of a grid with open edges, by default of 10x10, and gives to one who is
    there. With "anyone" the population is well mixed. All start with `endowment` units.
    """
    on_grid = choice("partner", partner, ("cellmate", "anyone")) == "cellmate"
    if size is not None and not on_grid:
        raise InputError("With partner 'anyone' there is no grid, and so no size. Set people.")
    fields = {"wealth": checks.whole("endowment", endowment, 1)}
    sides = [checks.whole("A side", side, 2) for side in two_sides(10 if size is None else size)]
    return AgentModel(
        {"person": Kind(checks.whole("people", people, 2), fields)},
        walk_and_give if on_grid else give_to_anyone,
        Grid(sides, "moore", boundary="open") if on_grid else None,
        reporters={"penniless": penniless},
        headline="gini_wealth",
        name="wealth",
    )


def walk_and_give(me: Agent, world: World, rng: Generator) -> None:
    there = me.patch.neighbors().pick(rng)
    me.move_to(there)
    give(me, there.agents().pick(rng))


def give_to_anyone(me: Agent, world: World, rng: Generator) -> None:
    give(me, me.others().pick(rng))


def give(me: Agent, other: Agent) -> None:
    # Only the giver takes from its own wealth, so simultaneous gifts cannot overdraw it.
    gives = other.exists & (me.wealth > 0)
    me.add(wealth=-1, when=gives)
    other.add(wealth=1, when=gives)


def penniless(snapshot: Snapshot) -> float:
    """The share of the people who have nothing."""
    return float((snapshot.agents().wealth == 0).mean())
