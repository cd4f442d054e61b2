"""The handwritten digits that scikit-learn ships, split for training and for the demo.

They are from "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, in the UCI
Machine Learning Repository: 8x8 pixels, each from 0 to 16.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Samples = tuple[NDArray[np.float32], NDArray[np.int64]]


def load(held_out: bool) -> Samples:
    """Pixels as [n, 1, 8, 8], and labels. Every fifth digit is held out of training."""
    digits = load_digits()
    chosen = (np.arange(len(digits.target)) % 5 == 0) == held_out
    return digits.images[chosen, None].astype(np.float32), digits.target[chosen].astype(np.int64)
