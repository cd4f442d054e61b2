"""kiln trtexec."""

import json
import re
import subprocess

import numpy as np
import pytest

import tensorkiln
from support import KILN, ROOT, assert_close, make_model, node, random, reference

QUICK = "--duration=0", "--warmUp=0"
RANGE = [f"--{k}Shapes=input_1:0:{n}x8x8x3" for k, n in (("min", 1), ("opt", 8), ("max", 32))]


def keras_like(batch="n", seed=0):
    nodes = [
        node("Transpose", "input_1:0", "planes", perm=[0, 3, 1, 2]),
        node("Conv", "planes w", "maps", name='conv "1"'),
        node("ReduceMean", "maps axes", "probs/out:0", keepdims=0),
    ]
    weights = {"w": random(4, 3, 3, 3, seed=seed), "axes": [2, 3]}
    return make_model(nodes, {"input_1:0": [batch, 8, 8, 3]}, "probs/out:0", weights)


@pytest.fixture
def trtexec(kiln, tmp_path, device):
    def run(*flags, model=None, status=0):
        (tmp_path / "m.onnx").write_bytes((model or keras_like()).SerializeToString())
        source = [] if any("loadEngine" in flag for flag in flags) else ["--onnx=m.onnx"]
        words = "trtexec", *source, f"--device={device}", *QUICK, *flags
        done = kiln(*words, status=status, cwd=tmp_path)
        first, *_, last = done.stdout.splitlines()
        assert first.startswith("&&&& RUNNING TensorRT.trtexec [Kiln v")
        assert last == first.replace("RUNNING", "FAILED" if status else "PASSED")
        return done

    return run


def exported(path):
    [output] = json.loads(path.read_text())
    return np.float32(output["values"]).reshape([int(n) for n in output["dimensions"].split("x")])


def test_builds_times_and_exports(trtexec, tmp_path, device):
    x = random(32, 8, 8, 3)
    x.tofile(tmp_path / "x:1.raw")
    exports = [
        f"--export{kind}={kind}.json" for kind in ("Output", "Times", "Profile", "LayerInfo")
    ]
    done = trtexec(
        *RANGE, *exports, "--verbose", "--explicitBatch", "--explicitBatch", "--workspace=3000",
        "--shapes='input_1:0':32x8x8x3", "--loadInputs='input_1:0':x:1.raw", "--iterations=20",
        "--saveEngine=r.engine", "--percentile=50,90", "--dumpProfile", "--dumpOutput",
        "--dumpRawBindingsToFile",
    )  # fmt: skip
    assert done.stderr.count("--explicitBatch has no effect") == 1
    lines = done.stdout.splitlines()[1:-1]
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d] \[[IV]] ", line) for line in lines)
    for words in ("Engine built in", "Timing trace has 20 queries", "probs/out:0: (32x4)", "Total"):
        assert words in done.stdout
    want = reference(keras_like(), {"input_1:0": x})["probs/out:0"]
    assert_close(exported(tmp_path / "Output.json"), want)
    raw = np.fromfile(tmp_path / "probs_out_0.output.32.4.fp32.raw", np.float32)
    assert_close(raw, want.ravel())

    times = sorted(
        query["latencyMs"] for query in json.loads((tmp_path / "Times.json").read_text())
    )
    summary = re.search(r"] Latency: (.*)", done.stdout)[1]
    said = [float(number) for number in re.findall(r"= (\S+) ms", summary)]
    stats = [times[0], times[-1], np.mean(times), np.median(times), times[9], times[17]]
    assert said == pytest.approx(stats, rel=1e-4)
    count, *layers = json.loads((tmp_path / "Profile.json").read_text())
    assert count == {"count": 20} and any('conv "1"' in layer["name"] for layer in layers)
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100, abs=0.01)
    info = json.loads((tmp_path / "LayerInfo.json").read_text())
    assert info["Bindings"] == ["input_1:0", "probs/out:0"]

    engine = tensorkiln.load(tmp_path / "r.engine", device)
    assert engine.inspect()["inputs"][0]["tuning"][0] == [1, 8, 32]
    for batch in (1, 8, 32):
        assert_close(engine.run(x[:batch])["probs/out:0"], want[:batch])
    done = trtexec("--loadEngine=r.engine", "--streams=2", "--fp16")
    assert "dimensions 8x8x8x3" in done.stdout and "--fp16 has no effect" in done.stderr
    assert "Timing trace has 20 queries" in done.stdout


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--shapes=input:32x8x8x3", "did you mean 'input_1:0'?"),
        ("--worskpace=500", "did you mean --workspace=500?"),
        ("--shapes=input_1:0:32x3x8x8", "did you mean input_1:0:32x8x8x3?"),
        ("--optShapes=input_1:0:8x8x3", "did you mean input_1:0:1x8x8x3?"),
        ("--minShapes=*:9x8x8x3", "min <= opt <= max"),
        ("--shapes='input_1:0:1x8x8x3", "NAME:VALUE"),
        ("--shapes=input_1:0:1,8,8,3", "NAME:VALUE"),
        ("--saveEngine", "--saveEngine=FILE"),
        ("--saveEngine=m.onnx", "the model itself"),
        ("--exportTimes=missing/t.json", "missing/t.json"),
        ("--iterations=many", "must be a number"),
        ("--memPoolSize=workspace:12Q", "no size"),
        ("--loadInputs=input_1:0:m.onnx", "Unexpected file size"),
        ("--inputIOFormats=fp16:chw4", "TYPE:chw"),
        ("--useDLACore=0", "--allowGPUFallback"),
        ("--useProfile=1", "profiles 0 to 0"),
        ("--deploy=net.prototxt", "Caffe"),
        ("--loadEngine=m.onnx", "m.onnx"),
    ],
)
def test_mistakes_come_with_their_correction(trtexec, flag, words):
    assert words in trtexec(*RANGE[1:], flag, status=1).stderr


