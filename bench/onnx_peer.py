"""ONNX Runtime as the judge of Kiln's results."""

from pathlib import Path

import numpy as np
import onnxruntime

Feed = dict[str, np.ndarray]
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


class Peer:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = [port.name for port in self.session.get_inputs()]

    def run(self, feed: Feed) -> Feed:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed)))


def error_of(got: np.ndarray, want: np.ndarray) -> float:
    """The norm of the difference, relative to that of `want`. Infinities and NaNs must be equal."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return np.inf
    got, want, finite = got.astype(np.float64), want.astype(np.float64), np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return np.inf
    error = np.linalg.norm(got[finite] - want[finite]) / (np.linalg.norm(want[finite]) or 1e-30)
    return float(np.nan_to_num(error, nan=np.inf))
