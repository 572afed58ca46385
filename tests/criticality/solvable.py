"""Made-up runs with known critical points, which stand in for the sweeps of a search."""

import types

import numpy as np
import xarray as xr
from scipy import signal, special

import jaxca
from jaxca import rules, streams
from jaxca.criticality.binder import BinderCrossing
from jaxca.criticality.decay import PowerLawDecay
from jaxca.criticality.search import Search

CRITICAL = 0.47


class MadeUpStores:
    """`draw(generator, value, size, times, count)` gives the runs at one value."""

    family = types.SimpleNamespace(parameter="x")

    def __init__(self, draw, seed):
        self.draw, self.seed, self.asked = draw, seed, []

    def runs(self, values, size, times, count, observe):
        self.asked.append((values, size, times[-1], count))
        runs = []
        for value in values:
            key = streams.digest((self.seed, values.tolist(), value, size, times.tolist()))
            runs.append(self.draw(np.random.default_rng(key), value, size, times, count))
        return xr.Dataset({"m": (("realization", "x", "time"), np.stack(runs, 1))})


def landau(drift=0.0, sign=1, slowness=0.0, critical=CRITICAL):
    """The order parameter of Landau's theory on size² sites, with the density exp(a y² - y⁴).

    `drift` is a correction to scaling that falls as 1 / size. Each run starts at 0, and relaxes in
    the time `slowness` × size².
    """

    def draw(generator, value, size, times, count):
        a = sign * (value - critical) * 4 * size + drift / size
        top = np.sqrt(max(a, 0) / 2)
        width = 3 / np.sqrt(1 + abs(a))
        y = np.linspace(max(top - width, 0), top + width, 200)
        density = np.exp(a * y**2 - y**4 - top**4)
        cumulative = np.append(0, np.cumsum(density[1:] + density[:-1]))
        normal = generator.standard_normal((count, len(times)))
        begun = 1
        if slowness:
            memory = np.exp(-(times[1] - times[0]) / (slowness * size**2))
            normal[:, 1:] *= np.sqrt(1 - memory**2)
            normal = signal.lfilter([1], [1, -memory], normal)
            begun = 1 - np.exp(-times / (slowness * size**2))
        shares = special.ndtr(normal)
        return begun * np.interp(shares, cumulative / cumulative[-1], y) / np.sqrt(size)

    return draw


def mean_field_decay(delay=0.0, sign=1, lifetime=np.inf, critical=CRITICAL):
    """dρ/dt = Δρ - ρ² from ρ = 1 / `delay`, with noise that lasts. Runs die at `lifetime`."""

    def draw(generator, value, size, times, count):
        growth = sign * (value - critical) + 1e-12
        with np.errstate(over="ignore"):
            mean = 1 / (delay * np.exp(-growth * times) - np.expm1(-growth * times) / growth)
        walk = 0.1 * generator.standard_normal((count, len(times) + 1))
        alive = times < lifetime * np.exp(5 * walk[:, :1] + 20 * growth)
        return alive * mean * np.exp(walk[:, 1:].cumsum(1) - 0.005 * np.arange(len(times)))

    return draw


def crossing(draw, seed, ends=(0.1, 0.9), sizes=(8, 16, 32), time=None, runs=None):
    stores = MadeUpStores(draw, seed)
    method = BinderCrossing(stores, {"m": "m"}, {size: size**2 for size in sizes}, time)
    return Search(method, *ends, runs), stores


def decay(draw, seed, ends=(0.1, 0.9), time=512, exponent=None, runs=None):
    stores = MadeUpStores(draw, seed)
    model = jaxca.Model(rules.Contact(3.0), jaxca.Grid(1024), 1)
    return Search(
        PowerLawDecay(stores, {"m": "m"}, model, None, time, exponent), *ends, runs
    ), stores
