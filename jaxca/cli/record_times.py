"""The times of the records, from --times or from `times` in a study file."""

import re
from typing import Any

from jaxca._support import checks
from jaxca.errors import InputError, spelling
from jaxca.simulation.timeline import log_times
from jaxca.sweeping.design import listed_or_spaced


def parse(given: object) -> list[float]:
    """From a list, a range as in [sweep], or text: "1,2,5", or "log:FIRST:LAST:NUMBER"."""
    if isinstance(given, str):
        given = _from_text(given)
    is_range = isinstance(given, dict) and "start" in map(spelling, given)
    if given == [] or (isinstance(given, bool | dict) and not is_range):
        raise InputError(f"times is a list, or a range with a start and a stop, not {given!r}.")
    return checks.numbers("Each of the times", listed_or_spaced("times", given), 0).ravel().tolist()


def merged(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A study file's settings under the options, which also replace what they would contradict."""
    stored = dict(stored)
    if "times" in given:
        stored = {key: value for key, value in stored.items() if key not in ("time", "every")}
    elif "times" in stored:
        end = given.get("time", stored.setdefault("time", max(stored["times"])))
        if "every" in given:
            del stored["times"]
        elif "time" in given:
            stored["times"] = [time for time in stored["times"] if time < end] + [end]
    settings = stored | given
    if "times" in settings:
        settings.setdefault("time", max(settings["times"]))
    return settings


def _from_text(text: str) -> list[float]:
    if match := re.fullmatch(r"log:(\d+):(\d+):(\d+)", text.replace(" ", ""), re.IGNORECASE):
        return log_times(*map(int, match.groups())).tolist()
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise InputError(
            f"Cannot read the times {text!r}. Write a list, as in 1,2,5, or log:FIRST:LAST:NUMBER "
            "in whole numbers, as in log:1:1000:20."
        ) from None
