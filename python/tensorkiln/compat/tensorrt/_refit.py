"""New weights for an engine. Its contexts take them up at their next run."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _arrays
from ..._arrays import Arguments
from ..._context import Ports
from ..._errors import ArgumentError, UnsupportedError
from ..._native import ffi, lib
from . import _device
from ._engine import ICudaEngine
from ._enums import TensorLocation, WeightsRole
from ._graph import OWN_CONSTANT, Network
from ._logger import ILogger, Inert, Reporter, logs_failure
from ._parsers import ErrorList, read_model
from ._values import Weights, volume

_R = WeightsRole
# Not BatchNormalization: TensorRT's SCALE and SHIFT have the moments folded in.
_PARSED_ROLES = {
    "Conv": (_R.KERNEL, _R.BIAS),
    "ConvTranspose": (_R.KERNEL, _R.BIAS),
    "Gemm": (_R.KERNEL, _R.BIAS),
    "MatMul": (_R.KERNEL,),
}


class Refitter(Reporter):
    """The engine keeps all its weights, so none is ever missing."""

    max_threads, weights_validation, error_recorder = Inert(1), Inert(True), Inert(None)

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        super().__init__(logger)
        if not engine.refittable:
            raise ArgumentError("the engine is not refittable; build it with BuilderFlag.REFIT")
        self._engine = engine
        self._network = Network(partial(lib.kiln_engine_network, engine._ports.engine))
        self._names = [x for x in self._network.weight_names() if not x.startswith(OWN_CONSTANT)]
        self._new: dict[str, NDArray[Any]] = {}
        known = set(self._names)
        self._roles = {
            (node.name, role): name
            for node in self._network.layers()
            for role, name in zip(_PARSED_ROLES.get(node.op, ()), node.inputs[1:])
            if name in known
        }
        self._roles.update(
            {(x, _R(role)): name for x, role, name in engine._notes.get("weights", ())}
        )

    def get_all_weights(self) -> list[str]:
        return list(self._names)

    def get_missing_weights(self) -> list[str]:
        return []

    def get_all(self) -> tuple[list[str], list[WeightsRole]]:
        return [layer for layer, _ in self._roles], [role for _, role in self._roles]

    def get_missing(self) -> tuple[list[str], list[WeightsRole]]:
        return [], []

    def get_weights_prototype(self, weights_name: str) -> Weights:
        return Weights(self._network.value(weights_name))

    def get_named_weights(self, weights_name: str) -> Weights:
        return Weights(self._new.get(weights_name))

    def unset_named_weights(self, weights_name: str) -> bool:
        return self._new.pop(weights_name, None) is not None

    @logs_failure(False)
    def set_named_weights(
        self, name: str, weights: Any, location: TensorLocation = TensorLocation.HOST
    ) -> bool:
        if name not in self._names:
            raise ArgumentError(f"there are no weights named '{name}'; see get_all_weights()")
        new, old = Weights(weights), self._network.tensor(name)
        count, dtype = volume(_arrays.shape_of(old)), _arrays.numpy_dtype(old.dtype)
        array = new.numpy()
        if new.size != count or not np.can_cast(array.dtype, dtype, "same_kind"):
            raise ArgumentError(
                f"'{name}' has {count} weights of {dtype}, not {new.size} of {array.dtype}"
            )
        if location == TensorLocation.DEVICE:
            array = _device.download(array.ctypes.data, new.dtype, (count,))
        self._new[name] = array.astype(dtype, copy=False)
        return True

    @logs_failure(False)
    def set_weights(self, layer_name: str, role: WeightsRole, weights: Any) -> bool:
        if (layer_name, role) not in self._roles:
            raise ArgumentError(
                f"there is no layer '{layer_name}' with a {role}; see get_all(), or for "
                "set_named_weights(), get_all_weights()"
            )
        return self.set_named_weights(self._roles[layer_name, role], weights)

    @logs_failure(False)
    def refit_cuda_engine(self) -> bool:
        memory, out = Arguments(), ffi.new("kiln_engine **")
        tensors = ffi.new("kiln_tensor[]", [memory.array(*item) for item in self._new.items()])
        self._check(lib.kiln_engine_refit(self._engine._ports.engine, tensors, len(tensors), out))
        self._engine._ports = Ports(ffi.gc(out[0], lib.kiln_engine_release))
        return True

    def refit_cuda_engine_async(self, stream_handle: int) -> bool:
        return self.refit_cuda_engine()


class OnnxParserRefitter(ErrorList):
    """Gives a Refitter the weights of a retrained model."""

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        super().__init__(logger)
        self._refitter = refitter

    def refit_from_bytes(self, model: bytes, path: str | None = None) -> bool:
        return self._attempt(lambda: self._take(bytes(model), path))

    def refit_from_file(self, model: str) -> bool:
        return self._attempt(lambda: self._take(read_model(model), os.fspath(model)))

    def _take(self, model: bytes, path: str | None) -> None:
        old, new = self._refitter._network, Network()
        new.parse(model, path)
        for node in (node for node in new.layers() if node.op == "Constant"):
            before, after = (np.asarray(side.value(node.outputs[0])) for side in (old, new))
            if not np.array_equal(before, after):
                raise UnsupportedError(
                    f"the Constant '{node.name}' differs, and is no named weight; use `kiln refit`"
                )
        for name in new.weight_names():
            value = new.value(name)
            if value is not None and not self._refitter.set_named_weights(name, value):
                raise ArgumentError(f"the model's '{name}' does not fit the engine")
