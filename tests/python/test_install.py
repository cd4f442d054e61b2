"""The built library as other programs see it: its symbols, its needs, and `make install`."""

import re

import pytest

from small_models import DIGITS
from support import BUILD, KILN, ROOT, run_program

LIBRARY = BUILD / "lib" / "libkiln.so"


def output_of(*words, **environment):
    return run_program(*words, **environment).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_exactly_the_public_functions_are_exported():
    headers = "".join(path.read_text() for path in (ROOT / "include" / "kiln").iterdir())
    declared = set(re.findall(r"^KILN_API[^(]*?(\w+)\(", headers, re.MULTILINE))
    symbols = output_of("nm", "--dynamic", "--defined-only", LIBRARY)
    exported = {line.split()[-1] for line in symbols.splitlines()}
    assert exported == declared
    assert exported == set((ROOT / "tests" / "exported_symbols.txt").read_text().split())
    assert all(name.startswith("kiln_") for name in exported)


@pytest.mark.parametrize("path", [LIBRARY, KILN], ids=["library", "command"])
def test_only_the_c_library_is_linked(path):
    needed = re.findall(r"\(NEEDED\).*\[([a-z]+)", output_of("readelf", "--dynamic", path))
    assert {"libc"} <= set(needed) <= {"libc", "libm", "libpthread", "libdl", "ld"}


def test_the_c_example_with_pkg_config(prefix, tmp_path):
    folder = str(next(prefix.rglob("pkgconfig")))
    flags = output_of("pkg-config", "--cflags", "--libs", "kiln", PKG_CONFIG_PATH=folder).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    program = tmp_path / "classify"
    output_of("cc", *strict, ROOT / "examples" / "c" / "classify.c", *flags, "-o", program)
    said = output_of(program, DIGITS, tmp_path / "engine", LD_LIBRARY_PATH=f"{folder}/..")
    assert said.startswith("digit 7,")


def test_the_cpp_example_with_cmake(prefix, tmp_path):
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-pedantic -Wall -Wextra -Werror"]
    output_of("cmake", "-S", ROOT / "examples" / "cpp", "-B", tmp_path, *flags)
    output_of("cmake", "--build", tmp_path)
    output_of(prefix / "bin" / "kiln", "build", DIGITS, "-o", tmp_path / "engine")
    assert output_of(tmp_path / "workers", tmp_path / "engine") == "digit 1\n" * 4
