"""Go on from a result of `simulate`, to the result that one longer call would have given."""

from collections.abc import Mapping
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.simulation.simulator import ABSORPTION_TIME, KEPT_STATE, STOPPING_TIME, KeptState
from jaxca.simulation.timeline import Timeline

if TYPE_CHECKING:
    import xarray as xr

#: The dimension of the kept state, beside `realization`.
_BYTE = "kept_state_byte"

_SAME_RUNS = (
    "rule",
    "space",
    "start",
    "schedule",
    "schedule_description",
    "conflicts",
    "stop_when",
    "stream_version",
)
_REPEAT = "Repeat the earlier call with a later time."


def with_state(result: "xr.Dataset", kept: KeptState) -> "xr.Dataset":
    if KEPT_STATE in result:
        raise InputError(f"keep_state needs the name {KEPT_STATE}. Rename that observable.")
    facts = {"step": kept.step, "time": result["time"].values[-1], "digest": kept.digest}
    return result.assign({KEPT_STATE: (("realization", _BYTE), kept.rows, facts)})


class EarlierRuns:
    """What `continue_from` was given."""

    def __init__(self, result: object, seed: int | None, realizations: int | None) -> None:
        import xarray as xr

        if not isinstance(result, xr.Dataset):
            raise InputError(
                f"continue_from takes a result of simulate, not {type(result).__name__}. Open a "
                "saved one with xarray.load_dataset."
            )
        is_whole = all(result.sizes.get(dim) for dim in ("realization", "time"))
        is_sweep = "axes" in result.attrs
        if is_sweep or not is_whole or not {"seed", "schedule", "model"} <= result.attrs.keys():
            raise InputError(
                "continue_from takes a result of simulate with its attributes, and with the "
                "dimensions realization and time."
            )
        self.result = result
        self.seed = checks.whole("The earlier seed", result.attrs["seed"], 0, 2**64 - 1)
        self.realizations = checks.integers("The realizations", result["realization"].values)
        if len(np.unique(self.realizations)) < len(self.realizations):
            raise InputError(
                "Some earlier runs have the same number, as if several results had been joined. "
                "Continue each result by itself."
            )
        self.end: Fraction = checks.rational(result["time"].values.max())
        if seed is not None and seed != self.seed:
            raise InputError(f"The earlier runs have the seed {self.seed}, not {seed}.")
        if realizations not in (None, len(self.realizations)):
            raise InputError(
                f"There are {len(self.realizations):,} earlier runs, not {realizations:,}. Leave "
                "out realizations, or select the runs to continue."
            )

    def check(self, facts: Mapping[str, object], observed: list[str], ending: str | None) -> None:
        """Refuse a call that plainly describes other runs."""
        for key in _SAME_RUNS:
            then, now = self.result.attrs.get(key), facts.get(key)
            if then != now:
                raise InputError(
                    f"The earlier runs have the {key.replace('_', ' ')} {then!r}, but this call "
                    f"has {now!r}. {_REPEAT}"
                )
        if (ABSORPTION_TIME in self.result) != (ending == ABSORPTION_TIME):
            raise InputError(f"Only one of the two calls has stop_at_absorption. {_REPEAT}")
        if lacking := [name for name in observed if name not in self.result]:
            raise InputError(f"The earlier runs did not observe {lacking[0]}. {_REPEAT}")
        expected = {*observed, KEPT_STATE, ABSORPTION_TIME, STOPPING_TIME, "censored"}
        if others := sorted(map(str, self.result.data_vars.keys() - expected)):
            raise InputError(
                f"The earlier runs also hold {others[0]}, which this call does not observe. Give "
                "the same observe= again, or drop that variable."
            )

    def later_records(self, timeline: Timeline) -> Timeline:
        later = [time for time in timeline.fractions() if time > self.end]
        if not later:
            raise InputError(
                f"The earlier runs already reach time {float(self.end):.15g}. time is when the "
                "runs end, counted from their start, so give a later one."
            )
        return timeline._replace(listed=tuple(later))

    def all_records(self, later: Timeline) -> Timeline:
        earlier = map(checks.rational, np.unique(self.result["time"].values))
        return later._replace(listed=(*earlier, *later.listed))

    def as_unbroken(self, whole: "xr.Dataset", timeline: Timeline) -> "xr.Dataset":
        """Without the earlier last record, if only the end of those runs gave it its place."""
        wanted = timeline.times()
        is_extra = ~np.isin(whole["time"].values, wanted)
        only_the_end = is_extra.sum() == 1 and is_extra[self.result.sizes["time"] - 1]
        if only_the_end and len(wanted) == len(is_extra) - 1:
            return whole.isel(time=~is_extra).assign_coords(time=wanted)
        return whole

    @property
    def kept(self) -> KeptState | None:
        """None if there is none, or if the records have been cut short of its time."""
        variable = self.result.get(KEPT_STATE)
        if variable is None or variable.dims != ("realization", _BYTE):
            return None
        facts = variable.attrs
        if variable.dtype != np.uint8 or checks.rational(facts.get("time", -1)) != self.end:
            return None
        return KeptState(variable.values, int(facts["step"]), str(facts["digest"]))

    def followed_by(self, later: "xr.Dataset") -> "xr.Dataset":
        import xarray as xr

        recorded = [name for name, values in later.data_vars.items() if "time" in values.dims]
        # The later result has the labels as the model gives them, where a file may hold text.
        labels = later.drop_vars([*later.data_vars, "time"]).coords
        joined = later.drop_dims("time")
        for name in recorded:
            parts = self.result[name].variable, later[name].variable
            joined[name] = xr.Variable.concat(parts, "time").transpose(*later[name].dims)
            joined[name].attrs = later[name].attrs
        times = np.concatenate([self.result["time"].values, later["time"].values])
        return joined.assign_coords(labels).assign_coords(time=times)[list(later.data_vars)]

    def check_repeated_by(self, whole: "xr.Dataset", observed: list[str]) -> None:
        """Refuse runs from time 0 that do not give the earlier records again."""
        again = whole.sel(time=self.result["time"].values)
        for name in observed:
            then, now = self.result[name].transpose(*again[name].dims).values, again[name].values
            # Sums of real numbers may round otherwise on another engine or device.
            tolerance = 1e-5 if now.dtype.kind == "f" else 0
            if then.shape != now.shape or not np.allclose(then, now, tolerance, 0, equal_nan=True):
                raise InputError(
                    f"This call does not give the earlier values of {name} again, so its model, "
                    f"schedule or observables must differ from theirs. {_REPEAT}"
                )
