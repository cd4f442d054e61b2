"""Starting or joining Ray, and what `serve` and `batch` ask of it for each worker.

Ray reads its settings when it is imported, so nothing imports it before private_ray().
"""

from __future__ import annotations

import argparse
import logging
import os
import re
import signal
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from .._engine import Engine, load, load_plugin
from .._errors import ArgumentError, KilnError
from ._command import Parser, positive, say, share

LOOPBACK = "127.0.0.1"
# Ray would ask Google's metadata server about any device that it takes for a TPU.
NO_TPU = {"TPU": 0}

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On Linux too, this binds Ray to loopback, and stops it from finding its own address by
    # opening a socket towards a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # These two listen on every interface.
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
    # Serve's calls to its replicas would otherwise go to any proxy that `http_proxy` names.
    "no_grpc_proxy": LOOPBACK,
}
_DEFAULTS = {
    "PYTHONWARNINGS": "ignore::DeprecationWarning",  # Ray's processes warn about Ray.
    "RAY_COLOR_PREFIX": "0",
    "RAY_worker_niceness": "0",  # At Ray's 15, any other busy program starves the engines.
    # Ray's housekeeping takes a tenth of a core, which counts on a small machine.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
    "RAY_SERVE_LOG_TO_STDERR": "0",
    # A replica's event loop never blocks, so further threads would only add hand-overs.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    # Requests go straight to the replica's port, with their bodies, and not by the object store.
    "RAY_SERVE_PROXY_USE_GRPC": "1",
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**31 - 1),
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__package__}._bodies.proxy_middlewares",
    # glibc would give each body's pages back, and the kernel clear them again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
# Ray's proxy would fill the queues of its own node's replicas before it used any other.
_ON_CLUSTER = {
    "runtime_env": {
        "env_vars": {
            "RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING": "0",
            "RAY_SERVE_PROXY_PREFER_LOCAL_AZ_ROUTING": "0",
        }
    }
}


@dataclass(frozen=True)
class Workers:
    """How many processes run the engines, and what each has."""

    count: int
    threads: int
    gpus: float
    plugins: Sequence[str]

    def open(self, path: str) -> Engine:
        return load(path, "cuda" if self.gpus else "cpu", self.threads)

    def load_plugins(self) -> None:
        for plugin in self.plugins:
            load_plugin(plugin)


def add_ray_flags(parser: Parser, worker: str, default_count: str) -> None:
    add = parser.add_argument_group("processes").add_argument
    add(f"--{worker}s", dest="workers", type=positive, metavar="N", help=default_count)
    add("--threads", type=positive, metavar="N", help=f"CPU cores for each {worker}")
    add("--gpus", type=share, metavar="SHARE", help=f"for each {worker}: 0, 0.5, 1...")
    add("--address", type=_address, metavar="HOST:PORT", help="join this Ray cluster")
    parser.add_plugin_flag()


def open_engines(paths: Sequence[str], options: argparse.Namespace) -> list[Engine]:
    """Finds a wrong file before Ray starts."""
    for plugin in options.plugin:
        load_plugin(plugin)
    return [load(path, threads=1) for path in paths]


def plan_workers(options: argparse.Namespace, engines: Sequence[Engine], most: int) -> Workers:
    """As many as are asked for, else as fit up to `most`. Local ones share all the cores out."""
    import ray

    present = defaultdict(float, ray.cluster_resources())
    is_on_gpu = any(engine.device != "cpu" for engine in engines)
    gpus = float(is_on_gpu if options.gpus is None else options.gpus)
    fitting = min(present["CPU"] / (options.threads or 1), present["GPU"] / gpus if gpus else most)
    count = options.workers or max(1, min(most, int(fitting)))
    threads = options.threads or (1 if options.address else int(present["CPU"]) // count)
    for name, each in {"CPU": threads, "GPU": gpus}.items():
        if count * each > present[name]:
            lack = f"{count} x {each:g} {name}s are asked for, and Ray has {present[name]:g}"
            if not options.address:
                raise ArgumentError(f"{lack}: lower --gpus or the number of processes")
            say(f"notice: {lack}; waiting for the cluster to grow")
    plugins = [os.path.abspath(path) if "/" in path else path for path in options.plugin]
    return Workers(count, threads, gpus, plugins)


@contextmanager
def private_ray() -> Iterator[Any]:
    """Gives the module `ray`. Nodes that start within this stay on loopback and call nobody."""
    os.environ.update(_DEFAULTS | dict(os.environ) | _PRIVATE)
    import ray
    from ray._private.node import Node

    # Even with the dashboard and usage reports off, this process asks the metadata addresses of
    # three clouds which one it is on. No setting stops that, and nothing here needs the process.
    with mock.patch.object(Node, "start_api_server"):
        yield ray


@contextmanager
def connected(options: argparse.Namespace, metrics_port: int | None = None) -> Iterator[None]:
    """Joins the cluster at --address, or else runs a Ray of its own that ends with the block.

    Within the block, SIGTERM raises KeyboardInterrupt.
    """
    own_address = _own_address_towards(options.address) if options.address else LOOPBACK
    with private_ray() as ray:
        settings = _ON_CLUSTER if options.address else _local_settings(options, metrics_port)
        try:
            try:
                ray.init(
                    options.address or "local",
                    logging_level=logging.ERROR,
                    _node_ip_address=own_address,
                    **settings,
                )
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise KilnError(f"Ray did not start: {error}") from None
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            yield
        except ray.exceptions.RayError as error:
            raise KilnError(str(getattr(error, "cause", error))) from None
        finally:
            ray.shutdown()


def _local_settings(options: argparse.Namespace, metrics_port: int | None) -> dict[str, Any]:
    from ray._private.utils import get_num_cpus  # Knows a container's quota, but not affinity.

    cores = min(get_num_cpus(), len(os.sched_getaffinity(0)))
    return {
        "num_cpus": max(cores, (options.workers or 1) * (options.threads or 1)),
        "resources": NO_TPU,
        "include_dashboard": False,
        "_metrics_export_port": metrics_port,
    }


def confine_replica_port() -> None:
    """Binds this replica's gRPC port to its node's address. Ray has every interface hard-coded."""
    import ray
    from ray.serve._private import replica

    add_port, host = replica.add_port_to_grpc_server, ray.util.get_node_ip_address()
    address = f"[{host}]:0" if ":" in host else f"{host}:0"
    replica.add_port_to_grpc_server = lambda server, _everywhere: add_port(server, address)


def _own_address_towards(address: str) -> str:
    """Also fails at once where Ray would try again for minutes."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as connection:
            return str(connection.getsockname()[0])
    except OSError as error:
        raise KilnError(f"--address: no Ray at {address}: {error.strerror or error}") from None


def port_number(text: str) -> int:
    if positive(text) > 65535:
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 1 to 65535")
    return int(text)


def _address(text: str) -> str:
    if not re.fullmatch(r"[^/]+:\d+", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not HOST:PORT, as `ray start` prints it")
    port_number(text.rpartition(":")[2])
    return text
