"""The models that every run of the tests compares. Together they have each schedule and step."""

from tests.agents import steps as s
from tests.agents.random_models import ROUNDED, Design

PLANS = ({"ant": [s.jostle]},)
LIFE = "fixed-sweep", {"ant": [s.live]}


def one_stage(schedule, space, ant, bee=(), **more):
    actors = {"ant": [s.live, *ant]} | ({"bee": bee} if bee else {})
    return Design(space, [(schedule, actors)], **more)


def copying(*schedules):
    return [(name, {"ant": [s.copy]}) for name in schedules]


QUICK = {
    "synchronous": one_stage(
        "synchronous",
        "cylinder",
        [s.graze],
        [s.reciprocate, s.follow_strong_links],
        events={"ant": [s.jostle, s.queue]},
        setup=PLANS,
        links="directed",
        has_resources=True,
    ),
    "stages in a box": Design(
        "periodic box",
        [
            ("random-permutation", {"ant": [s.live, s.flock]}),
            ("clocks", {"ant": [s.copy], "bee": [s.live]}),
            ("alpha:0.375", {"ant": [s.exchange]}),
        ],
    ),
    "events alone": Design(
        "no space",
        [("reverse-sweep", {})],
        events={"ant": [s.recur, s.use_the_globals, s.favour]},
        setup=PLANS,
    ),
    "short cuts": Design(
        "graph",
        [
            LIFE,
            *copying("synchronous"),
            ("random-permutation", {"patches": [s.grow]}),
            ("poisson", {"globals": [s.tax, s.immigrate]}),
        ],
        traces=False,
    ),
}
SLOW = {
    "sweep": one_stage(
        "random-permutation", "no space", [s.rouse], events={"ant": [s.plan]}, setup=PLANS
    ),
    "ranks": one_stage("highest-first:energy", "periodic grid", [s.walk], [s.survey]),
    "blocks": one_stage("random-blocks", "open grid", [s.hunt], [s.scout]),
    "draws": one_stage("with-replacement", "closed box", [s.chase], [s.follow]),
    "alpha": one_stage("alpha:0.375", "no space", [s.tend_links], [s.rewire], links="links"),
    "clocks": one_stage("clocks", "no space", [s.rouse], events={"ant": [s.hatch_others]}),
    "poisson": one_stage("poisson", "graph", [s.meet, s.forage], [s.jump]),
    "stages that act together": Design(
        "open grid",
        [
            LIFE,
            ("synchronous:all-lose", {"ant": [s.claim_another_after_losing]}),
            ("priority-by-energy", {"ant": [s.send_to_queue]}),
            ("synchronous:priority", {"patches": [s.spread]}),
            ("checkerboard", {"patches": [s.flood]}),
            ("periodic:0.5:together", {"ant": [s.look_up]}),
            *copying("coloring:all-lose", "blocks", "lowest-first:energy:together"),
        ],
        has_resources=True,
    ),
    "stages of sweeps and clocks": Design(
        "no space",
        [
            LIFE,
            *copying("reverse-sweep", "fixed-random-sweep", "ranked-by-function"),
            *copying("with-replacement", "periodic:0.7", *ROUNDED),
        ],
    ),
}
