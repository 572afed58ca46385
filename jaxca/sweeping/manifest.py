"""What a store records about its study, and the check that a study is still that one."""

import hashlib
import json

import numpy as np
import xarray as xr

from jaxca import streams
from jaxca.errors import InputError, NotSupportedError
from jaxca.io import storage
from jaxca.simulation.planning import digest_method, model_facts
from jaxca.simulation.program import current_device
from jaxca.spaces import labels
from jaxca.sweeping import outcomes, tiling
from jaxca.sweeping.coverage import Coverage
from jaxca.sweeping.recomputing import RunsDiffer, check_stored_runs
from jaxca.sweeping.schema import Definition, Layer, Manifest, Variable
from jaxca.sweeping.store import Store
from jaxca.sweeping.study import CODE_PARTS, Study
from jaxca.sweeping.task import Context


def settle(context: Context, realizations: int, chunk_runs: int | None, write: bool) -> None:
    """Make the store hold this study with so many realizations, or refuse."""
    store, study = context.store, context.study
    if not store.read():
        store.hold(_manifest(study), _points(study))
        store.manifest["layers"] = _layers(context, realizations, chunk_runs)
        # If another job was first, its manifest has been read, and is checked like any other.
        if not write or store.create():
            return
    before = store.manifest
    _check_same(store, study)
    if not study.whole:
        study.follow(store.group_of)
    if store.version == 1 and write:
        # First, or a change in jaxca would be blamed on the user's code.
        _check_definitions(context)
    if study.whole and not _check_code(store, study) and write:
        _check_by_recomputing(context)
    layers = _layers(context, realizations, chunk_runs)
    if write:
        store.manifest = store.manifest | {
            "variables": _widened(store.manifest["variables"], study.variables),
            "outcomes": [study.group(points[0]).outcomes for points in store.members],
            "layers": _finished_beyond(store, realizations) or layers,
            **_nodes(study),
            **_state_names(study, before),
        }
        if store.version == 1:
            store.upgrade(before["layers"], study.digests)
        elif store.manifest != before:
            store.write()
    store.manifest = store.manifest | {"layers": layers}


def _layers(context: Context, realizations: int, chunk_runs: int | None) -> list[Layer]:
    """The layers that fit within so many realizations, and a new one for the rest."""
    store, study = context.store, context.study
    layers = [layer for layer in store.manifest["layers"] if layer["end"] <= realizations]
    span = range(layers[-1]["end"] if layers else 0, realizations)
    if not span:
        return layers
    groups = [study.group(points[0]) for points in store.members]
    on_cpu = current_device().platform == "cpu"
    return [*layers, tiling.new_layer(groups, store.group_of, span, on_cpu, chunk_runs)]


def _finished_beyond(store: Store, realizations: int) -> list[Layer]:
    """The layers of a larger sweep that was finished, which `load` should go on giving."""
    layers = store.manifest["layers"]
    while layers and layers[-1]["end"] > realizations:
        if Coverage(store, layers[-1]["end"]).complete:
            return layers
        layers = layers[:-1]
    return []


def _widened(stored: dict[str, Variable], now: dict[str, Variable]) -> dict[str, Variable]:
    """With types that also hold the new runs, which in 64-bit mode may be wider."""
    return {
        name: item | {"type": np.result_type(item["type"], now[name]["type"]).name}
        for name, item in stored.items()
    }


def _definition(study: Study) -> Definition:
    design = study.design
    definition = {
        **study.settings._replace(stop_when=study.condition).stored(),
        "observables": list(study.variables),
        "design": design.kind,
        "axes": list(design.dims),
        **{f"axis {name}": values for name, values in design.asked.items()},
        "number of points": design.size,
        **study.describe(0),
    }
    # As it will be when read back. JSON has no infinity, which an axis may hold.
    return json.loads(json.dumps(definition), parse_constant=str)


