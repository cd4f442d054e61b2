"""Time Kiln in FP16 beside torch.compile and fused cuDNN, all replayed as CUDA graphs.

Each case has a process of its own. They compile side by side. Once Kiln has tuned them all, the
peers tune one at a time. Nothing is measured until all that has ended.
"""

import argparse
import fcntl
import functools
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO

import numpy as np
import onnxruntime
import torch

import tensorkiln

from . import gpu_peers, models

SUITE = (
    "resnet50:1,8,32,128",
    "mobilenet_v2:1,128",
    "inception_v3:1,64",
    "bert:1,32",
    "vit_b_16:1,32",
    "yolov8s:1,16",
    "unet:1,16",
)
SIZES = {"unet": {"height": 512, "width": 512}}
PEERS = ("torch.compile", "cuDNN")
BUFFERS, ROUNDS, SECONDS_A_ROUND = 3, 3, 0.1
TOLERANCE = 1e-2
H100_CEILINGS = 798, 3.0  # A large cuBLAS product, and a copy.

Run = Callable[[int], Sequence[torch.Tensor]]


@dataclass
class Case:
    model: str
    batch: int
    gflop: float = 0
    megabytes: float = 0
    milliseconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)


def locked(folder: Path, name: str, kind: int = fcntl.LOCK_EX) -> IO[str]:
    """Closing the file frees the lock."""
    file = (folder / f"{name}.lock").open("w")
    fcntl.flock(file, kind)
    return file


def time_runs(run: Run, count: int) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    run(BUFFERS - 1)
    events[0].record()
    for index, event in enumerate(events[1:]):
        run(index % BUFFERS)
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in itertools.pairwise(events)]


def race(runs: dict[str, Run]) -> dict[str, float]:
    """Median milliseconds. Contenders take turns, so that each meets the same clock speeds."""
    warm = {name: min(time_runs(run, 2 * BUFFERS)) for name, run in runs.items()}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            times[name] += time_runs(run, max(BUFFERS, int(1000 * SECONDS_A_ROUND / warm[name])))
    return {name: statistics.median(found) for name, found in times.items()}


def engine_run(engine: tensorkiln.Engine, feeds: list[list[torch.Tensor]]) -> Run:
    names = [port.name for port in engine.inputs]
    named = [dict(zip(names, feed, strict=True)) for feed in feeds]
    outputs = engine.run(named[0])
    return lambda index: list(engine.run(named[index], out=outputs).values())


def least_work(engine: tensorkiln.Engine, ends: Sequence[torch.Tensor]) -> tuple[float, float]:
    """GFLOP, and the MB of the inputs, outputs and weights. Tables are not read whole."""
    facts = engine.inspect()
    lookups = {node["name"] for node in facts["nodes"] if node["operator"] == "Gather"}
    tables = sum(weight["bytes"] for weight in facts["weights"] if weight["node"] in lookups)
    return facts["flop"] / 1e9, (facts["weight_bytes"] - tables + sum(x.nbytes for x in ends)) / 1e6


def write_trace(runs: dict[str, Run], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for run in runs.values():
            time_runs(run, BUFFERS)
    profile.export_chrome_trace(str(path))


class Contest:
    """One case, in its own process."""

    def __init__(self, case: Case, options: argparse.Namespace) -> None:
        self.case, self.options = case, options
        self.model = models.load(case.model)
        self.feed = self.model.feed(batch=case.batch, **SIZES.get(case.model, {}))
        self.checked_samples = sorted({0, case.batch - 1})
        self.path = options.models / f"{case.model}.onnx"
        with locked(options.models, case.model):
            if not self.path.exists():
                self.model.export(self.path)

    def expected_outputs(self) -> list[np.ndarray]:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 2
        session = onnxruntime.InferenceSession(self.path, settings, ["CPUExecutionProvider"])
        return session.run(None, {name: x[self.checked_samples] for name, x in self.feed.items()})

    def build_engines(self) -> dict[str, tensorkiln.Engine]:
        shapes = {name: array.shape for name, array in self.feed.items()}
        build = functools.partial(
            tensorkiln.build, self.path, "fp16", "cuda", shapes=shapes, effort=self.options.effort
        )
        with locked(self.options.models, "gpu", fcntl.LOCK_SH):
            others = {f"Kiln {family}": build(kernels=family) for family in self.options.kernels}
            return {"Kiln": build(), **others}

    def error_of(self, run: Run, expected: Sequence[np.ndarray]) -> float:
        pairs = zip(run(1), expected, strict=True)
        differences = [
            (got[self.checked_samples].cpu().numpy() - want, want) for got, want in pairs
        ]
        return float(np.max([np.linalg.norm(d) / np.linalg.norm(want) for d, want in differences]))

    def tuned_peers(
        self, feed: list[torch.Tensor], await_turn: Callable[[], None]
    ) -> dict[str, gpu_peers.Forward]:
        peers = {}
        if "cuDNN" in self.options.peers and (fused := gpu_peers.fused_cudnn(self.model.module)):
            peers["cuDNN"] = fused
        if "torch.compile" in self.options.peers:
            peers["torch.compile"] = gpu_peers.compiled(self.model.module, await_turn)
            peers["torch.compile"](*feed)
        return peers

    @torch.no_grad()
    def hold(self, parent: Connection) -> None:
        helpers = ThreadPoolExecutor()
        engines, expected = (
            helpers.submit(self.build_engines),
            helpers.submit(self.expected_outputs),
        )
        feeds = [[torch.from_numpy(x).cuda() for x in self.feed.values()] for _ in range(BUFFERS)]

        with ExitStack() as turn:

            @functools.cache
            def await_turn() -> None:
                helpers.shutdown()
                turn.enter_context(locked(self.options.models, "gpu"))

            peers = self.tuned_peers(feeds[0], await_turn)
            await_turn()
            runs = {name: engine_run(engine, feeds) for name, engine in engines.result().items()}
            runs |= {name: gpu_peers.replayed(forward, feeds) for name, forward in peers.items()}
            torch.cuda.empty_cache()
        parent.send("ready")
        parent.recv()
        self.case.errors = {
            name: self.error_of(run, expected.result()) for name, run in runs.items()
        }
        ends = [*feeds[0], *runs["Kiln"](0)]
        self.case.gflop, self.case.megabytes = least_work(engines.result()["Kiln"], ends)
        self.case.milliseconds = race(runs)
        if self.options.traces:
            write_trace(runs, self.options.traces / f"{self.case.model}-{self.case.batch}.json")
        parent.send(self.case)


def work(case: Case, options: argparse.Namespace, parent: Connection) -> None:
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(options.compile_threads))
    Contest(case, options).hold(parent)


