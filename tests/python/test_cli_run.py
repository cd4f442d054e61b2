"""kiln build and kiln run, and the .npy files that they take and give."""

import io

import numpy as np
import pytest

from small_models import convnet, copier, repeated_product, save, sum_and_difference
from support import assert_close, random, reference

DTYPES = [
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
]


@pytest.fixture
def copy(kiln, tmp_path):
    """Feeds a file's bytes to a model that takes dtype[?,?,?]. Gives what it read, and stderr."""

    def run(content, dtype=np.float32, status=0):
        model = save(copier(dtype, ["a", "b", "c"]), tmp_path / "copy.onnx")
        (tmp_path / "x.npy").write_bytes(content)
        done = kiln("run", model, "--input", "x=x.npy", "--save", ".", status=status, cwd=tmp_path)
        return None if status else np.split(np.load(tmp_path / "y.npy"), 2)[1], done.stderr

    return run


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def test_one_engine_serves_any_batch(kiln, device, tmp_path):
    model, engine = save(convnet(), tmp_path / "net.onnx"), tmp_path / "net.engine"
    summary = kiln("build", model, "-o", engine, "--device", device).stdout
    for part in ("image  float32[batch,3,12,12]", "logits  float32[batch,5]", "9 in the model"):
        assert part in summary
    for batch in (0, 1, 5):
        image = random(batch, 3, 12, 12)
        np.save(tmp_path / "x.npy", image)
        folder = tmp_path / "new" / "folder"
        done = kiln("run", engine, "--input", tmp_path / "x.npy", "--save", folder)
        assert done.stdout.startswith(f"logits: float32[{batch},5]")
        want = reference(model, {"image": image})["logits"] if batch else np.zeros((0, 5), "f")
        assert_close(np.load(folder / "logits.npy"), want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_in_fortran_order_and_big_endian(copy, dtype):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    stored = np.asfortranarray(array.astype(array.dtype.newbyteorder(">")))
    assert_close(copy(npy(stored), dtype)[0], array, 0)


@pytest.mark.parametrize(
    "write",
    [
        lambda array: npy(array, (2, 0)),
        lambda array: npy(array, (3, 0)),
        lambda array: npy(array).replace(b"(2, 3, 4), }   ", b"(2L, 3L, 4L), }"),
        lambda array: npy(array)[:128].replace(b"'", b'"') + array.tobytes(),
    ],
)
def test_headers_from_other_writers(copy, write):
    array = random(2, 3, 4)
    assert_close(copy(write(array))[0], array, 0)


def test_numpys_default_types_are_converted_with_a_notice(copy):
    array = random(1, 2, 3, dtype=np.float64)
    got, said = copy(npy(array))
    assert_close(got, array.astype(np.float32), 0)
    assert "notice: input 'x' is float64, and was converted to float32" in said
    got, said = copy(npy(np.array([[[-7, 9]]])), np.int32)
    assert (got.tolist(), "converted to int32" in said) == ([[[-7, 9]]], True)
    assert "cannot hold the array's value 256" in copy(npy(np.array([[[256]]])), np.uint8, 2)[1]
    assert "it is uint8" in copy(npy(np.zeros((1, 1, 1), np.uint8)), status=2)[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"1,2,3\n", "not a .npy file"),
        (b"PK\3\4....", "numpy.savez()"),
        (b"\xff\xd8\xff\xe0", "kiln predict"),
        (npy(random(1, 2, 3))[:-1], "cut short"),
        (npy(random(1, 2, 3))[:40], "ends inside its header"),
        (npy(random(1, 2, 3)) * 2, "more than one array"),
        (npy(np.array([[["a"]]])), "holds text"),
        (npy(np.array([None])), "Python objects"),
        (npy(np.zeros(2, complex)), "complex numbers"),
        (npy(np.zeros(2, [("a", "f4")])), "named fields"),
        (npy(np.zeros((1,) * 13)), "more than 12 axes"),
        (npy(random(1)).replace(b"(1,), }" + b" " * 20, b"(" + b"9" * 22 + b",), "), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_array_are_named(copy, content, message):
    said = copy(content, status=1)[1]
    assert "x.npy: " in said
    assert message in said


def test_mistakes_in_inputs_come_together(kiln, tmp_path):
    model = save(sum_and_difference(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", random(3))
    said = kiln("run", model, "--input", "A=x.npy", status=2, cwd=tmp_path).stderr
    assert "'A'" in said
    assert all(f"add --input {name}=FILE.npy" in said for name in "ab")
    said = kiln("run", model, "--input=a=x.npy", "--input=b=x.npy", status=2, cwd=tmp_path).stderr
    assert said.count("the batch axis is missing") == 2
    assert "write NAME=x.npy" in kiln("run", model, "--input=x.npy", status=2, cwd=tmp_path).stderr


def test_output_names_stay_inside_the_folder(kiln, tmp_path):
    np.save(tmp_path / "a=1.npy", np.ones((1, 3), "f"))
    inputs = ["--input", "a=a=1.npy", "--input", "b=a=1.npy", "--save", "out"]
    model = save(sum_and_difference(["../up:0", "größe\x1b[2J"]), tmp_path / "model.onnx")
    shown = kiln("run", model, *inputs, cwd=tmp_path).stdout
    assert {path.name for path in (tmp_path / "out").iterdir()} == {".._up_0.npy", "gr__e__2J.npy"}
    assert "[2, 2, 2]" in shown
    assert "\x1b" not in shown

    model = save(sum_and_difference(["y/0", "y:0"]), tmp_path / "model.onnx")
    assert "would both be saved" in kiln("run", model, *inputs, status=2, cwd=tmp_path).stderr
    kiln("build", model, "-o", "engine", cwd=tmp_path)
    kiln("run", "engine", *inputs, "--output", "y:0", cwd=tmp_path)
    assert np.load(tmp_path / "out" / "y_0.npy").tolist() == [[0, 0, 0]]


def test_const_and_cut(kiln, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(2, dtype="f"))
    model = save(repeated_product(), tmp_path / "loop.onnx")
    done = kiln("run", model, "--const", "count=1", "--input", "x.npy", cwd=tmp_path)
    assert "[0, 1, -1, 0]" in done.stdout
    model = save(convnet(), tmp_path / "net.onnx")
    summary = kiln("build", model, "-o", tmp_path / "e", "--cut", "r2", "--output", "r3").stdout
    assert "Inputs      r2" in summary
    assert "Outputs     r3" in summary


def test_an_endless_loop_stops_at_the_time_limit(kiln, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(2, dtype="f"))
    np.save(tmp_path / "count.npy", np.int64(2**60))
    model = save(repeated_product(), tmp_path / "loop.onnx")
    flags = ["--input=x=x.npy", "--input=count=count.npy", "--time-limit=0.05", "--save=out"]
    assert "time limit" in kiln("run", model, *flags, status=1, cwd=tmp_path).stderr
    assert "time limit" in kiln("bench", model, *flags[:-1], status=1, cwd=tmp_path).stderr
    assert not (tmp_path / "out").exists()