def _manifest(study: Study) -> Manifest:
    simulator = study.point(0).simulator
    definition, code = _definition(study), _code(study, study.group_of)
    facts = model_facts(study.kind(0).model, study.settings.seed)
    if facts["name"] in (facts.get("rule"), facts.get("equations")):
        facts["name"] = str(facts["name"]).split("(")[0]
    # These differ from point to point, and are in "study" for the first.
    for part in study.describe(0).keys() - {"model"}:
        facts.pop(part, None)
    facts["model"] = f"{facts['model']}, at the first point"
    facts |= simulator.remarks()
    # Jobs that begin the same study give it the same id, even if they cannot see each other.
    identity = hashlib.sha256(json.dumps([definition, code]).encode())
    identity.update(study.digests.tobytes() + study.group_of.tobytes())
    return {
        "id": identity.hexdigest()[:16],
        "facts": json.loads(storage.to_json(facts)),
        "study": definition,
        "code": {digest_method(): code},
        "first_schedule": simulator.schedule.name,
        "times": study.timeline.times().tolist(),
        "variables": study.variables,
        "levels": [list(group.levels) for group in study.groups],
        "outcomes": [group.outcomes for group in study.groups],
        "layers": [],
        **_nodes(study),
        **_state_names(study, {}),
    }


def _nodes(study: Study) -> Manifest:
    """The labels along `node`. A store that was made without them gets them when it resumes."""
    return {} if study.nodes is None else {"nodes": labels.to_json(study.nodes)}


def _state_names(study: Study, stored: Manifest) -> Manifest:
    """Names change no run, so a store takes the present ones when it resumes."""
    if study.state_names or "state_names" in stored:
        return {"state_names": study.state_names or []}
    return {}


def _points(study: Study) -> xr.Dataset:
    design = study.design
    seeds = np.fromiter(map(study.seed, range(design.size)), np.uint64, design.size)
    columns: dict[str, np.ndarray] = {
        "seed": seeds,
        "group": study.group_of,
        "digest": study.digests,
    }
    shape, dims = tuple(design.sizes.values()), tuple(design.sizes)
    return xr.Dataset(
        {name: (dims, values.reshape(shape)) for name, values in columns.items()},
        {name: (design.dims[name], values) for name, values in design.labels.items()},
    )


def _code(study: Study, group_of: np.ndarray) -> list[dict[str, str]]:
    """For each group and each part that is the user's, one digest of the code at all its points."""
    return [
        {
            part: hashlib.sha256(digests[points].tobytes()).hexdigest()[:16]
            for part, digests in study.code.items()
            if digests[points].any()
        }
        for points in tiling.members(group_of)
    ]


def _check_same(store: Store, study: Study) -> None:
    """Compares all but the user's code."""
    before, now = store.manifest["study"], _definition(study)
    changed = [key for key in before | now if _plain(key, before) != _plain(key, now)]
    changed = [key for key in changed if not _is_code(key)]
    # The first point's description follows from the axes, and would only repeat their change.
    changed = [key for key in changed if key.startswith("ax")] or changed
    differences = [_difference(key, before.get(key), now.get(key)) for key in changed]
    nodes = _nodes(study).get("nodes")
    if not differences and store.manifest.get("nodes", nodes) != nodes:
        differences = ["the labels of the nodes have changed"]
    if differences:
        raise _another_study(store, differences)
    if store.points["seed"].values.flat[0].item() != study.seed(0):
        # R and JavaScript round a long seed when they write the manifest back.
        raise InputError(
            f"The seed in {store.folder / 'manifest.json'} is not the one that the runs were made "
            "with. Put the original seed back, or choose a new folder."
        )
    stored = store.points["digest"].values.ravel()
    for number in study.checked[stored[study.checked] != study.digests[study.checked]]:
        if store.version > 1 or _changed_since_format_1(store, study, number):
            words, where = study.kind(number).descriptions(), study.design.name(number)
            part = "rule" if "rule" in words else "model"
            change = f"the model or schedule at {where} has changed"
            raise _another_study(store, [f"{change}, and the {part} is now {words[part]}"])


