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
    {"calibration", "gradients", "sweeping", "auditing", "comparison", "markov"},
    {"reporting", "pictures"},
    {"io"},
    {"simulation"},
    {"engines"},
    {"observables"},
    {"transitions"},
    {"model", "rules", "spaces", "schedules", "initial", "streams", "cells", "moves", "parameters"},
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
    assert python("import sys, jaxca.cli.app; print('jax' in sys.modules)") == "False\n"


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    exec("\n".join(EXAMPLES[page]), namespace)
    assert "jaxca" in namespace
