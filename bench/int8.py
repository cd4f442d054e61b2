"""Measures how close INT8 stays to FP32, on data that calibration did not see.

python -m bench.int8 resnet50 minilm quantised
python -m bench.int8 --detectors FOLDER
"""

from __future__ import annotations

import argparse
import json
import logging
import pydoc_data.topics
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import scipy.special
from onnxruntime import quantization

import tensorkiln

from . import models
from .models import samples
from .onnx_models import MINILM, find_model
from .onnx_peer import Feed, Peer, error_of

CALIBRATION_PHOTOGRAPHS = ("astronaut", "rocket", "china.jpg", "flower.jpg", "brick", "camera")
UNSEEN_PHOTOGRAPHS = ("chelsea", "coffee", "stereo_motorcycle", "coins", "hubble_deep_field")
# From Debian's mate-backgrounds and opencv-doc. They only judge: tune nothing on them.
HELD_OUT_PHOTOGRAPHS = {
    "backgrounds/mate/nature": "Aqua Blinds Dune FreshFlower Garden GreenMeadow LadyBird RainDrops "
    "Storm TwoWings Wood YellowFlower",
    "doc/opencv-doc/examples/data": "aero1 aloeL apple baboon board building butterfly fruits home "
    "leuvenA licenseplate_motion messi5 orange squirrel_cls stuff",
}
CONFIDENT, CONFIDENT_CROPS = 0.5, 1000


def crops(photographs: Iterable[str | Path], count: int) -> Iterator[Feed]:
    return ({"input": crop} for crop in samples.crops(tuple(photographs), count))


