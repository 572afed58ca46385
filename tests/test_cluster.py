"""What SLURM gives a task, and the manual's batch script, with SLURM itself mocked."""

import os
import re
import subprocess
from pathlib import Path

import jax
import pytest

import jaxca

FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_ON_NODE": "4"}


@pytest.mark.parametrize(
    ("tasks_per_node", "task", "variables", "expected"),
    [
        # --gpus-per-task, with and without control groups that renumber the GPUs.
        ("4(x2)", 3, {"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ("4(x2)", 3, {"CUDA_VISIBLE_DEVICES": "3", "SLURM_GPUS_ON_NODE": "4"}, [0]),
        ("2(x2)", 1, {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "a100:2"}, [0, 1]),
        ("2(x2)", 1, {"ROCR_VISIBLE_DEVICES": "4,5", "SLURM_GPUS_ON_NODE": "4"}, [0, 1]),
        # The tasks of a node see the same GPUs.
        ("1(x2)", 0, FOUR, [0, 1, 2, 3]),
        ("4(x2)", 2, FOUR, [2]),
        ("4(x2)", 2, FOUR | {"SLURM_GPUS_PER_TASK": "1"}, [2]),
        ("4,2(x3)", 1, FOUR, [2, 3]),
        ("8(x2)", 5, FOUR, [1]),
        ("2(x2)", 1, {"CUDA_VISIBLE_DEVICES": "GPU-8a1f,GPU-03bc"}, [1]),
        # No limit, and JAX's own choice.
        ("1(x2)", 0, {}, []),
        ("4(x2)", 2, {}, None),
        ("4(x2)", 2, FOUR | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
    ],
)
def test_a_task_uses_the_gpus_it_was_given(tasks_per_node, task, variables, expected, monkeypatch):
    step = {
        "SLURM_STEP_NUM_TASKS": "8",
        "SLURM_STEP_TASKS_PER_NODE": tasks_per_node,
        "SLURM_NODEID": "1",
        "SLURM_LOCALID": str(task),
    }
    chosen = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: chosen.append(a[3]))
    jax.devices()
    monkeypatch.setattr(os, "environ", step | variables)
    jaxca.join_cluster()
    assert chosen == [expected]


@pytest.mark.parametrize(("status", "calls"), [(130, "requeue 70_3\n"), (0, ""), (2, "")])
def test_the_batch_script_requeues_an_interrupted_shard_only(status, calls, tmp_path):
    manual = (Path(__file__).parents[1] / "docs" / "clusters.md").read_text(encoding="utf-8")
    script = re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1]
    mocks = f'srun() {{ return {status}; }}\nscontrol() {{ echo "$@"; }}\n'
    job = {"SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "3", "SCRATCH": str(tmp_path)}
    done = subprocess.run(
        ["bash", "-c", mocks + script], env=os.environ | job, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (status, calls)
