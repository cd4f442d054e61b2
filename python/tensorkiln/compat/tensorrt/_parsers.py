"""The parsers, which fill a network from an ONNX or a UFF model."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable

from ... import _native
from ..._arrays import Arguments
from ..._errors import FileError, KilnError, UnsupportedError
from ..._native import ffi, lib
from ._definition import Definition
from ._enums import DataType, ErrorCode, OnnxParserFlag, Severity, UffInputOrder
from ._graph import Network
from ._logger import ILogger, Logger, Reporter
from ._values import Dims


def read_model(path: str) -> bytes:
    """A script may delete the file before it builds."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read '{path}': {error.strerror}") from None


class ParserError:
    def __init__(self, code: ErrorCode, desc: str, name: str = "", operator: str = "") -> None:
        self._code, self._desc, self._name, self._operator = code, desc, name, operator
        self._node = -1

    def code(self) -> ErrorCode:
        return self._code

    def desc(self) -> str:
        return self._desc

    def node(self) -> int:
        return self._node

    def node_name(self) -> str:
        return self._name

    def node_operator(self) -> str:
        return self._operator

    def file(self) -> str:
        return "libkiln"

    def func(self) -> str:
        return "parse"

    def line(self) -> int:
        return 0

    def __repr__(self) -> str:
        return (
            f"In node {self._node} with name: {self._name} and operator: {self._operator} "
            f"({self.func()}): {self._code.name}: {self._desc}"
        )


def _errors_in(error: KilnError) -> list[ParserError]:
    message = str(error)
    if missing := re.findall(r"^  (\S+), in node '(.*)'", message, re.MULTILINE):
        advice = "Kiln does not support it; load a plugin for it, or take it out of the model"
        return [ParserError(ErrorCode.UNSUPPORTED_NODE, advice, name, op) for op, name in missing]
    if node := re.search(r"node '(.*?)' \((\S+)\): (.*)", message, re.DOTALL):
        is_valid = isinstance(error, UnsupportedError)
        code = ErrorCode.UNSUPPORTED_NODE if is_valid else ErrorCode.INVALID_NODE
        return [ParserError(code, node[3], node[1], node[2])]
    return [ParserError(ErrorCode.MODEL_DESERIALIZE_FAILED, message)]


class ErrorList(Reporter):
    def __init__(self, logger: ILogger) -> None:
        super().__init__(logger)
        self._errors: list[ParserError] = []

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors = []

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except KilnError as error:
            self._errors += _errors_in(error)
            self.logger.log(Severity.ERROR, str(error))
            return False
        return True


class OnnxParser(ErrorList):
    def __init__(self, network: Definition, logger: ILogger) -> None:
        super().__init__(logger)
        self._network = network
        self.flags = 0

    def parse(self, model: Any, path: str | None = None) -> bool:
        """`path` locates the weights that lie in other files."""
        data = bytes(memoryview(model))
        if self._attempt(lambda: self._network._adopt(lambda into: into.parse(data, path))):
            return True
        if self._errors[-1]._operator:
            parsed = Network()
            parsed.parse(data, path)
            numbers = {node.name: index for index, node in enumerate(parsed.layers())}
            for error in self._errors:
                error._node = numbers.get(error._name, error._node)
        return False

    def parse_from_file(self, model: str) -> bool:
        found: list[bytes] = []
        is_read = self._attempt(lambda: found.append(read_model(model)))
        return is_read and self.parse(found[0], os.fspath(model))

    def supports_operator(self, op_name: str) -> bool:
        return bool(lib.kiln_network_supports(_native.c_string(op_name, "op_name")))

    def set_flag(self, flag: OnnxParserFlag) -> None:
        """Instance norms are always native."""
        self.flags |= 1 << flag

    def clear_flag(self, flag: OnnxParserFlag) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: OnnxParserFlag) -> bool:
        return bool(self.flags >> flag & 1)


class UffParser(ErrorList):
    """Gives a network with an implicit batch."""

    uff_required_version_major, uff_required_version_minor, uff_required_version_patch = 0, 6, 9
    plugin_namespace = ""

    def __init__(self) -> None:
        super().__init__(Logger())  # Until parse() brings the network's.
        self._inputs: list[tuple[str, Dims, bool]] = []
        self._outputs: list[str] = []

    def register_input(
        self, name: str, shape: Sequence[int], order: UffInputOrder = UffInputOrder.NCHW
    ) -> bool:
        self._inputs.append((name, Dims(shape), order == UffInputOrder.NHWC))
        return True

    def register_output(self, name: str) -> bool:
        self._outputs.append(name)
        return True

    def parse(
        self, file: str, network: Definition, weights_type: DataType = DataType.FLOAT
    ) -> bool:
        return self._parse(lambda: read_model(file), network, weights_type)

    def parse_buffer(
        self, buffer: Any, network: Definition, weights_type: DataType = DataType.FLOAT
    ) -> bool:
        return self._parse(lambda: bytes(memoryview(buffer)), network, weights_type)

    def _parse(self, read: Callable[[], bytes], network: Definition, dtype: DataType) -> bool:
        self.logger = network.logger
        if dtype != DataType.FLOAT:
            network._warn("weights_type has no effect in Kiln; set BuilderFlag.FP16")
        return self._attempt(lambda: network._adopt(self._parser_of(read()), is_uff=True))

    def _parser_of(self, model: bytes) -> Callable[[Network], None]:
        c = Arguments()
        fields = [(c.text(name), *c.sizes(shape), is_last) for name, shape, is_last in self._inputs]
        inputs, outputs = ffi.new("kiln_uff_input[]", fields), c.texts(self._outputs)

        def parse(into: Network, _memory: Arguments = c) -> None:
            _native.check(
                lib.kiln_network_parse_uff(
                    into.handle, model, len(model), inputs, len(inputs), outputs
                )
            )

        return parse
