import numpy as np
import pytest

import jaxca
from jaxca import initial, rules


def outbreak(infection, recovery):
    start = initial.Bernoulli([0.98, 0.02, 0])
    return jaxca.Model(rules.SIR(infection, recovery), jaxca.Grid((32, 32), "von-neumann"), start)


@pytest.mark.slow
def test_one_outbreak_gets_as_many_runs_as_its_intervals_need():
    counts = jaxca.simulate(outbreak(2, 0.5), "thinning", 16, seed=1, observe="counts")["counts"]
    data = {"day": np.arange(17), "counts_1": counts.values[0, :, 1]}
    bounds = {"infection": (0.1, 10), "recovery": (0.05, 5)}
    fit = jaxca.calibrate(outbreak(1.5, 1), data, bounds, "thinning", seed=2)
    assert (fit.identified, fit.converged, fit.notes) == (True, True, ())
    assert fit.curves["realizations"][-1] > 128
    low, high = fit.estimates["low"].values, fit.estimates["high"].values
    # Estimates from 300 such outbreaks lay within [0.87, 2.9] and [0.28, 0.62] in 95% of cases.
    assert 0.1 < low[0] < 2 < high[0] < 4
    assert 0.1 < low[1] < 0.5 < high[1] < 0.9
