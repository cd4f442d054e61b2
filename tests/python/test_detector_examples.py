"""The two detector examples, on a seeded SSD."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support import KILN, ROOT, kiln
from tf_detector import Detector, pictures

FRAMES = pictures(3, 90, 120)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """The engine, and for each frame TensorFlow's rows of class, score and box."""
    folder = tmp_path_factory.mktemp("detector")
    function = Detector(threshold=0.5).save(folder)
    kiln("build", folder, "-o", folder / "engine", "--device", "cpu")
    rows = []
    for frame in FRAMES:
        found = {name: value.numpy()[0] for name, value in function(frame[None]).items()}
        columns = [found[f"detection_{name}"] for name in ("classes", "scores", "boxes")]
        rows.append(np.column_stack(columns)[: int(found["num_detections"])])
    assert len(rows[0])
    return folder / "engine", rows


def test_drawing(detector, tmp_path):
    engine, rows = detector
    Image.fromarray(FRAMES[0]).save(tmp_path / "in.png")
    script = ROOT / "examples" / "python" / "draw_detections.py"
    command = [sys.executable, script, engine, tmp_path / "in.png", tmp_path / "out.png"]
    assert len(subprocess.check_output(command).splitlines()) == len(rows[0])
    top, left, bottom, _ = rows[0][0, 2:] * [90, 120, 90, 120]
    drawing = Image.open(tmp_path / "out.png")
    assert drawing.getpixel((int(left) + 1, int(top + bottom) // 2)) == (0, 255, 0)


def test_video(detector, tmp_path):
    engine, rows = detector
    library, program = KILN.parents[1] / "lib", tmp_path / "video"
    flags = [f"-I{ROOT}/include", f"-L{library}", "-lkiln", f"-Wl,-rpath,{library}"]
    source = ROOT / "examples" / "cpp" / "video.cpp"
    subprocess.check_call(["c++", "-std=c++17", source, *flags, "-o", program])
    printed = subprocess.check_output([program, engine, "120", "90"], input=FRAMES.tobytes())
    want = np.vstack([np.insert(found, 0, frame, 1) for frame, found in enumerate(rows)])
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), want, atol=1e-3)
