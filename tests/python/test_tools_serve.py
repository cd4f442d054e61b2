"""kiln serve. Ray starts once, so all that needs the server is one test."""

import asyncio
import http.client
import json
import re
import socket
import time

import numpy as np
import pytest

import tensorkiln
from serving_support import (
    RAY_TOKEN,
    assert_sums,
    check_many_clients,
    check_privacy,
    client_of,
    free_port,
    infer_tokens,
    is_alive,
    save_engine,
    serving,
    token_model,
    wait_until,
)
from support import make_model, node
from tensorkiln._merging import Merger
from tensorkiln.tools._batcher import Batcher
from tensorkiln.tools._protocol import format_response, parse_request

INFER = "/v2/models/tokens/infer"
IDS = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [[3, 4]]}


@pytest.fixture(scope="module")
def engine():
    return tensorkiln.build(token_model(), device="cpu", threads=1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "id"}, "no input 'id'; it has 'ids'"),
        ({"datatype": "FP32"}, "is INT64, not FP32"),
        ({"shape": [2]}, r"takes \[-1, -1\]"),
        ({"shape": [-1, 2]}, "has the shape"),
        ({"shape": [0, 2**70], "data": []}, "do not make the shape"),
        ({"data": [1, 2, 3]}, "3 values"),
        ({"data": [1, 2.5]}, "cannot hold 2.5"),
        ({"data": [1, None]}, "needs numbers"),
        ({"data": [[1], [2, 3]]}, "equal length"),
        ({"data": None}, "'data' to be a list"),
        ({"parameters": {"binary_data_size": 16}}, "0 bytes are left"),
        ({"parameters": {"shared_memory_region": "r"}}, "not supported"),
    ],
)
def test_a_wrong_tensor_is_refused_with_its_cause(engine, change, cause):
    with pytest.raises(tensorkiln.ArgumentError, match=cause):
        parse_request(engine, json.dumps({"inputs": [IDS | change]}).encode(), None)


