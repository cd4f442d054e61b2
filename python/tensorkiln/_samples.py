"""A build's calibration samples and cache."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Union

import numpy as np

from . import _arrays, _native
from ._errors import ArgumentError, FileError
from ._native import ffi, lib

Samples = Union[str, "os.PathLike[str]", Iterable[Any]]
Cache = Union[str, "os.PathLike[str]", bytes, bytearray, memoryview]


class SampleFeeder:
    """Gives libkiln one sample at a time. What goes wrong meanwhile is kept in `failure`."""

    def __init__(self, samples: Samples) -> None:
        self.failure: BaseException | None = None
        self.callback = ffi.callback("kiln_sample_fn", self._give)
        self._folder = Path(samples) if isinstance(samples, (str, os.PathLike)) else None
        self._iterator: Iterator[Any] | None = None
        self._owners: list[Any] = []
        if isinstance(samples, Mapping) or hasattr(samples, "shape"):
            self._iterator = iter([samples])
        elif not isinstance(samples, (str, os.PathLike)):
            self._iterator = iter(samples)

    def _give(self, _user: Any, inputs: Any, count: int, out_tensors: Any, out_count: Any) -> int:
        try:
            dtypes = {_native.text(inputs[i].name): inputs[i].dtype for i in range(count)}
            if self._iterator is None:
                assert self._folder
                self._iterator = _read_folder(self._folder, list(dtypes))
            for sample in self._iterator:
                out_tensors[0] = self._borrow(sample, dtypes)
                out_count[0] = len(self._owners[-1])
                return int(lib.KILN_SAMPLE_GIVEN)
            return int(lib.KILN_SAMPLE_END)
        except BaseException as error:  # It cannot pass through C, so build() raises it.
            self.failure = error
            return int(lib.KILN_SAMPLE_FAILED)

    def _borrow(self, sample: Any, dtypes: dict[str, int]) -> Any:
        if not isinstance(sample, Mapping):
            if len(dtypes) != 1 or isinstance(sample, (tuple, list)):
                raise ArgumentError(
                    f"each calibration sample must be a dict with the keys {list(dtypes)}, "
                    f"not a {type(sample).__name__}"
                )
            sample = dict.fromkeys(dtypes, sample)
        self._owners, fields = [], []
        for name, value in sample.items():
            c_name = _native.c_string(name, "an input's name")
            if hasattr(value, "detach"):
                value = value.detach().cpu()
            array = _arrays.borrow_input(value, dtypes.get(name), f"input '{name}'")
            shape = ffi.new("int64_t[]", array.shape)
            self._owners.append((c_name, shape, array))
            fields.append((c_name, array.data, shape, len(array.shape), array.dtype, array.memory))
        self._owners.append(ffi.new("kiln_tensor[]", fields))
        return self._owners[-1]


def _list_files(folder: Path, name: str, is_alone: bool) -> list[Path]:
    own = folder / re.sub(r"[^A-Za-z0-9_.-]", "_", name)
    if own.is_dir():
        folder = own
    elif not is_alone:
        raise FileError(
            f"the model has several inputs, so the samples of '{name}' belong in '{own}'"
        )
    files = sorted(f for f in folder.glob("[!.]*") if f.suffix.lower() == ".npy")
    if not files:
        raise FileError(f"'{folder}' is no folder with .npy files")
    return files


def _load(path: Path) -> Any:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise FileError(f"cannot read '{path}': {error}") from None


def _read_folder(folder: Path, names: list[str]) -> Iterator[dict[str, Any]]:
    files = [_list_files(folder, name, len(names) == 1) for name in names]
    if len({len(listed) for listed in files}) > 1:
        raise ArgumentError(f"the subfolders of '{folder}' hold different numbers of samples")
    for paths in zip(*files):
        yield dict(zip(names, map(_load, paths)))


def read_cache(cache: Cache | None) -> str | None:
    if isinstance(cache, (str, os.PathLike)):
        try:
            cache = Path(cache).read_bytes()
        except OSError as error:
            raise FileError(f"cannot open the calibration cache: {error}") from None
    return None if cache is None else bytes(cache).decode("utf-8", "surrogateescape")