def sentences(text: str, count: int) -> Iterator[Feed]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    found = re.findall(r"[A-Z][^.]{30,300}\.", " ".join(text.split()))
    for sentence in found[:: max(1, len(found) // count)][:count]:
        yield dict(tokenizer([sentence], return_tensors="np"))


def calibration_text() -> Iterator[Feed]:
    return sentences(" ".join(pydoc_data.topics.topics.values()), 64)


def unseen_text() -> Iterator[Feed]:
    licence = (Path(__file__).parent.parent / "LICENSE").read_text()
    return sentences(" ".join([*samples.SENTENCES, licence]), 64)


def build(
    path: Path, calibration: Iterable[Feed], options: argparse.Namespace
) -> tensorkiln.Engine:
    return tensorkiln.build(
        path, "int8", options.device, calibration=calibration, calibration_method=options.method
    )


def size_report(engine: tensorkiln.Engine, path: Path) -> str:
    with tempfile.NamedTemporaryFile() as file:
        engine.save(file.name)
        return f"{Path(file.name).stat().st_size / path.stat().st_size:.3f} of the model's size"


def resnet50(options: argparse.Namespace) -> bool:
    held_out = [
        options.share / folder / f"{name}.jpg"
        for folder, names in HELD_OUT_PHOTOGRAPHS.items()
        for name in names.split()
    ]
    if missing := [file for file in held_out if not file.exists()]:
        sys.exit(f"no {missing[0]}: install mate-backgrounds and opencv-doc, or give --share")
    path = models.export("resnet50_trained", options.models)
    engine = build(path, crops(CALIBRATION_PHOTOGRAPHS, 96), options)
    exact, agreements = tensorkiln.build(path, device=options.device), []
    for feed in crops(held_out, 10 * CONFIDENT_CROPS):
        shares = scipy.special.softmax(exact.run(feed)["logits"])
        if shares.max() >= CONFIDENT:
            agreements.append(engine.run(feed)["logits"].argmax() == shares.argmax())
        if len(agreements) == CONFIDENT_CROPS:
            break
    print(
        f"ResNet-50: FP32's class on {sum(agreements)} of {len(agreements)} confident crops, "
        + size_report(engine, path)
    )
    return bool(sum(agreements) >= 0.97 * CONFIDENT_CROPS)


def minilm(options: argparse.Namespace) -> bool:
    path = find_model("minilm", options.models)
    engine, peer, cosines = build(path, calibration_text(), options), Peer(path), []
    for feed in unseen_text():
        ours, exact = (r.run(feed)["last_hidden_state"][0].mean(0) for r in (engine, peer))
        cosines.append(ours @ exact / np.linalg.norm(ours) / np.linalg.norm(exact))
    print(
        f"MiniLM: cosine {np.mean(cosines):.4f} on average and {min(cosines):.4f} at worst over "
        f"{len(cosines)} sentences, {size_report(engine, path)}"
    )
    return bool(min(cosines) >= 0.99)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantisations(path: Path, calibration: list[Feed], target: Path) -> Iterator[str]:
    """Writes each of ONNX Runtime's quantisations to `target` in turn, and gives its name."""
    unsigned, layers = quantization.QuantType.QUInt8, ["Conv", "Gemm", "MatMul"]
    quantization.quantize_static(path, target, Reader(calibration))
    yield "static, Q/DQ"
    has_axes = onnx.load(path).opset_import[0].version >= 13
    quantization.quantize_static(
        path, target, Reader(calibration), op_types_to_quantize=layers, per_channel=has_axes
    )
    yield "static, Q/DQ of layers only"
    operators = quantization.QuantFormat.QOperator
    quantization.quantize_static(
        path, target, Reader(calibration), operators, activation_type=unsigned
    )
    yield "static, QLinear"
    quantization.quantize_dynamic(path, target, weight_type=unsigned)
    yield "dynamic, unsigned"
    quantization.quantize_dynamic(path, target, op_types_to_quantize=["MatMul", "Gather"])
    yield "dynamic, signed"


def quantised(options: argparse.Namespace) -> bool:
    subjects = {
        "resnet18_trained": (crops(CALIBRATION_PHOTOGRAPHS, 18), crops(UNSEEN_PHOTOGRAPHS, 20)),
        "minilm": (calibration_text(), unseen_text()),
    }
    all_close = True
    for name, (calibration, unseen) in subjects.items():
        path, feeds = find_model(name, options.models), list(unseen)

        def outputs(runner: Peer | tensorkiln.Engine, feeds: list[Feed] = feeds) -> np.ndarray:
            return np.concatenate([next(iter(runner.run(f).values())).ravel() for f in feeds])

        exact = outputs(Peer(path))
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder, "quantised.onnx")
            for form in quantisations(path, list(calibration), target):
                engine = tensorkiln.build(target, device=options.device)
                ours, theirs = (error_of(outputs(r), exact) for r in (engine, Peer(target)))
                print(
                    f"{name}, {form}: error {ours:.4f} in Kiln and {theirs:.4f} in ONNX Runtime, "
                    + size_report(engine, path)
                )
                all_close &= ours <= 1.05 * theirs
    return all_close


def kept_detections(got: Feed, want: Feed) -> list[bool]:
    """For each confident detection, whether `got` has its class and box, and nearly its score."""
    kept = []
    for image, index in np.argwhere(want["detection_scores"] >= CONFIDENT):
        box, kind, score = (
            want[f"detection_{x}"][image, index] for x in ("boxes", "classes", "scores")
        )
        is_twin = np.abs(got["detection_boxes"][image] - box).max(1) <= 0.05
        is_twin &= got["detection_classes"][image] == kind
        kept.append(bool((got["detection_scores"][image][is_twin] >= score - 0.1).any()))
    return kept


def detectors(options: argparse.Namespace) -> bool:
    """Each is calibrated on those of the others' pictures that are not among its own."""
    cases = {
        f.parent: json.loads(f.read_text())
        for f in sorted(options.detectors.glob("ssd*/case.json"))
    }
    pictures = {
        folder: [next(iter(np.load(folder / run["inputs"]).values())) for run in case["runs"]]
        for folder, case in cases.items()
    }
    all_kept = True
    for folder, case in cases.items():
        own = {picture.tobytes() for batch in pictures[folder] for picture in batch}
        others = [
            p for batches in pictures.values() for b in batches for p in b if p.tobytes() not in own
        ]
        engine = tensorkiln.build(
            folder / case["model"],
            "int8",
            options.device,
            case["outputs"],
            case.get("shapes"),
            calibration=others,
            calibration_method=options.method,
        )
        kept = []
        for run, batch in zip(case["runs"], pictures[folder], strict=True):
            kept += kept_detections(engine.run(batch), dict(np.load(folder / run["expected"])))
        print(f"{folder.name}: keeps {sum(kept)} of {len(kept)} confident detections")
        all_kept &= all(kept)
    return all_kept


def main() -> int:
    checks = {check.__name__: check for check in (resnet50, minilm, quantised)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("checks", nargs="*", type=checks.__getitem__, help=", ".join(checks))
    add("--detectors", type=Path, help="ssd* folders, each with a case.json that lists its runs")
    add("--models", type=Path, default=Path("build/models"), help="for the exports")
    add("--share", type=Path, default=Path("/usr/share"), help="has Debian's photographs")
    add("--device", default="cpu")
    add("--method", default="percentile", help="of calibration")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    wanted = [*options.checks, detectors] if options.detectors else options.checks
    return int(sum(not check(options) for check in wanted) > 0)


if __name__ == "__main__":
    sys.exit(main())
