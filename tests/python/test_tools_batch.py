"""kiln batch. One test starts Ray; the others call a worker in this process."""

import pickle

import numpy as np
import pytest
from PIL import Image

from serving_support import assert_sums, save_engine, token_model
from support import make_model, node
from tensorkiln.tools import run

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def results(engine_path, source):
    import tensorkiln
    from tensorkiln.tools import _batch, _batch_worker, _ray

    options = _batch._parse([str(engine_path), str(source), "-o", "out", "--batch-size", "2"])
    pieces, recipe, carried = _batch._plan(options, tensorkiln.load(engine_path))
    job = _batch_worker.Job(engine_path, _ray.Workers(1, 1, 0, []), 2, recipe, carried)
    table = _batch_worker.BatchWorker(job)(pa.table({"piece": list(map(pickle.dumps, pieces))}))
    return table.to_pylist()


def test_pictures(kiln, tmp_path):
    pytest.importorskip("ray.data")
    nodes = [node("ReduceMean", "x plane", "colour", keepdims=0)]
    model = make_model(nodes, {"x": ["n", 3, 8, 8]}, "colour", {"plane": [2, 3]})
    engine, folder = save_engine(model, tmp_path / "e"), tmp_path / "in"
    (folder / "below").mkdir(parents=True)
    names = [f"{number:02}.png" for number in range(19)] + ["below/é.png"]
    for number, name in enumerate(names):
        Image.new("RGB", (9 + number, 12), (number, 100, 200)).save(folder / name)
    (folder / "05.png").write_bytes(b"damaged")
    (folder / "notes.txt").touch()

    flags = ["--preprocess", "raw", "--batch-size", 2, "--workers", 1]
    done = kiln("batch", engine, folder, "-o", tmp_path / "out.parquet", *flags, status=1)
    for message in ("error: 05.png", "notes.txt", "of 20 rows", "wrote 20 rows"):
        assert message in done.stderr
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [row["path"] for row in rows] == names
    assert "not a picture" in rows[5]["error"] and rows[5]["colour"] is None
    for number, row in enumerate(rows):
        assert number == 5 or row["colour"] == pytest.approx([number, 100, 200], abs=1e-3)


def test_arrays(tmp_path):
    engine = save_engine(token_model(), tmp_path / ".e")
    arrays = {"a": [1, 2], "b": [[3, 4]], "c": [1, 9999], "d": [[1], [2]], "e": [1.5], "g": [7]}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    (tmp_path / "f\udcff.npy").write_bytes(b"\x93NUMPY")
    rows = {row["path"][:-4]: row for row in results(engine, tmp_path)}
    for name in "abg":
        assert_sums(np.float32(rows[name]["sums"]), np.ravel(arrays[name]))
    causes = {"c": "9999", "d": "not one row", "e": "cannot hold 1.5", "f\\xff": "cannot read"}
    for name, cause in causes.items():
        assert cause in rows[name]["error"] and rows[name]["sums"] is None


def test_parquet(tmp_path):
    engine = save_engine(token_model(), tmp_path / ".e")
    ids = [[number, 2, 3][: 1 + number % 3] for number in range(21)]
    ids[4], ids[9] = None, [1, None]
    table = pa.table({"error": [f"key {number}" for number in range(21)], "ids": ids})
    pq.write_table(table, tmp_path / "b.parquet", row_group_size=10)
    (tmp_path / "a.parquet").write_bytes(b"damaged")
    pq.write_table(table.drop_columns("ids"), tmp_path / "c.parquet")
    damaged, *rows, lacking = results(engine, tmp_path)
    assert "cannot read" in damaged["error"] and "no column" in lacking["error"]
    assert [(row["row"], row["error_"]) for row in rows] == [(n, f"key {n}") for n in range(21)]
    for number, row in enumerate(rows):
        if number in (4, 9):
            assert "null" in row["error"]
        else:
            assert_sums(np.float32(row["sums"]), ids[number])


@pytest.mark.parametrize("form", ["nested", "flat", "tensor"])
def test_parquet_forms_of_a_matrix(tmp_path, form):
    model = make_model([node("Neg", "x", "y")], {"x": ["n", 2, 3]}, "y")
    x = np.arange(18.0).reshape(3, 2, 3)
    column = {
        "nested": x.tolist(),
        "flat": pa.FixedSizeListArray.from_arrays(x.ravel(), 6),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(x),
    }[form]
    pq.write_table(pa.table({"x": column}), tmp_path / "x.parquet")
    rows = results(save_engine(model, tmp_path / "e"), tmp_path / "x.parquet")
    assert [row["y"] for row in rows] == (-x).tolist()


@pytest.mark.filterwarnings("default")
def test_mistakes_are_found_before_ray_starts(tmp_path, capsys):
    engine = str(save_engine(token_model(), tmp_path / ".e"))

    def refusal(status, *flags):
        assert run("batch", [engine, str(tmp_path), *map(str, flags)]) == status
        return capsys.readouterr().err

    assert "none of them" in refusal(2, "-o", tmp_path / "out")
    np.save(tmp_path / "a", [1])
    assert "is for pictures" in refusal(2, "-o", tmp_path / "out", "--preprocess", "raw")
    assert "is a folder" in refusal(2, "-o", tmp_path)
    assert "cannot write" in refusal(1, "-o", tmp_path / "missing" / "out")
