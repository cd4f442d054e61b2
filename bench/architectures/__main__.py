"""Checks small exports of many architectures, at several shapes each.

    python -m bench.architectures --exporter dynamo --export transformer vision idioms
    python -m bench.architectures --exporter saved_model --export keras
    python -m bench.architectures

Exporting needs PyTorch and timm, or TensorFlow and tf2onnx. The check takes every export that the
folder holds. TensorFlow judges SavedModels, and ONNX Runtime the rest, where it can run them.
Outputs are compared in order, so a detector differs if rounding swaps two nearly equal scores.
"""

import argparse
import importlib
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import tensorkiln

from ..onnx_peer import TOLERANCES, Peer, error_of

TORCH_EXPORTERS = ("script", "script14", "dynamo", "dynamo23")
KERAS_EXPORTERS = ("saved_model", "tf2onnx")
FAMILIES = ("transformer", "vision", "idioms", "keras")
# What is left of these shows whether attention and norms were recognised.
TELLING = ("Attention", "Softmax", "Norm", "Reduce", "Transpose")


def model_in(folder: Path) -> Path:
    return folder / ("saved_model" if (folder / "saved_model").exists() else "model.onnx")


def save_runs(folder: Path, subject: Any) -> None:
    model = model_in(folder)
    peer = subject if model.is_dir() else Peer(model)
    for index, given in enumerate(subject.feeds):
        feed = {name: np.asarray(given[name]) for name in getattr(peer, "inputs", given)}
        try:
            outputs = peer.run(feed)
        except Exception:  # Its errors share no narrower base class.
            if index == 0:
                raise
            continue
        np.savez(folder / f"run{index}.in.npz", **feed)
        np.savez(folder / f"run{index}.out.npz", **outputs)


def export(family: str, options: argparse.Namespace) -> None:
    for name, make in importlib.import_module(f"{__package__}.{family}").SUBJECTS.items():
        folder = options.folder / f"{name}.{options.exporter}"
        if folder.exists() or not re.search(options.match, name):
            continue
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            draft = Path(scratch) / "draft"
            draft.mkdir()
            try:
                subject = make()
                subject.export(draft, options.exporter)
                save_runs(draft, subject)
                draft.rename(folder)
            except Exception as error:  # The exporters' own faults are no business of Kiln's.
                print(f"{folder.name}: no export: {str(error).strip()[:150]!r}", flush=True)


def check(folder: Path, options: argparse.Namespace) -> tuple[str, str]:
    try:
        engine = tensorkiln.build(model_in(folder), options.precision, options.device)
        errors = []
        for inputs in sorted(folder.glob("*.in.npz")):
            got = engine.run(dict(np.load(inputs)))
            want = np.load(inputs.with_name(inputs.name.replace(".in.", ".out.")))
            errors.append(max(error_of(got[name], want[name]) for name in want))
    except tensorkiln.KilnError as error:
        return "failed", str(error)
    counts = Counter(node["operator"] for node in engine.inspect()["nodes"])
    report = f"{max(errors):.0e} at {len(errors)} shapes, {counts.total()} nodes"
    report += "".join(f", {counts[op]} {op}" for op in TELLING if counts[op])
    return "matched" if max(errors) <= TOLERANCES[options.precision] else "differed", report


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.architectures",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--export", nargs="+", choices=FAMILIES, default=[], help="do this instead")
    parser.add_argument("--exporter", default="script", choices=TORCH_EXPORTERS + KERAS_EXPORTERS)
    parser.add_argument("--match", default="", help="a regular expression for names")
    parser.add_argument("--folder", type=Path, default=Path("build/architectures"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    options = parser.parse_args()
    if any((f == "keras") != (options.exporter in KERAS_EXPORTERS) for f in options.export):
        parser.error(f"--exporter {' and '.join(KERAS_EXPORTERS)} are for keras, and only they")
    warnings.simplefilter("ignore")
    options.folder.mkdir(parents=True, exist_ok=True)
    for family in options.export:
        export(family, options)
    if options.export:
        return 0
    verdicts: Counter[str] = Counter()
    for folder in sorted(options.folder.glob("*.*")):
        if re.search(options.match, folder.name):
            verdict, report = check(folder, options)
            verdicts[verdict] += 1
            print(f"{folder.name:36} {verdict}: {report}", flush=True)
    print(", ".join(f"{verdicts[v]} {v}" for v in ("matched", "differed", "failed")))
    return int(not 0 < verdicts["matched"] == verdicts.total())


sys.exit(main())
