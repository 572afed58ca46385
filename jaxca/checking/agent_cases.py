"""The agent models of the check. Their behaviours use only operators, for the plain loop."""

from collections.abc import Callable, Sequence
from typing import Any

from jaxca import agents
from jaxca.agents.model import AgentModel
from jaxca.checking.cases import SEED, Case
from jaxca.checking.plain.populations.activation import PlainAgentSchedule
from jaxca.checking.plain.populations.objects import PlainAgentSpace, PlainBox
from jaxca.checking.plain.populations.run import PlainAgentRun
from jaxca.checking.plain.spaces import Lattice
from jaxca.spaces import Grid


def _case(
    model: AgentModel, space: PlainAgentSpace, schedule: str, plain: PlainAgentSchedule, *names: str
) -> Case:
    def values(times: Sequence[float], realization: int) -> dict[str, Any]:
        run = PlainAgentRun(model, space, [plain] * len(model.stages), SEED, realization)
        records = [run.record(time) for time in times]
        return {name: [record[name] for record in records] for name in names}

    return Case(model, schedule, values, names, time=6, every=0.75)


def graze(me: Any, world: Any, rng: Any) -> None:
    there = me.patch.neighbors().pick(rng)
    eats = there.claim(when=there.grass > 0)
    there.set(grass=there.grass - 1, when=eats)
    me.move_to(there)
    me.add(energy=2 * eats - 1)
    me.hatch(when=eats & rng.bernoulli(0.25), energy=1)
    me.die(when=me.energy <= 0)


def hunt(me: Any, world: Any, rng: Any) -> None:
    prey = me.within(1.5, "sheep").lowest("energy", rng)
    me.move_to(prey)
    prey.die(when=rng.bernoulli())


def regrow(me: Any, world: Any, rng: Any) -> None:
    me.add(grass=1, when=rng.bernoulli(0.25))


def _predators() -> Case:
    """Agents compete for patches and for each other, and enough die for the rows to be packed."""
    model = AgentModel(
        {"sheep": agents.Kind(50, {"energy": 2}), "wolf": agents.Kind(8)},
        [{"sheep": graze, "wolf": hunt}, {"patches": regrow}],
        Grid((7, 9)),
        patches=agents.Patches({"grass": 1}),
    )
    names = "count_sheep", "sum_sheep_energy", "patch_grass"
    return _case(model, Lattice((7, 9)), "synchronous", PlainAgentSchedule("together"), *names)


def mingle(me: Any, world: Any, rng: Any) -> None:
    me.move_by(rng.integers(-3, 4) * 0.25, rng.integers(-3, 4) * 0.25)
    me.link_to(me.within(1.1).pick(rng))
    me.linked().pick(rng).link.cut(when=rng.bernoulli())
    me.request("clerk", when=rng.bernoulli(0.25))


def visit(me: Any, world: Any, rng: Any) -> None:
    leaves = rng.bernoulli()
    me.release("clerk", when=leaves)
    me.schedule(0.1, when=~leaves)
    me.add(score=me.linked().sum("identity"))


def _visitors() -> Case:
    """A box, links, scheduled events and a queue. Positions are quarters, and so exact."""
    places = [(number % 6, number // 6 * 0.75) for number in range(30)]
    model = AgentModel(
        {"visitor": agents.Kind(30, {"score": 0}, at=places)},
        mingle,
        agents.Box((6, 4)),
        links=agents.Links(),
        events=visit,
        resources={"clerk": 1},
    )
    names = "count_links", "sum_visitor_score", "served_clerk", "waiting_clerk"
    plain = PlainAgentSchedule("random")
    return _case(model, PlainBox((6, 4)), "random-permutation", plain, *names)


#: Each is made only when it is wanted.
AGENT_CASES: dict[str, Callable[[], Case]] = {
    "agents-predators": _predators,
    "agents-queue": _visitors,
}
