"""Whether the code still gives the runs of a store, when digests cannot tell."""

from collections import defaultdict

import numpy as np
import xarray as xr

from jaxca.sweeping.store import Damaged
from jaxca.sweeping.task import Context, Task
from jaxca.sweeping.tiling import Chunk, inner_runs

# The points to compute again. They are shared among the groups, but each group gets a few.
_POINTS, _LEAST_POINTS = 16, 3
# At each point: this many realizations, or fewer if they take more site updates than this.
_REALIZATIONS, _WORK = 32, 2**28
# Another compiler or precision may round a sum of 32-bit floats differently.
_ROUNDING = 1e-5


class RunsDiffer(Exception):
    """A stored run did not come out again. The message says where and how."""


def check_stored_runs(context: Context, groups: list[int]) -> list[int]:
    """Raise unless stored runs of these groups come out again. Gives the groups that have none."""
    stored = defaultdict(list)
    for chunk in context.store.stored_chunks():
        stored[chunk.group].append(chunk)
    count = max(_POINTS // len(groups), _LEAST_POINTS)
    return [group for group in groups if not _check_group(context, stored[group], count)]


def _check_group(context: Context, chunks: list[Chunk], count: int) -> bool:
    """Whether there was any run to check."""
    # The smallest chunk of each point, since moments can only be recomputed whole.
    smallest = {
        int(point): chunk
        for chunk in sorted(chunks, key=lambda chunk: chunk.first - chunk.end)
        for point in chunk.points
    }
    points = sorted(smallest)
    spread = np.unique(np.linspace(0, len(points) - 1, min(count, len(points))).round())
    # The other points stand in for those that failed or are damaged.
    candidates = dict.fromkeys([*(points[int(place)] for place in spread), *points])
    checked = 0
    for point in candidates:
        checked += _check_point(context, smallest[point], point)
        if checked == count:
            break
    return checked > 0


def _check_point(context: Context, chunk: Chunk, point: int) -> bool:
    study = context.study
    try:
        content = context.store.read_chunk(chunk)
    except Damaged:
        return False
    if content is None or content["error"].sel(point=point).item():
        return False
    before, end = content.sel(point=[point]), chunk.end
    if study.settings.keep == "runs":
        group = study.group(point)
        affordable = int(_WORK / (group.work * inner_runs(group.levels)))
        end = min(end, chunk.first + int(np.clip(affordable, 1, _REALIZATIONS)))
        before = before.isel(realization=slice(end - chunk.first))
    again = Chunk(chunk.group, np.array([point]), chunk.first, end, end - chunk.first)
    # A checkpoint may come from the other code, and none may be left that comes from this.
    now = Task(context._replace(store=context.store.without_checkpoints()), again).run()
    if difference := _difference(before, now):
        raise RunsDiffer(
            f"stored runs were computed again, and at {study.design.name(point)} {difference}"
        )
    return True


def _difference(before: xr.Dataset, now: xr.Dataset) -> str:
    if error := now["error"].item():
        return f"they now fail ({error})"
    if "moment" in now.dims:
        before, now = (content.isel(quantity=0, moment=0) for content in (before, now))
    # An older store lacks the moments of restricted times and of survival.
    for name in (name for name in now.data_vars if name in before):
        old, new = before[name].values, now[name].values
        tolerance = 0.0
        if old.dtype.kind == "f":
            tolerance = _ROUNDING * np.abs(old[np.isfinite(old)]).max(initial=0)
        if old.shape != new.shape:
            return f"{name} has another shape"
        if not np.allclose(old, new, rtol=0, atol=tolerance, equal_nan=True):
            return f"{name} has other values"
    return ""
