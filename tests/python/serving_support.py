"""What the tests of `kiln serve` and `kiln batch` share."""

import os
import secrets
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import tensorkiln
from support import KILN, make_model, node, random

TABLE = random(1000, 8)
# For the Ray that the tests start, which would otherwise write a token into the home folder.
RAY_TOKEN = os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()


def token_model():
    """The running sum of the tokens' vectors. A token beyond the table fails in the run."""
    nodes = [node("Gather", "table ids", "vectors"), node("CumSum", "vectors one", "sums")]
    inputs = {"ids": (np.int64, ["batch", "length"])}
    return make_model(nodes, inputs, "sums", {"table": TABLE, "one": np.int64(1)})


def assert_sums(got, ids):
    np.testing.assert_allclose(got, TABLE[ids].cumsum(-2), atol=1e-4, strict=True)


def save_engine(model, path):
    tensorkiln.build(model, device="cpu").save(path)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


@contextmanager
def running(log, *words):
    """A `kiln` command in the background, with its messages in the file `log`."""
    with open(log, "w") as file:
        process = subprocess.Popen([KILN, *map(str, words)], stderr=file, start_new_session=True)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(log, *words):
    """Gives the process, with its `url`, once it serves."""
    port = free_port()
    with running(log, "serve", "--port", port, *words) as process:
        wait_until(lambda: "kiln: serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        process.url = f"127.0.0.1:{port}"
        yield process


@contextmanager
def client_of(server):
    import tritonclient.http as triton

    with triton.InferenceServerClient(server.url) as client:
        yield client


def infer_tokens(client, ids, binary=True, **options):
    import tritonclient.http as triton

    tensor = triton.InferInput("ids", list(ids.shape), "INT64").set_data_from_numpy(ids, binary)
    outputs = None if binary else [triton.InferRequestedOutput("sums", binary_data=False)]
    return client.infer("tokens", [tensor], outputs=outputs, **options)


def check_many_clients(server, rounds, clients=64):
    """Mixed sizes, where one request in eight fails in the engine, among those of its shape."""
    from tritonclient.utils import InferenceServerException

    def call(number):
        generator = np.random.default_rng(number)
        with client_of(server) as client:
            for turn in range(rounds):
                shape = generator.integers(1, 5), generator.choice([3, 7, 20])
                ids, label = generator.integers(0, len(TABLE), shape), f"{number}/{turn}"
                if (number + turn) % 8 == 0:
                    ids[-1, -1] = 5000 + number
                    with pytest.raises(InferenceServerException, match=rf"400.*{5000 + number}"):
                        infer_tokens(client, ids)
                    continue
                answer = infer_tokens(client, ids, number % 4 > 0, request_id=label)
                assert answer.get_response()["id"] == label
                assert_sums(answer.as_numpy("sums"), ids)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(call, range(clients)))


def check_privacy(family):
    """Every socket is on loopback, and the process that asks about clouds does not run."""
    for process in filter(is_alive, family):
        assert "dashboard/dashboard.py" not in " ".join(process.cmdline())
        for link in process.net_connections():
            for address in filter(None, [link.laddr, link.raddr]):
                assert address.ip in ("127.0.0.1", "::1", "::ffff:127.0.0.1"), process


def is_alive(process):
    return process.is_running() and process.status() != "zombie"
