"""The code on a page repeats the run, and an ODD text shows all the code that a rule runs."""

import dataclasses
import functools
import html
import importlib
import linecache
import math
import re
import runpy

import equinox as eqx
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from jax import Array
from jax.nn import sigmoid

import jaxca
from jaxca import initial, rules, schedules
from jaxca.cli import catalog
from jaxca.reporting.listing.definitions import NoSource
from jaxca.reporting.listing.script import Script
from jaxca.reporting.repeating import script_of

GRID = jaxca.Grid((4, 5))
BIRTH = np.array([0, 0, 0, 1, 0, 0, 1, 0, 0])


@dataclasses.dataclass(frozen=True)
class Settings:
    sharpness: float = 1.0
    floor: float = -math.inf


SETTINGS = Settings(sharpness=2.5)
EDGES = [("z", "a", 9.0), ("a", "b", 0.1), ("b", "z", 1.0), ("b", "b", 2.0)]


@jax.jit
def is_born(count):
    return jnp.asarray(BIRTH)[count]


def urge(count: Array, offset: float) -> Array:
    # A comment stays in the listing.
    return sigmoid(SETTINGS.sharpness * jnp.maximum(is_born(count) - offset, SETTINGS.floor))


def make_rule(offset, noise):
    @jaxca.local_rule(states=2, stochastic=True)
    def hesitant(cell, neighbors, noise=noise):
        return noise + (1 - noise) * urge(neighbors.count(1), offset)

    return hesitant


class Stubborn(rules.DeterministicRule):
    needed: int

    def update(self, cell, neighbors):
        return jnp.where(neighbors.sum() >= self.needed, is_born(neighbors.sum()), cell)


def stripes(key, shape):
    return jnp.broadcast_to(jax.random.bernoulli(key, 0.4, shape[1:]), shape).astype(int)


def row_sum(state, row):
    return state[row].sum()


def small_study(model, labelled="random-permutation", **more):
    return jaxca.compare(model, labelled, 2, initials=2, orders=2, noises=2, **more)


def executed(script, folder):
    """From a file of its own, where none of this module's names exist."""
    (folder / "again.py").write_text(script)
    return runpy.run_path(str(folder / "again.py"), run_name="__main__")["study"]


def part_of(page, name):
    found = re.search(rf'id="{name}">(.*?)</', page.read_text(), re.DOTALL)
    return found and html.unescape(found[1])


def rebuilt(value):
    script, namespace = Script(), {"__name__": "__main__"}
    expression = script.expression(value)
    exec(script.text(), namespace)
    return eval(expression, namespace)


def test_the_code_repeats_a_run_of_the_users_functions(tmp_path):
    rule = make_rule(0.5, 0.125).with_parameters(noise=0.25)
    model = jaxca.Model(rule, GRID, stripes, 'a "<b>" name')
    order = {"by rank": schedules.Ranked(lambda cell: -cell, visit="sites")}
    study = small_study(model, order, observe={"row": functools.partial(row_sum, row=1)})
    script = script_of(study.source, None)
    assert executed(script, tmp_path).to_dataset().equals(study.to_dataset())


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        jaxca.Model(Stubborn(3), GRID, initial.ExactCount(7)),
        jaxca.Model(rules.Voter(), jaxca.Graph(EDGES, weights=True), {"z": 0, "b": 1, "a": 0}),
        jaxca.Model(rules.SIR(2.0), jaxca.Graph(EDGES), initial.SingleSeed(at="z")),
        jaxca.Pattern([[0, 1, 0], [0, 0, 1], [1, 1, 1]], "B3/S23").model(room=12),
    ],
    ids=["class", "weighted graph", "labelled graph", "pattern"],
)
def test_the_code_repeats_other_models(tmp_path, model):
    study = small_study(model)
    assert executed(script_of(study.source, None), tmp_path).to_dataset().equals(study.to_dataset())


@pytest.mark.slow
def test_the_code_repeats_an_audit_from_the_command_line(jaxca_command, tmp_path):
    line = "audit two-agents --schedules synchronous,poisson --time 2 --orders 4 --out saved"
    jaxca_command(f"{line} --report page.html")
    again = executed(part_of(tmp_path / "page.html", "script"), tmp_path)
    again.save("again")
    for name in ("findings.csv", "summary.csv"):
        assert (tmp_path / "again" / name).read_text() == (tmp_path / "saved" / name).read_text()


@pytest.mark.parametrize("name", catalog.MODELS)
def test_every_built_in_model_can_be_written_out(name):
    model = catalog.build({"rule": name})
    assert rebuilt(model).descriptions() == model.descriptions()


@pytest.mark.parametrize(
    "schedule",
    [
        *map(schedules.resolve, schedules.names.NAMES),
        schedules.FixedSweep([2, 0, 1]),
        schedules.Blocks([0, 1, 1], "random", conflicts="priority", priority="age"),
        schedules.Periodic([1, 2], "random", ties="together", conflicts="all-lose"),
        schedules.Poisson(jaxca.Series([1, 2], [0, 5], "linear")),
        schedules.Poisson(by="age", bound=3),
        schedules.Delayed("poisson:2", execution=0.5),
    ],
    ids=lambda schedule: schedule.name,
)
def test_every_schedule_can_be_written_out(schedule):
    assert eqx.tree_equal(rebuilt(schedule), schedule)


