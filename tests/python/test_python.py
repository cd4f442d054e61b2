"""The Python package."""

import gc
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln
from small_models import convnet, copier, repeated_product, sum_and_difference, unsupported
from support import assert_close, compare, make_model, node, random, reference

IMAGE = random(3, 3, 12, 12)


@pytest.fixture(scope="module")
def engine(device):
    return compare(convnet(), {"image": IMAGE}, device=device, threads=2)


@pytest.fixture(scope="module")
def logits(engine):
    return engine.run(IMAGE)["logits"]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_ports_and_descriptions(engine, device):
    assert engine.inputs == (tensorkiln.Port("image", "float32", (None, 3, 12, 12)),)
    assert engine.device.startswith(device)
    assert "logits: float32[?,5]" in repr(engine)
    assert "9 in the model" in engine.summary()
    assert "Conv" in engine.graph()


def test_save_and_load(engine, logits, device, tmp_path):
    path = tmp_path / "größe.engine"
    engine.save(path)
    for source in (path, str(path), path.read_bytes()):
        assert_close(tensorkiln.load(source, device, threads=1).run(IMAGE)["logits"], logits)
    assert tensorkiln.inspect(path)["file_bytes"] == engine.inspect()["file_bytes"]


def test_results_outlive_later_runs_and_the_engine(device):
    with tensorkiln.build(sum_and_difference(), device=device) as engine:
        first = engine.run({"a": [[1, 2, 3]], "b": [[1, 1, 1]]})
        engine.run({"a": [[7, 7, 7]], "b": [[7, 7, 7]]})
    gc.collect()
    assert {name: value.tolist() for name, value in first.items()} == {
        "sum": [[2, 3, 4]],
        "difference": [[0, 1, 2]],
    }
    assert first["sum"].flags.owndata
    with pytest.raises(ValueError, match="closed"):
        engine.run({})


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda array: array.astype(">f4"),
        lambda array: np.repeat(array, 2, axis=3)[..., ::2],
        lambda array: np.frombuffer(b" " + array.tobytes(), "f", offset=1).reshape(array.shape),
        np.ndarray.tolist,
        OnlyDLPack,
    ],
)
def test_arrays_in_any_form(engine, logits, disguise):
    assert_close(engine.run({"image": disguise(IMAGE)})["logits"], logits, 0)


def test_notices_are_warnings_at_the_callers_line(engine, logits):
    with pytest.warns(tensorkiln.KilnWarning, match="float64") as caught:
        assert_close(engine.run(IMAGE.astype(np.float64))["logits"], logits, 0)
    assert caught[0].filename == __file__
    too_new = make_model([node("Relu", "x", "y")], {"x": [1]}, "y", opset=99)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(tensorkiln.KilnWarning, match="opset 99"):
            tensorkiln.build(too_new)


def test_int64_is_narrowed_only_if_it_fits():
    engine = tensorkiln.build(copier(np.uint8, [1]))
    with pytest.warns(tensorkiln.KilnWarning, match="converted to uint8"):
        assert engine.run(np.array([255]))["y"].tolist() == [255, 255]
    with pytest.raises(ValueError, match="cannot hold the value -1"):
        engine.run(np.array([-1]))


def test_the_callers_output_buffer(engine, logits):
    buffer = np.empty((3, 5), np.float32)
    assert engine.run(IMAGE, out={"logits": buffer})["logits"] is buffer
    assert_close(buffer, logits, 0)
    with pytest.raises(ValueError, match=r"the output is float32\[3, 5\]"):
        engine.run(IMAGE, out={"logits": buffer[:2]})


def test_shapes_and_constants_as_python_values():
    engine = tensorkiln.build(convnet(batch=1), shapes={"image": [(1, 8), 3, 12, 12]})
    singles = [reference(convnet(), {"image": image[None]})["logits"] for image in IMAGE]
    assert_close(engine.run(IMAGE)["logits"], np.concatenate(singles))
    fixed = tensorkiln.build(repeated_product(), constants={"count": 2})
    assert fixed.run(np.eye(2, dtype="f"))["y"].tolist() == [[-1, 0], [0, -1]]


