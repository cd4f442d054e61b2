"""Writes a frozen TensorFlow graph as UFF. `kiln build` takes the graph itself, with no config.

Example:
  kiln convert-to-uff frozen_inference_graph.pb -O NMS -p config.py
"""

from __future__ import annotations

from pathlib import Path

from .._errors import ArgumentError
from ._command import Parser


def main(arguments: list[str]) -> int:
    parser = Parser("convert-to-uff", __doc__)
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE.pb")
    add("--input-file", metavar="FILE.pb", help="the same, as TensorRT 4's tool took it")
    add("-o", "--output", metavar="FILE.uff", help="default: beside the graph")
    add("-O", "--output-node", metavar="NAME", action="append", default=[], help="may repeat")
    add("-I", "--input-node", metavar="NAME,NEW_NAME,DTYPE,SIZE,...", action="append", default=[])
    add("-p", "--preprocessor", metavar="CONFIG.py", help="its preprocess(graph) edits the graph")
    add("-t", "--text", action="store_true", help="also write a .pbtxt, without the weights")
    add("-l", "--list-nodes", action="store_true", help="only print the preprocessed graph's nodes")
    add("--write_preprocessed", action="store_true", help="also write the preprocessed graph")
    add("-q", "--quiet", action="store_true")
    add("-d", "--debug", action="store_true", help="has no effect")
    options = parser.parse(arguments)
    source = options.input_file or options.file
    if not source:
        raise ArgumentError("name the frozen graph: kiln convert-to-uff FILE.pb")

    from ..compat import uff

    uff.from_tensorflow_frozen_model(
        source,
        options.output_node,
        options.preprocessor,
        output_filename=Path(options.output or source).with_suffix(".uff"),
        input_node=options.input_node,
        text=options.text,
        list_nodes=options.list_nodes,
        write_preprocessed=options.write_preprocessed,
        quiet=options.quiet,
        debug_mode=options.debug,
    )
    return 0
