"""kiln bench: what it reports, and never how fast anything is."""

import json
import os
import subprocess

import numpy as np
import pytest

from small_models import convnet, repeated_product, save


@pytest.fixture(scope="module")
def engine(kiln, device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    flags = ["--device", device, "--shape", "image=1..4..8x3x12x12"]
    kiln("build", save(convnet(), folder / "net.onnx"), "-o", folder / "net.engine", *flags)
    return folder / "net.engine"


@pytest.fixture
def bench(kiln, device):
    return lambda *words: json.loads(
        kiln("bench", *words, "--device", device, "--runs", "5", "--json").stdout
    )


def test_figures(bench, engine, device):
    result = bench(engine)
    assert result["device"].startswith(device)
    assert (result["runs"], result["shapes"]) == (5, {"image": [4, 3, 12, 12]})
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p99_ms"] == result["max_ms"]
    assert min(result["open_ms"], result["first_result_ms"], result["peak_memory_bytes"]) > 0


def test_shapes_come_from_the_flag_or_the_file(kiln, bench, engine, tmp_path):
    assert bench(engine, "--shape", "image=33x3x12x12")["shapes"]["image"][0] == 33
    np.save(tmp_path / "x.npy", np.zeros((7, 3, 12, 12), "f"))
    assert bench(engine, "--input", tmp_path / "x.npy")["shapes"]["image"][0] == 7
    assert "does not fit" in kiln("bench", engine, "--shape", "image=1x3x9x9", status=2).stderr
    assert "'image'" in kiln("bench", engine, "--shape", "img=1x3x12x12", status=2).stderr


def test_profile_and_trace_cover_every_source_node(bench, engine, tmp_path):
    layers = bench(engine, "--profile", "--trace", tmp_path / "trace.json")["layers"]
    sources = {name for layer in layers for name in layer["sources"]}
    assert sources >= {f"/block{n}/{op}" for n in (1, 2, 3) for op in ("Conv", "Relu")}
    assert all(layer["ms"] > 0 and layer["kernel"] for layer in layers)
    product = next(layer for layer in layers if layer["operator"] == "MatMul")
    assert product["gflop_per_second"] * product["ms"] * 1e6 == pytest.approx(2 * 4 * 288 * 5, 1e-2)

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][1:]
    assert [event["args"]["layer"] for event in events] == [layer["number"] for layer in layers]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in zip(events, events[1:]))


def test_runs_and_layers_are_nvtx_ranges(kiln, engine, device, tmp_path):
    recorder = """#include <stdio.h>
        int nvtxRangePushA(const char *name) { return fprintf(stderr, "(%s", name); }
        int nvtxRangePop(void) { return fputs(")", stderr); }"""
    library = tmp_path / "libnvtx3interop.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=recorder.encode())
    words = ["bench", engine, "--profile", "--runs", "1", "--device", device]
    paths = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    environment = os.environ | {"LD_LIBRARY_PATH": paths}
    assert "(kiln_context_run" not in kiln(*words, env=environment).stderr
    ranges = kiln(*words, env=environment | {"NVTX_INJECTION64_PATH": "profiler"}).stderr
    assert "(kiln_context_run)" in ranges
    assert ")(/block2/Conv)" in ranges
    assert ranges.count("(") == ranges.count(")")


def test_a_profile_adds_up_a_loops_iterations(bench, tmp_path):
    np.save(tmp_path / "count.npy", np.int64(6))
    model = save(repeated_product(), tmp_path / "loop.onnx")
    layers = bench(model, "--profile", "--input", f"count={tmp_path}/count.npy")["layers"]
    assert [layer["calls"] for layer in layers if layer["operator"] == "MatMul"] == [6]


def test_sweep(kiln, bench, engine):
    result = bench(engine, "--sweep", "image=1..12", "--latency-budget", "1e6")
    assert [point["batch"] for point in result["sweep"]] == [1, 2, 4, 8, 12]
    best = max(result["sweep"], key=lambda point: point["samples_per_second"])
    assert result["best_batch"] == best["batch"]
    table = kiln("bench", engine, "--runs=2", "--sweep=image=1..2", "--latency-budget=1e-9").stdout
    assert "No batch has its p99 within" in table


def test_sweeps_that_cannot_be(kiln, engine, tmp_path):
    assert "add --sweep" in kiln("bench", engine, "--latency-budget", "5", status=2).stderr
    assert "such as input=1..128" in kiln("bench", engine, "--sweep", "image=9..2", status=2).stderr
    fixed = save(convnet(batch=1), tmp_path / "fixed.onnx")
    said = kiln("bench", fixed, "--runs=1", "--sweep", "image=1..8", status=2).stderr
    assert "no open batch" in said
