"""Serve engines over HTTP, in the Open Inference (KServe v2) protocol that Triton's clients speak.

A model is named after its file's stem. The server does no authentication.

Examples:
  kiln serve resnet50.engine bert.engine --port 8000
  kiln serve resnet50.engine --replicas 8 --gpus 0.5 --address head:6379
"""

from __future__ import annotations

import argparse
import logging
import os
import re
import signal
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from .._errors import ArgumentError, KilnError
from . import _ray
from ._command import Parser, positive, say

_APPLICATION = "kiln"
_DRAIN_SECONDS = 60
# A request that has begun may wait in the proxy for its body, and needs its route after that.
_ROUTING_SECONDS = 0.5
# Ray lets this many more requests reach a replica than its queue holds, so that the replica
# answers health checks, and words its own refusals, while it is full.
_SPARE_REQUESTS = 64


def _milliseconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of milliseconds")
    return float(text)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("serve", __doc__)
    add, port = parser.add_argument, _ray.port_number
    add("engines", metavar="ENGINE", nargs="+")
    add("--host", default=_ray.LOOPBACK, help="where to listen (default: %(default)s)")
    add("--port", type=port, default=8000, metavar="P", help="default: %(default)s")
    add("--metrics-port", type=port, metavar="P", help="for Prometheus (default: --port + 2)")
    for flag, kind, default, meaning in [
        ("--max-batch", positive, 8, "rows that requests are merged up to"),
        ("--max-delay-ms", _milliseconds, 2, "how long a request waits for others"),
        ("--max-queue", positive, 128, "requests in a replica, beyond which it answers 503"),
        ("--max-request-mib", positive, 64, "size of a request, beyond which it answers 413"),
    ]:
        add(flag, type=kind, default=default, metavar="N", help=f"{meaning} (default: {default})")
    _ray.add_ray_flags(parser, "replica", "default: 1")
    return parser.parse(arguments)


def _name_models(engines: list[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for path in engines:
        name = Path(path).stem
        if name in paths:
            raise ArgumentError(f"'{paths[name]}' and '{path}' are both '{name}': rename one")
        paths[name] = os.path.abspath(path)
    return paths


def _check_ports(options: argparse.Namespace) -> None:
    """Ray would take long to tell of a port that is taken, or would not tell."""
    if options.address:
        if options.metrics_port:
            raise ArgumentError("--metrics-port: a cluster has its own, from `ray start`")
        return
    options.metrics_port = options.metrics_port or options.port + 2
    with ExitStack() as listeners:
        for flag, host, port in [
            ("--port", options.host, options.port),
            ("--metrics-port", _ray.LOOPBACK, options.metrics_port),
        ]:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                listeners.enter_context(socket.create_server((host, port), family=family))
            except (OSError, OverflowError) as error:
                raise KilnError(f"cannot listen on {host}, {flag} {port}: {error}") from None


def _start(
    options: argparse.Namespace, paths: dict[str, str], workers: _ray.Workers, undo: ExitStack
) -> None:
    from ray import serve

    from ._replica import Limits, Replica

    logging.getLogger("ray.serve").disabled = True
    status, logs = serve.status(), {"enable_access_log": False, "log_level": "WARNING"}
    if _APPLICATION in status.applications:
        raise KilnError(f"the cluster runs an application '{_APPLICATION}' already: stop it first")
    if status.proxies:
        place = "the cluster's own Ray Serve; --host and --port have no effect"
    else:
        host = f"[{options.host}]" if ":" in options.host else options.host
        place = f"http://{host}:{options.port}" + (" of the head node" if options.address else "")
        if options.address:
            undo.callback(_stop_serve_if_idle)
        http = {"host": options.host, "port": options.port}
        serve.start(proxy_location="HeadOnly", http_options=http, logging_config=logs)

    deployment = serve.deployment(
        Replica,
        num_replicas=workers.count,
        ray_actor_options={"num_cpus": workers.threads, "num_gpus": workers.gpus},
        max_ongoing_requests=options.max_queue + _SPARE_REQUESTS,
        max_queued_requests=options.max_queue,
        max_constructor_retry_count=3,
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=_DRAIN_SECONDS,
        logging_config=logs,
    )
    limits = Limits(
        options.max_batch, options.max_delay_ms / 1000, options.max_queue, options.max_request_mib
    )
    undo.callback(serve.delete, _APPLICATION)  # Waits for the requests that replicas hold.
    serve.run(deployment.bind(paths, workers, limits), name=_APPLICATION, route_prefix="/v2")
    say(f"serving {', '.join(paths)} at {place}")


def _stop_serve_if_idle() -> None:
    from ray import serve

    if not serve.status().applications:
        serve.shutdown()


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    paths = _name_models(options.engines)
    _check_ports(options)
    engines = _ray.open_engines(options.engines, options)
    with (
        suppress(KeyboardInterrupt),
        _ray.connected(options, options.metrics_port),
        ExitStack() as undo,
    ):
        workers = _ray.plan_workers(options, engines, most=1)
        del engines
        try:
            _start(options, paths, workers, undo)
        except RuntimeError as error:
            raise KilnError(f"the server did not start: {error}") from None
        undo.callback(time.sleep, _ROUTING_SECONDS)
        undo.callback(say, "finishing the requests in progress")
        undo.callback(signal.signal, signal.SIGTERM, signal.SIG_IGN)
        while True:
            time.sleep(3600)
    return 0
