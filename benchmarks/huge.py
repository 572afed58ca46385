"""A time unit of Life on 2^32 sites, counts checked: `python -m benchmarks.huge SCHEDULE`."""

import math
import sys

import jaxca
from jaxca import initial, rules

SIDE = 65_536
# The mean density after one time unit, and the error of that figure. The first is exact: a site is
# alive if 3 of its 8 neighbours were, or it and 2 were. The second is from 2,000 runs of a loop.
EXPECTED = {
    "synchronous": ((math.comb(8, 3) + math.comb(8, 2) / 2) / 2**8, 0),
    "random-permutation": (0.40378, 0.0053 / math.sqrt(2000)),
}

model = jaxca.Model(rules.Life(), jaxca.Grid((SIDE, SIDE)), initial.Bernoulli(0.5))
counts = jaxca.simulate(model, sys.argv[1], 1, seed=0, observe="counts")["counts"].values[0]
for (dead, alive), (mean, error) in zip(counts, [(0.5, 0), EXPECTED[sys.argv[1]]], strict=True):
    print(dead, alive)
    if dead + alive != SIDE**2 or abs(alive / SIDE**2 - mean) > 4 * math.hypot(error, 1 / SIDE):
        raise SystemExit(f"The counts {dead} and {alive} do not fit a density of {mean}.")
