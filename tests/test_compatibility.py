"""The table in docs/compatibility.md is what the code does."""

import re
from pathlib import Path

import pytest

import jaxca
from jaxca import rules, schedules
from jaxca.simulation.planning import plan

PAGE = (Path(__file__).parent.parent / "docs" / "compatibility.md").read_text(encoding="utf-8")
TABLE = next(part for part in PAGE.split("\n\n") if part.startswith("|"))
ROWS = {
    name: row.split("|")[2:-1]
    for row in re.findall(r"^\| `.*", TABLE, re.MULTILINE)
    for name in re.findall("`(.*?)`", row.split("|")[1])
}
COLUMNS = [rules.Majority(), rules.Voter(3), rules.Contact(1), rules.Exclusion(), rules.Schelling()]


def test_every_schedule_has_a_row():
    assert set(schedules.NAMES) <= set(ROWS)


@pytest.mark.parametrize("name", ROWS)
def test_a_row(name):
    schedule = eval(name, vars(schedules)) if "(" in name else name
    for rule, listed in zip(COLUMNS, ROWS[name], strict=True):
        model, accepted = jaxca.Model(rule, jaxca.Grid(4), 0), []
        for engine in ("sequential", "masked", "packed"):
            try:
                plan(model, schedule, engine)
            except jaxca.InputError as error:
                assert re.search("cannot run this: |second set of clocks", str(error))
                break
            accepted.append(engine[0].upper())
        assert (" ".join(accepted) or "refused") == listed.strip(), rule
