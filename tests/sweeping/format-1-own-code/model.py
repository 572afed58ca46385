import jax.numpy as jnp

import jaxca

WEIGHT = 1


@jaxca.local_rule(states=2, stochastic=True)
def spread(cell, neighbors, p=0.0):
    return p * (WEIGHT * neighbors.sum() + cell)


def half(key, shape):
    return jnp.arange(shape[0]) % 2


model = jaxca.Model(spread, jaxca.Grid(12), half)
