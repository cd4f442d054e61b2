"""Throughput and latency of `kiln serve` beside `kiln bench`, on the same cores.

    python -m bench.serving resnet50.engine --clients 1 16 -- --replicas 2

The engine has one float32 input with an open batch. Each request holds one sample. The clients run
on this machine, so their work counts against the server. Flags after `--` go to `kiln serve`.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import gevent
import numpy as np
import tritonclient.http as triton

import tensorkiln

KILN = os.environ.get("KILN_COMMAND", "build/bin/kiln")
WARM_UP_SECONDS = 3
SAMPLES = 8


def direct_throughput(path: str, seconds: float) -> float:
    """Samples a second at the better of two batch sizes."""
    port, rates = tensorkiln.inspect(path)["inputs"][0], []
    for batch in (1, 8):
        shape = port["name"] + "=" + "x".join(map(str, (batch, *port["shape"][1:])))
        words = [KILN, "bench", path, "--shape", shape, f"--duration={seconds}", "--json"]
        rates.append(batch * 1000 / json.loads(subprocess.check_output(words))["median_ms"])
    print(f"kiln bench: {rates[0]:.1f}/s at batch 1, {rates[1]:.1f}/s at batch 8", flush=True)
    return float(max(rates))


def served(url: str, path: str, clients: int, seconds: float) -> tuple[float, float, float]:
    """Samples a second, and the p50 and p99 in milliseconds. Checks every answer."""
    with tensorkiln.load(path) as engine:
        port, output = engine.inputs[0], engine.outputs[0].name
        shape = (SAMPLES, 1, *port.shape[1:])
        samples = np.random.default_rng(0).standard_normal(shape, np.float32)
        expected = [engine.run(sample)[output] for sample in samples]
    tensors = [
        triton.InferInput(port.name, list(sample.shape), "FP32").set_data_from_numpy(sample)
        for sample in samples
    ]
    start, latencies = time.perf_counter() + WARM_UP_SECONDS, []

    def call(turn: int) -> None:
        with triton.InferenceServerClient(url) as client:
            while (sent := time.perf_counter()) < start + seconds:
                turn = (turn + 1) % SAMPLES
                got = client.infer(Path(path).stem, [tensors[turn]]).as_numpy(output)
                if start <= (now := time.perf_counter()) < start + seconds:
                    latencies.append(now - sent)
                assert np.abs(got - expected[turn]).max() <= 1e-2 * np.abs(expected[turn]).max()

    gevent.joinall([gevent.spawn(call, number) for number in range(clients)], raise_error=True)
    p50, p99 = np.percentile(latencies, [50, 99]) * 1000
    return len(latencies) / seconds, p50, p99


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--port", type=int, default=8000)
    words = [*sys.argv[1:], "--"]
    options = parser.parse_args(words[: words.index("--")])
    server_flags = words[words.index("--") + 1 : -1]

    before, rates = direct_throughput(options.engine, options.seconds / 5), []
    command = [KILN, "serve", options.engine, f"--port={options.port}", *server_flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr or ():
                print(line, end="", file=sys.stderr)
                if line.startswith("kiln: serving"):
                    break
            else:
                sys.exit("`kiln serve` did not start")
            for clients in options.clients:
                url = f"127.0.0.1:{options.port}"
                rate, p50, p99 = served(url, options.engine, clients, options.seconds)
                rates.append(rate)
                print(
                    f"kiln serve, {clients} clients: {rate:.1f}/s, "
                    f"p50 {p50:.0f} ms, p99 {p99:.0f} ms",
                    flush=True,
                )
        finally:
            server.terminate()
            server.communicate()
    direct = (before + direct_throughput(options.engine, options.seconds / 5)) / 2
    print(f"The server holds {max(rates) / direct:.0%} of `kiln bench`, averaged over both")


if __name__ == "__main__":
    main()
