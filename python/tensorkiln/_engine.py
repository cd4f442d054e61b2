"""Engines: opening, saving and running them."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import _native
from ._arrays import Arguments, shape_of
from ._context import Context, Ports
from ._errors import ArgumentError
from ._native import ffi, lib


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: str
    """NumPy's name for the element type, such as "float32"."""
    shape: tuple[int | None, ...]
    """None where the size is open."""

    def __str__(self) -> str:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {self.dtype}[{sizes}]"


class Engine:
    """A compiled model, from build() or load(). Any number of threads may run it at once."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    device: str
    """Where it runs: "cpu" or "cuda:N"."""

    def __init__(self, handle: Any, threads: int = 0, kernels: str | None = None) -> None:
        if not isinstance(handle, ffi.CData):
            raise TypeError("an Engine comes from tensorkiln.build() or tensorkiln.load()")
        self._ports: Ports | None = Ports(handle)
        self._local = threading.local()
        self._threads, self._kernels = threads, kernels
        self.inputs = tuple(map(_port, self._ports.inputs))
        self.outputs = tuple(map(_port, self._ports.outputs))
        self.device = _native.text(lib.kiln_engine_device(handle))

    def run(
        self,
        inputs: Any,
        *,
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
        time_limit: float | None = None,
        cancel: threading.Event | None = None,
        max_memory: int | None = None,
    ) -> dict[str, Any]:
        """Runs once and returns the outputs by name. They belong to the caller.

        Outputs are NumPy arrays, or PyTorch tensors on the GPU if an input is one. When all inputs
        and outputs are on the GPU, the work is enqueued and the call returns without waiting.

        Args:
            inputs: Arrays by name: NumPy's or anything with DLPack. An engine with one input also
                takes that array alone.
            out: By name, contiguous arrays to write outputs into. They are returned as given.
            stream: The CUDA stream: a handle, or a PyTorch or CuPy stream. By default, PyTorch's
                current stream for its tensors, and otherwise the default stream.
            time_limit: Seconds, checked between the iterations of a model's loops.
            cancel: Ends the model's loops once it is set, as Ctrl-C does.
            max_memory: Caps the bytes for tensors. By default, the machine's memory.
        """
        if not isinstance(inputs, (dict, Mapping)):
            if len(self.inputs) != 1:
                names = ", ".join(f"{port.name!r}: ..." for port in self.inputs)
                raise ArgumentError(f"give the inputs as a dict: run({{{names}}})")
            inputs = {self.inputs[0].name: inputs}
        return self._context().run(inputs, out, stream, time_limit, cancel, max_memory)

    def wait(self) -> None:
        """Waits for this thread's last run on the GPU, and raises the faults that it had."""
        self._context().wait()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the engine file. `path` ends up either whole or untouched."""
        ports = self._open_ports()
        _native.check(lib.kiln_engine_save(ports.engine, _native.c_path(path)))

    def refit(self, weights: Mapping[str, Any] | str | os.PathLike[str]) -> Engine:
        """Another engine with new weights, made without tuning again. This one stays as it is.

        Args:
            weights: Arrays by their names in the ONNX model, or the path of a retrained model.
        """
        engine, out = self._open_ports().engine, ffi.new("kiln_engine **")
        if isinstance(weights, Mapping):
            memory = Arguments()
            tensors = ffi.new("kiln_tensor[]", [memory.array(*item) for item in weights.items()])
            error = lib.kiln_engine_refit(engine, tensors, len(tensors), out)
        else:
            error = lib.kiln_engine_refit_model(engine, _native.c_path(weights), out)
        handle = ffi.gc(out[0], lib.kiln_engine_release)
        _native.check(error)
        return Engine(handle, self._threads, self._kernels)

    @property
    def accuracy(self) -> dict[str, float]:
        """By output, its relative error against FP32 on the samples of its build, if it had any."""
        lines = self.inspect()["facts"].get("accuracy", "").split("\n")[1:]
        return {name: float(error) for name, _, error in (line.rpartition("  ") for line in lines)}

    @property
    def raised_layers(self) -> dict[str, str]:
        """The layers that `tolerance` moved, in the form of build()'s `layer_precisions`."""
        lines = self.inspect()["facts"].get("raised", "").splitlines()
        return {name: precision for name, _, precision in (line.rpartition("=") for line in lines)}

    @property
    def calibration_cache(self) -> bytes | None:
        """The INT8 ranges in TensorRT's format. None unless build() has just used some."""
        text = lib.kiln_engine_calibration_cache(self._open_ports().engine)
        return bytes(ffi.string(text)) if text else None

    def summary(self) -> str:
        """What `kiln build` prints: inputs, outputs, operators and size."""
        return self._describe(lib.KILN_DESCRIBE_SUMMARY)

    def inspect(self) -> dict[str, Any]:
        """What `kiln inspect --json` prints."""
        return dict(json.loads(self._describe(lib.KILN_DESCRIBE_JSON)))

    def graph(self) -> str:
        """What `kiln inspect --graph` prints: one line for each node."""
        return self._describe(lib.KILN_DESCRIBE_GRAPH)

    def close(self) -> None:
        """Frees the engine's memory and threads, once the runs in progress have ended."""
        self._ports = None
        self._local = threading.local()

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<tensorkiln.Engine on {self.device}: ({inputs}) -> ({outputs})>"

    def __reduce__(self) -> Any:
        """A pickle holds the whole file, and opens on the same kind of device."""
        engine, size = self._open_ports().engine, ffi.new("size_t *")
        _native.check(lib.kiln_engine_serialize(engine, ffi.NULL, 0, size))
        data = bytearray(size[0])
        _native.check(lib.kiln_engine_serialize(engine, ffi.from_buffer(data), len(data), size))
        device = self.device.partition(":")[0]
        return partial(load, kernels=self._kernels), (data, device, self._threads or None)

    def _open_ports(self) -> Ports:
        ports = self._ports
        if ports is None:
            raise ArgumentError("the engine is closed")
        return ports

    def _context(self) -> Context:
        context: Context | None = getattr(self._local, "context", None)
        if context is None or context.is_inherited:
            context = self._local.context = Context(self._open_ports())
        return context

    def _describe(self, form: int) -> str:
        return _native.description(lib.kiln_engine_describe, self._open_ports().engine, form)


