"""Real jobs of several processes, on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from backbones import CONVNEXT
from helpers import (
    TOY,
    cloud,
    command,
    flags,
    json_lines,
    run_command,
    same_weights,
    save,
    write_classes,
)
from runtime import worker_job

import pointel

SETTINGS = flags(batch_size=8, device="cpu", **TOY)


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(workers, *more, port=None):
    address = flags(
        master_addr="127.0.0.1", local_addr="127.0.0.1", master_port=port or free_port()
    )
    return ["-m", "torch.distributed.run", f"--nproc-per-node={workers}", *address, *more]


@pytest.mark.parametrize("count", [2, 3])
def test_gradients_scores_and_embeddings_equal_one_workers(count, trained, tmp_path):
    data = tmp_path / "data"
    write_classes(data / "train", 4, first=100)
    write_classes(data / "test", 87, first=200)  # two jobs of unequal size
    (data / "test/rod/200.npy").unlink()
    (data / "test/rod/201.npy").unlink()
    words = [
        sys.executable,
        *torchrun(count),
        worker_job.__file__,
        "findings",
        data,
        trained,
        tmp_path,
    ]
    job = subprocess.run(words, capture_output=True, text=True, timeout=240)
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("Preparing") <= 1
    alone = worker_job.findings(data, trained)
    assert alone["scores"][0]["count"] == 259
    for rank in range(count):
        found = torch.load(tmp_path / f"{rank}.pt")
        assert found["scores"] == alone["scores"]
        for part in "gradient", "statistics", "embeddings":
            torch.testing.assert_close(found[part], alone[part], atol=1e-4, rtol=1e-3)


def test_two_workers_train_image_models(shapes, weights, tmp_path):
    for seed in range(8):
        points = cloud(seed=seed)
        save(tmp_path / f"parts/{'ab'[seed % 2]}/{seed}.xyz", np.c_[points, points[:, 2] > 0])
    arguments = "image models", shapes, tmp_path / "parts", weights(CONVNEXT), tmp_path
    words = [sys.executable, *torchrun(2), worker_job.__file__, *arguments]
    job = subprocess.run(words, capture_output=True, text=True, timeout=240)
    assert job.returncode == 0, job.stderr
    saved = [dict(pointel.load(tmp_path / run).network.state_dict()) for run in ("p2p", "views")]
    for rank in 0, 1:
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), saved)


def test_two_nodes_pretrain_and_one_writes(shapes, tmp_path):
    port, nodes = free_port(), []
    for rank in 0, 1:
        launcher = torchrun(1, "--nnodes=2", f"--node-rank={rank}", port=port)
        words = command(
            "pretrain", shapes, "--out", tmp_path / f"node{rank}", *SETTINGS, launcher=launcher
        )
        nodes.append(subprocess.Popen([*words, "--epochs=2", "--json"], stdout=subprocess.PIPE))
    try:
        outputs = [json_lines(node.communicate(timeout=120)[0]) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    assert [len(lines) for lines in outputs] == [1, 0] and outputs[0][0]["steps"] == 6
    assert [path.name for path in tmp_path.iterdir()] == ["node0"]
    assert np.isfinite(pointel.load(tmp_path / "node0").embed(shapes)).all()


def test_a_killed_workers_job_resumes_to_the_unbroken_result(shapes, tmp_path):
    arguments = ["train", shapes, *SETTINGS, "--epochs=60", "--resume", "--out"]
    words = command(*arguments, tmp_path / "run", launcher=torchrun(2))
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as job:
        while not (tmp_path / "run/checkpoint.safetensors").exists() and job.poll() is None:
            time.sleep(0.005)
        psutil.Process(job.pid).children()[-1].kill()
    assert job.returncode and not (tmp_path / "run/model.safetensors").exists()
    assert (
        "Resuming at step" in run_command(*arguments, tmp_path / "run", launcher=torchrun(2)).stderr
    )

    accelerate = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    whole = run_command(*arguments, tmp_path / "whole", launcher=accelerate + address)
    assert "on 2 workers" in whole.stderr, whole.stderr
    assert same_weights(pointel.load(tmp_path / "run"), pointel.load(tmp_path / "whole"))
