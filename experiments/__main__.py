"""Run every experiment, one after another, with the same options."""

import importlib
import pkgutil

import experiments
from experiments import harness

for module in pkgutil.iter_modules(experiments.__path__):
    if module.name not in ("__main__", "harness"):
        harness.main(importlib.import_module(f"experiments.{module.name}").run, module.name)
