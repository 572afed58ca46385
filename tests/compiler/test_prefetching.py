import jax
import numpy as np

from jaxca_kernels.compiler.kernel import Arguments, Kernel
from jaxca_kernels.compiler.prefetching import prefetch
from jaxca_kernels.compiler.statements import add, for_each


def test_a_prefetch_reaches_the_machine_code_and_changes_nothing():
    def program(shared, places, counts, scratch):
        def count(n):
            prefetch(counts, places[n] * 10**8 - 5)
            add(counts, 1, places[n])

        for_each(0, 4, count)

    places, counts = np.array([[0, 2, 2, 7]], np.int32), np.zeros((1, 8), np.int32)
    kernel = Kernel(program, Arguments(None, places[0], counts[0]), threads=1)
    assert "llvm.prefetch" in kernel.text
    assert "llvm.prefetch" not in kernel.on_gpu.text
    expected = np.bincount(places[0])[None]
    np.testing.assert_array_equal(kernel(None, places, counts), expected)
    np.testing.assert_array_equal(jax.jit(kernel.under_xla)(places, counts)[0], expected)
