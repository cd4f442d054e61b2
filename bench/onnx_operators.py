"""Runs ONNX's own operator tests, all in a few processes.

A test may be refused with an error when its engine is built. It may never give a wrong value or
crash. Left out are the tests of types that an engine cannot take or give (strings, sequences,
floats under 16 bits), of random and training operators, and of other domains.
"""

from __future__ import annotations

import argparse
import multiprocessing
import pickle
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import tensorkiln

# The int8 QLinearMatMul tests expect wrap-around where the specification saturates.
LEFT_OUT = re.compile(r"bernoulli|random|training|image_decoder|tfidf|qlinearmatmul_.D_int8")
SECONDS_PER_TEST = 120
VERDICTS = ("passed", "refused", "wrong", "crashed")


@dataclass
class Case:
    name: str
    model: bytes
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    rtol: float
    atol: float


def collect() -> Iterator[Case]:
    import onnx
    from onnx.backend.test.case.node import collect_testcases

    def arrays(infos: list, values: list) -> dict[str, np.ndarray] | None:
        found = {}
        for info, value in zip(infos, values):
            if isinstance(value, onnx.TensorProto):
                value = onnx.numpy_helper.to_array(value)
            if not re.fullmatch(
                r"bool|(u?int|float)(8|16|32|64)", str(getattr(value, "dtype", ""))
            ):
                return None
            found[info.name] = np.asarray(value)
        return found

    for test in collect_testcases(None):
        graph = test.model.graph
        inputs, outputs = map(arrays, (graph.input, graph.output), test.data_sets[0])
        is_foreign = any(node.domain not in ("", "ai.onnx") for node in graph.node)
        if inputs is None or outputs is None or is_foreign or LEFT_OUT.search(test.name):
            continue
        is_half = any(value.dtype == np.float16 for value in outputs.values())
        rtol, atol = max(test.rtol, 5e-3 * is_half), max(test.atol, 2e-3 if is_half else 1e-4)
        yield Case(test.name, test.model.SerializeToString(), inputs, outputs, rtol, atol)


def load(cache: Path) -> list[Case]:
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_bytes(pickle.dumps([vars(case) for case in collect()]))
    return [Case(**fields) for fields in pickle.loads(cache.read_bytes())]


def judge(case: Case, options: argparse.Namespace) -> tuple[str, str]:
    try:
        engine = tensorkiln.build(case.model, device=options.device, kernels=options.kernels)
    except tensorkiln.KilnError as error:
        return "refused", str(error)
    try:
        results = engine.run(case.inputs)
    except tensorkiln.KilnError as error:
        return "crashed", str(error)
    for name, want in case.outputs.items():
        got = results[name]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return "wrong", f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        close = got == want
        if want.dtype.kind == "f":
            close = np.isclose(got.astype(float), want, case.rtol, case.atol, equal_nan=True)
        if not close.all():
            return "wrong", f"{name} has {got[~close][:4]} in place of {want[~close][:4]}"
    return "passed", ""


def serve(pipe: Connection, options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    while True:
        pipe.send(judge(pipe.recv(), options))


def run_in_worker(cases: list[Case], options: argparse.Namespace) -> Counter[str]:
    """A crash costs only the test that caused it."""
    verdicts: Counter[str] = Counter()
    context, waiting = multiprocessing.get_context("spawn"), cases[::-1]
    while waiting:
        pipe, far_end = context.Pipe()
        worker = context.Process(target=serve, args=(far_end, options), daemon=True)
        worker.start()
        far_end.close()
        verdict = ""
        while waiting and verdict != "crashed":
            case = waiting.pop()
            pipe.send(case)
            try:
                verdict, why = pipe.recv() if pipe.poll(SECONDS_PER_TEST) else ("crashed", "hang")
            except (EOFError, ConnectionError):
                verdict, why = "crashed", "the process died"
            verdicts[verdict] += 1
            if verdict != "passed":
                print(f"{case.name}: {verdict}: {why}", flush=True)
        worker.kill()
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--kernels", help="a kernel family, such as 'reference'")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--min-pass", type=float, default=0.95)
    parser.add_argument("--cache", type=Path, default=Path("build/onnx-operator-tests.pickle"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for case in load(options.cache) if re.search(options.pattern, case.name)]
    with ThreadPoolExecutor(options.jobs) as pool:
        shares = (cases[i :: options.jobs] for i in range(options.jobs))
        counts = sum(pool.map(lambda share: run_in_worker(share, options), shares), Counter())
    print(f"of {len(cases)} tests: " + ", ".join(f"{counts[v]} {v}" for v in VERDICTS))
    is_bad = (
        counts["wrong"] or counts["crashed"] or counts["passed"] < options.min_pass * len(cases)
    )
    return int(bool(is_bad))


if __name__ == "__main__":
    sys.exit(main())