def _changed_since_format_1(store: Store, study: Study, number: int) -> bool:
    """There a point's digest took in those of its code, which were kept for the first point only.

    Where that leaves it open, the answer is no, and recomputing has to tell.
    """
    now, first = study.describe(number), store.manifest["study"]
    if not any(map(_is_code, now)):
        return True
    # The first point shows whether the parts, and the digests of their data, are as they were.
    parts = [
        {key: words[key] if key.startswith("data") else "" for key in filter(_is_code, words)}
        for words in (first, study.describe(0))
    ]
    if store.group_of[number] != store.group_of[0] or parts[0] != parts[1]:
        return False
    then = {key: first.get(key) if key.startswith("code") else now[key] for key in now}
    return streams.digest(then) != store.points["digest"].values.ravel()[number]


def _is_code(key: str) -> bool:
    return key.startswith(CODE_PARTS)


def _check_code(store: Store, study: Study) -> bool:
    """Refuses code that has changed. False if the store has no digests to compare with."""
    stored = store.manifest.get("code", {}).get(digest_method())
    if stored is None:
        return False
    for points, before, now in zip(
        store.members, stored, _code(study, store.group_of), strict=True
    ):
        if changed := [part for part in before | now if before.get(part) != now.get(part)]:
            where = f" at {study.design.name(points[0])}" if len(stored) > 1 else ""
            raise _another_study(store, [f"the {part} has changed{where}" for part in changed])
    return True


def _check_by_recomputing(context: Context) -> None:
    store, method = context.store, digest_method()
    known, now = store.manifest.get("code", {}), _code(context.study, store.group_of)
    groups = [
        group
        for group, parts in enumerate(now)
        if parts or any(earlier[group] for earlier in known.values())
    ]
    try:
        unchecked = check_stored_runs(context, groups) if groups else []
    except RunsDiffer as difference:
        began = next(iter(known), "an earlier jaxca")
        reason = f"Digests made under {began} cannot be compared with those made under {method}"
        raise _another_study(store, [f"the code has changed. {reason}, so {difference}"]) from None
    if unchecked:
        # These groups go on with the present code, which need not be that of their checkpoints or
        # of the earlier digests.
        store.drop_checkpoints(unchecked)
        known = {}
    store.manifest = store.manifest | {"code": known | {method: now}}


def _check_definitions(context: Context) -> None:
    """Refuse to add runs to those that were made or measured in another way."""
    for group, points in enumerate(context.store.members):
        if names := outcomes.redefined(context.study.point(points[0]).simulator):
            try:
                check_stored_runs(context, [group])
            except RunsDiffer as difference:
                raise NotSupportedError(
                    f"{context.store.folder} takes no more runs: jaxca 0.1.0 defined "
                    f"{' and '.join(names)} differently, so {difference}. It still loads. Choose a "
                    "new folder."
                ) from None
            context.store.drop_checkpoints([group])


def _another_study(store: Store, differences: list[str]) -> InputError:
    return InputError(
        f"{store.folder} holds another study: {'; '.join(differences)}. Undo the change, or choose "
        "a new folder."
    )


def _plain(key: str, definition: Definition) -> object:
    # What the labels of an axis stand for is checked point by point, so their case is free.
    return repr(definition.get(key)).lower() if key.startswith("axis") else definition.get(key)


def _difference(key: str, before: object, now: object) -> str:
    key = {"times": "list of times", "stop_when": "stopping condition"}.get(key, key)
    if isinstance(before, list) and isinstance(now, list) and len(before) + len(now) > 16:
        if len(before) != len(now):
            return f"the {key} had {len(before):,} values and now has {len(now):,}"
        before, now = next(pair for pair in zip(before, now, strict=True) if pair[0] != pair[1])
        return f"the {key} had {before} where it now has {now}"
    return f"the {key} was {before} and is now {now}"
