"""What the heading of a column says: its name and its unit."""

import re

from jaxca.errors import InputError, spelling

#: Headings of the time, in order of preference.
STEPS = ("step", "steps", "time-step", "timestep", "tick", "ticks", "generation")
DATES = ("date", "datetime")
TIMES = ("time", *STEPS, "day", "days", "week", "weeks", *DATES, "t")

_UNIT = re.compile(r"(?<=\S)\s*(?:[(\[](.*)[)\]]|(%))$")
_PARTS = {
    r"(?<!\d)%|per ?cent|\bpct\b": 100,
    r"‰|per mille|per (?:1,?000|thousand)$": 1000,
    r"per 10[, ]?000$": 10**4,
    r"per 100(?:[, ]?000|k)$": 10**5,
    r"per million$|\bppm\b": 10**6,
}
_RESCALED = r"(?:in )?(?:thousands|millions)|[x×*] ?10.*|10\^.*|log ?\d*|ln"


def name(heading: str) -> str:
    """A heading in jaxca's spelling, without its unit or the brackets of NetLogo's [step]."""
    bare = _UNIT.sub("", heading.strip())
    return spelling(bare[1:-1] if bare.startswith("[") and bare.endswith("]") else bare)


def denominator(heading: str) -> int:
    """What the numbers under a heading are parts of: 100 for per cent, and usually 1."""
    found = _UNIT.search(heading)
    unit = (found[1] or found[2] or "").strip().lower() if found else ""
    if re.fullmatch(_RESCALED, unit):
        raise InputError(f"The numbers under {heading} are rescaled. Give the values themselves.")
    return next((parts for pattern, parts in _PARTS.items() if re.search(pattern, unit)), 1)
