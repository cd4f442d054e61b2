"""Prints what a checkout needs for one of pyproject.toml's extras or dependency groups."""

import sys
from pathlib import Path

try:
    import tomllib
except ImportError:  # Before Python 3.11.
    from pip._vendor import tomli as tomllib


def main(name: str) -> None:
    settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
    project = settings["project"]
    groups = project["optional-dependencies"] | settings["dependency-groups"]
    print(*project["dependencies"], *groups[name], sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
