"""Promises about the code as a whole."""

import ast
import collections
import functools
import graphlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

SOURCES = sorted([*(ROOT / "jaxca").rglob("*.py"), *(ROOT / "kernels/jaxca_kernels").rglob("*.py")])

# A module may import from its own layer and from those after it. docs/architecture.md says why
# the studies come between the two parts of reporting.
LAYERS = [
    {"cli", "__main__", "__init__"},
    {"reporting.odd", "reporting.sweep_figure"},
    {"criticality"},
    {"statistics"},
    {"calibration", "gradients", "sweeping", "auditing", "comparison", "markov", "checking"},
    {"reporting", "pictures"},
    {"io"},
    {"simulation"},
    {"engines", "averaging"},
    {"observables"},
    {"transitions"},
    {"odes"},
    {
        "agents",
        "model",
        "rules",
        "spaces",
        "schedules",
        "initial",
        "streams",
        "cells",
        "moves",
        "parameters",
    },
    {"_support", "errors", "version"},
]


@functools.cache
def nodes(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def imported(path):
    """The full name of all that a file imports, also in functions and for type checking."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_name(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    return name.removeprefix("kernels.").removesuffix(".__init__")


def longest_prefix(name, known):
    while name and name not in known:
        name = name.rpartition(".")[0]
    return name


def import_graph():
    """For each module of jaxca and its kernels, those of them that it imports."""
    paths = {module_name(path): path for path in SOURCES}
    return {
        name: {longest_prefix(target, paths) for target in imported(path)} - {"", name}
        for name, path in paths.items()
    }


def layer(module):
    if module.startswith("jaxca_kernels"):
        return len(LAYERS)
    indices = {name: index for index, names in enumerate(LAYERS) for name in names}
    part = longest_prefix(module.partition(".")[2] or "__init__", indices)
    assert part, f"{module} needs a place in LAYERS"
    return indices[part]


def test_imports_run_down_the_layers():
    graph = import_graph()
    assert "jaxca.reporting.page" in graph["jaxca.comparison.result"], "it is in a function"
    upward = [(name, to) for name in graph for to in graph[name] if layer(to) < layer(name)]
    assert upward == []


def test_no_modules_import_each_other_in_a_cycle():
    # The error names the modules of a cycle.
    assert len(list(graphlib.TopologicalSorter(import_graph()).static_order())) == len(SOURCES)


def test_few_modules_lie_outside_the_subpackages():
    assert len(list((ROOT / "jaxca").glob("*.py"))) <= 10


def test_no_two_classes_have_one_name():
    homes = collections.defaultdict(list)
    for path in SOURCES:
        for node in nodes(path):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module_name(path))
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def subclasses_of(*names):
    """The names of the classes in the source that descend from these."""
    roots = set(names)
    classes = [node for path in SOURCES for node in nodes(path) if isinstance(node, ast.ClassDef)]
    kinds, before = roots, None
    while kinds != before:
        before = kinds
        kinds = kinds | {node.name for node in classes if kinds & set(map(last_word, node.bases))}
    return kinds - roots


def last_word(node):
    """The name of a variable or of an attribute."""
    return getattr(node, "id", None) or getattr(node, "attr", None)


def is_type_test(node, kinds):
    """Whether it asks which kind of schedule or event process something is."""

    def is_schedule(part):
        return last_word(part) in ("schedule", "undelayed", "process", "delays")

    def names_a_kind(part):
        return any(last_word(inner) in kinds for inner in ast.walk(part))

    def gives_kind(part):
        if isinstance(part, ast.Call):
            return last_word(part.func) == "type" and is_schedule(part.args[0])
        is_label = isinstance(part, ast.Attribute) and part.attr in ("name", "__class__")
        return is_label and is_schedule(part.value)

    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
        asking = [any(map(gives_kind, ast.walk(side))) for side in sides]
        # One schedule's name may be set against another's.
        is_name = [last_word(side) == "name" for side in sides]
        return (any(asking) and not all(is_name)) or any(last_word(s) in kinds for s in sides)
    if isinstance(node, ast.MatchClass):
        return names_a_kind(node.cls)
    if not isinstance(node, ast.Call):
        return False
    function = last_word(node.func)
    if function in ("isinstance", "issubclass", "find", "substitute"):
        return any(map(names_a_kind, node.args[1:2]))
    if function == "hasattr" or (function == "getattr" and len(node.args) == 3):
        return is_schedule(node.args[0])
    return function in ("startswith", "endswith") and any(map(gives_kind, ast.walk(node.func)))


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("isinstance(events, schedules.Poisson | ComputedOrder)", 1),
        ("type(planned.schedule) is other", 1),
        ("getattr(self.process, 'by', None) or hasattr(schedule, 'alpha')", 2),
        ("schedule.name.split(':')[0] in names", 1),
        ("type(schedule).__module__.startswith('jaxca.')", 1),
        ("isinstance(value, Schedule) and process.one_at_a_time", 0),
    ],
)
def test_type_tests_on_schedules_are_recognized(code, count):
    kinds = subclasses_of("Schedule", "EventProcess")
    assert sum(is_type_test(node, kinds) for node in ast.walk(ast.parse(code))) == count


def type_tests(kinds):
    """The module, line and column of each one outside `jaxca.schedules`."""
    outside = [path for path in SOURCES if not module_name(path).startswith("jaxca.schedules")]
    return {
        (module_name(path), node.lineno, node.col_offset)
        for path in outside
        for node in nodes(path)
        if is_type_test(node, kinds)
    }


def test_only_the_engines_test_the_type_of_a_schedule_and_seldom():
    found = type_tests(subclasses_of("Schedule", "EventProcess"))
    assert [place for place in found if not place[0].startswith("jaxca.engines.")] == []
    assert len(found) <= 15, sorted(found)


def test_only_the_builder_of_exact_chains_tells_the_forms_of_a_listing_apart():
    found = type_tests(subclasses_of("EventDistribution")) - type_tests(set())
    assert {module for module, _, _ in found} <= {"jaxca.markov.building"}


def test_nothing_uses_the_private_modules_of_jax():
    # The text is searched, so that code in strings and in the manual counts too.
    private = re.compile(r"\bjax(\.|\s+import\b.*\b)_src\b")
    folders = ("jaxca", "kernels/jaxca_kernels", "tests", "benchmarks", "experiments", "docs")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    files += [*ROOT.glob("*.py"), *PAGES]
    assert [path for path in files if private.search(path.read_text(encoding="utf-8"))] == []


def python(code):
    paths = os.pathsep.join(map(str, [ROOT, ROOT / "kernels"]))
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_changes_no_setting_and_loads_no_extras():
    code = """
import os, sys, jax
before = dict(os.environ), dict(jax.config.values)
import jaxca
jaxca.simulate, jaxca.trace, jaxca.Stepper, jaxca.rules, jaxca.schedules
print(before[0] == os.environ, all(jax.config.values[k] == v for k, v in before[1].items()))
print(sorted({"matplotlib", "typer", "pydantic", "h5py", "xarray"} & set(sys.modules)))
"""
    assert python(code).split("\n")[:2] == ["True True", "[]"]


def test_help_does_not_load_jax():
    code = """
import sys
from jaxca.cli.app import app
for words in (["--help"], ["run", "--help"], ["sweep", "--help"]):
    app(words, standalone_mode=False)
print("jax" in sys.modules)
"""
    output = python(code)
    assert "kawasaki" in output
    assert output.endswith("False\n")


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


#: Their examples compile many models.
LONG_PAGES = (
    "mean-field.md",
    "critical-points.md",
    "calibration.md",
    "continuous-time.md",
    "statistics.md",
)


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=pytest.mark.slow) if p in LONG_PAGES else p for p in EXAMPLES],
)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    exec("\n".join(EXAMPLES[page]), namespace)
    assert "jaxca" in namespace
