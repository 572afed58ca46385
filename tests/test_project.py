"""Promises about the code as a whole."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# A module may import from its own layer and from those after it.
LAYERS = [
    {"cli", "__main__", "__init__"},
    {"reporting", "pictures", "sweeping", "calibration"}
    | {"gradients", "auditing", "comparison", "markov"},
    {"io"},
    {"simulation"},
    {"engines"},
    {"observables"},
    {"transitions"},
    {"model", "rules", "spaces", "schedules", "initial", "streams", "cells", "moves", "parameters"},
    {"_support", "errors", "version"},
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(name):
    return next(index for index, names in enumerate(LAYERS) if name in names)


def test_imports_run_one_way():
    for path in (ROOT / "jaxca").rglob("*.py"):
        own = layer(path.relative_to(ROOT / "jaxca").parts[0].removesuffix(".py"))
        for package, part, *_ in (f"{name}.__init__".split(".") for name in imported(path)):
            assert package != "jaxca" or layer(part) >= own, (path, part)
    for path in (ROOT / "kernels").rglob("*.py"):
        assert not [name for name in imported(path) if name.split(".")[0] == "jaxca"], path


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
