"""Measure Kiln on TensorFlow graphs with very many nodes, and on models past protobuf's 2 GB.

    python -m bench.large_models [build] [speed] [nodes] [gigabytes]

Each build gets a process of its own. `gigabytes` needs 12 GB of disk and of memory.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tensorkiln

from . import tf_peer, vqa
from .cpu import TOLERANCES, print_header, print_row, relative_error, time_in_turns
from .cpu_peers import Run, Setup, cold_start, memory_mb, open_kiln

LAYERS, LAYER_WIDTH = 12, 8192  # 3.2 GB of weights.


class Build(NamedTuple):
    seconds: float
    saving_seconds: float
    peak_mb: float


def build(model: Path, engine_path: Path, precision: str) -> Build:
    before, start = memory_mb("VmRSS"), time.perf_counter()
    engine = tensorkiln.build(model, precision, "cpu")
    built = time.perf_counter()
    engine.save(engine_path)
    return Build(built - start, time.perf_counter() - built, memory_mb("VmHWM") - before)


def nodes_and_weight_mb(path: Path) -> tuple[int, float]:
    nodes = tf_peer.parse_graph(path.read_bytes()).node
    sizes = [len(node.attr["value"].tensor.tensor_content) for node in nodes if node.op == "Const"]
    return len(nodes), sum(sizes) / 1e6


def measure_build(options: argparse.Namespace, scratch: Path) -> bool:
    model, engine = vqa.Design().file(options.models), scratch / "vqa.engine"
    (nodes, weights), size = nodes_and_weight_mb(model), model.stat().st_size / 1e6
    titles = "Build and save (s)", "Peak memory / file", "Engine / weights"
    print_header(f"VQA: {nodes} nodes, {size:.0f} MB", *titles)
    for precision in ("fp32", "fp16"):
        done = tf_peer.in_new_process(build, model, engine, precision)
        print_row(
            precision,
            f"{done.seconds + done.saving_seconds:.2f}",
            f"{done.peak_mb / size:.2f}",
            f"{engine.stat().st_size / 1e6 / weights:.3f}",
        )
    return True


def measure_speed(options: argparse.Namespace, scratch: Path) -> bool:
    design = vqa.Design()
    model = design.file(options.models)
    graph_def = tf_peer.parse_graph(model.read_bytes())
    runs: dict[str, Run] = {
        "TensorFlow": tf_peer.open_session(graph_def, ["logits"], options.threads, grappler=False)
    }
    for precision in ("fp32", "fp16"):
        engine = scratch / f"{precision}.engine"
        tensorkiln.build(model, precision, "cpu", "logits").save(engine)
        runs[precision] = open_kiln(Setup(str(model), str(engine), options.threads))
    print_header(
        "VQA, batch", "TensorFlow (ms)", "fp32 (ms)", "fp16 (ms)", "Error, fp32", "Error, fp16"
    )
    is_right = True
    for batch in options.batch:
        feed = design.feed(batch)
        expected = runs["TensorFlow"](feed)
        if batch > 1 and expected[0].std(axis=0).mean() < 0.1 * expected[0].std():
            raise RuntimeError("the network's outputs hardly depend on its inputs")
        errors = {name: relative_error(runs[name](feed), expected) for name in ("fp32", "fp16")}
        times = time_in_turns(runs, feed, options.rounds, 1.0)
        print_row(
            batch, *(f"{ms:.0f}" for ms in times.values()), *(f"{e:.1e}" for e in errors.values())
        )
        is_right &= all(error <= TOLERANCES[name] for name, error in errors.items())
    return is_right


def measure_nodes(options: argparse.Namespace, scratch: Path) -> bool:
    """The thin network has next to no weights, so its time is all the nodes'."""
    print_header("VQA", "8 hops (s)", "80 hops (s)", "Ratio")
    for label, sizes in (("Full size", {}), ("Thin", {"width": 16, "words": 100, "answers": 100})):
        models = [vqa.Design(hops, **sizes).file(options.models) for hops in (8, 80)]
        rounds = [
            [tf_peer.in_new_process(build, m, scratch / "engine", "fp16").seconds for m in models]
            for _ in range(options.rounds)
        ]
        medians = np.median(rounds, axis=0)
        print_row(label, *(f"{s:.3f}" for s in medians), f"{medians[1] / medians[0]:.1f}")
    return True


def matrices() -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for _ in range(LAYERS):
        yield (rng.random((LAYER_WIDTH, LAYER_WIDTH), np.float32) - 0.5) * (12 / LAYER_WIDTH) ** 0.5


def write_saved_model(folder: Path) -> Path:
    import tensorflow as tf

    module = tf.Module()
    module.matrices = [tf.Variable(matrix) for matrix in matrices()]

    @tf.function(input_signature=[tf.TensorSpec([None, LAYER_WIDTH], name="x")])
    def serve(x):  # type: ignore[no-untyped-def]
        for matrix in module.matrices:
            x = tf.tanh(x @ matrix)
        return {"y": x}

    tf.saved_model.save(module, folder / "saved_model", serve)
    return folder / "saved_model"


def write_onnx(folder: Path) -> Path:
    from onnx import TensorProto, helper

    names, nodes, weights = ["x", *(f"h{i}" for i in range(1, LAYERS)), "y"], [], []
    with (folder / "weights").open("wb") as file:
        for i, matrix in enumerate(matrices()):
            weight = TensorProto(name=f"w{i}", dims=matrix.shape, data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (
                ("location", "weights"),
                ("offset", file.tell()),
                ("length", matrix.nbytes),
            ):
                weight.external_data.add(key=key, value=str(value))
            matrix.tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [names[i], weight.name], [f"product{i}"]))
            nodes.append(helper.make_node("Tanh", [f"product{i}"], [names[i + 1]]))
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", LAYER_WIDTH]) for n in "xy")
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def measure_gigabytes(options: argparse.Namespace, scratch: Path) -> bool:
    x = expected = np.random.default_rng(1).standard_normal((2, LAYER_WIDTH), np.float32)
    for matrix in matrices():
        expected = np.tanh(expected @ matrix)
    titles = (
        "Build (s)",
        "Peak memory (GB)",
        "Engine (GB)",
        "Open (ms)",
        "First result (ms)",
        "Error",
    )
    print_header("Model", *titles)
    is_right = True
    for label, write in (("SavedModel", write_saved_model), ("ONNX", write_onnx)):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            model, path = tf_peer.in_new_process(write, Path(folder)), Path(folder) / "engine"
            done = tf_peer.in_new_process(build, model, path, "fp32")
            setup = Setup(str(model), str(path), options.threads)
            starts = [
                tf_peer.in_new_process(cold_start, "Kiln", setup, {"x": x})
                for _ in range(options.rounds)
            ]
            times = [
                statistics.median(s[key] for s in starts) for key in ("open_ms", "first_result_ms")
            ]
            error = relative_error(open_kiln(setup)({"x": x}), [expected])
            figures = done.seconds, done.peak_mb / 1e3, path.stat().st_size / 1e9, *times
            print_row(label, *(f"{figure:.2f}" for figure in figures), f"{error:.1e}")
            is_right &= error <= TOLERANCES["fp32"]
    return is_right


PARTS = {
    "build": measure_build,
    "speed": measure_speed,
    "nodes": measure_nodes,
    "gigabytes": measure_gigabytes,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    add("--batch", type=int, nargs="+", default=[1, 8])
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=3)
    add("--models", type=Path, default=Path("build/models"), help="where generated models are kept")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    options.models.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.models) as scratch:
        results = [PARTS[part](options, Path(scratch)) for part in options.parts]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