@pytest.mark.parametrize(
    "graph",
    [
        jaxca.Graph([(0, 1), (1, 2)], nodes=5),
        jaxca.Graph(EDGES, directed=True, weights=True),
        jaxca.Graph(nx.grid_2d_graph(2, 3)),
        jaxca.Graph(nx.relabel_nodes(nx.path_graph(600), lambda node: 700 - node)),
        jaxca.Graph(nx.les_miserables_graph(), weights=True),
    ],
)
def test_a_graph_is_written_out_with_its_labels_and_weights(graph):
    assert eqx.tree_equal(rebuilt(graph), graph)


def test_lambdas_on_one_line_are_told_apart():
    first, second, third = rebuilt([lambda x: x + 1, lambda x: lambda y: x * y, lambda x: -x])
    assert (first(3), second(3)(4), third(3)) == (4, 12, -3)


@pytest.mark.slow
def test_a_page_says_why_it_has_no_code(tmp_path, monkeypatch):
    typed = {}
    exec("def flip(cell, neighbors): return 1 - cell", typed)
    study = small_study(jaxca.Model(jaxca.local_rule(2)(typed["flip"]), GRID, 0), seed=5)
    page = study.report(tmp_path / "typed.html")
    assert part_of(page, "script") is None
    assert re.search("no source text of the function flip.*seed=5", part_of(page, "no-script"))

    study = small_study(jaxca.Model(make_rule(0.5, 0.125), GRID, 0))
    monkeypatch.setitem(globals(), "SETTINGS", Settings(sharpness=1.0))
    page = study.report(tmp_path / "changed.html")
    assert "code of the rule, as its source and variables now" in part_of(page, "no-script")


@pytest.mark.slow
def test_a_start_that_has_changed_since_the_run_is_not_passed_off_as_the_same():
    level = 0.4
    model = jaxca.Model(
        rules.Life(), GRID, lambda key, shape: jax.random.bernoulli(key, level, shape)
    )
    study = small_study(model, "synchronous", observe="density")
    assert "level = 0.4" in script_of(study.source, None)
    level = 0.9
    with pytest.raises(NoSource, match="code of the start"):
        script_of(study.source, None)


def test_a_rule_keeps_its_options():
    options = {"rates": True, "bound": 2.0, "reach": 2, "fields": {"age": 0}, "counters": "age"}
    rule = jaxca.local_rule(3, **options)(lambda cell, neighbors: [1.0, 0.5, 0.5])
    assert dataclasses.replace(rebuilt(rule), function=rule.function) == rule


def code_in(text):
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)[-1]


def test_the_odd_shows_the_helpers_and_constants_of_a_rule():
    code = code_in(jaxca.odd(jaxca.Model(make_rule(0.5, 0.125), GRID, 0)))
    namespace = {"__name__": "__main__"}
    exec(code, namespace)
    assert namespace["urge"](6, namespace["offset"]) == urge(6, 0.5) != urge(5, 0.5)
    assert "def hesitant(" in code
    assert "# A comment stays" in code
    assert "def is_born(" in code_in(jaxca.odd(jaxca.Model(Stubborn(3), GRID, 0)))


def test_the_odd_shows_a_class_from_a_notebook(monkeypatch):
    cell = (
        "LEVEL = 3\nclass Crowd(rules.DeterministicRule):\n"
        "    def update(self, cell, neighbors):\n        return neighbors.sum() > LEVEL\n"
    )
    # IPython keeps the text of its cells in this way.
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, cell.splitlines(True), "<cell 1>"))
    notebook = {"__name__": "__main__", "rules": rules}
    exec(compile(cell, "<cell 1>", "exec"), notebook)
    code = code_in(jaxca.odd(jaxca.Model(notebook["Crowd"](), GRID, 0)))
    assert code == "from jaxca import rules\n\n" + cell.replace("3\n", "3\n\n")


def test_the_odd_shows_the_helpers_of_a_built_in_rule():
    code = code_in(jaxca.odd(jaxca.Model(rules.Generations(), GRID, 0)))
    assert re.findall(r"(?m)^def (\w+)", code) == ["aged", "update", "lives"]


def test_the_odd_follows_the_users_modules_and_never_shows_an_edited_file(tmp_path, monkeypatch):
    (tmp_path / "my_constants.py").write_text("import numpy\nLEVEL = 2\nMAP = numpy.ones(999)\n")
    source = (
        "import my_constants\nfrom my_constants import MAP\n"
        "def spread(cell, neighbors):\n    return neighbors.sum() > my_constants.LEVEL * MAP[0]\n"
    )
    (tmp_path / "my_rules.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    model = jaxca.Model(jaxca.local_rule(2)(importlib.import_module("my_rules").spread), GRID, 0)
    code = code_in(jaxca.odd(model))
    assert "my_constants.LEVEL = 2" in code
    assert "MAP = ...  # <999 array" in code
    (tmp_path / "my_rules.py").write_text(source.replace(" > ", " >= "))
    assert "The code cannot be shown" in jaxca.odd(model)
