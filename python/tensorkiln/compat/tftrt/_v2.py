"""The entry point of TensorFlow 2's TF-TRT, on SavedModels."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ... import ArgumentError, _native
from . import _op
from ._conversion import Conversion, Converter, read_settings, warn_of_idle
from ._saved_model import FrozenSignature

InputFunction = Callable[[], Iterable[Any]]


class TrtConversionParams(NamedTuple):
    max_workspace_size_bytes: int = 1 << 30
    precision_mode: str = "FP32"
    minimum_segment_size: int = 3
    maximum_cached_engines: int = 1
    use_calibration: bool = True
    allow_build_at_runtime: bool = True
    # These three were dropped after TensorFlow 2.4.
    max_batch_size: int = 1
    is_dynamic_op: bool = True
    rewriter_config_template: Any = None


DEFAULT_TRT_CONVERSION_PARAMS = TrtConversionParams()


def _feed(inputs: Mapping[str, str], given: Any) -> dict[str, Any]:
    """`given` is a dict by signature key, a list in the keys' order, or the only input."""
    if not isinstance(given, Mapping):
        arrays = given if isinstance(given, (list, tuple)) else [given]
        given = dict(zip(inputs, arrays)) if len(arrays) == len(inputs) else {}
    if set(given) != set(inputs):
        raise ArgumentError(f"each sample needs the signature's inputs: {', '.join(inputs)}")
    return {tensor: np.asarray(given[key]) for key, tensor in inputs.items()}


class TrtGraphConverterV2(Converter):
    """Converts one signature of a SavedModel. docs/tf-trt.md has the options."""

    def __init__(
        self,
        input_saved_model_dir: str | os.PathLike[str] | None = None,
        input_saved_model_tags: Sequence[str] | None = None,
        input_saved_model_signature_key: str | None = None,
        use_dynamic_shape: bool | None = None,
        dynamic_shape_profile_strategy: str | None = None,
        max_workspace_size_bytes: int = 1 << 30,
        precision_mode: str = "FP32",
        minimum_segment_size: int = 3,
        maximum_cached_engines: int = 1,
        use_calibration: bool = True,
        allow_build_at_runtime: bool = True,
        conversion_params: TrtConversionParams | None = None,
    ) -> None:
        if input_saved_model_dir is None:
            raise ArgumentError("input_saved_model_dir is required")
        params = conversion_params or TrtConversionParams(
            max_workspace_size_bytes,
            precision_mode,
            minimum_segment_size,
            maximum_cached_engines,
            use_calibration,
            allow_build_at_runtime,
        )
        self._settings = read_settings(
            params.precision_mode,
            params.max_batch_size,
            params.max_workspace_size_bytes,
            params.minimum_segment_size,
        )
        folder = os.fspath(input_saved_model_dir)
        _op.require(folder, [], self._settings.precision)
        warn_of_idle(
            is_dynamic_op=not params.is_dynamic_op,
            rewriter_config_template=params.rewriter_config_template is not None,
            maximum_cached_engines=params.maximum_cached_engines != 1,
            dynamic_shape_profile_strategy=dynamic_shape_profile_strategy not in (None, "Range"),
        )
        self._signature = FrozenSignature(
            folder, input_saved_model_tags, input_saved_model_signature_key, None
        )
        self._calibrates = params.use_calibration and self._settings.precision == "int8"
        self._may_calibrate_in_build = bool(use_dynamic_shape)

    def convert(self, calibration_input_fn: InputFunction | None = None) -> Any:
        """The converted function. `calibration_input_fn` yields the inputs for calibrated INT8."""
        if self._conversion:
            raise RuntimeError("convert() can be called only once")
        if not tf.executing_eagerly():
            raise RuntimeError("TrtGraphConverterV2 needs eager execution; use TrtGraphConverter")
        if calibration_input_fn and not self._calibrates:
            raise ArgumentError(
                "calibration_input_fn is for precision_mode='INT8' with use_calibration"
            )
        if self._calibrates and not calibration_input_fn and not self._may_calibrate_in_build:
            raise ArgumentError(
                "precision_mode='INT8' with use_calibration needs calibration_input_fn"
            )
        graph_def, outputs = self._signature.freeze([])
        self._conversion = Conversion(graph_def, outputs, [], self._settings, self._calibrates)
        if calibration_input_fn:
            self.build(calibration_input_fn)
        folder = tempfile.mkdtemp(dir=self._conversion.folder)
        self._signature.save(self._conversion, folder)
        model = tf.saved_model.load(folder, self._signature.tags)
        function = model.signatures[self._signature.key]
        function.kiln_owners = model, self._conversion  # Of its tables, and of its engine's file.
        return function

    def build(self, input_fn: InputFunction) -> None:
        """Builds the engine again, tuned for the shapes of the inputs that `input_fn` yields."""
        conversion, signature = self._converted(), self._signature
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(conversion.recording_graph_def()[0], name="")
            initialiser = signature.add_initialiser()
        # In a `with` of its own, a session would switch eager execution off for `input_fn`.
        with closing(tf.compat.v1.Session(graph=graph)) as session:
            session.run(initialiser)
            for given in input_fn():
                session.run(signature.outputs, _feed(signature.inputs, given))
        conversion.rebuild()

    def save(
        self,
        output_saved_model_dir: str | os.PathLike[str],
        save_gpu_specific_engines: bool = True,
        options: Any = None,
    ) -> None:
        """Writes a SavedModel with the one converted signature, and the engine as an asset."""
        if self._converted().awaits_calibration:
            raise RuntimeError("call build() with the calibration inputs before save()")
        warn_of_idle(save_gpu_specific_engines=not save_gpu_specific_engines)
        if options is not None:
            _native.warn(
                "options has no effect: the model is saved as one graph, with no functions to trace"
            )
        self._signature.save_over(self._converted(), os.fspath(output_saved_model_dir))
