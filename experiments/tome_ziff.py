"""The epidemic threshold of SIR on the square lattice, from the growth of a single case.

At the threshold the mean number of infected sites grows as in dynamic percolation, t^0.586.
"""

from pathlib import Path

from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, critical_rows, main
from jaxca import initial, rules

PUBLISHED = 4.66571
GROWTH_EXPONENT = 0.586


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    side, time, runs = (128, 32, 32) if quick else (160, 40, 1024)
    grid = jaxca.Grid((side, side), "von-neumann")
    result = jaxca.critical_point(
        jaxca.Model(rules.SIR(4.0), grid, initial.SingleSeed()),
        "gillespie",
        {"infection": (4, 5.5)},
        exponent=-GROWTH_EXPONENT,
        time=time,
        realizations=runs,
        seed=0,
        out=folder / "runs",
    )
    return critical_rows("critical infection rate", {"gillespie": PUBLISHED}, result), result.plot()


if __name__ == "__main__":
    main(run, "tome_ziff")