@pytest.mark.parametrize(
    ("body", "json_length", "cause"),
    [
        ("{", None, "not JSON"),
        ([], None, "must be an object"),
        ({"inputs": []}, None, "is missing"),
        ({"inputs": [IDS, IDS]}, None, "twice"),
        ({"inputs": [IDS]}, "9999", "not a length"),
        ({"inputs": [IDS], "outputs": [{"name": "y"}]}, None, "no output 'y'"),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(engine, body, json_length, cause):
    text = body if isinstance(body, str) else json.dumps(body)
    with pytest.raises(tensorkiln.ArgumentError, match=cause):
        parse_request(engine, text.encode(), json_length)


@pytest.mark.parametrize(
    ("dtype", "datatype"), [(bool, "BOOL"), (np.uint8, "UINT8"), (np.float16, "FP16")]
)
def test_binary_tensors_come_back_as_json(dtype, datatype):
    model = make_model([node("Transpose", "x", "y")], {"x": (dtype, [2, 2])}, "y")
    engine, x = tensorkiln.build(model, device="cpu"), np.array([[1, 1], [0, 1]], dtype)
    entry = {"name": "x", "datatype": datatype, "shape": [2, 2]}
    text = json.dumps({"inputs": [entry | {"parameters": {"binary_data_size": x.nbytes}}]})
    request = parse_request(engine, text.encode() + x.tobytes(), str(len(text)))
    body, _ = format_response("m", engine, request, engine.run(request.inputs))
    assert json.loads(body)["outputs"] == [entry | {"name": "y", "data": [1, 0, 1, 1]}]


def test_batches_hold_matching_requests_up_to_the_limit(engine):
    shapes, sizes = [(2, 3), (1, 5), (1, 3), (2, 3), (9, 3), (1, 5)], []
    requests = [np.full(shape, number) for number, shape in enumerate(shapes)]

    async def run():
        batcher, model = Batcher(4, 0.01, lambda _, rows: sizes.append(rows)), Merger(engine)
        return await asyncio.gather(*(batcher.run(model, {"ids": ids}) for ids in requests))

    for ids, outputs in zip(requests, asyncio.run(run())):
        assert_sums(outputs["sums"], ids)
    assert sizes == [3, 2, 2, 9]


def test_mistakes_are_found_before_ray_starts(kiln, tmp_path):
    assert "both 'm'" in kiln("serve", "a/m.engine", "b/m.plan", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = kiln("serve", "m.engine", "--port", taken.getsockname()[1], status=1)
    assert "cannot listen on 127.0.0.1, --port" in done.stderr


def test_server(tmp_path, monkeypatch):
    pytest.importorskip("ray.serve")
    pytest.importorskip("tritonclient.http")
    import psutil  # Ray brings it.

    monkeypatch.setenv("RAY_metrics_report_interval_ms", "1000")
    path, metrics_port = save_engine(token_model(), tmp_path / "tokens.engine"), free_port()
    flags = ["--metrics-port", metrics_port, "--max-queue", 64, "--max-request-mib", 1]
    flags += ["--max-batch", 100, "--max-delay-ms", 400, "--threads", 1]
    with serving(tmp_path / "log", path, *flags) as server:
        check_routes(server)
        check_many_clients(server, rounds=2)
        check_full_queue(server)
        check_metrics(f"127.0.0.1:{metrics_port}")

        family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(True)]
        check_privacy(family)
        check_drain(server)
        assert server.wait(60) == 0
        wait_until(lambda: not any(map(is_alive, family)), 20)
    assert "Traceback" not in (tmp_path / "log").read_text()


def fetch(url, path, body=None, **headers):
    connection = http.client.HTTPConnection(url, timeout=60)
    connection.request("GET" if body is None else "POST", path, body, headers)
    return reply_of(connection)


def begin_request(server):
    """Holds a place in the queue until the function that it gives sends the last byte."""
    body = json.dumps({"inputs": [IDS]}).encode()
    connection = http.client.HTTPConnection(server.url, timeout=60)
    connection.request("POST", INFER, body[:-1], {"Content-Length": str(len(body))})

    def finish():
        connection.send(body[-1:])
        return connection

    return finish


def reply_of(connection):
    try:
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def check_routes(server):
    from tritonclient.utils import InferenceServerException

    with client_of(server) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("tokens", "1") and not client.is_model_ready("tokens", "2")
        assert client.get_server_metadata()["version"] == tensorkiln.__version__
        assert [model["name"] for model in client.get_model_repository_index()] == ["tokens"]
        sums = {"name": "sums", "datatype": "FP32", "shape": [-1, -1, 8]}
        assert client.get_model_metadata("tokens")["outputs"] == [sums]
        assert client.get_model_config("tokens")["input"][0]["data_type"] == "TYPE_INT64"
        with pytest.raises(InferenceServerException, match="404.*there are tokens"):
            client.get_model_metadata("token")
        ids, large = np.ones((100, 2), np.int64), np.zeros((1, 1 << 17), np.int64)
        answer = infer_tokens(client, ids, request_compression_algorithm="gzip")
        assert_sums(answer.as_numpy("sums"), ids)
        for compression in ("deflate", None):
            with pytest.raises(InferenceServerException, match="413.*1 MiB"):
                infer_tokens(client, large, request_compression_algorithm=compression)
    assert fetch(server.url, INFER)[0] == 405


def check_full_queue(server):
    held = [begin_request(server) for _ in range(65)]
    wait_until(lambda: fetch(server.url, INFER, b"")[0] == 503)
    assert fetch(server.url, "/v2/health/live")[0] == 200
    statuses = [reply_of(connection)[0] for connection in [finish() for finish in held]]
    assert set(statuses) == {200, 503} and statuses.count(200) >= 60


def check_metrics(url):
    def total(name):
        status, text = fetch(url, "/metrics", Authorization=f"Bearer {RAY_TOKEN}")
        assert status == 200, text
        found = re.findall(rf"^ray_kiln_{name}\{{.*\}} (\S+)$", text, re.M)
        return sum(map(float, found))

    wait_until(lambda: total("requests_total") > 128)
    assert total("batch_rows_sum") > 4 * total("batch_rows_count") > 0


def check_drain(server):
    finish = begin_request(server)
    assert fetch(server.url, "/v2/health/ready")[0] == 200
    server.terminate()
    wait_until(lambda: fetch(server.url, "/v2/health/ready")[0] != 200)
    time.sleep(1)
    status, text = reply_of(finish())
    assert status == 200, text
    assert_sums(np.float32(json.loads(text)["outputs"][0]["data"]).reshape(2, 8), [3, 4])
