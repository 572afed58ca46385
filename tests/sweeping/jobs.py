"""What the processes of the tests do. Each is forked from a server that has only imported this."""

import itertools
import os
import signal
import time

import jax
import numpy as np

import jaxca
import jaxca.cli.sweeping
import jaxca.sweeping.run
from jaxca import initial, rules
from jaxca.cli.app import main
from jaxca.sweeping.progress import Meter
from jaxca.sweeping.store import Store


def start(function, cache, devices, *arguments):
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        function(*arguments)
    finally:
        # JAX does this at exit, which a forked process skips.
        jax.distributed.shutdown()


def command(line, trap=None):
    """With a trap (name, count, signal), the process signals itself before that call."""
    if trap:
        name, count, number = trap
        owner = os if name == "fsync" else Store
        original, calls = getattr(owner, name), itertools.count(1)

        def trapped(*arguments):
            if next(calls) == count:
                os.kill(os.getpid(), number)
            return original(*arguments)

        setattr(owner, name, trapped)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main(line.split())


def late_command(line, seconds, output):
    """The process is late to its sweep, and its standard output goes to a file."""
    os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT), 1)
    read = Store.check_usable
    Store.check_usable = lambda store: time.sleep(seconds) or read(store)
    main(line.split())


def python_sweep(address, process, out):
    """A sweep without end, which gets SIGTERM when it would first show its progress."""
    jaxca.join_cluster(address, 2, process)
    calls = itertools.count()
    Meter.show = lambda *_, **__: next(calls) or os.kill(os.getpid(), signal.SIGTERM)
    model = jaxca.Model(rules.Voter(), jaxca.Grid((4, 4)), initial.Bernoulli(0.5))
    axes = {"alpha": [0.25, 0.5]}
    try:
        jaxca.sweep(
            model, axes, out, time=10**8, every=None, schedule="alpha", seed=0, chunk_runs=1
        )
    except KeyboardInterrupt:
        jax.distributed.shutdown()
        # Outside a sweep the signal ends the process, as in any other program.
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(10)


@jaxca.local_rule(states=3, stochastic=True, fields={"heat": 1.0})
def warming(cell, neighbors):
    heated = cell.replace(state=(cell.state + 1) % 3, heat=neighbors.sum("heat") / 16 + cell.state)
    return [(0.5, heated)]


SPLIT_CASES = [
    (rules.Life(), jaxca.Grid((8, 40)), "random-permutation"),
    (rules.Glauber(0.4), jaxca.Grid((12, 5), "von-neumann", boundary="reflect"), "alpha:0.5"),
    (rules.Majority(), jaxca.Grid(16, radius=2, boundary="fixed", outside=1), "fixed-sweep"),
    (warming, jaxca.Grid((4, 3), "von-neumann", boundary="open"), "synchronous"),
]


def split_grids(engine, path):
    states = []
    for rule, space, schedule in SPLIT_CASES:
        model = jaxca.Model(rule, space, initial.Bernoulli(0.4))
        observe = ["state", "mean_heat" if rule.fields else "changes"]
        runs = jaxca.simulate(model, schedule, 3, 2, 0, observe=observe, engine=engine)
        states += [array.values.ravel() for array in runs.values()]
    np.save(path, np.concatenate(states))
