"""Rules as other programs write them, with the neighbourhood and the grid that the text implies."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxca.errors import InputError, NotSupportedError
from jaxca.rules.base import Rule
from jaxca.rules.elementary import Elementary
from jaxca.rules.generations import Generations
from jaxca.rules.isotropic import Isotropic
from jaxca.rules.life import NEIGHBORHOODS, Life, birth_and_survival
from jaxca.rules.rule_tree import RuleTree
from jaxca.rules.wireworld import WireWorld
from jaxca.spaces import Grid

MAX_RANGE = 150
_TOPOLOGIES = {"k": "a Klein bottle", "c": "a cross-surface", "s": "a sphere"}
_LIFE_LIKE = re.compile(r"([bs]{1,2}[\d/_]|[bs]{1,2}$|[\d/])[\da-z/_,-]*")
_LARGER = re.compile(r"r(\d+),c(\d+),m([01]),s(\d+)\.\.(\d+),b(\d+)\.\.(\d+),n([mnc])")


_Neighborhood = str | list[tuple[int, ...]]


class Notation(NamedTuple):
    rule: Rule
    #: A name or a list of offsets, as `Grid` takes them.
    neighborhood: _Neighborhood = "moore"
    radius: int = 1
    #: "periodic" or "fixed", with the sides (height, width), of which 0 is unbounded.
    boundary: str | None = None
    sides: tuple[int, ...] = (0, 0)

    @property
    def dimensions(self) -> int:
        return len(self.sides)

    @property
    def range(self) -> int:
        """How many cells away, along an axis, the furthest neighbour is."""
        if isinstance(self.neighborhood, str):
            return self.radius
        return max(abs(step) for offset in self.neighborhood for step in offset)

    def grid(self, shape: int | Sequence[int], boundary: str | None = None, **more: Any) -> Grid:
        return Grid(
            shape, self.neighborhood, self.radius, boundary or self.boundary or "periodic", **more
        )


def is_notation(text: str) -> bool:
    """Whether the text looks like a rule, and not like a name."""
    body = "".join(text.lower().split()).partition(":")[0]
    return bool(_LIFE_LIKE.fullmatch(body) or re.match(r"[wr]\d", body))


def is_name(text: str) -> bool:
    """Whether the text can stand for a rule file. A rule string never does."""
    if not re.fullmatch(r"[!-9;-~]+", text):
        return False
    try:
        return not (is_notation(text) and parse(text))
    except InputError:
        return True


def is_larger_than_life(text: str) -> bool:
    return bool(re.match(r"r\d|\d+(,\d+){4}(:|$)", "".join(str(text).lower().split())))


def parse(text: str, tree: RuleTree | None = None) -> Notation:
    """A rule such as B3/S23, 23/3, B2/S34H, /2/3, B2-a/S12, R5,C0,M1,S34..58,B34..45,NM or W110.

    :T30,20 after it is a torus 30 wide and 20 high, and :P30,20 a plane with dead cells outside.
    If the text begins with the name of a rule file, `tree` is the rule in that file.
    """
    body, colon, suffix = "".join(str(text).lower().split()).partition(":")
    body = "b3/s23" if body == "life" else body
    if len(body) > 500:
        raise InputError(f"The rule {str(text)[:40]!r}… is too long to be one that jaxca reads.")
    if tree is not None:
        found = Notation(tree, tree.neighborhood, sides=(0,) * len(tree.offsets[0]))
    elif body == "wireworld":
        found = Notation(WireWorld())
    elif match := re.fullmatch(r"w(\d+)", body):
        found = Notation(Elementary(int(match[1])), sides=(0,))
    elif match := re.fullmatch(r"(\d+),(\d+),(\d+),(\d+),(\d+)", body):
        found = _larger(match[1], "0", "1", match[4], match[5], match[2], match[3], "m")
    elif match := _LARGER.fullmatch(body):
        found = _larger(*match.groups())
    elif _LIFE_LIKE.fullmatch(body):
        found = _life_like(body)
    else:
        raise NotSupportedError(
            f"The rule {text.partition(':')[0].strip()} is not supported. jaxca reads Life-like, "
            "Generations, isotropic non-totalistic, Larger than Life and elementary rules, "
            "WireWorld, and rule files."
        )
    if not colon:
        return found
    found = _bounded(found, suffix)
    if tree is None and is_larger_than_life(body) and min(found.sides) < 2 * found.range:
        raise InputError(
            f"The grid :{suffix.upper()} is too narrow for Larger than Life with range "
            f"{found.range}: Golly widens a shorter side, even one of 0, to {2 * found.range}. "
            f"Give two sides of more than {2 * found.range}, or no grid for an unbounded plane."
        )
    return found


def _life_like(body: str) -> Notation:
    suffix = body[-1] if body[-1] in NEIGHBORHOODS else ""
    parts = re.split("[/_]", body.removesuffix(suffix))
    states = 2
    if len(parts) == 3 and (match := re.fullmatch(r"[cg]?(\d{1,3})", parts[2])):
        parts = parts[:2]
        states = int(match[1])
    text = "/".join(parts) + suffix
    if re.search("[a-z]", "".join(birth_and_survival(text.removesuffix(suffix)))):
        if suffix:
            raise NotSupportedError(
                f"The rule {body} is not supported: letters are for the Moore neighbourhood."
            )
        return Notation(Isotropic(text, states))
    return Notation(
        Life(text) if states == 2 else Generations(text, states), NEIGHBORHOODS.get(suffix, "moore")
    )


def _larger(*groups: str) -> Notation:
    radius, states, middle, *limits = map(int, groups[:-1])
    if not 1 <= radius <= MAX_RANGE:
        raise NotSupportedError(
            f"Larger than Life with range {radius} is not supported, only 1 to {MAX_RANGE}."
        )
    box = itertools.product(range(-radius, radius + 1), repeat=2)
    circle = (
        [o for o in box if 0 < o[0] ** 2 + o[1] ** 2 <= radius * (radius + 1)]
        if groups[-1] == "c"
        else []
    )
    kinds: dict[str, tuple[_Neighborhood, int, int]] = {
        "m": ("moore", radius, (2 * radius + 1) ** 2 - 1),
        "n": ("von-neumann", radius, 2 * radius * (radius + 1)),
        "c": (circle, 1, len(circle)),
    }
    neighborhood, radius, most = kinds[groups[-1]]

    def counts(low: int, high: int) -> str:
        low, high = max(low, 0), min(high, most)
        return f"{low}-{high}" if low <= high else ""

    # A live cell that counts itself needs one neighbour fewer.
    text = f"B{counts(*limits[2:])}/S{counts(limits[0] - middle, limits[1] - middle)}"
    return Notation(Life(text) if states <= 2 else Generations(text, states), neighborhood, radius)


def _bounded(found: Notation, suffix: str) -> Notation:
    match = re.fullmatch(r"([tp])(\d{1,10})(?:,(\d{1,10}))?", suffix)
    if not match:
        shifted = "a torus with a shift" if re.match(r"t.*[+-]", suffix) else "unknown"
        raise NotSupportedError(
            f"The topology :{suffix.upper()[:40]} is {_TOPOLOGIES.get(suffix[:1], shifted)}, which "
            "is not supported. jaxca reads :T for a torus and :P for a plane, as in :T30,20."
        )
    sides = (int(match[3] or match[2]), int(match[2]))[-found.dimensions :]
    return found._replace(boundary="periodic" if match[1] == "t" else "fixed", sides=sides)


def text_of(rule: Rule, grid: Grid | None = None) -> str:
    """The inverse of `parse`. With a grid it has the neighbourhood and the edges too."""
    name, radius = grid.neighborhood if grid else ("moore", 1)
    life = getattr(rule, "life", rule)
    if isinstance(rule, Elementary):
        text = f"W{rule.number}"
    elif isinstance(rule, WireWorld) and (name, radius) == ("moore", 1):
        text = "WireWorld"
    elif isinstance(rule, RuleTree) and is_name(rule.name or ""):
        text = str(rule.name)
    elif (
        isinstance(life, Life)
        and radius > 1
        and name in ("moore", "von-neumann")
        and len(life.birth) == len(life.survival) == 1
    ):
        spans = (f"{low}..{high}" for low, high in (*life.survival, *life.birth))
        text = "R{},C{},M0,S{},B{},N{}".format(
            radius, rule.states, *spans, "M" if name == "moore" else "N"
        )
    elif isinstance(life, Life | Isotropic) and radius == 1 and name and "," not in life.text:
        birth, survival = birth_and_survival(life.text.rstrip("VH"))
        text = f"B{birth}/S{survival}" if rule.states == 2 else f"{survival}/{birth}/{rule.states}"
        name = getattr(life, "neighborhood", None) or name
        text += next((letter.upper() for letter, own in NEIGHBORHOODS.items() if own == name), "")
    else:
        raise NotSupportedError(f"{rule.describe()} has no text that a pattern file could hold.")
    if grid is None or all(grid.unbounded):
        return text
    has_notation = grid.boundary in ("periodic", "fixed", "open")
    dimensions = len(rule.offsets[0]) if isinstance(rule, RuleTree) else 2
    dimensions = 1 if isinstance(rule, Elementary) else dimensions
    if not has_notation or grid.outside or len(grid.shape) != dimensions or dimensions > 2:
        raise NotSupportedError(f"A pattern file cannot describe the {grid.describe()}.")
    sides = [0 if free else side for side, free in zip(grid.shape, grid.unbounded, strict=True)]
    height, width = [0, *sides][-2:]
    return f"{text}:{'T' if grid.boundary == 'periodic' else 'P'}{width},{height}"
