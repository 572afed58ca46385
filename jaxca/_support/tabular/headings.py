"""What the heading of a column says: its name and its unit."""

import re

from jaxca.errors import InputError, spelling

#: Headings of the time, in order of preference.
STEPS = ("step", "steps", "time-step", "timestep", "tick", "ticks", "generation")
DATES = ("date", "datetime")
DAYS_AND_WEEKS = ("day", "days", "week", "weeks")
TIMES = ("time", *STEPS, *DAYS_AND_WEEKS, *DATES, "t")

_UNIT = re.compile(r"(?<=\S)\s*(?:[(\[](.*)[)\]]|(%))$")
# A number per 1,000 people is a share, and one per 1,000 years is not.
_OF_PEOPLE = r"(?: (?:people|persons|pop\w*|inhabitants|residents|individuals|agents|sites))?$"
_PARTS = {
    # The sign in "95% limit" is no unit.
    r"(?<!\d)(?<!\d )%|\b(?:per ?cent|percentage|pct)\b": 100,
    rf"per (?:100|hundred){_OF_PEOPLE}": 100,
    rf"‰|per mille\b|per (?:1[, ]?000|thousand){_OF_PEOPLE}": 1000,
    rf"per 10[, ]?000{_OF_PEOPLE}": 10**4,
    rf"per 100(?:[, ]?000|k){_OF_PEOPLE}": 10**5,
    rf"per million{_OF_PEOPLE}": 10**6,
}
_RESCALED = r"(?:in )?(?:thousands|millions|1?,?000s)|[x×*] ?10.*|10\^.*|1e[-+]?\d+|log ?\d*|ln"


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
    # With no unit in brackets, the name may say it: "% ill", or "ill_per_100k".
    words = unit or heading.strip().lower().replace("_", " ")
    return next((parts for pattern, parts in _PARTS.items() if re.search(pattern, words)), 1)
