"""The texts of a language, and users' words made safe for Markdown."""

import re
import tomllib
from functools import cache
from importlib import resources

from jaxca.auditing.findings import listed

LANGUAGES = ("en", "es")


class Wording:
    def __init__(self, language: str, texts: str | None = None) -> None:
        """`texts` names the files whose phrases add to the usual ones, or replace them."""
        usual, own = _read(f"{language}.toml"), _read(f"{texts}.{language}.toml") if texts else {}
        self.phrases = {key: usual.get(key, {}) | own.get(key, {}) for key in usual | own}
        self.models = _read(f"rules.{language}.toml")

    def __call__(self, key: str, /, **values: object) -> str:
        table, name = key.split(".")
        return self.phrases[table][name].format(**values)

    def joined(self, words: list[str]) -> str:
        return listed(words, self("words.and"))


@cache
def _read(name: str) -> dict[str, dict[str, str]]:
    return tomllib.loads(
        (resources.files("jaxca.reporting.odd") / name).read_text(encoding="utf-8")
    )


def plain(text: object) -> str:
    """Text that Markdown shows as it is."""
    escaped = re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", str(text).strip())
    # A line of dashes or equals signs would turn the one above into a heading.
    return re.sub(r"(?m)^[ \t]*([-=])(?=\1|\s*$)", r"\\\1", escaped)


def inline(text: object) -> str:
    return " ".join(plain(text).split())


def fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
