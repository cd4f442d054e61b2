"""Compare with ONNX Runtime or TensorFlow, and find the layer that departs.

Without ENGINE, the model is built first. Inputs without a file get seeded data. The engine runs
with its fusions as they are. Exits with 0 if the outputs agree, and 1 if not.

Examples:
  kiln verify resnet50.onnx --precision fp16
  kiln verify resnet50.onnx resnet50.engine --input input=pictures.npy --reproducer fault
"""

from __future__ import annotations

import argparse
import json
import math
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import ArgumentError, UnsupportedError
from ._command import (
    BUILD_FLAGS,
    DEVICE_FLAGS,
    FAILURE,
    OPTIMIZE_FLAGS,
    Parser,
    given,
    is_engine,
    kiln,
    kiln_json,
    say,
    visible,
)
from ._layers import Comparison, Layers, read_result, relative_error
from ._reference import Array, Reference

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2, "int8": 1e-1}
LISTED_SOURCES = 8


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("verify", __doc__, takes_engines=True)
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("engine", metavar="ENGINE", nargs="?")
    add("--input", metavar="NAME=FILE.npy", action="append", default=[], help="an input's data")
    usual = ", ".join(f"{tolerance:g} for {name}" for name, tolerance in TOLERANCES.items())
    add("--tolerance", type=float, metavar="E", help=f"by norm (default: {usual})")
    add("--reproducer", type=Path, metavar="DIR", help="save the layer that departs, with inputs")
    add("--json", action="store_true", help="print one JSON object")
    parser.add_build_flags()
    options = parser.parse(arguments)
    mistakes = []
    if is_engine(options.model):
        mistakes.append(f"'{options.model}' is an engine: name its model first")
    if options.engine and not is_engine(options.engine):
        mistakes.append(f"'{options.engine}' is not an engine file")
    if options.engine and (options.output or options.workspace):
        mistakes.append("--output and --workspace apply only without ENGINE")
    if options.tolerance is not None and not 0 <= options.tolerance < math.inf:
        mistakes.append("--tolerance must be a number such as 1e-3")
    if mistakes:
        raise ArgumentError("\n".join(mistakes))
    return options


def _open_reference(options: argparse.Namespace, model_format: str) -> Reference:
    if model_format.startswith("ONNX"):
        from ._onnx_reference import OnnxReference

        return OnnxReference(options.model)
    if model_format.startswith("UFF"):
        raise UnsupportedError("no framework runs UFF: verify the frozen graph that it came from")
    from ._tf_reference import TensorFlowReference

    signature, tags = (next(reversed(values), None) for values in (options.signature, options.tags))
    return TensorFlowReference(options.model, signature, tags)


@dataclass
class Trial:
    """One run of the engine, and the same of the reference."""

    layers: Layers
    reference: Reference
    feeds: dict[str, Array]
    tolerance: float
    outputs: list[dict[str, Any]]


def _run_both(options: argparse.Namespace, scratch: Path) -> Trial:
    engine = options.engine or str(scratch / "model.engine")
    if not options.engine:
        kiln("build", options.model, "-o", engine, "--quiet", *given(options, BUILD_FLAGS))
    details = kiln_json("inspect", engine)
    if "preprocess" in details["facts"]:
        raise ArgumentError(
            f"'{engine}' takes frames, and its model does not: verify one without --preprocess"
        )
    run_flags = given(options, [*DEVICE_FLAGS, "--precision", "--input", "--shape"])
    kiln("run", engine, "--quiet", "--save-layers", scratch, *run_flags)

    reference = _open_reference(options, details["format"])
    inputs, outputs = (
        [reference.tensor_name([port["name"], *port["aliases"]]) for port in details[ports]]
        for ports in ("inputs", "outputs")
    )
    feeds = {name: np.load(scratch / f"input{i}.npy") for i, name in enumerate(inputs)}
    for name, _, value in (constant.rpartition("=") for constant in options.const):
        tensor = reference.tensor_name([name])
        feeds[tensor] = np.array(json.loads(value.lower()), reference.input_dtype(tensor))
    wanted = reference.run(feeds, list(dict.fromkeys(outputs)))

    tolerance = TOLERANCES[details["precision"]] if options.tolerance is None else options.tolerance
    judged = [
        {"name": port["name"]}
        | _judge(read_result(scratch / f"output{i}.npy"), wanted[name], tolerance)
        for i, (port, name) in enumerate(zip(details["outputs"], outputs))
    ]
    return Trial(Layers(scratch), reference, feeds, tolerance, judged)


def _judge(got: Array, want: Array, tolerance: float) -> dict[str, Any]:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        finding = f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        return {"agrees": False, "error": None, "finding": finding}
    error, broken = relative_error(got, want), np.count_nonzero(~np.isfinite(got))
    agrees, finding = error <= tolerance, f"relative error {error:.2g}"
    if want.dtype.kind != "f":
        differing = np.count_nonzero(got != want)
        agrees, finding = not differing, f"{differing} of {want.size} values differ"
    elif broken or math.isinf(error):
        in_reference = np.count_nonzero(~np.isfinite(want))
        finding = (
            f"{broken} of {want.size} values are NaN or infinite, and {in_reference} should be"
        )
    return {"agrees": agrees, "error": error if math.isfinite(error) else None, "finding": finding}


