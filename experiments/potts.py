"""The critical point of the three-state Potts model on the square lattice."""

import math
from pathlib import Path

from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, critical_rows, main
from jaxca import initial, rules

CRITICAL_BETA = math.log(1 + math.sqrt(3))


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    model = jaxca.Model(rules.Potts(1.0), jaxca.Grid((32, 32), "von-neumann"), initial.Uniform())
    options = {"sizes": [4, 6, 8], "realizations": 32, "time": 320} if quick else {"sizes": [8, 16]}
    result = jaxca.critical_point(
        model, "checkerboard", {"beta": (0.7, 1.4)}, seed=0, out=folder / "runs", **options
    )
    return critical_rows("critical beta", {"checkerboard": CRITICAL_BETA}, result), result.plot()


if __name__ == "__main__":
    main(run, "potts")
