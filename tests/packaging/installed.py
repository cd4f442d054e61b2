"""Uses an installed tensorkiln, and its command, in a folder that holds digits.onnx."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np

import tensorkiln


def kiln(*words):
    return subprocess.run(["kiln", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


for path in (tensorkiln.__file__, shutil.which("kiln")):
    assert Path(path).is_relative_to(sys.prefix), path
assert (Path(tensorkiln.__file__).parent / "py.typed").exists()
assert tensorkiln.__version__ == metadata.version("tensorkiln") == kiln("--version").split()[1]

one = np.zeros((1, 1, 8, 8), np.float32)
one[..., 3:5] = 16
np.save("one.npy", one)
kiln("build", "digits.onnx", "-o", "digits.engine", "--device", "cpu")
kiln("run", "digits.engine", "--input", "pixels=one.npy", "--save", "out")
scores = tensorkiln.load("digits.engine").run({"pixels": one})["probabilities"]
np.testing.assert_array_equal(scores, np.load("out/probabilities.npy"))
assert scores.argmax() == 1, scores
missing = subprocess.run(["kiln", "report", "--help"], capture_output=True, text=True, check=False)
assert "pip install 'tensorkiln[tools]'" in missing.stderr, missing.stderr
assert (Path(tensorkiln.__file__).parent / "tools" / "page" / "report.html").exists()
print(f"tensorkiln {tensorkiln.__version__} works in {Path(sys.prefix).name}")
