"""Export benchmark models to ONNX."""

import argparse
from pathlib import Path

from . import NAMES, export


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument(
        "names",
        nargs="+",
        metavar="NAME",
        help=f"{', '.join(NAMES)}, or a torchvision classifier",
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for NAME.onnx")
    parser.add_argument(
        "--dynamo",
        action="store_true",
        help="use torch.export, and write NAME_dynamo.onnx",
    )
    options = parser.parse_args()
    for name in options.names:
        print(export(name, options.out, dynamo=options.dynamo), flush=True)


main()
