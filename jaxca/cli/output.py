"""Where a command's results go."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxca import storage
from jaxca.errors import InputError


def unused(stem: str, suffix: str) -> Path:
    numbered = (Path(f"{stem}-{number}{suffix}") for number in itertools.count(2))
    return next(p for p in itertools.chain([Path(stem + suffix)], numbered) if not p.exists())


def deliver(
    options: dict[str, Any],
    stem: str,
    suffix: str,
    save: Callable[[Path, bool], list[Path]],
    summary: dict[str, Any],
    text: str,
    further: Callable[[], list[Path]] = list,
) -> None:
    """Save and print. The findings are printed even if saving fails.

    `further` writes the files that have names of their own.
    """
    files: list[Path] = []
    try:
        target = options["out"] or unused(stem, suffix)
        try:
            files = save(target, options["overwrite"])
        except InputError:
            # Another job took the name during this run. Both results are worth keeping.
            taken = Path(target)
            ending = taken.suffix if suffix else ""
            files = save(unused(str(taken).removesuffix(ending), ending), False)
        files += further()
    finally:
        announce(options, summary, text, files)


def announce(
    options: dict[str, Any], summary: dict[str, Any], text: str, files: list[Path]
) -> None:
    if options["json"]:
        print(storage.to_json({**summary, "files": list(map(str, files))}))
    else:
        print(text + (f"\n\nSaved {', '.join(map(str, files))}" if files else ""))
