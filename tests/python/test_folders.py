"""Each folder uses only those above it in the table of docs/architecture.md."""

import re

import pytest

from support import ROOT

TABLE = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
FOLDERS = [name for row in TABLE for name in re.findall(r"`(.*?)`", row) if (ROOT / name).is_dir()]
SUFFIXES = {".c", ".h", ".cuh", ".cpp", ".hpp"}


def includes(folder):
    """Pairs of a file below `folder` and a file of the project that it includes."""
    for path in (ROOT / folder).rglob("*"):
        text = path.read_text() if path.suffix in SUFFIXES else ""
        for name in re.findall(r'^\s*#\s*include ["<](.*?)[">]', text, re.MULTILINE):
            places = (base / name for base in (path.parent, ROOT / "src", ROOT / "include"))
            if found := next((place for place in places if place.is_file()), None):
                yield path.relative_to(ROOT), found.resolve().relative_to(ROOT)


def trespasses(folder, allowed):
    return [
        f"{path} includes {included}"
        for path, included in includes(folder)
        if not any(included.is_relative_to(other) for other in (folder, *allowed))
    ]


def test_the_table_lists_every_folder_of_the_library():
    assert {f"src/{path.name}" for path in (ROOT / "src").iterdir()} <= set(FOLDERS)


def test_the_check_finds_a_trespass():
    assert "src/ir/weight.h includes src/base/shape.h" in trespasses("src/ir", ["include"])


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_uses_only_those_above_it(folder):
    assert trespasses(folder, FOLDERS[: FOLDERS.index(folder)]) == []


@pytest.mark.parametrize("folder", ["examples", "tensorflow_op"])
def test_a_client_uses_only_the_public_headers(folder):
    assert trespasses(folder, ["include"]) == []


def test_the_package_itself_needs_neither_its_tools_nor_its_imitations():
    for path in (ROOT / "python" / "tensorkiln").glob("*.py"):
        assert not re.search(r"^\s*from \.(tools|compat)\b", path.read_text(), re.MULTILINE), path
