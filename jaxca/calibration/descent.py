"""The steps of an optax optimizer, with a default that needs no tuning, and checkpoints."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxca.calibration.bounds import FARTHEST
from jaxca.calibration.objective import Conclusion, Loss, Objective
from jaxca.errors import InputError, RunError
from jaxca.io import checkpoints, storage

#: This share of the steps comes last, and is averaged.
AVERAGED = 0.5
# No step changes a coordinate by more, since the curvature is only local.
_LONGEST_STEP = 0.5
# Past this a coordinate is taken to be running off towards a bound.
_NEAR_BOUND = 3
_SAVE_SECONDS = 5


def gauss_newton(rate: optax.Schedule, memory: float) -> optax.GradientTransformationExtraArgs:
    """Divides the gradient by the `curvature` that is passed in, averaged with some memory."""

    def init(coordinates: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.int32(0), jnp.zeros((len(coordinates),) * 2, jnp.float32)

    def update(
        gradient: jax.Array,
        state: optax.OptState,
        params: jax.Array,
        *,
        curvature: np.ndarray,
        **_: object,
    ) -> tuple[np.ndarray, optax.OptState]:
        step, before = state
        # From earlier samples, since one that shared the gradient's noise would bias the result.
        # But where the loss has become far steeper, those would allow too long a step.
        stale = not memory or np.trace(curvature) > 4 * np.trace(before)
        used = np.asarray(curvature if stale else before, float)
        damped = used + np.diag(1e-3 * np.diag(used) + 1e-9 * np.trace(used) + 1e-30)
        # One that runs off must not hold the others back.
        free = np.abs(np.asarray(params)) < _NEAR_BOUND
        move = _within_reach(damped, np.asarray(gradient, float) * float(rate(step)), free)
        after = memory * used + (1 - memory) * curvature
        move = np.clip(move, -_LONGEST_STEP, _LONGEST_STEP).astype(np.float32)
        return move, (step + 1, jnp.float32(after))

    return optax.GradientTransformationExtraArgs(init, update)


def _within_reach(curvature: np.ndarray, gradient: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Newton's step, damped as by Levenberg until no free coordinate moves too far.

    Merely shortened, it would be spent on the directions about which the data say least.
    """
    damping = 0.0
    while True:
        move = -np.linalg.solve(curvature + damping * np.diag(free), gradient)
        if not np.abs(move[free]).max(initial=0) > _LONGEST_STEP:
            return move
        damping = max(1.3 * damping, 1e-4 * np.abs(gradient[free]).max(), 1e-30)


def default(objective: Objective, has_curvature: bool, steps: int) -> optax.GradientTransformation:
    if not has_curvature:
        return optax.adam(optax.cosine_decay_schedule(0.2, steps, 0.05), b2=0.95)
    if not objective.noisy:
        return gauss_newton(optax.constant_schedule(0.7), 0)
    return gauss_newton(optax.linear_schedule(0.8, 0.3, int(steps * (1 - AVERAGED))), 0.5)


class DescentState(NamedTuple):
    coordinates: np.ndarray
    optimizer: optax.OptState
    #: Of the steps so far, and NaN for the rest.
    losses: np.ndarray
    path: np.ndarray
    pooled: dict[str, np.ndarray]


class SavedDescents:
    """The states of some descents in one checkpoint. `identity` digests what they depend on."""

    def __init__(self, path: Path | None, identity: str) -> None:
        self._path, self._saved_at = path, time.monotonic()
        self._earlier = _read(path, identity) or checkpoints.Checkpoint(identity, {})
        self._entries: dict[str, object] = dict(self._earlier.arrays)

    def restore(self, key: int, fresh: DescentState) -> DescentState:
        if f"{key} 0" not in self._earlier.arrays:
            return fresh
        state = self._earlier.tree(f"{key} ", fresh)
        if state is None:
            raise InputError(f"{self._path} is from a fit with another optimizer. Remove it.")
        pooled = {
            name.split()[2]: array
            for name, array in self._earlier.arrays.items()
            if name.startswith(f"{key} pooled")
        }
        return state._replace(pooled=pooled)

    def keep(self, key: int, state: DescentState, now: bool) -> None:
        if self._path is None or not (now or time.monotonic() - self._saved_at > _SAVE_SECONDS):
            return
        self._entries[f"{key} "] = state._replace(pooled={})
        for name, value in state.pooled.items():
            self._entries[f"{key} pooled {name}"] = np.asarray(value)
        checkpoints.write(self._path, self._earlier.identity, self._entries)
        self._saved_at = time.monotonic()


