import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    # Each compiled program holds memory mappings, and a process may only have so many.
    yield
    jax.clear_caches()
