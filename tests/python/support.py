"""What the tests share: making small ONNX models, and judging Kiln by ONNX Runtime."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

import tensorkiln

ROOT = Path(__file__).resolve().parents[2]
KILN = Path(os.environ.get("KILN_COMMAND") or ROOT / "build" / "bin" / "kiln")
BUILD = KILN.parents[1]
EMULATE = ROOT / "tests" / "cuda" / "emulate"
os.environ["PYTHON"] = sys.executable  # For the commands that are written in Python.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


def kiln(*words, status=0, **options):
    """Runs the command and checks its exit status, unless that is None."""
    done = subprocess.run(
        [KILN, *map(str, words)],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
        check=False,
        **options,
    )
    assert status is None or done.returncode == status, done.stderr
    return done


def run_program(*words, status=0, **environment):
    """Runs any program with more variables in its environment, and checks its exit status."""
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    words = [*map(str, words)]
    done = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def compile_example_plugin(folder):
    path, source = folder / "scaled_square.so", ROOT / "examples" / "plugin" / "scaled_square.c"
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-I", ROOT / "include"]
    run_program("cc", *flags, source, "-ldl", "-pthread", "-o", path)
    return path


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return (crc ^ 0xFFFFFFFF).to_bytes(4, "little")


def random(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def node(op, inputs, outputs, **attributes):
    """An ONNX node. Names may be one string: node("Add", "x y", "z")."""
    inputs, outputs = (n.split() if isinstance(n, str) else list(n) for n in (inputs, outputs))
    attributes.setdefault("name", f"{op}_{outputs[0]}")
    return helper.make_node(op, inputs, outputs, **attributes)


def value_info(name, kind):
    """`kind` is an array, a (dtype, shape) pair, a float32 shape, or None for no type.

    In a shape, a string or None is an open size.
    """
    if kind is None:
        return helper.make_empty_tensor_value_info(name)
    if isinstance(kind, (np.ndarray, np.generic)):
        dtype, shape = kind.dtype, kind.shape
    elif len(kind) == 2 and isinstance(kind[1], (list, tuple)):
        dtype, shape = kind
    else:
        dtype, shape = np.float32, kind
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, list(shape))


def make_graph(nodes, inputs, outputs, weights=None, name="graph"):
    """`inputs` maps names to what value_info() takes. So does `outputs`, or it is just names."""
    if not isinstance(outputs, dict):
        outputs = dict.fromkeys(outputs.split() if isinstance(outputs, str) else outputs)
    return helper.make_graph(
        nodes,
        name,
        [value_info(*item) for item in inputs.items()],
        [value_info(*item) for item in outputs.items()],
        [numpy_helper.from_array(np.asarray(w), key) for key, w in (weights or {}).items()],
    )


def make_model(nodes, inputs, outputs, weights=None, opset=18):
    """make_model([node("Add", "x w", "y")], {"x": ["n", 3]}, "y", {"w": random(3)})"""
    graph = make_graph(nodes, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def reference(model, feeds):
    """ONNX Runtime's outputs by name, with its own rewrites off."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    results = session.run(None, {name: np.asarray(value) for name, value in feeds.items()})
    return {output.name: result for output, result in zip(session.get_outputs(), results)}


def assert_close(got, want, tolerance=TOLERANCES["fp32"], name="output"):
    """Types, shapes, integers, NaNs and infinities are equal; floats agree by relative norm."""
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=name)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite], err_msg=name)
    error, size = np.linalg.norm(got[finite] - want[finite]), np.linalg.norm(want[finite])
    assert error <= tolerance * size, f"{name} is off by {error:.3g} on a norm of {size:.3g}"


def compare(model, *all_feeds, device="cpu", precision="fp32", tolerance=None, **options):
    """Builds one engine, checks it against ONNX Runtime on each dict of inputs, and returns it."""
    engine = tensorkiln.build(model, device=device, precision=precision, **options)
    assert all_feeds, "compare() needs inputs"
    for feeds in all_feeds:
        got, want = engine.run(feeds), reference(model, feeds)
        assert list(got) == list(want)
        for name in want:
            assert_close(got[name], want[name], tolerance or TOLERANCES[precision], name)
    return engine


def operators(engine):
    """How often each of Kiln's operators occurs, inner regions included: {"Conv": 2}."""
    return Counter(entry["operator"] for entry in engine.inspect()["nodes"])
