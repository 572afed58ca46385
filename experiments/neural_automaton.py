"""Train a neural automaton to grow a ring under one schedule, and test it under others."""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, main, mean_row
from jaxca import initial
from jaxca.cells import Cell
from jaxca.simulation.stepper import Run
from jaxca.spaces import Neighbors

SIDE, CHANNELS, HIDDEN = 12, 6, 32
#: The ring must be there by the first of these times, and stay until the second.
GROWN, END = 12, 20
GRID = jaxca.Grid((SIDE, SIDE), "von-neumann")
DISTANCE = np.hypot(*(np.indices(GRID.shape) - SIDE // 2))
RING = ((DISTANCE > 1.5) & (DISTANCE < 3.5)).astype(np.float32)
#: The schedules to train under, each with its steps in a time unit.
TRAINING = {"synchronous": 1, "alpha:0.5": 2}
TESTS = (*TRAINING, "random-permutation", "with-replacement", "checkerboard", "fixed-sweep")


@jaxca.local_rule(states=1, fields={"channels": np.zeros(CHANNELS)})
def neural(cell: Cell, neighbors: Neighbors, network: eqx.nn.MLP | None = None) -> Cell:
    assert network is not None
    seen = [cell.channels, *(neighbors.at(*offset).channels for offset in neighbors.offsets)]
    return cell.replace(channels=jnp.tanh(cell.channels + network(jnp.concatenate(seen))))


def model_with(network: eqx.nn.MLP) -> jaxca.Model:
    rule = neural.with_parameters(network=network)
    return jaxca.Model(rule, GRID, {"channels": initial.SingleSeed()})


def error(cells: Cell) -> Array:
    """The squared error of the first channel, as a share of that of an empty grid."""
    return jnp.sum((cells.channels[..., 0] - RING) ** 2) / RING.sum()


def trained(schedule: str, updates: int) -> eqx.nn.MLP:
    network = eqx.nn.MLP(5 * CHANNELS, CHANNELS, HIDDEN, 1, key=jax.random.key(0))
    # With a last layer of zeros, training starts from a rule that does almost nothing.
    last = network.layers[-1]
    network = eqx.tree_at(lambda net: net.layers[-1], network, jax.tree.map(jnp.zeros_like, last))
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(5e-3, updates))
    )
    steps_a_unit = TRAINING[schedule]

    def loss(network: eqx.nn.MLP, realization: Array) -> Array:
        stepper = jaxca.Stepper(model_with(network), schedule)

        def step(run: Run, _: None) -> tuple:
            run = stepper.step(run)
            return run, error(run.state)  # type: ignore[arg-type]

        _, errors = lax.scan(step, stepper.init(1, realization), length=END * steps_a_unit)
        return errors[GROWN * steps_a_unit - 1 :].mean()

    @eqx.filter_jit
    def update(network: eqx.nn.MLP, state: optax.OptState, realization: Array) -> tuple:
        changes, state = optimizer.update(eqx.filter_grad(loss)(network, realization), state)
        return eqx.apply_updates(network, changes), state

    state = optimizer.init(eqx.filter(network, eqx.is_array))
    for realization in range(updates):
        network, state = update(network, state, jnp.uint32(realization))
    return network


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    training, tests = (TESTS[:1], TESTS[1:2]) if quick else (tuple(TRAINING), TESTS)
    figure = Figure(figsize=(1.8 * len(tests) + 0.6, 2 * len(training)), layout="constrained")
    axes = figure.subplots(len(training), len(tests), squeeze=False)
    rows = []
    for panels, trained_under in zip(axes, training, strict=True):
        model = model_with(trained(trained_under, 5 if quick else 1000))
        panels[0].set_ylabel(f"trained under\n{trained_under}")
        for panel, schedule in zip(panels, tests, strict=True):
            observe = [error, "channels_0"]
            runs = jaxca.simulate(model, schedule, END, 2 if quick else 64, seed=2, observe=observe)
            last = runs.isel(time=-1)
            quantity = f"error under {schedule}, trained under {trained_under}"
            rows.append(mean_row(quantity, np.nan, last["error"]))
            panel.imshow(last["channels_0"][0], vmin=-1, vmax=1, cmap="RdBu")
            panel.set(xticks=[], yticks=[])
            panel.set_title(schedule, fontsize=9)
    return rows, figure


if __name__ == "__main__":
    main(run, "neural_automaton")
