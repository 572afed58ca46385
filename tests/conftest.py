import gc
import os

import jax
import pytest
from hypothesis import settings
from llvmlite import binding as llvm

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


# These run long enough to repay LLVM's slow passes. The rest do little but compile.
OPTIMIZED = (
    *("reference_values", "laws", "random", "arrays"),
    *("primitives", "random_programs", "real_functions"),
)
# Without them XLA rounds the waits between events otherwise than the compiled engine does.
OPTIMIZED += ("checkpoints",)

XLA_FLAGS = {
    # The older emitters compile in two thirds of the time.
    "xla_cpu_use_fusion_emitters": "false",
    # Dividing a program among threads for LLVM adds a third to the work, and no core is idle.
    "xla_cpu_parallel_codegen_split_count": "1",
}

# Loop strength reduction and the ordering of instructions are two thirds of the time that LLVM
# takes to emit a kernel. Each option has a value that shortens them, and then its usual one.
LLVM_OPTIONS = {
    "disable-lsr": (1, 0),
    "disable-post-ra": (1, 0),
    "misched-cluster": (0, 1),
    "dag-maps-huge-region": (50, 1000),
}

# Tracing makes many short-lived objects, and the collector would go over them again and again.
gc.set_threshold(100_000, 50, 100)


def uses_default_compiler(config):
    return config.getoption("markexpr") == "default_compiler"


def pytest_configure(config):
    # XLA reads its flags once a process, so the tests of its default settings have their own run.
    if jax.__version__.startswith("0.10.") and not uses_default_compiler(config):
        given = os.environ.get("XLA_FLAGS", "")
        added = [f"--{name}={value}" for name, value in XLA_FLAGS.items() if name not in given]
        os.environ["XLA_FLAGS"] = " ".join([*added, given]).strip()


def pytest_runtest_protocol(item, nextitem):
    """Run each test on top of one large frame.

    CPython keeps frames in blocks of 16 kB, and maps or unmaps a block whenever a call crosses the
    end of one. Tracing does that all the time. A frame of 256 kB gets a block twice its size.
    """
    return item.config.pluginmanager.get_plugin("runner").pytest_runtest_protocol(item, nextitem)


pytest_runtest_protocol.__code__ = pytest_runtest_protocol.__code__.replace(co_stacksize=1 << 15)


@pytest.fixture(autouse=True, scope="module")
def _compiler(request):
    quick = not (request.path.stem.endswith(OPTIMIZED) or uses_default_compiler(request.config))
    jax.config.update("jax_disable_most_optimizations", quick)
    if not uses_default_compiler(request.config):
        # The compiler's own tests look at the instructions, so they get LLVM's usual ones.
        shortens = quick and request.path.parent.name != "compiler"
        for name, (short, usual) in LLVM_OPTIONS.items():
            llvm.set_option("", f"-{name}={short if shortens else usual}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(quick))
        yield
    # Each compiled program holds memory mappings, and a process may only have so many.
    jax.clear_caches()


@pytest.fixture
def jaxca_command(tmp_path, monkeypatch, capsys):
    from jaxca.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output

    return run
