import pytest

import jaxca
from jaxca import rules

MAKERS = [
    lambda one: rules.Glauber(one, one),
    rules.Kawasaki,
    lambda one: rules.Fermi(one, one),
    lambda one: rules.SIR(one, one),
    lambda one: rules.ForestFire(one, one),
]


@pytest.mark.parametrize(
    "make", [MAKERS[0], *(pytest.param(m, marks=pytest.mark.slow) for m in MAKERS[1:])]
)
def test_a_whole_number_means_the_same_as_the_float(make):
    def run(one):
        model = jaxca.Model(make(one), jaxca.Grid(8), [0, 1] * 4)
        return jaxca.simulate(model, "synchronous", 3, 4, seed=0, observe="state")["state"]

    assert run(1).equals(run(1.0))