def test_errors_have_types_and_leave_the_engine_usable(engine, logits, tmp_path):
    failures = [
        (tensorkiln.ArgumentError, "'image'", lambda: engine.run({"img": IMAGE})),
        (tensorkiln.ArgumentError, "batch axis is missing", lambda: engine.run(IMAGE[0])),
        (tensorkiln.ArgumentError, "Kiln takes", lambda: engine.run(np.array(["text"]))),
        (tensorkiln.ArgumentError, "precision", lambda: tensorkiln.build(convnet(), "half")),
        (tensorkiln.UnsupportedError, "Frobnicate", lambda: tensorkiln.build(unsupported())),
        (tensorkiln.ModelError, "not a model", lambda: tensorkiln.build(b"\xff" * 40)),
        (tensorkiln.EngineFileError, "engine", lambda: tensorkiln.load(b"\xff" * 400)),
        (OSError, "missing", lambda: tensorkiln.load(tmp_path / "missing")),
        (OSError, "cannot write", lambda: engine.save(tmp_path / "missing" / "engine")),
        (TypeError, "torch.onnx.export", lambda: tensorkiln.build(object())),
    ]
    for kind, message, call in failures:
        with pytest.raises(kind, match=message):
            call()
    assert_close(engine.run(IMAGE)["logits"], logits, 0)


def test_threads_share_an_engine(engine, logits):
    def run(number):
        return engine.run(IMAGE[number % 3 :])["logits"]

    with ThreadPoolExecutor(4) as pool:
        for number, result in enumerate(pool.map(run, range(40))):
            assert_close(result, logits[number % 3 :])


def test_other_threads_go_on_during_a_run():
    """The run ends only at its time limit, so a turn for this thread shows that the GIL is free."""
    engine = tensorkiln.build(repeated_product(), device="cpu")
    endless = {"count": 2**60, "x": np.eye(2, dtype="f")}
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(engine.run, endless, time_limit=1)
        turns = 0
        while not run.done():
            threading.Event().wait(0.001)
            turns += 1
    assert isinstance(run.exception(), tensorkiln.TimeLimitError)
    assert turns > 20


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_engine_works_in_a_forked_child():
    engine = tensorkiln.build(convnet(), device="cpu", threads=2)
    want = engine.run(IMAGE)["logits"]
    child = os.fork()
    if not child:
        os._exit(0 if np.array_equal(engine.run(IMAGE)["logits"], want) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_pytorch_tensors_stay_on_the_gpu(engine, logits, gpu):
    torch = pytest.importorskip("torch")
    image = torch.from_numpy(IMAGE).to(engine.device)
    with torch.cuda.stream(torch.cuda.Stream()):
        result = engine.run(image * 1)["logits"]
        assert result.is_cuda
        assert_close(result.cpu().numpy(), logits)
    buffer = torch.zeros(3, 5, device=engine.device)
    engine.run(OnlyDLPack(image), out={"logits": OnlyDLPack(buffer)})
    engine.wait()
    assert_close(buffer.cpu().numpy(), logits)
    assert_close(engine.run(OnlyDLPack(image))["logits"], logits)


def test_large_outputs_are_new_arrays_on_every_run():
    nodes = [node("Neg", "x", "y"), node("NonZero", "x", "places")]
    engine = tensorkiln.build(make_model(nodes, {"x": ["n", 1024]}, "y places"), device="cpu")
    inputs = [random(rows, 1024, seed=rows) for rows in (300, 301, 0, 2)]
    results = [engine.run({"x": x}) for x in inputs]
    for x, result in zip(inputs, results):
        np.testing.assert_array_equal(result["y"], -x)
        np.testing.assert_array_equal(result["places"], np.nonzero(x))
