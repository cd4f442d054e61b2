"""Long load, and kills on a Ray cluster of two nodes on loopback: `make test-cluster`."""

import os
import select
import signal
import socket
from contextlib import suppress

import numpy as np
import pytest

from serving_support import (
    TABLE,
    assert_sums,
    check_many_clients,
    check_privacy,
    client_of,
    infer_tokens,
    is_alive,
    running,
    save_engine,
    serving,
    token_model,
    wait_until,
)
from tensorkiln import Predictor, load
from tensorkiln.tools._ray import LOOPBACK, NO_TPU, private_ray


@pytest.fixture
def cluster(monkeypatch):
    # As on a user's cluster, replicas fetch bodies from the proxy, and are called as actors.
    monkeypatch.setenv("RAY_SERVE_PROXY_USE_GRPC", "0")
    monkeypatch.setenv("RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH", "")
    with private_ray() as ray:
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        settings = {"num_cpus": 1, "resources": NO_TPU, "node_ip_address": LOOPBACK}
        try:
            cluster.add_node(include_dashboard=False, **settings)
            cluster.add_node(**settings)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def engine(tmp_path):
    return save_engine(token_model(), tmp_path / "tokens.engine")


def workers_on(node, title):
    """Only processes that this node has started."""
    import psutil

    found = []
    for child in psutil.Process(node.all_processes["raylet"][0].process.pid).children(True):
        with suppress(psutil.Error):
            found += [child.pid] if title in " ".join(child.cmdline()) else []
    return found


@pytest.mark.parametrize("victim", ["process", "node"])
def test_a_kill_during_batch_loses_and_repeats_no_row(cluster, engine, tmp_path, victim):
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = np.random.default_rng(0).integers(0, len(TABLE), (20_000, 4))
    table = pa.table({"key": range(len(ids)), "ids": ids.tolist()})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=5000)
    log, output, (node,) = tmp_path / "log", tmp_path / "out.parquet", cluster.worker_nodes
    words = [engine, tmp_path / "in.parquet", "-o", output, "--address", cluster.address]
    with running(log, "batch", *words) as process:
        wait_until(lambda: "of 20000 rows" in log.read_text())
        (pid,) = wait_until(lambda: workers_on(node, "BatchWorker)).submit"))
        if victim == "node":
            cluster.remove_node(node, allow_graceful=False)
        else:
            os.kill(pid, signal.SIGKILL)
        assert process.poll() is None and not output.exists()
        assert process.wait(400) == 0, log.read_text()
    result = pq.read_table(output)
    assert result["key"].to_pylist() == result["row"].to_pylist() == list(range(len(ids)))
    assert_sums(np.float32(result["sums"].to_pylist()), ids)


def test_64_clients_and_a_killed_replica(cluster, engine, tmp_path):
    import psutil

    flags = ["--address", cluster.address, "--replicas", 2]
    (node,), ids = cluster.worker_nodes, np.array([[1, 2]])

    def replicas():
        return workers_on(node, "ServeReplica")

    def has_mapped_engine(pid):
        with open(f"/proc/{pid}/maps") as maps:
            return str(engine) in maps.read()

    with serving(tmp_path / "log", engine, *flags) as server:
        both = [psutil.Process(*workers_on(n, "ServeReplica")) for n in (node, cluster.head_node)]
        before = [process.cpu_times().user for process in both]
        check_many_clients(server, rounds=20)
        work = [process.cpu_times().user - start for process, start in zip(both, before)]
        assert min(work) > max(work) / 2, "one node took the load"
        check_privacy(psutil.Process().children(True))
        (killed,) = replicas()
        assert has_mapped_engine(killed)
        os.kill(killed, signal.SIGKILL)
        wait_until(lambda: any(pid != killed and has_mapped_engine(pid) for pid in replicas()))
        check_many_clients(server, rounds=2)

        # With the other replica gone too, the answer must come from one that came back.
        os.kill(*workers_on(cluster.head_node, "ServeReplica"), signal.SIGKILL)
        wait_until(lambda: workers_on(cluster.head_node, "ServeReplica"))
        with client_of(server) as client:
            wait_until(client.is_server_ready)
            assert_sums(infer_tokens(client, ids).as_numpy("sums"), ids)
        server.terminate()
        assert server.wait(90) == 0
    wait_until(lambda: not replicas() and not workers_on(cluster.head_node, "Serve"))


def test_a_private_ray_with_large_bodies_and_a_killed_replica(engine, tmp_path, monkeypatch):
    import psutil

    def replicas():
        family = psutil.Process(server.pid).children(True)
        return [p for p in family if is_alive(p) and "ServeReplica" in " ".join(p.cmdline())]

    with socket.create_server((LOOPBACK, 0)) as web_proxy:
        monkeypatch.setenv("http_proxy", f"http://{LOOPBACK}:{web_proxy.getsockname()[1]}")
        with serving(tmp_path / "log", engine) as server:
            check_many_clients(server, rounds=20)
            (killed,) = replicas()
            killed.kill()
            wait_until(lambda: set(replicas()) - {killed})
            # 12 MB in, which is more than travels with a request, and 48 MB out.
            ids = np.random.default_rng(0).integers(0, len(TABLE), (500_000, 3))
            with client_of(server) as client:
                wait_until(client.is_server_ready)
                assert_sums(infer_tokens(client, ids).as_numpy("sums"), ids)
            check_privacy(psutil.Process(server.pid).children(True))
        assert not select.select([web_proxy], [], [], 0)[0], "Ray called the web proxy"


def test_predictor_in_map_batches(cluster, engine, tmp_path):
    import pyarrow.parquet
    import ray.data

    ray.init(cluster.address, _node_ip_address=LOOPBACK)
    rows = [{"key": key, "ids": np.arange(key % 3 + 1) + key} for key in range(50)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "tokens.parquet")
    for name, argument in [("shared", engine), ("pickled", load(engine, threads=1))]:
        ray.data.read_parquet(str(tmp_path / "tokens.parquet")).map_batches(
            Predictor,
            fn_constructor_args=[argument],
            batch_size=8,
            compute=ray.data.ActorPoolStrategy(size=1),
        ).write_parquet(str(tmp_path / name))
        results = ray.data.read_parquet(str(tmp_path / name))
        for got, row in zip(results.sort("key").take_all(), rows, strict=True):
            assert_sums(got["sums"], row["ids"])
