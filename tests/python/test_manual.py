"""The manual's links lead somewhere, and the files and make targets that it names exist."""

import re

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for name, anchor in re.findall(r"\]\(([^():#\s]*)#?([^()\s:]*)\)", prose(page)):
        yield (page.parent / name).resolve() if name else page, anchor


@each_page
def test_links(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_every_page_is_linked():
    assert {target for page in PAGES for target, _ in links(page)} >= set(PAGES[1:])


@each_page
def test_names(page):
    text, rules = page.read_text(), (ROOT / "Makefile").read_text()
    paths = re.findall(r"`((?:src|include|tests|cli|bench|scripts)/[a-z0-9_./]+)`", text)
    paths += [f"bench/{name}" for name in re.findall(r"(?:`|-m )bench\.(\w+)", text)]
    assert [x for x in paths if not (ROOT / x).exists() and not (ROOT / f"{x}.py").exists()] == []
    targets = re.findall(r"(?:`|^)make ([a-z][a-z-]+)", text, re.MULTILINE)
    assert [target for target in targets if f"\n{target}:" not in rules] == []
