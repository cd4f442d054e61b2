"""Runs Kiln in one process with TensorFlow, OpenCV and PyTorch, imported in every order.

Each library works as soon as it is imported and again once all are.
"""

import importlib
import itertools
import os
import subprocess
import sys

import numpy as np

ONE = np.zeros((1, 1, 8, 8), np.float32)
ONE[..., 3:5] = 16
MATRIX = np.ones((64, 64), np.float32)
WORKS = {
    "tensorkiln": lambda m: m.build(sys.argv[1]).run(ONE)["probabilities"].argmax() == 1,
    "tensorflow": lambda m: m.function(m.matmul)(MATRIX, MATRIX)[0, 0] == 64,
    "cv2": lambda m: (m.resize(MATRIX, (8, 8)) == 1).all(),
    "torch": lambda m: (m.tensor(MATRIX) @ m.tensor(MATRIX))[0, 0] == 64,
}


def use(order):
    for name in order * 2:
        assert WORKS[name](importlib.import_module(name)), name


def try_every_order():
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    for order in itertools.permutations(WORKS):
        subprocess.run([sys.executable, __file__, sys.argv[1], *order], check=True, env=quiet)
        print("works:", ", ".join(order), flush=True)


if __name__ == "__main__":
    if sys.argv[2:]:
        use(sys.argv[2:])
    else:
        try_every_order()
