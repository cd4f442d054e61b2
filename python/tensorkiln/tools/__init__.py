"""The commands that are written in Python. `kiln NAME` runs the script `kiln-NAME`.

Their modules are not part of the package's interface.
"""

from __future__ import annotations

import importlib
import io
import sys
import warnings
from pathlib import Path

from .._errors import ArgumentError, KilnError, KilnWarning
from ._command import FAILURE, WRONG_USAGE, CommandError, say


def run(name: str, arguments: list[str]) -> int:
    """Runs a command and gives its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_where, **_file: say(f"notice: {message}")
    warnings.simplefilter("default", KilnWarning)
    try:
        module = importlib.import_module(f"{__name__}._{name.replace('-', '_')}")
        return int(module.main(arguments))
    except ModuleNotFoundError as error:
        extra = "serve" if name in ("batch", "serve") else "tools"
        package = "tensorflow" if error.name == "tensorflow" else f"'tensorkiln[{extra}]'"
        say(f"error: `kiln {name}` needs the module {error.name}: pip install {package}")
    except CommandError as error:
        return error.status
    except (KilnError, OSError) as error:
        for line in str(error).splitlines():
            say(f"error: {line}")
        return WRONG_USAGE if isinstance(error, ArgumentError) else FAILURE
    except KeyboardInterrupt:
        return 130
    return FAILURE


def main() -> int:
    """The entry point of every script, which its name tells apart."""
    return run(Path(sys.argv[0]).name.removeprefix("kiln-"), sys.argv[1:])
