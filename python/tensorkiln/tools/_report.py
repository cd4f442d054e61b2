"""Write one web page on a model's graph, size and speed.

The page needs no network and no other file. It shows the graph before and after building, where the
bytes and the time go, and latency and throughput by batch.

Examples:
  kiln report resnet50.onnx -o report.html --precision fp16
  kiln report resnet50.engine -o report.html --sweep input=1..128
"""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from .. import __version__
from .._errors import ArgumentError, FileError
from ._command import (
    BUILD_FLAGS,
    DEVICE_FLAGS,
    IMPORT_FLAGS,
    CommandError,
    Parser,
    given,
    is_engine,
    kiln,
    kiln_json,
    say,
    write_whole,
)

Json = dict[str, Any]

LISTED_BARS = 10
LARGEST_BATCH = 64
LONGEST_RUN_MS = 250
SECONDS_PER_TIMING = "0.4"


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("report", __doc__, takes_engines=True)
    add = parser.add_argument
    add("source", metavar="MODEL|ENGINE")
    add("-o", dest="page", type=Path, required=True, metavar="FILE.html", help="the page to write")
    add("--input", metavar="NAME=FILE.npy", action="append", default=[], help="data to time with")
    add("--sweep", metavar="NAME=MIN..MAX", help="the batches to time (default: the quick ones)")
    add("--no-timing", action="store_true", help="run nothing, as for another machine's engine")
    parser.add_plugin_flag()
    parser.add_build_flags()
    options = parser.parse(arguments)
    if options.no_timing and (options.input or options.sweep):
        raise ArgumentError("--input and --sweep have no effect with --no-timing")
    if not options.page.parent.is_dir():
        raise FileError(f"cannot write '{options.page}': its folder does not exist")
    if options.page.exists() and options.page.resolve() == Path(options.source).resolve():
        raise ArgumentError(f"-o: '{options.page}' is the model itself; name another file")
    return options


def _time(engine: str, details: Json, flags: list[str], sweep: str | None) -> Json:
    bench = ["bench", engine, "--quiet", "--duration", SECONDS_PER_TIMING, *flags]
    timing = kiln_json(*bench, "--profile")
    batched = next(
        (port["name"] for port in details["inputs"] if port["shape"][:1] == [None]), None
    )
    if sweep:
        timing["sweep"] = kiln_json(*bench, "--sweep", sweep)["sweep"]
    elif batched:
        quick = timing["shapes"][batched][0] * LONGEST_RUN_MS / timing["median_ms"]
        largest = 1 << int(min(max(quick, 2), LARGEST_BATCH)).bit_length() - 1
        try:
            found = kiln_json(*bench, "--sweep", f"{batched}=1..{largest}", quietly=True)
            timing["sweep"] = found["sweep"]
        except CommandError:
            say("notice: the model does not run at every batch, so the page has no batch curve")
    return timing


def _gather(options: argparse.Namespace, scratch: Path) -> Json:
    """The model's and the engine's descriptions and the timing, each of which may be None."""
    model, engine = None, options.source
    flags, plugins = given(options, [*BUILD_FLAGS, "--input"]), given(options, ["--plugin"])
    if not is_engine(options.source):
        model = kiln_json("inspect", options.source, *given(options, IMPORT_FLAGS), *plugins)
        if model["problem"]:
            say("notice: the model cannot be built, so the page shows only its own graph, and why")
            return {"model": model, "engine": None, "timing": None}
        engine = str(scratch / "model.engine")
        kiln("build", options.source, "-o", engine, "-q", *given(options, BUILD_FLAGS), *plugins)
        flags = given(options, [*DEVICE_FLAGS, "--shape", "--input"])
    elif options.no_timing and flags:
        raise ArgumentError(f"{' '.join(flags)} has no effect on an engine with --no-timing")
    details = kiln_json("inspect", engine, *plugins)
    timing = None if options.no_timing else _time(engine, details, flags + plugins, options.sweep)
    return {"model": model, "engine": details, "timing": timing}


def _source_graph(model: Json) -> list[Json]:
    return [
        {
            "name": node["name"],
            "title": node["operator"],
            "from": [edge["node"] for edge in node["inputs"] if edge and "node" in edge],
            "facts": [
                *node["attributes"].items(),
                *(
                    (f"input {index}", f"{edge['value']}  {edge['constant']}")
                    for index, edge in enumerate(node["inputs"])
                    if edge and "constant" in edge
                ),
            ],
        }
        for node in model["source_nodes"]
    ]


