"""The critical rate of the contact process on a line, and how far discrete steps move it.

At the critical rate the density decays as in directed percolation, t^-0.1595. Discrete schedules
turn a rate R into the probability 1 - exp(-R).
"""

import math
from pathlib import Path

from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, critical_rows, main
from jaxca import rules

EXPONENT = 0.1595
PUBLISHED = {
    "thinning": 3.29785,
    "synchronous": math.nan,
    "fixed-sweep": math.nan,
    "random-permutation": math.nan,
}


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    published = dict(list(PUBLISHED.items())[: 2 if quick else None])
    result = jaxca.critical_point(
        jaxca.Model(rules.Contact(3.0), jaxca.Grid(512 if quick else 4096), 1),
        list(published),
        {"infection": (1.5, 8)},
        observe="density",
        exponent=EXPONENT,
        time=32 if quick else 512,
        realizations=32,
        seed=0,
        out=folder / "runs",
    )
    return critical_rows("critical infection rate", published, result), result.plot()


if __name__ == "__main__":
    main(run, "contact_process")
