"""Searches on dask, and one fit across two processes, all on loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
import torch
from cluster_worker import LINKS, OPTIONS, VALUES
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

from sktensor_neural import CPDecomposer, NeATDecomposer, io
from sktensor_neural.kernels.cpu.launch import count_parts

WORKER = Path(__file__).with_name("cluster_worker.py")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def test_a_search_on_dask_uses_one_thread_per_task():
    dask = pytest.importorskip("distributed")

    def threads(estimator, X, y=None):
        return max(torch.get_num_threads(), count_parts(99))

    scoring = {"score": "r2", "threads": threads}
    search = GridSearchCV(
        CPDecomposer(random_state=0),
        {"rank": [1, 3]},
        scoring=scoring,
        cv=3,
        refit=False,
        error_score="raise",
    )
    want = search.fit(*VALUES[0]).cv_results_["mean_test_score"]
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        dask.LocalCluster(**options) as cluster,
        dask.Client(cluster),
        joblib.parallel_config("dask"),
    ):
        results = search.set_params(n_jobs=-1).fit(*VALUES[0]).cv_results_
    assert_array_equal(results["mean_test_score"], want)
    assert_array_equal(results["mean_test_threads"], 1)


@on_linux
def test_two_processes_fit_one_model(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", WORKER, tmp_path]
    result = subprocess.run(
        command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr[-3000:]
    for name in ("links", "cp", "ncf"):
        first, second = (io.load(tmp_path / f"{name}{rank}") for rank in (0, 1))
        for one, other in zip(
            first.factors_ + first.ids_, second.factors_ + second.ids_, strict=True
        ):
            assert_array_equal(one, other)
        if name != "links":
            assert first.score(*VALUES[1]) > 0.9
    train, test = (part.astype(str) for part in LINKS)
    together, alone = io.load(tmp_path / "links0"), NeATDecomposer(**OPTIONS).fit(train)
    assert_array_equal(together.ids_[0], alone.ids_[0])
    assert together._fitted.model.known.contains(together._rows_to_predict(train)).all()
    assert together.score(test) == pytest.approx(alone.score(test), abs=0.01)
    # A step's traffic is the same whether the modes have ten ids or thousands.
    assert re.findall(r"sent (\d+)", result.stdout) == [str(128 * 3 * 18)] * 4
    assert result.stdout.count("The processes' shares are not alike") == 2


@on_linux
def test_when_a_process_dies_the_other_says_so(tmp_path):
    env = os.environ | LOOPBACK | {"WORLD_SIZE": "2", "MASTER_PORT": free_port()}
    command = [sys.executable, WORKER, tmp_path, "die"]
    survivor, victim = (
        subprocess.Popen(command, env=env | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    )
    try:
        assert "lost contact with another process" in survivor.communicate(timeout=400)[1]
        assert (survivor.returncode != 0, victim.wait()) == (True, 9)
    finally:
        for process in (survivor, victim):
            process.kill()
            process.communicate()


def test_distributed_needs_processes(values):
    with pytest.raises(ValueError, match="Start the program with torchrun"):
        NeATDecomposer(distributed=True).fit(values[0])
