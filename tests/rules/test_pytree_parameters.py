"""A dictionary of arrays, or an Equinox network, as a rule's parameter."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import InputError
from jaxca.reporting.listing.script import Script

START = np.linspace(-1, 1, 5)


def network(seed):
    return eqx.nn.MLP(2, "scalar", 3, 1, jnp.tanh, key=jax.random.key(seed))


@jaxca.local_rule(states=1, fields={"u": 0.0})
def neural(cell, neighbors, net=None):
    return cell.replace(u=net(jnp.stack([cell.u, neighbors.sum("u")])))


def model_with(net):
    return jaxca.Model(neural.with_parameters(net=net), jaxca.Grid(5), {"u": START})


def swept_twice(net):
    x = jnp.asarray(START)
    for site in [*range(5)] * 2:
        x = x.at[site].set(net(jnp.stack([x[site], x[site - 1] + x[(site + 1) % 5]])))
    return x


def test_a_network_gives_what_a_loop_gives():
    for net in map(network, (0, 1)):
        runs = jaxca.simulate(model_with(net), "fixed-sweep", 2, seed=0, observe="u")
        np.testing.assert_allclose(runs["u"][0, -1], swept_twice(net), 1e-5, 1e-6)


@pytest.mark.slow
def test_the_gradient_in_a_network_is_that_of_the_loop():
    def mean(net):
        return jaxca.expectation(model_with(net), "fixed-sweep", "mean_u", 2, 1, seed=0)

    found = eqx.filter_grad(mean)(network(0))
    expected = eqx.filter_grad(lambda net: swept_twice(net).mean())(network(0))
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(a, b, 1e-4, 1e-6)


@pytest.mark.slow
def test_the_score_function_reaches_the_parts_of_a_dictionary():
    @jaxca.local_rule(states=2, stochastic=True)
    def coin(cell, neighbors, odds=None):
        return odds["a"] * odds["b"][0]

    rule = coin.with_parameters(odds={"a": 0.5, "b": np.array([0.6])})
    model = jaxca.Model(rule, jaxca.Grid(3), 0)
    check = jaxca.check_gradient(
        model, "synchronous", "density", "odds", 1, 256, 0, estimator="score"
    )
    assert check["parameter"].values.tolist() == ["odds['a']", "odds['b'][0]"]
    np.testing.assert_allclose(check["reference"], [0.6, 0.5], 1e-3)
    assert (abs(check["bias"]) < 4 * check["standard_error"]).all()


def test_descriptions_tell_networks_apart_and_listings_make_them_again():
    rules = [neural.with_parameters(net=network(seed)) for seed in (0, 0, 1)]
    first, same, other = (rule.describe() for rule in rules)
    assert first == same != other
    assert "MLP of 13 numbers" in first
    script = Script()
    text, names = script.expression(rules[0].parameters["net"]), {}
    exec(f"{script.text()}\nagain = {text}", names)
    assert neural.with_parameters(net=names["again"]).describe() == first
    assert names["again"](START[:2]) == network(0)(START[:2])


def test_a_list_of_numbers_is_still_an_array():
    assert neural.with_parameters(net=[[1, 2], [3, 4]]).parameters["net"].shape == (2, 2)
    assert len(neural.with_parameters(net=[np.eye(2), np.ones(2)]).parameters["net"]) == 2


@pytest.mark.parametrize(
    ("tree", "message"),
    [({"w": np.array([np.nan])}, r"net\['w'\] must be a finite"), ({"w": {1}}, "is a set")],
)
def test_a_bad_leaf_is_named(tree, message):
    with pytest.raises(InputError, match=message):
        neural.with_parameters(net=tree)