def _read(path: Path | None, identity: str) -> checkpoints.Checkpoint | None:
    if path is None:
        return None
    try:
        saved = checkpoints.read(storage.check_writable(path, overwrite=True))
    except checkpoints.UnreadableCheckpoint as error:
        raise InputError(f"{path} is no checkpoint of a fit ({error}). Remove it.") from error
    if saved is not None and saved.identity != identity:
        raise InputError(
            f"{path} is from a fit with another model, data, bounds, seed or settings. Undo the "
            "change, or remove it."
        )
    return saved


class Descent(NamedTuple):
    objective: Loss
    #: The mean of the last `averaged` steps.
    coordinates: np.ndarray
    averaged: int
    state: DescentState
    conclusion: Conclusion


def descend(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    start: np.ndarray,
    seeds: list[int],
    checkpoint: SavedDescents,
    key: int,
    report: Callable[[float], None],
) -> Descent:
    """One step from `start` for each of the seeds."""
    steps = len(seeds)
    bounds = objective.bounds
    optimizer = optax.with_extra_args_support(optimizer)
    unknown = np.full(steps, np.nan), np.full((steps, len(start)), np.nan)
    state = checkpoint.restore(
        key, DescentState(start, optimizer.init(jnp.float32(start)), *unknown, {})
    )
    averaged = max(int(steps * AVERAGED), 1) if objective.noisy else 1
    done = int(np.isfinite(state.losses).sum())
    report(done / steps)
    try:
        for step in range(done, steps):
            here, own_seed = state.coordinates, seeds[step]
            loss, gradient, curvature, pooled = objective.evaluate(bounds.values(here), own_seed)
            scale = bounds.derivatives(here)
            extra = {} if curvature is None else {"curvature": curvature * np.outer(scale, scale)}
            move, inner = _update(
                optimizer, objective, state, gradient * scale, loss, own_seed, extra
            )
            if step >= steps - averaged:
                pooled = {
                    name: state.pooled.get(name, 0) + value / averaged
                    for name, value in pooled.items()
                }
            taken = np.arange(steps) == step
            state = DescentState(
                np.clip(here + np.asarray(move, float), -FARTHEST, FARTHEST),
                inner,
                np.where(taken, loss, state.losses),
                np.where(taken[:, None], here, state.path),
                pooled if step >= steps - averaged else {},
            )
            checkpoint.keep(key, state, now=False)
            report(1 / steps)
    except KeyboardInterrupt:
        checkpoint.keep(key, state, now=True)
        raise
    checkpoint.keep(key, state, now=True)
    found = state.path[-averaged:].mean(0)
    conclusion = objective.conclude(bounds.values(found), state.pooled, averaged)
    return Descent(objective, found, averaged, state, conclusion)


def is_falling(losses: np.ndarray) -> bool:
    """Whether the last quarter of the steps did better than the one before."""
    if len(losses) < 4:
        return True
    earlier, last = np.array_split(losses[len(losses) // 2 :], 2)
    noise = np.diff(last).std() * 3 / np.sqrt(len(last)) if len(last) > 1 else 0
    return bool(earlier.mean() - last.mean() > noise + 0.01 * np.ptp(losses))


def _update(
    optimizer: optax.GradientTransformationExtraArgs,
    objective: Objective,
    state: DescentState,
    gradient: np.ndarray,
    loss: float,
    seed: int,
    extra: dict[str, np.ndarray],
) -> tuple[jax.Array, optax.OptState]:
    """With all that optax optimizers may ask for, such as the function for a line search."""
    bounds = objective.bounds

    def on_host(coordinates: jax.Array) -> tuple[np.ndarray, np.ndarray]:
        point = np.clip(np.asarray(coordinates, float), -FARTHEST, FARTHEST)
        with jax.disable_jit(False), jax.core.eval_context():
            found = objective.evaluate(bounds.values(point), seed)
        gradient = found.gradient * bounds.derivatives(point)
        return np.asarray(found.loss, np.float32), gradient.astype(np.float32)

    @jax.custom_jvp
    def value(coordinates: jax.Array) -> np.ndarray:
        return on_host(coordinates)[0]

    @value.defjvp
    def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[np.ndarray, np.ndarray]:
        found, derivative = on_host(*primals)
        return found, derivative @ tangents[0]

    pushed = jnp.float32(gradient)
    # Uncompiled, the loop of a line search has plain numbers to ask about.
    with jax.disable_jit():
        move, inner = optimizer.update(
            pushed,
            state.optimizer,
            jnp.float32(state.coordinates),
            value=jnp.float32(loss),
            grad=pushed,
            value_fn=lambda coordinates, curvature=None: value(coordinates),
            **extra,
        )
    if not np.isfinite(move).all():
        raise RunError("The optimizer took a step that is not finite. Lower its learning rate.")
    return move, inner
