"""What the Python commands share: parsing their flags, and calling the `kiln` program."""

from __future__ import annotations

import argparse
import difflib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .. import _native
from .._errors import ArgumentError, FileError, KilnError

FAILURE, WRONG_USAGE = 1, 2

# These go to the `kiln` program as they are, and it checks them.
IMPORT_FLAGS = {
    "--output": "NAME",
    "--shape": "NAME=SPEC",
    "--const": "NAME=VALUE",
    "--signature": "KEY",
    "--tags": "TAG,TAG",
}
OPTIMIZE_FLAGS = {"--precision": "TYPE", "--workspace": "SIZE"}
DEVICE_FLAGS = {"--device": "auto|cpu|cuda[:N]", "--threads": "N", "--kernels": "FAMILY"}
BUILD_FLAGS = IMPORT_FLAGS | OPTIMIZE_FLAGS | DEVICE_FLAGS


class CommandError(Exception):
    """The `kiln` program failed, and has said why."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status if status > 0 else FAILURE


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str | None, takes_engines: bool = False) -> None:
        self._takes_engines = takes_engines
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(
            f"kiln {name}", description=description, formatter_class=layout, allow_abbrev=False
        )

    def add_build_flags(self, flags: dict[str, str] = BUILD_FLAGS) -> None:
        group = self.add_argument_group("as `kiln build --help` explains them")
        for flag, value_name in flags.items():
            group.add_argument(flag, metavar=value_name, action="append", default=[])

    def add_plugin_flag(self) -> None:
        self.add_argument(
            "--plugin", action="append", default=[], metavar="LIBRARY", help="custom operators"
        )

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        options, unknown = self.parse_known_intermixed_args(arguments)
        flags = [word.partition("=")[0] for word in unknown if word.startswith("-")]
        mistakes = [f"unknown flag {flag}{self._suggestion(flag)}" for flag in flags]
        mistakes = mistakes or [f"unexpected argument '{word}'" for word in unknown]
        if mistakes:
            raise ArgumentError("\n".join(mistakes))
        return options

    def _suggestion(self, flag: str) -> str:
        if self._takes_engines and f"\n  {flag} " in kiln("build", "--help"):
            return " here; give it to `kiln build`, and name the engine"
        nearest = difflib.get_close_matches(flag, self._option_string_actions, n=1, cutoff=0.7)
        return f"; did you mean {nearest[0]}?" if nearest else ""


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def share(text: str) -> float:
    if not re.fullmatch(r"0?\.\d+|[01](\.0*)?", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0 to 1")
    return float(text)


def given(options: argparse.Namespace, flags: Iterable[str]) -> list[str]:
    """The words that pass these flags on."""
    return [f"{flag}={value}" for flag in flags for value in getattr(options, flag[2:])]


def say(message: str) -> None:
    print(f"kiln: {visible(message)}", file=sys.stderr)


def visible(text: str) -> str:
    """Names from a model may hold control characters, which must not reach a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def is_engine(path: str) -> bool:
    return bool(_native.lib.kiln_is_engine_file(_native.c_path(path)))


def kiln(*words: str | Path, quietly: bool = False) -> str:
    """Gives what the program prints. Its stderr is ours, unless `quietly`."""
    program = os.environ.get("KILN_COMMAND") or shutil.which("kiln", path=_program_folders())
    if not program:
        raise FileError("the `kiln` program is not on the PATH")
    errors = subprocess.DEVNULL if quietly else None
    done = subprocess.run([program, *words], stdout=subprocess.PIPE, stderr=errors, check=False)
    if done.returncode:
        raise CommandError(done.returncode)
    return done.stdout.decode("utf-8", "replace")


def kiln_json(*words: str | Path, quietly: bool = False) -> dict[str, Any]:
    return dict(json.loads(kiln(*words, "--json", quietly=quietly)))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which becomes `path`, or what that links to, if the block succeeds."""
    try:
        if path.exists() and not path.is_file():  # A rename would replace a device or a pipe.
            yield path
            return
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".kiln-") as folder:
            temporary = Path(folder, "new")
            yield temporary
            with temporary.open("rb") as file:
                os.fsync(file)
            with suppress(OSError):  # There is no old file, or the file system has no permissions.
                shutil.copymode(target, temporary)
            temporary.replace(target)
    except KilnError:
        raise
    except OSError as error:
        raise FileError(f"cannot write '{path}': {error.strerror or error}") from None


def write_whole(path: Path, content: bytes) -> None:
    """`path` ends up either whole or untouched."""
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _program_folders() -> str:
    return os.pathsep.join([os.path.dirname(sys.argv[0]), os.environ.get("PATH", "")])
