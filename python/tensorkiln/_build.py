"""Building an engine from a model, and looking inside either."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Union

import numpy as np

from . import _native
from ._engine import Engine, open_engine
from ._errors import ArgumentError, KilnError
from ._native import lib
from ._samples import Cache, SampleFeeder, Samples, read_cache


class Message(Protocol):
    """An onnx.ModelProto or a TensorFlow GraphDef."""

    def SerializeToString(self) -> bytes: ...


Model = Union[str, "os.PathLike[str]", bytes, bytearray, memoryview, Message]
Dimension = Union[int, str, Sequence[int], None]
Shapes = Mapping[str, Union[str, Sequence[Dimension]]]
Constants = Mapping[str, Union[bool, int, float, str]]
Names = Union[str, Iterable[str]]

_PRECISIONS = {
    name: getattr(lib, f"KILN_PRECISION_{name.upper()}")
    for name in ("fp32", "fp16", "bf16", "int8")
}
_METHODS = {
    name: getattr(lib, f"KILN_CALIBRATE_{name.upper()}")
    for name in ("percentile", "minmax", "entropy")
}


def build(
    model: Model,
    precision: str = "fp32",
    device: str = "auto",
    outputs: Names | None = None,
    shapes: Shapes | None = None,
    *,
    constants: Constants | None = None,
    cuts: Names | None = None,
    signature: str | None = None,
    tags: Names | None = None,
    preprocess: Names | None = None,
    calibration: Samples | None = None,
    calibration_cache: Cache | None = None,
    calibration_method: str = "percentile",
    percentile: float | None = None,
    tolerance: float | None = None,
    layer_precisions: Mapping[str, str] | None = None,
    workspace: int | None = None,
    effort: int | None = None,
    threads: int | None = None,
    kernels: str | None = None,
    unoptimized: bool = False,
    refittable: bool = False,
    max_nodes: int | None = None,
    max_nesting: int | None = None,
    max_folded: int | None = None,
) -> Engine:
    """Builds an engine, ready to run or save.

    Args:
        model: A path, a file's bytes, or an onnx.ModelProto or GraphDef.
        precision: "fp32", "fp16", "bf16" or "int8". Inputs and outputs keep the model's types.
        device: "cpu", "cuda", "cuda:N", or "auto" for a usable GPU if there is one.
        outputs: The tensors to compute, in place of the model's own outputs.
        shapes: By input, the sizes to tune for: "1..32x3x224x224" or [(1, 32), 3, 224, 224].
        constants: By input, a value that fixes it, such as {"is_training": False}.
        cuts: Inner tensors that become inputs.
        signature: A SavedModel's signature key.
        tags: A SavedModel's tags.
        preprocess: A recipe such as "imagenet,frame=1920x1080", or one for each picture input.
            That input then takes uint8 frames of any size.
        calibration: Real inputs: a folder of .npy files, or an iterable of what run() takes. They
            calibrate INT8, and give `Engine.accuracy`.
        calibration_cache: INT8 ranges in TensorRT's format, as a path or as bytes, which take the
            place of calibration. See `Engine.calibration_cache`.
        calibration_method: "percentile", "minmax" or "entropy".
        percentile: The share of a tensor's values that its range covers. Default: 99.999.
        tolerance: The most relative error that an output may have on the samples. The most harmful
            layers move to a higher precision until that holds.
        layer_precisions: By a pattern for node names, a precision: {"head*": "fp32"}.
        workspace: Caps scratch memory plus derived weights, in bytes.
        effort: 0 to 3: how many GPU kernels are timed for each layer. 0 times none. Default: 2.
        threads: For each calling thread. By default, as many as the process may use.
        kernels: Forces a kernel family, such as "avx2".
        unoptimized: Keeps the graph as imported. For finding faults; slow.
        refittable: Lets Engine.refit() give it new weights.
        max_nodes: Caps the model's nodes, with its functions inlined.
        max_nesting: Caps how deep branches, loops and functions nest.
        max_folded: Caps what generated constants and inlined functions expand to, in bytes.
    """
    options = _import_options(
        outputs, shapes, constants, cuts, signature, tags, max_nodes, max_nesting, max_folded
    )
    options.set_text(device=device, kernels=kernels)
    options.set_texts(preprocess=preprocess)
    options.set_count("workspace", workspace)
    options.set_count("threads", threads)
    options.struct.precision = _choice("precision", precision, _PRECISIONS)
    options.struct.calibration_method = _choice("calibration_method", calibration_method, _METHODS)
    for name, number in (("percentile", percentile), ("tolerance", tolerance)):
        if number is not None and not number > 0:
            raise ArgumentError(f"{name} must be a positive number, not {number!r}")
        setattr(options.struct, name, number or 0)
    options.set_text(calibration_cache=read_cache(calibration_cache))
    options.set_texts(layer_precisions=[f"{k}={v}" for k, v in (layer_precisions or {}).items()])
    options.struct.effort = _effort(effort)
    options.struct.refittable = bool(refittable)
    options.struct.unoptimized = bool(unoptimized)
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    if not isinstance(model, (str, os.PathLike, bytes, bytearray, memoryview)):
        raise TypeError(
            f"the model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}; "
            "export a PyTorch module with torch.onnx.export() first"
        )
    feeder = None if calibration is None else SampleFeeder(calibration)
    if feeder:
        options.struct.next_sample = feeder.callback
    try:
        return open_engine(model, options, lib.kiln_build, lib.kiln_build_memory)
    except KilnError:
        if feeder and feeder.failure:
            raise feeder.failure from None
        raise


def inspect(
    path: str | os.PathLike[str],
    *,
    outputs: Names | None = None,
    shapes: Shapes | None = None,
    constants: Constants | None = None,
    cuts: Names | None = None,
    signature: str | None = None,
    tags: Names | None = None,
    max_nodes: int | None = None,
    max_nesting: int | None = None,
    max_folded: int | None = None,
) -> dict[str, Any]:
    """What `kiln inspect --json` prints for a model or an engine file. Needs no GPU.

    The options are build()'s, and apply to models only.
    """
    file, form = _native.c_path(path), lib.KILN_DESCRIBE_JSON
    choices = outputs, shapes, constants, cuts, signature, tags, max_nodes, max_nesting, max_folded
    if not lib.kiln_is_engine_file(file):
        options = _import_options(*choices)
        found = _native.description(lib.kiln_describe_model, file, options.struct, form)
    elif any(choices):
        raise ArgumentError(f"'{path}' is an engine, so options for reading a model do not apply")
    else:
        found = _native.description(lib.kiln_describe_engine_file, file, form)
    return dict(json.loads(found))


def _import_options(
    outputs: Names | None,
    shapes: Shapes | None,
    constants: Constants | None,
    cuts: Names | None,
    signature: str | None,
    tags: Names | None,
    max_nodes: int | None,
    max_nesting: int | None,
    max_folded: int | None,
) -> _native.Options:
    for what, value in (("shapes", shapes), ("constants", constants)):
        if value and not isinstance(value, Mapping):
            raise TypeError(f"{what} must be a dict keyed by input name, not {value!r}")
    options = _native.Options(lib.kiln_build)
    options.set_texts(
        outputs=outputs,
        cuts=cuts,
        shapes=[f"{name}={_spec(shape)}" for name, shape in (shapes or {}).items()],
        constants=[f"{name}={_constant(value)}" for name, value in (constants or {}).items()],
    )
    joined_tags = tags if tags is None or isinstance(tags, str) else ",".join(tags)
    options.set_text(signature=signature, tags=joined_tags)
    options.set_count("max_nodes", max_nodes)
    options.set_count("max_nesting", max_nesting)
    options.set_count("max_folded", max_folded)
    return options


def _spec(shape: str | Sequence[Dimension]) -> str:
    return shape if isinstance(shape, str) else "x".join(map(_dimension, shape))


def _dimension(size: Dimension) -> str:
    if isinstance(size, (tuple, list)):
        return "..".join(map(str, size))
    return "?" if size is None or size == -1 else str(size)


def _constant(value: object) -> str:
    return str(value).lower() if isinstance(value, (bool, np.bool_)) else str(value)


def _effort(level: int | None) -> int:
    if level is None:
        return int(lib.KILN_EFFORT_DEFAULT)
    if level not in range(4):
        raise ArgumentError(f"effort must be 0, 1, 2 or 3, not {level!r}")
    return int(lib.KILN_EFFORT_NONE + level)


def _choice(what: str, name: str, choices: Mapping[str, int]) -> int:
    if name not in choices:
        raise ArgumentError(f"{what} must be one of {', '.join(map(repr, choices))}, not {name!r}")
    return choices[name]
