"""Run every file of Golly's collection for 100 generations, here and in `bgolly`.

python -m benchmarks.golly_collection /usr/share/golly/Patterns

The rule files are taken from the folder Rules beside it.
"""

import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import jax
import numpy as np

import jaxca
from jaxca import rules
from jaxca.io.patterns.files import read_drawing
from jaxca.rules import notation

GENERATIONS, _STRETCH = 100, 4
_SIDE = 256
_LONG_TAPE = 100_000
_REASONS = {
    "format, which is not supported": "archive or script",
    "no pattern|not a run of cells": "archive or script",
    "topology": "topology",
    "The rule .* not (supported|built in)": "rule",
    "range|no neighbours": "range or B0",
    "limit|memory": "size",
}


def cells_in_bgolly(path: Path, pattern: jaxca.Pattern, rule_folder: Path) -> np.ndarray:
    if isinstance(pattern.rule, rules.RuleTree | rules.WireWorld):
        algorithm = "RuleLoader"
    elif notation.is_larger_than_life(pattern.text):
        algorithm = "Larger than Life"
    elif pattern.text.count("/") == 2:
        algorithm = "Generations"
    else:
        algorithm = "HashLife" if ".mc" in path.suffixes else "QuickLife"
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.rle")
        words = ["bgolly", "-a", algorithm, "-s", f"{rule_folder}/", "-q", "-o", str(result)]
        # A file may have been saved at a later generation, from which bgolly counts on.
        end = read_drawing(path).generation + GENERATIONS
        subprocess.run([*words, "-m", str(end), str(path)], capture_output=True, check=True)
        cells = read_drawing(result).cells
    # Golly keeps the history of an elementary rule.
    return cells[-1] if isinstance(pattern.rule, rules.Elementary) else cells


def with_cells(pattern: jaxca.Pattern, cells: np.ndarray) -> jaxca.Pattern:
    tree = pattern.rule if isinstance(pattern.rule, rules.RuleTree) else None
    return jaxca.Pattern(cells, pattern.text, tree=tree)


def padded(pattern: jaxca.Pattern) -> jaxca.Pattern:
    """With dead cells added, so that small patterns have few shapes and share compiled code."""
    if ":" in pattern.text or isinstance(pattern.rule, rules.Elementary):
        return pattern
    if max(pattern.cells.shape) > 4 * _SIDE:
        return pattern
    return with_cells(
        pattern, np.pad(pattern.cells, [(0, -n % _SIDE) for n in pattern.cells.shape])
    )


def cells_after(pattern: jaxca.Pattern, time: int) -> np.ndarray | None:
    """None if the pattern outgrows its room."""
    model = pattern.model(time=time)
    if pattern.cells.shape[-1] > _LONG_TAPE:
        # Full room beside a tape would be most of the work. With too little, the cells differ.
        height, width = pattern.cells.shape
        model = pattern.model((height + 16, width + 2 * time), "fixed")
    run = jaxca.simulate(model, "synchronous", time, seed=0, observe="state", every=None)
    return None if "warning" in run.attrs else run["state"].values[0, -1]


def cells_in_stretches(pattern: jaxca.Pattern) -> np.ndarray:
    """With the room moved after every few generations, which it always suffices for."""
    for _ in range(GENERATIONS // _STRETCH):
        cells = cells_after(padded(pattern), _STRETCH)
        assert cells is not None
        pattern = with_cells(pattern, np.trim_zeros(cells))
    return pattern.cells


def outcome(path: Path, rule_folder: Path) -> str:
    try:
        try:
            # Golly has a file for WireWorld too, but the built-in rule should be the one to run.
            pattern = jaxca.read_pattern(path)
        except jaxca.NotSupportedError:
            pattern = jaxca.read_pattern(path, rule_folder=rule_folder)
        ours = cells_after(padded(pattern), GENERATIONS)
    except jaxca.InputError as error:
        reasons = (name for sign, name in _REASONS.items() if re.search(sign, str(error)))
        return f"refused: {next(reasons, error)}"
    way = ""
    if ours is None:
        ours, way = cells_in_stretches(pattern), ", in stretches after it outgrew its room"
    theirs = cells_in_bgolly(path, pattern, rule_folder)
    if np.array_equal(np.trim_zeros(ours), np.trim_zeros(theirs)):
        return f"the same{way}"
    return f"DIFFERENT, with {np.count_nonzero(ours)} and {np.count_nonzero(theirs)} cells{way}"


def main(folder: Path) -> int:
    counts: Counter[str] = Counter()
    warnings.simplefilter("ignore", UserWarning)
    for path in sorted(folder.rglob("*.*")):
        counts[found := outcome(path, folder.parent / "Rules")] += 1
        print(f"{path.relative_to(folder)}: {found}", flush=True)
        # Compiled code holds memory.
        if counts.total() % 32 == 0:
            jax.clear_caches()
    print(*(f"{count} {found}" for found, count in counts.most_common()), sep="\n")
    return int(any(found.startswith("DIFFERENT") for found in counts))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
