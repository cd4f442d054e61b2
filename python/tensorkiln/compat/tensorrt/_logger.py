"""Loggers, and how errors and notices reach them."""

from __future__ import annotations

import functools
import sys
import time
from typing import Any, Callable, TypeVar, cast

from ... import _native
from ..._errors import KilnError
from ._enums import Severity
from ._values import Closed, Scoped

_Method = TypeVar("_Method", bound=Callable[..., Any])
_Level = Severity


class ILogger(Scoped):
    """Subclass it and define log()."""

    Severity = _Level
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = list(_Level)

    def log(self, severity: _Level, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger must define log(severity, msg)")


class Logger(ILogger):
    """Prints to stderr."""

    def __init__(self, min_severity: _Level = _Level.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: _Level, msg: str) -> None:
        if severity <= self.min_severity:
            stamp = time.strftime("%m/%d/%Y-%H:%M:%S")
            print(f"[{stamp}] [Kiln] [{'FEWIV'[severity]}] {msg}", file=sys.stderr)


class Reporter(Closed, Scoped):
    """An object that tells a logger what went wrong, and what has no effect."""

    def __init__(self, logger: ILogger) -> None:
        if not callable(getattr(logger, "log", None)):
            raise TypeError(f"a Logger is needed, not {type(logger).__name__}")
        self.logger = logger
        self._said: set[str] = set()

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.logger.log(Severity.WARNING, message)

    def _no_effect(self, what: str) -> None:
        self._warn(f"{what} has no effect in Kiln")

    def _check(self, error: Any) -> None:
        _native.check(error, self._warn)


def logs_failure(result: object) -> Callable[[_Method], _Method]:
    """Has a Reporter's method log Kiln's errors and return `result`, as scripts expect."""

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def guarded(self: Reporter, *arguments: Any, **keywords: Any) -> Any:
            try:
                return method(self, *arguments, **keywords)
            except KilnError as error:
                self.logger.log(Severity.ERROR, f"{method.__name__}: {error}")
                return result

        return cast(_Method, guarded)

    return decorate


class Inert:
    """An attribute that keeps its value, and says when it is changed that it has no effect."""

    def __init__(self, default: object) -> None:
        self._default = default

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: Reporter | None, _kind: type) -> Any:
        return self if owner is None else vars(owner).get(self._name, self._default)

    def __set__(self, owner: Reporter, value: object) -> None:
        if value != self._default:
            owner._no_effect(self._name)
        vars(owner)[self._name] = value
