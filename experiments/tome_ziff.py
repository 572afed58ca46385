"""The epidemic threshold of SIR on the square lattice, from the growth of a single case.

At the threshold the mean number of infected sites grows as a power of time. No exponent is assumed.
"""

from pathlib import Path

from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, critical_rows, main
from jaxca import initial, rules

PUBLISHED = 4.66571


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    side, time, runs = (96, 32, 64) if quick else (128, 64, 2048)
    grid = jaxca.Grid((side, side), "von-neumann")
    result = jaxca.critical_point(
        jaxca.Model(rules.SIR(4.0), grid, initial.SingleSeed()),
        "gillespie",
        {"infection": (3, 7)},
        time=time,
        realizations=runs,
        seed=0,
        out=folder / "runs",
    )
    return critical_rows("critical infection rate", {"gillespie": PUBLISHED}, result), result.plot()


if __name__ == "__main__":
    main(run, "tome_ziff")
