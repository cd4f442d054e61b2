"""The entry points of TensorFlow 1's TF-TRT, on GraphDefs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from ... import ArgumentError
from . import _op
from ._conversion import Conversion, Converter, names_of, read_settings, warn_of_idle
from ._graph import sinks_of
from ._saved_model import FrozenSignature

# By the token of their calibration graph's recorder.
_calibrating: dict[str, TrtGraphConverter] = {}


class TrtGraphConverter(Converter):
    """Converts a GraphDef, or one signature of a SavedModel. docs/tf-trt.md has the options."""

    def __init__(
        self,
        input_saved_model_dir: str | os.PathLike[str] | None = None,
        input_saved_model_tags: Sequence[str] | None = None,
        input_saved_model_signature_key: str | None = None,
        input_graph_def: Any = None,
        nodes_denylist: Iterable[Any] | None = None,
        max_batch_size: int = 1,
        max_workspace_size_bytes: int = 1 << 30,
        precision_mode: str = "FP32",
        minimum_segment_size: int = 3,
        is_dynamic_op: bool = False,
        maximum_cached_engines: int = 1,
        use_calibration: bool = True,
        *,
        nodes_blacklist: Iterable[Any] | None = None,
        session_config: Any = None,
        cached_engine_batches: Sequence[int] | None = None,
        use_function_backup: bool | None = None,
        engine_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if (input_saved_model_dir is None) == (input_graph_def is None):
            raise ArgumentError("give exactly one of input_saved_model_dir and input_graph_def")
        if input_graph_def is not None and not hasattr(input_graph_def, "node"):
            raise TypeError(
                f"input_graph_def must be a GraphDef, not {type(input_graph_def).__name__}"
            )
        self._settings = read_settings(
            precision_mode, max_batch_size, max_workspace_size_bytes, minimum_segment_size
        )
        warn_of_idle(
            is_dynamic_op=is_dynamic_op,
            maximum_cached_engines=maximum_cached_engines != 1,
            cached_engine_batches=cached_engine_batches,
            use_function_backup=use_function_backup,
        )
        self._graph_def = input_graph_def
        self._folder = None if input_saved_model_dir is None else os.fspath(input_saved_model_dir)
        self._tags, self._key = input_saved_model_tags, input_saved_model_signature_key
        self._outputs: list[str] = []
        self._denied = names_of(nodes_denylist) + names_of(nodes_blacklist)
        self._calibrates = use_calibration and self._settings.precision == "int8"
        self._session_config, self._engine_dir = session_config, engine_dir
        self._signature: FrozenSignature | None = None
        self._token = ""

    def convert(self) -> Any:
        """The converted GraphDef. For calibrated INT8, one that records what it is run on."""
        _op.require(self._folder, self._outputs + self._denied, self._settings.precision)
        if self._conversion:
            raise RuntimeError("convert() can be called only once")
        graph_def, outputs = self._graph_def, self._outputs
        if self._folder is not None:
            self._signature = FrozenSignature(
                self._folder, self._tags, self._key, self._session_config
            )
            graph_def, outputs = self._signature.freeze(outputs + self._denied)
        outputs = outputs or sinks_of(graph_def)
        self._conversion = Conversion(
            graph_def, outputs, self._denied, self._settings, self._calibrates
        )
        if not self._calibrates:
            return self._conversion.graph_def(self._engine_dir)
        self._recording, self._token = self._conversion.recording_graph_def()
        _calibrating[self._token] = self
        return self._recording

    def calibrate(
        self,
        fetch_names: Sequence[str],
        num_runs: int,
        feed_dict_fn: Callable[[], Mapping[str, Any]] | None = None,
        input_map_fn: Callable[[], Mapping[str, Any]] | None = None,
    ) -> Any:
        """Runs the graph `num_runs` times, and returns the INT8 GraphDef."""
        if not self._converted().awaits_calibration:
            raise RuntimeError(
                "calibrate() is for precision_mode='INT8' with use_calibration, once"
            )
        if (feed_dict_fn is None) == (input_map_fn is None):
            raise ArgumentError("give exactly one of feed_dict_fn and input_map_fn")
        with tf.Graph().as_default(), tf.compat.v1.Session(config=self._session_config) as session:
            input_map = input_map_fn() if input_map_fn else None
            fetches = tf.import_graph_def(
                self._recording, input_map, names_of(fetch_names), name=""
            )
            if self._signature:
                session.run(self._signature.add_initialiser())
            for _ in range(num_runs):
                session.run(fetches, feed_dict_fn() if feed_dict_fn else None)
        return self._finish_calibration()

    def save(self, output_saved_model_dir: str | os.PathLike[str]) -> None:
        """Writes a SavedModel with the one converted signature."""
        conversion = self._converted()
        if not self._signature:
            raise ArgumentError(
                "save() needs input_saved_model_dir; write the GraphDef from convert() instead"
            )
        if conversion.awaits_calibration:
            raise RuntimeError("call calibrate() before save()")
        self._signature.save(conversion, os.fspath(output_saved_model_dir))

    def _finish_calibration(self) -> Any:
        conversion = self._converted()
        conversion.rebuild()
        del _calibrating[self._token]
        return conversion.graph_def(self._engine_dir)


def create_inference_graph(
    input_graph_def: Any,
    outputs: Iterable[Any] | None,
    max_batch_size: int = 1,
    max_workspace_size_bytes: int = 1 << 30,
    precision_mode: str = "FP32",
    minimum_segment_size: int = 3,
    is_dynamic_op: bool = False,
    maximum_cached_engines: int = 1,
    cached_engine_batches: Sequence[int] | None = None,
    input_saved_model_dir: str | os.PathLike[str] | None = None,
    input_saved_model_tags: Sequence[str] | None = None,
    output_saved_model_dir: str | os.PathLike[str] | None = None,
    session_config: Any = None,
    *,
    input_saved_model_signature_key: str | None = None,
    use_calibration: bool = True,
    cached_engine_batch_sizes: Sequence[int] | None = None,
    rewriter_config: Any = None,
    engine_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """A GraphDef in which KilnEngineOp nodes replace all that Kiln supports.

    `outputs` are names or tensors, and keep their names. For calibrated INT8, run the result on
    sample inputs and pass it to calib_graph_to_infer_graph().
    """
    warn_of_idle(rewriter_config=rewriter_config is not None)
    converter = TrtGraphConverter(
        input_saved_model_dir,
        input_saved_model_tags,
        input_saved_model_signature_key,
        input_graph_def,
        None,
        max_batch_size,
        max_workspace_size_bytes,
        precision_mode,
        minimum_segment_size,
        is_dynamic_op,
        maximum_cached_engines,
        use_calibration,
        session_config=session_config,
        cached_engine_batches=cached_engine_batches or cached_engine_batch_sizes,
        engine_dir=engine_dir,
    )
    converter._outputs = names_of(outputs)
    graph_def = converter.convert()
    if output_saved_model_dir is not None:
        converter.save(output_saved_model_dir)
    return graph_def


def calib_graph_to_infer_graph(calibration_graph_def: Any, is_dynamic_op: bool = False) -> Any:
    """The INT8 GraphDef, from a calibration graph that this process made and ran."""
    _op.require(None, [], "int8")
    warn_of_idle(is_dynamic_op=is_dynamic_op)
    for node in calibration_graph_def.node:
        if "token" in node.attr and (converter := _calibrating.get(node.attr["token"].s.decode())):
            return converter._finish_calibration()
    raise ArgumentError(
        "this is no calibration graph of this process: call create_inference_graph() with "
        "precision_mode='INT8', run its result on sample inputs, and pass that"
    )