def _explain(found: Comparison, earlier: list[Comparison]) -> str:
    got = read_result(found.got)
    broken = np.count_nonzero(~np.isfinite(got))
    if broken > np.count_nonzero(~np.isfinite(found.want)):
        largest = np.abs(found.want[np.isfinite(found.want)]).max(initial=0)
        return (
            f"overflows: {broken} of its {got.size} {got.dtype} values are NaN or infinite, "
            f"where tensor '{found.tensor}' reaches {largest:.3g}"
        )
    worst = max((comparison.error for comparison in earlier), default=None)
    before = "" if worst is None else f", after at most {worst:.2g} in the layers before it"
    return f"is off by {found.error:.2g} from tensor '{found.tensor}'{before}"


def _layer(trial: Trial, number: int, finding: str) -> dict[str, Any]:
    node = trial.layers.nodes[number]
    return {
        "number": number,
        "title": node["title"],
        "sources": node["sources"],
        "finding": finding,
    }


def _locate(trial: Trial, options: argparse.Namespace) -> dict[str, Any] | None:
    layers = trial.layers
    wrong = [index for index, output in enumerate(trial.outputs) if not output["agrees"]]
    if not wrong:
        has_overflow = any(output["finding"].endswith("should be") for output in trial.outputs)
        number = layers.first_non_finite() if has_overflow else None
        finding = f"overflows, as the model does in {trial.reference.name}"
        return None if number is None else _layer(trial, number, finding)
    comparisons = layers.compare(trial.reference, trial.feeds)
    found = layers.first_departure(comparisons, wrong, trial.tolerance)
    if not found:
        return None
    before = layers.ancestors([found.layer]) - {found.layer}
    agreeing = [c for n, c in comparisons.items() if n in before and c.error <= trial.tolerance]
    unchecked = layers.ancestors([found.layer], (c.layer for c in agreeing)) - {found.layer}
    located = _layer(trial, found.layer, _explain(found, agreeing))
    located["unchecked_before"] = sorted(unchecked & layers.files.keys())
    if options.reproducer:
        sources = {name for n in unchecked | {found.layer} for name in layers.nodes[n]["sources"]}
        located["reproducer"] = _save_reproducer(trial, sources, found.tensor, options)
    return located


def _save_reproducer(
    trial: Trial, nodes: set[str], tensor: str, options: argparse.Namespace
) -> str:
    folder, reference = options.reproducer, trial.reference
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / f"layer{reference.suffix}"
    words = ["kiln", "verify", str(model), "--output", tensor]
    for number, (name, value) in enumerate(
        reference.extract(nodes, tensor, trial.feeds, model).items()
    ):
        np.save(folder / f"input{number}.npy", value)
        words += ["--input", f"{name}={folder / f'input{number}.npy'}"]
    np.save(folder / "expected.npy", reference.run(trial.feeds, [tensor])[tensor])
    return shlex.join(words + given(options, OPTIMIZE_FLAGS | DEVICE_FLAGS))


def _print_result(result: dict[str, Any]) -> None:
    lines = [
        f"{'ok' if output['agrees'] else 'WRONG':6}{output['name']}: {output['finding']}"
        for output in result["outputs"]
    ]
    verdict = "agree with" if result["agrees"] else "differ from"
    lines.append(f"The outputs {verdict} {result['reference']}'s, at {result['tolerance']:g}.")
    if layer := result["layer"]:
        more = len(layer["sources"]) - LISTED_SOURCES
        sources = ", ".join(layer["sources"][:LISTED_SOURCES]) + f" and {more} more" * (more > 0)
        lines += [f"\nLayer {layer['number']}, {layer['title']}, {layer['finding']}."]
        lines += [f"Source nodes: {sources}"]
        if unchecked := layer.get("unchecked_before"):
            numbers = ", ".join(map(str, unchecked[-LISTED_SOURCES:]))
            lines += [
                f"{len(unchecked)} layers just before it have no tensor to compare: {numbers}"
            ]
        if "reproducer" in layer:
            lines += [f"Run it alone: {layer['reproducer']}"]
    elif not result["agrees"]:
        lines.append("No layer that has a counterpart in the model departs from it.")
    print(visible("\n".join(lines)))


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    with tempfile.TemporaryDirectory(prefix="kiln-verify-") as scratch:
        trial = _run_both(options, Path(scratch))
        result = {
            "reference": trial.reference.name,
            "tolerance": trial.tolerance,
            "agrees": all(output["agrees"] for output in trial.outputs),
            "outputs": trial.outputs,
            "layer": (layer := _locate(trial, options)),
        }
    if options.reproducer and "reproducer" not in (layer or ()):
        say("notice: no layer departs, so --reproducer saves nothing")
    if options.json:
        print(json.dumps(result, indent=2))
    else:
        _print_result(result)
    return 0 if result["agrees"] else FAILURE
