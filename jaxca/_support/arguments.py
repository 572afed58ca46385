"""Values that are written as text after a name, as in name:4:key=value."""

from collections.abc import Iterable

from jaxca.errors import InputError, spelling


def literal(text: str) -> bool | int | float | str:
    """A whole number, a float or a truth value if the text spells one, and else the text."""
    if spelling(text) in ("true", "false"):
        return spelling(text) == "true"
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def split(what: str, words: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """The values without a name, and those that are written as key=value."""
    values: list[str] = []
    keywords: dict[str, str] = {}
    for word in words:
        key, equals, value = (piece.strip() for piece in word.partition("="))
        if equals and key.isidentifier():
            if key in keywords:
                raise InputError(f"{what} is given {key} twice.")
            keywords[key] = value
        elif keywords:
            raise InputError(f"In {what}, put the value {word!r} before those that have names.")
        else:
            values.append(word)
    return values, keywords
