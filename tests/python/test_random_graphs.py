"""Optimised engines against the reference kernels and ONNX Runtime, on random graphs.

`make test-random` searches further. One seed again: KILN_TEST_SEEDS=1234..1235 pytest THIS_FILE
"""

import os

import pytest

from random_graphs.cases import Case

SEEDS = range(*map(int, os.environ.get("KILN_TEST_SEEDS", "0..400").split("..")))


@pytest.mark.filterwarnings("ignore::tensorkiln.KilnWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, device):
    Case(seed).check(device)