def _engine_graph(engine: Json, timing: Json | None) -> list[Json]:
    """The inputs, the layers, then the outputs."""
    weights = {weight["id"]: weight for weight in engine["weights"]}
    timed = {layer["number"]: layer for layer in (timing["layers"] if timing else ())}

    def producers(origins: Iterable[Json | None]) -> list[int]:
        return [
            origin["input"] if "input" in origin else len(engine["inputs"]) + origin["node"]
            for origin in origins
            if origin and "weight" not in origin
        ]

    def port(title: str, entry: Json) -> Json:
        facts, origins = [("type", entry["type"])], [entry.get("from")]
        return {"name": entry["name"], "title": title, "from": producers(origins), "facts": facts}

    def layer(number: int, node: Json) -> Json:
        facts = [("layer", str(number)), ("device", node["device"])]
        facts += [("output", output["type"]) for output in node["outputs"]]
        read = (
            weights[origin["weight"]] for origin in node["inputs"] if "weight" in (origin or ())
        )
        facts += [("weight", f"{weight['type']}, {_size(weight['bytes'])}") for weight in read]
        ms = timed[number]["ms"] if number in timed else 0
        if number in timed:
            facts += [("time", f"{ms:.3f} ms"), ("kernel", timed[number]["kernel"])]
        results = [origin for region in node.get("region_results", ()) for origin in region]
        return {
            "name": node["name"],
            "title": node["title"],
            "from": producers(node["inputs"] + results),
            "facts": facts,
            "sources": node["sources"],
            "ms": ms,
        }

    return [
        *(port("Input", entry) for entry in engine["inputs"]),
        *(layer(number, node) for number, node in enumerate(engine["nodes"])),
        *(port("Output", entry) for entry in engine["outputs"]),
    ]


def _size(count: float) -> str:
    return jinja2.filters.do_filesizeformat(count, binary=True)


def _bars(amounts: Iterable[tuple[str, str, float]]) -> list[Json]:
    """Adds up (label, detail, amount), and gives the largest, then the rest as one."""
    totals: Counter[tuple[str, str]] = Counter()
    for label, detail, amount in amounts:
        totals[label, detail] += amount  # type: ignore[assignment]
    ranked = [item for item in totals.most_common() if item[1] > 0]
    whole = sum(totals.values())
    rows: list[Json] = [
        {"label": label, "detail": detail, "amount": amount, "length": amount / ranked[0][1]}
        for (label, detail), amount in ranked
    ]
    if len(rest := rows[LISTED_BARS:]) > 1:
        amount = sum(amount for _, amount in ranked[LISTED_BARS:])
        rows[LISTED_BARS:] = [
            {"label": f"{len(rest)} others", "detail": "", "amount": amount, "length": 0}
        ]
    return [row | {"share": row["amount"] / whole} for row in rows]


def _charts(engine: Json, timing: Json | None) -> Json:
    weights, layers = engine["weights"], timing["layers"] if timing else []
    rest = engine["file_bytes"] - engine["weight_bytes"] - engine["code_bytes"]
    parts = [(f"{weight['dtype']} weights", "", weight["bytes"]) for weight in weights]
    parts += [("GPU code and tactics", "", engine["code_bytes"]), ("graph and padding", "", rest)]
    return {
        "parts": _bars(parts),
        "weights": _bars((weight["node"], weight["type"], weight["bytes"]) for weight in weights),
        "operators": _bars((layer["title"].split(" + ")[0], "", layer["ms"]) for layer in layers),
        "layers": _bars(
            (next(iter(layer["sources"]), layer["title"]), layer["kernel"], layer["ms"])
            for layer in layers
        ),
    }


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    with tempfile.TemporaryDirectory(prefix="kiln-report-") as scratch:
        found = _gather(options, Path(scratch))
    model, engine, timing = found["model"], found["engine"], found["timing"]
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("page"))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["size"] = _size
    page = environment.get_template("report.html").render(
        found,
        title=Path(options.source).name,
        version=__version__,
        charts=engine and _charts(engine, timing),
        graphs={
            "before": model and _source_graph(model),
            "after": engine and _engine_graph(engine, timing),
        },
    )
    write_whole(options.page, page.encode("utf-8", "replace"))
    print(f"Wrote {options.page}")
    return 0
