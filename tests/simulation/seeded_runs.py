"""Seeded runs of every built-in rule under each family of schedules, and their digests.

`stream-version-1.json` holds the digests that release 0.1.0 gave. It is never written anew: if a
seed must come to give other runs, `STREAM_VERSION` rises and a second file joins it. The rules that
came later have their digests in `stream-version-1-later-rules.json`.
"""

import hashlib

import jax

import jaxca
from jaxca import initial, rules, schedules

MOORE = jaxca.Grid((4, 6))
SQUARE = jaxca.Grid((4, 6), "von-neumann")
OPEN = jaxca.Grid((4, 6), "von-neumann", boundary="open")
RING = jaxca.Grid(12)
HALF = initial.Bernoulli(0.5)

MODELS = {
    "Life": (rules.Life(), MOORE, HALF),
    "NoisyLife": (rules.NoisyLife(noise=0.1), MOORE, HALF),
    "Generations": (rules.Generations(), MOORE, initial.Uniform()),
    "Isotropic": (rules.Isotropic("B2-a/S12"), MOORE, initial.Bernoulli(0.3)),
    "Elementary": (rules.Elementary(110), RING, HALF),
    "Voter": (rules.Voter(3), SQUARE, initial.Uniform()),
    "Majority": (rules.Majority(3), MOORE, initial.Uniform()),
    "Threshold": (rules.Threshold(2), SQUARE, initial.ExactCount(6)),
    "Glauber": (rules.Glauber(0.4, 0.1), SQUARE, HALF),
    "NowakMay": (rules.NowakMay(1.3), OPEN, initial.Bernoulli(0.8)),
    "Fermi": (rules.Fermi(1.4), SQUARE, HALF),
    "DomanyKinzel": (rules.DomanyKinzel(0.7, 0.8), RING, HALF),
    "ForestFire": (rules.ForestFire(0.3, 0.1), SQUARE, initial.Uniform()),
    "Sandpile": (rules.Sandpile(), OPEN, 4),
    "Contact": (rules.Contact(2.0), SQUARE, HALF),
    "SIR": (rules.SIR(4.0), SQUARE, initial.Bernoulli([0.7, 0.3, 0])),
    "Queue": (rules.Queue(0.8), jaxca.Grid(4, boundary="open"), 1),
    "Exclusion": (rules.Exclusion(0.6, 0.2), RING, initial.ExactCount(5)),
    "Kawasaki": (rules.Kawasaki(0.5), SQUARE, HALF),
    "Schelling": (rules.Schelling(), MOORE, initial.Uniform()),
    "Competition": (rules.Competition(), jaxca.Grid(3, boundary="open"), [1, 0, 2]),
    "Voter on a graph": (
        rules.Voter(),
        jaxca.Graph([(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (4, 5), (5, 6), (6, 7)]),
        HALF,
    ),
}

NETWORK = rules.BooleanNetwork({"A": "!B", "B": "A & !C", "C": "A | B"})

LATER_MODELS = {
    "BooleanNetwork": (NETWORK, NETWORK.graph(), HALF),
    "Metropolis": (rules.Metropolis(0.4, 0.1), SQUARE, HALF),
    "Potts": (rules.Potts(0.8), SQUARE, initial.Uniform()),
    "WireWorld": (rules.WireWorld(), MOORE, initial.Uniform()),
    "RuleTree": (rules.RuleTree([[1, 2], [0, 1], [1, 0]], [(-1,), (1,)]), RING, HALF),
    "Adsorption": (rules.Adsorption(), SQUARE, 0),
    "Stages": (rules.Stages(rules.Kawasaki(0.5), rules.Glauber(0.4)), SQUARE, HALF),
    "DimerAdsorption": (rules.DimerAdsorption(), SQUARE, 0),
    "Annihilation": (rules.Annihilation(0.5), RING, 1),
    "PredatorPrey": (rules.PredatorPrey(), SQUARE, initial.Uniform()),
    "Deffuant": (rules.Deffuant(), SQUARE, {"opinion": jax.random.uniform}),
    "NagelSchreckenberg": (rules.NagelSchreckenberg(0.25, 1), RING, HALF),
    "Axelrod": (rules.Axelrod(3, 2), RING, rules.Axelrod(3, 2).random_start()),
    "GrayScott": (rules.GrayScott(), RING, {"v": jax.random.uniform}),
    "Diffusion": (rules.Diffusion(), RING, {"u": jax.random.uniform}),
    "Kuramoto": (rules.Kuramoto(), RING, rules.Kuramoto.random_start()),
    "Voter with many states": (rules.Voter(1000), SQUARE, initial.Uniform()),
}

#: For rules whose states never change. Real numbers may round otherwise on another machine.
OF_FIELDS = {
    "Deffuant": lambda cells: cells.opinion > 0.5,
    "Axelrod": lambda cells: cells.culture,
    "GrayScott": lambda cells: cells.v > 0.5,
    "Diffusion": lambda cells: cells.u > 0.5,
    "Kuramoto": lambda cells: cells.phase > 3,
}

#: One schedule of each family.
FAMILIES = {
    name: name
    for name in (
        "synchronous",
        "alpha:0.5",
        "checkerboard",
        "fixed-sweep",
        "random-permutation",
        "highest-first:state",
        "with-replacement",
        "poisson",
        "gillespie",
        "thinning",
        "periodic",
        "gamma:2",
    )
} | {"delayed": schedules.Delayed("random-permutation", observation=1)}

#: The other members of the families, which run with one rule of each kind.
RELATIVES = {
    name: name
    for name in (
        "reverse-sweep",
        "fixed-random-sweep",
        "random-permutation:agents",
        "synchronous:all-lose",
        "periodic:together",
        "weibull:2",
        "refractory:0.5",
    )
} | {"delayed execution": schedules.Delayed("with-replacement", execution=0.5)}


def cases():
    for model, (rule, space, _) in MODELS.items():
        names = list(FAMILIES)
        if isinstance(rule, rules.RateRule):
            # Rates say when sites act, so they take no clocks.
            names = [name for name in names if name not in ("poisson", "periodic", "gamma:2")]
        if isinstance(space, jaxca.Graph):
            names.remove("checkerboard")
        if model in ("Glauber", "Exclusion"):
            names += RELATIVES
        for name in names:
            yield f"{model} | {name}"
    for model in LATER_MODELS:
        yield from (f"{model} | {name}" for name in ("alpha:0.5", "with-replacement"))


def digest(case):
    """Of every state of four realizations, at the times 0 to 4."""
    model, schedule = case.split(" | ")
    observed = OF_FIELDS.get(model, "state")
    runs = jaxca.simulate(
        jaxca.Model(*(MODELS | LATER_MODELS)[model]),
        (FAMILIES | RELATIVES)[schedule],
        time=4,
        realizations=4,
        seed=2**40 + 1,
        observe={"state": observed} if callable(observed) else observed,
        batch_size=4,
    )
    return hashlib.sha256(runs["state"].values.astype("<i4").tobytes()).hexdigest()[:16]
