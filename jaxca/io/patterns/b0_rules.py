"""Rules with B0, under which a dead cell with no live neighbours is born.

Golly keeps its background dead under such a rule by inverting the cells: always if the rule also
keeps a fully surrounded cell alive, and otherwise in odd generations. Other programs store the true
states, and a file does not say which it holds.
"""

from jaxca.errors import InputError, NotSupportedError
from jaxca.rules import Elementary, Generations, Isotropic, Life, Rule, RuleTree, notation
from jaxca.rules.life import birth_and_survival

_NEIGHBOR_COUNTS = {"moore": 8, "hexagonal": 6, "von-neumann": 4}


def has_b0(rule: Rule) -> bool:
    if isinstance(rule, Elementary):
        return bool(rule.number & 1)
    if isinstance(rule, RuleTree):
        return not rule.keeps_empty_space
    if isinstance(rule, Isotropic):
        return "0" in birth_and_survival(rule.text)[0]
    return isinstance(rule, Life | Generations) and rule.text.startswith("B0")


def difference_from_golly(text: str, generation: int = 0) -> str | None:
    """Why Golly would take a file with this rule for another system than its cells show."""
    known = notation.parse(text)
    rule = known.rule
    if not isinstance(rule, Life | Isotropic) or rule.states > 2 or not has_b0(rule):
        return None
    if notation.is_larger_than_life(text):
        return None
    most = _NEIGHBOR_COUNTS[str(known.neighborhood)]
    if str(most) in birth_and_survival(rule.text)[1]:
        reversal = "the rule's black/white reversal"
        if isinstance(rule, Life):
            _, colon, grid = text.partition(":")
            reversal = f"rule={_reversal(rule, most)}{colon}{grid.strip()}"
        return f"Under {text} Golly stores the cells inverted, and runs them with {reversal}."
    if generation % 2:
        return f"Under {text} Golly stores the cells of an odd generation inverted."
    if known.boundary == "fixed":
        return f"Under {text} Golly makes the cells outside the plane alive in odd generations."
    return None


def check_readable(text: str, generation: int) -> None:
    if difference := difference_from_golly(text, generation):
        raise InputError(
            f"{difference} Other programs do not, so the file is ambiguous. Name the rule to run "
            f"on the cells as they are stored: rule={text} takes them for the true states."
        )


def check_writable(text: str) -> None:
    if difference := difference_from_golly(text):
        raise NotSupportedError(
            f"{difference} It would misread this pattern, so save the states as an array instead."
        )


def _reversal(rule: Life, most: int) -> str:
    """The rule that does to dead cells what this one does to live cells."""
    birth, survival = birth_and_survival(rule.text)

    def mirrored(counts: str) -> str:
        return "".join(str(n) for n in range(most + 1) if str(most - n) not in counts)

    suffix = (rule.neighborhood or "")[:1].upper()
    return f"B{mirrored(survival)}/S{mirrored(birth)}{suffix}"