def load(
    path: str | os.PathLike[str] | bytes | bytearray | memoryview,
    device: str = "auto",
    threads: int | None = None,
    *,
    kernels: str | None = None,
    skip_weight_check: bool = False,
    drop_gpu_code: bool = False,
    private_copy: bool = False,
) -> Engine:
    """Opens an engine file, which is mapped and must not be rewritten in place while it is open.

    Args:
        path: The file, or its bytes, which are copied.
        device: "cpu", "cuda", "cuda:N", or "auto" for the kind of device that the engine was built
            for if there is one, else the CPU.
        threads: For each calling thread. By default, as many as the process may use.
        kernels: Forces a kernel family, such as "avx2".
        skip_weight_check: Leaves out the weights' checksum before the first result.
        drop_gpu_code: Ignores the file's GPU code and compiles it again, which needs NVRTC.
        private_copy: Reads the file into memory, so that it may be overwritten.
    """
    options = _native.Options(lib.kiln_engine_open)
    options.set_text(device=device, kernels=kernels)
    options.set_count("threads", threads)
    options.struct.skip_weight_check = bool(skip_weight_check)
    options.struct.drop_gpu_code = bool(drop_gpu_code)
    options.struct.private_copy = bool(private_copy)
    return open_engine(path, options, lib.kiln_engine_open, lib.kiln_engine_open_memory)


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Loads a library of custom operators, which runs its code, for all later builds and loads."""
    _native.check(lib.kiln_plugin_load(_native.c_path(path)))


def open_engine(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    options: _native.Options,
    from_path: Any,
    from_memory: Any,
) -> Engine:
    out = _native.new_argument(from_path, 2)
    if isinstance(source, (bytes, bytearray, memoryview)):
        with ffi.from_buffer(source) as data:
            error = from_memory(data, len(data), options.struct, out)
    else:
        error = from_path(_native.c_path(source), options.struct, out)
    handle = ffi.gc(out[0], lib.kiln_engine_release)
    _native.check(error)
    kernels = options.struct.kernels
    return Engine(handle, options.struct.threads, _native.text(kernels) if kernels else None)


def _port(port: Any) -> Port:
    shape = tuple(None if size < 0 else size for size in shape_of(port))
    return Port(_native.text(port.name), _native.text(lib.kiln_dtype_name(port.dtype)), shape)
