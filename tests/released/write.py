"""Writes what this release leaves for later ones to be tested against: tests/released/VERSION.

`make release-files` runs it. It needs NVRTC and TensorFlow, but no GPU.
A folder is never written again after its release.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import release_models as models
import tensorkiln
from support import ROOT, compile_example_plugin, random
from surface import surface

H100, ORIN = "cuda:sm_90", "cuda:sm_87"
ENGINES = {
    models.residual: {"fp32": ["cpu"], "fp16": ["cpu", H100], "int8": ["cpu", H100]},
    models.mobile: {"fp16": ["cpu"], "int8": ["cpu"]},
    models.encoder: {"bf16": ["cpu"], "int8": ["cpu"], "fp16": [ORIN]},
    models.winograd: {"fp32": ["cpu"]},
    models.control_flow: {"fp32": ["cpu", H100]},
    models.functions: {"fp32": ["cpu"]},
    models.operators: {"fp32": ["cpu"]},
    models.detector: {"fp32": ["cpu"]},
    models.tensor_arrays: {"fp32": ["cpu"]},
    models.unoptimized: {"fp32": ["cpu"]},
    models.plugin: {"fp32": ["cpu"]},
}


def build(model: object, case: dict, name: str, precision: str, device: str) -> tensorkiln.Engine:
    options = {"outputs": list(case["outputs"]), "effort": None if device == "cpu" else 0}
    options["refittable"] = (name, precision) == ("residual", "fp32")
    options["unoptimized"] = name == "unoptimized"
    if precision == "int8":
        options["calibration"] = {"x": random(32, *case["inputs"]["x"].shape[1:], seed=50)}
    return tensorkiln.build(model, precision, device, **options)


def write_engines(folder: Path) -> None:
    for make, targets in ENGINES.items():
        name, (model, inputs, outputs) = make.__name__, make()
        case = {"inputs": inputs, "outputs": outputs}
        arrays = {f"{side}/{key}": case[side][key] for side in case for key in case[side]}
        np.savez_compressed(folder / f"{name}.npz", **arrays)
        for precision, devices in targets.items():
            for device in devices:
                engine = build(model, case, name, precision, device)
                engine.save(folder / f"{name}-{precision}-{device.removeprefix('cuda:')}.engine")
                if (name, precision, device) == ("residual", "int8", "cpu"):
                    (folder / "residual.calibration").write_bytes(engine.calibration_cache)


def check_operators(folder: Path) -> None:
    header = (ROOT / "src" / "ops" / "ops.h").read_text()
    missing = {name.replace("_", "").lower() for name in re.findall(r"KILN_OP_(\w+) =", header)}
    for path in folder.glob("*.engine"):
        missing -= {node["operator"].lower() for node in tensorkiln.inspect(path)["nodes"]}
    if missing:
        sys.exit(f"no engine has {', '.join(sorted(missing))}: add to release_models.py")


def write_kernel_cache(folder: Path) -> None:
    os.environ["KILN_CACHE_DIR"] = str(folder)
    tensorkiln.build(models.one_kernel()[0], device=H100, effort=0)
    next(folder.glob("*.lock")).unlink()


def main() -> None:
    folder = Path(__file__).parent / tensorkiln.__version__
    if folder.exists():
        sys.exit(f"{folder} exists, and must stay as it was released")
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        tensorkiln.load_plugin(compile_example_plugin(Path(scratch)))
    write_engines(folder)
    check_operators(folder)
    write_kernel_cache(folder / "cache")
    (folder / "surface.txt").write_text("".join(f"{line}\n" for line in surface()))


if __name__ == "__main__":
    main()
