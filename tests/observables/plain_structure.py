"""The observables of structure by their definitions, with plain loops and NetworkX."""

import itertools
import math

import jax
import networkx as nx
import numpy as np

import jaxca
from jaxca import observables
from jaxca.observables import Frame
from jaxca.observables.samples import sample_of
from jaxca.simulation.planning import analyze


def observed(model, observe, states):
    """jaxca's records of some given states, and the values that the device gives, with no run."""
    analysis = analyze(model, "synchronous", observables.resolve(observe, model))
    items = analysis.observables

    def measure(state):
        sample = sample_of(analysis.transition, state, 0)
        return {
            name: (item.measure(sample), item.device_value(sample)) for name, item in items.items()
        }

    flat = np.reshape(states, (len(states), -1)).astype(model.blank.dtype)
    found = jax.device_get(jax.jit(jax.vmap(measure))(flat))
    frame = Frame(model.space, np.zeros((1, 1)), 1.0)
    records = {}
    for name, (measured, value) in found.items():
        records[name] = items[name].finish(jax.tree.map(lambda x: x[None], measured), frame)[0]
        if value is not None:
            on_device = getattr(value, "value", value)
            np.testing.assert_allclose(on_device, records[name], 1e-5, 1e-6, err_msg=name)
    return records


def links(grid):
    """Each (site, neighbour, offset) of a grid, where both are real sites."""
    for site, offset in itertools.product(np.ndindex(grid.shape), grid.offsets):
        other = np.add(site, offset)
        if grid.boundary == "periodic" or np.all(other % grid.shape == other):
            yield site, tuple((other % grid.shape).tolist()), offset


def product(first, second, states):
    return np.where(first == second, 1, -1 / (states - 1))


def pair_correlation(state, grid, states, farthest, axes=None):
    values = []
    for r in range(farthest + 1):
        products = []
        for axis in range(state.ndim) if axes is None else axes:
            along = np.moveaxis(state, axis, 0)
            count = len(along) if grid.boundary == "periodic" else len(along) - r
            products += list(product(along, np.roll(along, -r, 0), states)[:count].ravel())
        values.append(np.mean(products))
    return np.array(values)


def connected(values, state, states):
    return values - product(state.reshape(-1, 1), state.reshape(1, -1), states).mean()


def correlation_length(values, level=1 / math.e):
    for r in range(1, len(values)):
        if values[0] > 1e-12 and values[r] <= level * values[0]:
            return np.interp(level * values[0], [values[r], values[r - 1]], [r, r - 1])
    return np.nan


def structure_factor_at(state, states, wave):
    phases = np.array(list(np.ndindex(state.shape))) @ wave
    products = product(state.reshape(-1, 1), state.reshape(1, -1), states)
    return np.sum(products * np.cos(phases[:, None] - phases)) / state.size


def structure_factor(state, states, length=np.linalg.norm):
    """Over shells, each wave by the shortest of the vectors that give it."""
    side, shells = min(state.shape), {}
    for numbers in np.ndindex(state.shape):
        wave = 2 * np.pi * np.divide(numbers, state.shape)
        images = itertools.product((-2 * np.pi, 0), repeat=state.ndim)
        shell = math.floor(min(length(wave + x) for x in images) * side / (2 * np.pi) + 0.5000001)
        if shell or not any(numbers):
            shells.setdefault(shell, []).append(structure_factor_at(state, states, wave))
    return [np.mean(shells.get(n, np.nan)) for n in range(side // 2 + 1)]


def clusters(kinds, pairs):
    """Each cluster as a graph whose edges hold their offsets. Kind 0 is in none."""
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(site for site in np.ndindex(kinds.shape) if kinds[site])
    for site, other, offset in pairs:
        if kinds[site] and kinds[site] == kinds[other]:
            graph.add_edge(site, other, offset=np.array(offset))
            graph.add_edge(other, site, offset=-np.array(offset))
    return [graph.subgraph(sites) for sites in nx.weakly_connected_components(graph)]


def spanned_axes(cluster, grid):
    if grid.boundary != "periodic":
        places = np.array(list(cluster))
        return (places.min(0) == 0) & (places.max(0) == np.array(grid.shape) - 1)
    # Lay the cluster out in the endless plane. It wraps if some site then has two places.
    first = next(iter(cluster))
    places, pending = {first: np.zeros(len(first), int)}, [first]
    wraps = np.zeros(len(first), bool)
    while pending:
        site = pending.pop()
        for _, other, offset in cluster.out_edges(site, data="offset"):
            if other not in places:
                places[other] = places[site] + offset
                pending.append(other)
            wraps |= places[other] != places[site] + offset
    return wraps


def of_state(state, grid, states):
    """The observables of one state on a grid, with their default options."""
    pairs = list(links(grid))
    found = clusters(state, pairs)
    sizes = [len(cluster) for cluster in found]
    correlation = pair_correlation(state, grid, states, min(grid.shape) // 2)
    commonest = np.bincount(state.ravel()).max() / state.size
    order = np.mean(2 * state - 1) if states == 2 else (states * commonest - 1) / (states - 1)
    return {
        "magnetization": order,
        "abs_magnetization": abs(order),
        "interface_density": np.mean([state[site] != state[other] for site, other, _ in pairs]),
        "pair_correlation": correlation,
        "correlation_length": correlation_length(connected(correlation, state, states)),
        "structure_factor": structure_factor(state, states),
        "cluster_sizes": np.bincount(sizes, minlength=state.size + 1)[1:],
        "largest_cluster": max(sizes, default=0),
        "spanning": any(spanned_axes(cluster, grid).any() for cluster in found),
        "survival": state.any(),
    }


def blank_model(space, states=2):
    return jaxca.Model(jaxca.local_rule(states)(lambda cell, neighbors: cell), space, 0)
