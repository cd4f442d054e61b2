"""The flags for calibration and accuracy."""

import numpy as np
import onnx
import pytest

import tensorkiln
from nets import Net
from precision_models import residual_network, samples
from support import random


@pytest.fixture
def files(tmp_path):
    net, output = residual_network()
    onnx.save(net.model(output), tmp_path / "net.onnx")
    folder = tmp_path / "my samples"
    folder.mkdir()
    arrays = [feeds["x"] for feeds in samples(net, 5)]
    np.save(folder / "batch.npy", np.concatenate(arrays[:3]))
    np.save(folder / "double.npy", arrays[3].astype(np.float64))
    np.save(folder / "no batch axis.npy", arrays[4][0])
    (folder / "._batch.npy").write_text("macOS leaves these")
    (folder / "README.txt").write_text("not a sample")
    return tmp_path / "net.onnx", folder, tmp_path / "net.engine"


def test_calibrating_writes_a_cache_that_later_builds_read(kiln, files, tmp_path):
    (model, folder, engine), cache = files, tmp_path / "net.cache"
    build = (
        "build",
        model,
        "-o",
        engine,
        "--device=cpu",
        "--precision=int8",
        "--calibration-cache",
        cache,
    )
    assert "cannot open" in kiln(*build, status=None).stderr
    done = kiln(*build, "--calibration", folder, "--tolerance=0.004")
    assert "error against FP32 on 5 samples" in done.stdout and "Raised" in done.stdout
    assert "Raised" in kiln("inspect", engine).stdout
    with pytest.warns(tensorkiln.KilnWarning, match="float64"):
        from_python = tensorkiln.build(model, "int8", "cpu", calibration=folder)
    assert from_python.calibration_cache == cache.read_bytes()
    assert "int8" in kiln(*build).stdout
    assert "delete it to calibrate again" in kiln(*build, "--calibration", folder).stderr


def test_a_bad_sample_is_named_and_nothing_is_written(kiln, files):
    model, folder, engine = files
    build = ("build", model, "-o", engine, "--precision=int8", "--calibration", folder)
    np.save(folder / "wrong.npy", random(1, 12, 12, 3))
    message = kiln(*build, status=2).stderr
    assert "channels first" in message and "wrong.npy" in message
    (folder / "wrong.npy").write_text("1,2,3")
    assert "wrong.npy" in kiln(*build, status=None).stderr
    assert not engine.exists()


def test_each_input_has_a_subfolder(kiln, tmp_path):
    net = Net(**{"a/0": ["n", 8], "b": ["n", 8]})
    onnx.save(net.model(net.Mul(net.linear("a/0", 8, 8), "b")), tmp_path / "two.onnx")
    run = (
        "build",
        tmp_path / "two.onnx",
        "-o",
        tmp_path / "e",
        "--precision=int8",
        "--calibration",
        tmp_path,
    )
    assert "a_0" in kiln(*run, status=2).stderr
    for name in ("a_0", "b"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "0.npy", random(3, 8))
    assert "on 3 samples" in kiln(*run).stdout
    np.save(tmp_path / "b" / "1.npy", random(3, 8))
    assert "pair up" in kiln(*run, status=2).stderr


def test_mistakes_are_reported_together(kiln, files):
    model, _, engine = files
    flags = (
        "--tolerance=0.1",
        "--layer-precision=head",
        "--calibration-method=minmax",
        "--percentile=99",
    )
    message = kiln("build", model, "-o", engine, *flags, status=2).stderr
    for part in ("needs samples", "PATTERN=TYPE", "only INT8 is calibrated", "belongs to"):
        assert part in message
