"""What a store records about its study, and the check that a study is still that one."""

import json
import secrets
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxca import storage
from jaxca.errors import InputError
from jaxca.simulation.planning import model_facts
from jaxca.simulation.program import current_device
from jaxca.sweeping import tiling
from jaxca.sweeping.store import Store
from jaxca.sweeping.study import Study


def settle(
    store: Store, study: Study, realizations: int, chunk_runs: int | None, write: bool
) -> None:
    """Make the store hold this study with at least so many realizations, or refuse."""
    points = None
    if store.read():
        _check_same(store, study)
        manifest = store.manifest
    else:
        manifest, points = _manifest(study), _points(study)
    done = manifest["layers"][-1]["end"] if manifest["layers"] else 0
    if realizations < done:
        raise InputError(
            f"{store.folder} is for {done:,} realizations, and not {realizations:,}. Ask for at "
            "least as many, and select the first from the result."
        )
    if realizations == done:
        return
    group_of = (store.points if points is None else points)["group"].values.ravel()
    firsts = np.unique(group_of, return_index=True)[1]
    groups = [study.group(first) for first in firsts]
    on_cpu = current_device().platform == "cpu"
    layer = tiling.new_layer(groups, group_of, range(done, realizations), on_cpu, chunk_runs)
    manifest = manifest | {"layers": [*manifest["layers"], layer]}
    if write:
        store.write(manifest, points)
    else:
        store.manifest, store.points = manifest, store.points if points is None else points


def _definition(study: Study) -> dict[str, Any]:
    design = study.design
    definition = {
        **study.settings._asdict(),
        "observables": list(study.variables),
        "design": design.kind,
        "axes": list(design.dims),
        **{f"axis {name}": values for name, values in design.asked.items()},
        "number of points": design.size,
        **study.describe(0),
    }
    # As it will be when read back. JSON has no infinity, which an axis may hold.
    return json.loads(json.dumps(definition), parse_constant=str)


def _manifest(study: Study) -> dict[str, Any]:
    planned = study.plan(0)
    facts = model_facts(planned.model, study.settings.seed)
    # These differ from point to point, and are in "study" for the first.
    facts = {key: facts[key] for key in facts if key not in ("rule", "space", "start")}
    facts["model"] += ", at the first point"
    facts["name"] = planned.model.name or facts["name"].split("(")[0]
    return {
        "id": secrets.token_hex(8),
        "facts": json.loads(storage.to_json(facts)),
        "study": _definition(study),
        "first_schedule": planned.schedule.name,
        "times": study.timeline.times().tolist(),
        "variables": study.variables,
        "levels": [group.levels for group in study.groups],
        "layers": [],
    }


def _points(study: Study) -> xr.Dataset:
    design = study.design
    seeds = np.fromiter(map(study.seed, range(design.size)), np.uint64, design.size)
    columns: dict[str, Any] = {"seed": seeds, "group": study.group_of, "digest": study.digests}
    shape, dims = tuple(design.sizes.values()), tuple(design.sizes)
    return xr.Dataset(
        {name: (dims, values.reshape(shape)) for name, values in columns.items()},
        {name: (design.dims[name], labels) for name, labels in design.labels.items()},
    )


def _check_same(store: Store, study: Study) -> None:
    before, now = store.manifest["study"], _definition(study)
    changed = [key for key in before | now if _plain(key, before) != _plain(key, now)]
    # The first point's description follows from the axes, and would only repeat their change.
    changed = [key for key in changed if key.startswith("ax")] or changed
    differences = [_difference(key, before.get(key), now.get(key)) for key in changed]
    if not differences:
        numbers = np.flatnonzero(store.points["digest"].values.ravel() != study.digests)
        differences = [
            f"the model, schedule or code at {study.design.name(number)} has changed, and the rule "
            f"is now {study.describe(number)['rule']}"
            for number in numbers[:1]
        ]
    if not differences:
        return
    began, current = store.manifest["facts"]["jax_version"], jax.__version__
    hint = f" Code can also look changed because JAX was {began} and is {current}."
    hint *= began != current and "code" in " ".join(differences)
    raise InputError(
        f"{store.folder} holds another study: {'; '.join(differences)}. Undo the change, or choose "
        f"a new folder.{hint}"
    )


def _plain(key: str, definition: dict[str, Any]) -> Any:
    # What the labels of an axis stand for is checked point by point, so their case is free.
    return repr(definition.get(key)).lower() if key.startswith("axis") else definition.get(key)


def _difference(key: str, before: Any, now: Any) -> str:
    if key.startswith(("code", "data")):
        return f"the {key} has changed"
    if isinstance(before, list) and isinstance(now, list) and len(before) + len(now) > 16:
        if len(before) != len(now):
            return f"the {key} had {len(before):,} values and now has {len(now):,}"
        before, now = next(pair for pair in zip(before, now, strict=True) if pair[0] != pair[1])
        return f"the {key} had {before} where it now has {now}"
    return f"the {key} was {before} and is now {now}"
