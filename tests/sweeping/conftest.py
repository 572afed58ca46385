import pytest

from jaxca.sweeping.task import Task


@pytest.fixture
def computed(monkeypatch):
    """The chunks that get computed."""
    chunks, run = [], Task.run
    monkeypatch.setattr(Task, "run", lambda task: chunks.append(task.chunk) or run(task))
    return chunks
