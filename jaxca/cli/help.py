"""Help texts whose lists of names come from the package.

Asking the package would load JAX, so the help reads the lists from a file. A test holds that file
to the package, and `python -m jaxca.cli.help` writes it anew.
"""

import json
from pathlib import Path
from string import Template
from typing import Any

from typer.core import TyperCommand

_NAMES = Path(__file__).with_name("help_names.json")


class Command(TyperCommand):
    """Fills in $models and the like when its help is shown."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        lists = {key: ", ".join(names) for key, names in stored_names().items()}
        for parameter in self.params:
            if text := getattr(parameter, "help", None):
                vars(parameter)["help"] = Template(text).safe_substitute(lists)
        super().format_help(ctx, formatter)


def stored_names() -> dict[str, list[str]]:
    return json.loads(_NAMES.read_text(encoding="utf-8"))


def present_names() -> dict[str, list[str]]:
    from jaxca import engines, observables, schedules
    from jaxca.cli.catalog import NAMES
    from jaxca.spaces.grid import BOUNDARIES, NEIGHBORHOODS

    return {
        "models": NAMES,
        "schedules": list(schedules.NAMES),
        "observables": [*observables.BUILT_IN, *observables.names.NEED_VALUES],
        "engines": ["auto", *engines.BUILT_IN],
        "neighborhoods": list(NEIGHBORHOODS),
        "boundaries": list(BOUNDARIES),
    }


if __name__ == "__main__":
    _NAMES.write_text(json.dumps(present_names(), indent=2) + "\n", encoding="utf-8")