def test_without_shapes_it_times_batch_1_and_stays_dynamic(trtexec, tmp_path, device):
    done = trtexec("--saveEngine=r.engine", "--memPoolSize=workspace:4096MiB")
    assert "overriding shape to: 1x8x8x3" in done.stderr and "still dynamic" in done.stderr
    engine = tensorkiln.load(tmp_path / "r.engine", device)
    assert engine.inputs[0].shape[0] is None and engine.inspect()["workspace_bytes"] == 1 << 32


def test_profiles_formats_and_a_fixed_batch(trtexec, tmp_path):
    x, model = random(5, 8, 8, 3).astype(np.float16), keras_like(batch=1)
    x.tofile(tmp_path / "x.raw")
    trtexec(
        *RANGE, "--profile=1", "--optShapes=input*:5x8x8x3", "--useProfile=1",
        "--inputIOFormats=fp16:chw2+chw", "--outputIOFormats=fp16:chw",
        "--loadInputs=input_1:x.raw", "--saveDebugTensors=probs*:y.raw", model=model,
    )  # fmt: skip
    [want] = reference(keras_like(), {"input_1:0": np.float32(x)}).values()
    assert_close(np.fromfile(tmp_path / "y.raw", np.float16), np.float16(want.ravel()), 1e-3)


def test_refit_and_reference_outputs(trtexec, tmp_path):
    x, retrained = random(1, 8, 8, 3), keras_like(seed=1)
    x.tofile(tmp_path / "x.raw")
    reference(retrained, {"input_1:0": x})["probs/out:0"].tofile(tmp_path / "y.raw")
    files = "--loadInputs=input_1:0:x.raw", "--loadRefOutputs=probs/out:0:y.raw"
    assert "differ" in trtexec(*files, "--refit", "--saveEngine=r.engine", status=1).stderr
    trtexec(
        *files, "--loadEngine=r.engine", "--refitFromOnnx=m.onnx", "--dumpRefit", model=retrained
    )


def test_shape_tensors_and_indices(trtexec, tmp_path):
    nodes = [node("Gather", "table ids", "rows"), node("Reshape", "rows sizes", "y")]
    inputs = {"ids": (np.int64, [6]), "sizes": (np.int64, [2])}
    model = make_model(nodes, inputs, "y", {"table": np.float32([3, 4])})
    done = trtexec("--optShapes=sizes:2x3", "--exportOutput=y.json", model=model)
    assert "they are all 1" in done.stderr
    assert_close(exported(tmp_path / "y.json"), np.full((2, 3), 4, np.float32))


def test_int8_with_no_calibration_is_marked_as_for_timing_only(trtexec, kiln, tmp_path):
    done = trtexec("--best", "--skipInference", "--saveEngine=e")
    assert "int8" in done.stdout and "for timing only" in done.stderr
    assert "are invented" in kiln("inspect", tmp_path / "e").stdout


def test_flags_for_what_kiln_lacks_say_so(trtexec):
    said = trtexec("--strictTypes", "--tempdir=x", "--monitorMemory", "--skipInference").stderr
    assert said.count("has no effect in Kiln") == 3


def test_a_link_named_trtexec(tmp_path):
    (tmp_path / "trtexec").symlink_to(KILN)
    (tmp_path / "theirs.plan").write_bytes(b"ftrt" + bytes(500))
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    assert "--optShapes" in subprocess.run(["./trtexec"], check=True, **options).stdout
    done = subprocess.run(["./trtexec", "--loadEngine=theirs.plan"], check=False, **options)
    assert done.returncode == 1 and "TensorRT engine" in done.stderr and "ONNX" in done.stderr


def test_the_manual_lists_every_flag(kiln):
    text, manual = kiln("trtexec").stdout, (ROOT / "docs" / "tensorrt.md").read_text()
    names = re.findall(r"^  --(\w+)", text, re.MULTILINE)
    for group in text.split("\n\n")[3:]:
        names += group.split("\n", 1)[1].split()
    assert [name for name in names if f"`--{name}`" not in manual] == ["help"]


def test_an_infinite_reference_is_not_close_to_everything(trtexec, tmp_path):
    np.full(4, np.inf, np.float32).tofile(tmp_path / "y.raw")
    assert "4 of the 4" in trtexec("--loadRefOutputs=probs/out:0:y.raw", status=1).stderr


def test_flags_that_others_leave_idle_say_so(trtexec):
    said = trtexec("--buildOnly", "--loadRefOutputs=y:y.raw", "--exportTimes=t.json").stderr
    assert "--loadRefOutputs has no effect" in said and "--exportTimes has no effect" in said
    done = trtexec("--batch=8", "--shapes=input_1:0:1x8x8x3", "--atol=1", "--iterations=3")
    assert "--batch has no effect" in done.stderr and "--atol has no effect" in done.stderr
    assert "Timing trace has 3 queries" in done.stdout


def test_an_export_does_not_replace_the_engine(trtexec):
    trtexec("--skipInference", "--saveEngine=e")
    assert "--exportTimes" in trtexec("--loadEngine=e", "--exportTimes=e", status=1).stderr
    trtexec("--loadEngine=e", "--saveEngine=e")
