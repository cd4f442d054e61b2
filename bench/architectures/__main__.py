"""Checks small exports of many architectures against ONNX Runtime, at several shapes each.

    python -m bench.architectures --exporter dynamo --export transformer vision idioms
    python -m bench.architectures

Exporting needs PyTorch. The check takes every export that the folder holds. An export that ONNX
Runtime cannot run at a shape is not judged there.
"""

import argparse
import importlib
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import tensorkiln

from ..onnx_peer import TOLERANCES, Feed, Peer, error_of

FAMILIES = ("transformer", "vision", "idioms", "keras")
# What is left of these shows whether attention and norms were recognised.
TELLING = ("Attention", "Softmax", "Norm", "Reduce", "Transpose")


def save_runs(folder: Path, feeds: list[Feed]) -> None:
    peer = Peer(folder / "model.onnx")
    for index, feed in enumerate(feeds):
        feed = {name: feed[name] for name in peer.inputs}
        try:
            outputs = peer.run(feed)
        except Exception:  # Its errors share no narrower base class.
            if index == 0:
                raise
            continue
        np.savez(folder / f"run{index}.in.npz", **feed)
        np.savez(folder / f"run{index}.out.npz", **outputs)


def export(family: str, options: argparse.Namespace) -> None:
    exporter = "tf2onnx" if family == "keras" else options.exporter
    for name, make in importlib.import_module(f"{__package__}.{family}").SUBJECTS.items():
        folder = options.folder / f"{name}.{exporter}"
        if folder.exists() or not re.search(options.match, name):
            continue
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            draft = Path(scratch) / "draft"
            draft.mkdir()
            try:
                subject = make()
                subject.export(draft / "model.onnx", exporter)
                save_runs(draft, [{k: np.asarray(v) for k, v in f.items()} for f in subject.feeds])
                draft.rename(folder)
            except Exception as error:  # The exporters' own faults are no business of Kiln's.
                print(f"{folder.name}: no export: {str(error).strip()[:150]!r}", flush=True)


def check(folder: Path, options: argparse.Namespace) -> tuple[str, str]:
    try:
        engine = tensorkiln.build(folder / "model.onnx", options.precision, options.device)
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
    parser.add_argument(
        "--exporter", default="script", choices=("script", "script14", "dynamo", "dynamo23")
    )
    parser.add_argument("--match", default="", help="a regular expression for names")
    parser.add_argument("--folder", type=Path, default=Path("build/architectures"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    options = parser.parse_args()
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
