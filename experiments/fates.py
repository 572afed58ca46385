"""The synchrony rates at which the elementary rules 50 and 178 stay active for ever.

Rule 50 dies out into one absorbing state. Rule 178 has two, and its activity lies at the kinks
between them. No exponent is assumed for either.
"""

from pathlib import Path

from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, critical_rows, main, side_by_side
from jaxca import initial, rules

#: For each rule: the published rate, and the length of the runs.
RULES = {50: (0.628, 2048), 178: (0.410, 1024)}


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    rows, results = [], {}
    for number, (published, time) in list(RULES.items())[: 1 if quick else None]:
        model = jaxca.Model(rules.Elementary(number), jaxca.Grid(8192), initial.Bernoulli(0.5))
        options = {"time": 64, "realizations": 16} if quick else {"time": time, "realizations": 128}
        result = jaxca.critical_point(
            model, "alpha", {"alpha": (0.2, 0.9)}, seed=0, out=folder / f"rule-{number}", **options
        )
        rows += critical_rows(f"critical alpha, rule {number}", {"alpha": published}, result)
        results[f"rule {number}"] = result
    return rows, side_by_side(results)


if __name__ == "__main__":
    main(run, "fates")
