"""A tensor of a random graph, and how far rounding may move it."""

from dataclasses import dataclass

import numpy as np

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2, "int8": 0.15}
# The most that one step's rounding changes a number by. FP32's allows for the order of long sums.
ROUNDING = {"fp32": 2**-20, "fp16": 2**-11, "bf16": 2**-8, "int8": 2**-11}
NOISE = np.random.default_rng(0).uniform(-1, 1, 2**20).astype(np.float32)
LARGEST_VALUE = 100
ABSORBING = 1e9  # A mask of this size swallows any score, in every precision.


class UnsuitableError(Exception):
    """The recipe does not fit the values at hand."""


def require(condition):
    if not condition:
        raise UnsuitableError


@dataclass(eq=False)
class Value:
    name: str
    arrays: list  # One for each set of inputs.
    blurred: list  # The same, had every weight and step so far been rounded at random.

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    @property
    def shape(self):
        """None for a size that differs between the sets."""
        return [found[0] if len(set(found)) == 1 else None for found in zip(*self.shapes)]

    def size(self, axis):
        require(-self.rank <= axis < self.rank and self.shape[axis])
        return self.shape[axis]

    def drifts(self):
        """For each set, the most that rounding moved an element."""
        pairs = zip(self.arrays, self.blurred)
        return [np.abs(a.astype(np.float64) - b).max(initial=0) for a, b in pairs]


def blur(rng, array, precision, as_bytes=False):
    if array.dtype != np.float32 or not array.size or (as_bytes and precision != "int8"):
        return array
    start = int(rng.random() * (NOISE.size - array.size))
    noise = NOISE[start : start + array.size].reshape(array.shape)
    sizes = np.abs(array)
    if not sizes.max() < ABSORBING:
        sizes = np.where(sizes < ABSORBING, sizes, 0)
    step = sizes.max() / 254 if as_bytes else sizes * ROUNDING[precision]
    if precision == "fp16":
        step = np.maximum(step, np.minimum(sizes, 2**-25))  # Among the subnormal numbers.
    return np.asarray(array + noise * step)


def root_mean_square(array):
    return np.sqrt(np.mean(np.square(array, dtype=np.float64))) if array.size else 0.0


def allowed_error(want, precision):
    """Values are bounded and may cancel, so the error is also allowed a small absolute part."""
    return TOLERANCES[precision] * (root_mean_square(want) + 0.2)


def is_well_conditioned(value, precision):
    """True if rounding alone stays far inside the tolerance, so that a miss is a fault."""
    if value.dtype.kind != "f":
        return True
    pairs = [(a, b) for a, b in zip(value.arrays, value.blurred) if a.size]
    if not all(np.all(np.abs(a) <= LARGEST_VALUE) for a, _ in pairs):
        return False
    least = min((allowed_error(a, precision) for a, _ in pairs), default=0)
    return all(root_mean_square(a - b) <= least / 5 for a, b in pairs)


def assert_matches(got, want, precision, name):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (
        f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    )
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, err_msg=name)
        return
    error, limit = root_mean_square(got.astype(np.float64) - want), allowed_error(want, precision)
    assert error <= limit, f"{name} is off by {error:.2g}, where {limit:.2g} is allowed"
