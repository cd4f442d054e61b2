"""Class names, from the kinds of file that come with models."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import FileError

Labels = dict[int, str]

_NUMBERED = re.compile(r"(\d+)[\s:,;]+(\S.*)")
_SYNSET = re.compile(r"^n\d{8}\s+(?=\S)")
_LABEL_MAP_ITEM = re.compile(r"\bitem\s*:?\s*\{([^{}]*)")


def read_labels(path: str) -> Labels:
    """Takes a name on each line, numbered or not; JSON; or a TensorFlow label map."""
    try:
        text = Path(path).read_text("utf-8-sig").rstrip()
        labels = _parse(text, is_json=Path(path).suffix.lower() == ".json")
    except UnicodeDecodeError:
        raise FileError(f"'{path}' is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise FileError(f"cannot read '{path}': {error.strerror}") from None
    except (ValueError, SyntaxError, TypeError, LookupError) as error:
        raise FileError(f"'{path}' is not a list of class names: {error}") from None
    if not labels:
        raise FileError(f"'{path}' holds no class names")
    return labels


def labels_in_metadata(metadata: Mapping[str, str]) -> Labels:
    """Ultralytics's exports carry their names."""
    try:
        return _from_collection(ast.literal_eval(metadata["names"]))
    except (ValueError, SyntaxError, TypeError, LookupError):
        return {}


def _parse(text: str, is_json: bool) -> Labels:
    if is_json or text.lstrip().startswith(("[", "{")):
        is_python = re.match(r"\s*(\{\s*\d|\[\s*')", text)
        return _from_collection(ast.literal_eval(text) if is_python else json.loads(text))
    if items := _LABEL_MAP_ITEM.findall(text):
        return dict(map(_label_map_entry, items))
    lines = [line.strip() for line in text.splitlines()]
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line]
    if all(numbered):
        return {int(match[1]): match[2] for match in numbered if match}
    return {index: _SYNSET.sub("", line) for index, line in enumerate(lines)}


def _from_collection(names: Any) -> Labels:
    pairs = names.get("id2label", names).items() if isinstance(names, dict) else enumerate(names)
    # Keras lists each class as [synset, name].
    return {int(key): str(name[-1] if isinstance(name, list) else name) for key, name in pairs}


def _label_map_entry(item: str) -> tuple[int, str]:
    fields = dict(re.findall(r"""(\w+)\s*:\s*(\d+|"[^"]*"|'[^']*')""", item))
    return int(fields["id"]), fields.get("display_name", fields.get("name", "''"))[1:-1]