def receive(worker: Connection) -> object:
    """None if the worker has died. It has printed why."""
    try:
        return worker.recv()
    except EOFError:
        return None


def measure(cases: Sequence[Case], options: argparse.Namespace) -> Iterator[Case]:
    context = multiprocessing.get_context("fork")
    workers = []
    for case in cases:
        ours, theirs = context.Pipe()
        context.Process(target=work, args=(case, options, theirs)).start()
        theirs.close()
        workers.append(ours)
    are_ready = [receive(worker) for worker in workers]
    for case, worker, is_ready in zip(cases, workers, are_ready, strict=True):
        if is_ready:
            worker.send("go")
        result = receive(worker)
        yield result if isinstance(result, Case) else case


def report(case: Case, ceilings: Sequence[float]) -> bool:
    """Prints the case's rows, and returns whether Kiln ran and was right."""
    start = f"| {case.model} | {case.batch} |"
    if not case.milliseconds:
        print(f"{start} failed | | | |", flush=True)
        return False
    best_peer = min((case.milliseconds[p] for p in PEERS if p in case.milliseconds), default=None)
    for name, milliseconds in case.milliseconds.items():
        lead = f"{best_peer / milliseconds:.2f}" if best_peer else ""
        figures = f"{milliseconds:.3f} | {lead} | {case.errors[name]:.1e}"
        print(f"{start} {name} | {figures} |", flush=True)
    floor = max(case.gflop / ceilings[0], case.megabytes / ceilings[1] / 1000)
    print(f"{start} Roofline: {case.gflop:.1f} GFLOP, {case.megabytes:.0f} MB | {floor:.3f} | | |")
    return all(error <= TOLERANCE for name, error in case.errors.items() if name not in PEERS)


def cases_of(text: str) -> list[Case]:
    name, _, batches = text.partition(":")
    return [Case(name, int(batch)) for batch in (batches or "1").split(",")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", type=cases_of, metavar="MODEL:BATCHES", help=" ".join(SUITE))
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: both")
    add("--kernels", nargs="+", default=[], metavar="FAMILY", help="time these families too")
    add("--effort", type=int, help="Kiln's, from 0 to 3")
    add("--ceilings", nargs=2, type=float, default=H100_CEILINGS, help="TFLOP/s and TB/s")
    add("--traces", type=Path, help="the folder for Chrome traces of the kernels")
    add("--models", type=Path, help="the folder that keeps the exported models")
    add("--jobs", type=int, default=os.cpu_count(), help="cases to compile at once")
    add("--json", type=Path, help="write the figures here too")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    cases = [case for group in options.cases or map(cases_of, SUITE) for case in group]
    options.compile_threads = max(1, min(options.jobs // len(cases), 4))
    print("| Model | Batch | Runtime | ms | Best peer / this | Error |")
    print("| --- | --- | --- | --- | --- | --- |", flush=True)
    results, all_passed = [], True
    with tempfile.TemporaryDirectory() as scratch:
        options.models = options.models or Path(scratch)
        options.models.mkdir(parents=True, exist_ok=True)
        for first in range(0, len(cases), options.jobs):
            for case in measure(cases[first : first + options.jobs], options):
                all_passed &= report(case, options.ceilings)
                results.append(asdict(case))
                if options.json:
                    options.json.write_text(json.dumps(results, indent=1))
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
