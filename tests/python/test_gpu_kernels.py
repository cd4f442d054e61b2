"""The tuned GPU kernels: tactics against the generic kernels, and engines against ONNX Runtime.

docs/gpu-kernels.md says what each kind of run proves.
"""

import os
import subprocess

import numpy as np
import onnx
import pytest

from random_layers import KINDS, Layers, random_layers
from support import BUILD, EMULATE, KILN, compare, make_graph, make_model, node, run_program

FAMILIES = [("wgmma", "fp16"), ("mma", "fp16"), ("simt", "fp16"), ("simt", "fp32")]
NOTHING_TO_RUN_ON = 77


def examine(folder, mode, layers, family, precision, effort, batch=1, architecture=90):
    """Returns the names of the kernels that passed."""
    path = folder / "layers.onnx"
    onnx.save(layers.model(), path)
    shapes = [
        f"{name}={'x'.join(map(str, [batch, *shape[1:]]))}" for name, shape in layers.inputs.items()
    ]
    done = subprocess.run(
        [KILN.with_name("cuda_tactics"), mode, path, precision, family, str(effort), *shapes],
        env={**os.environ, "STAND_IN_ARCHITECTURE": str(architecture)},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == NOTHING_TO_RUN_ON:
        pytest.skip(done.stderr)
    lines = done.stdout.splitlines()
    assert not done.returncode, (done.stderr, [line for line in lines if not line.endswith(" ok")])
    return {line.split()[3] for line in lines if line.endswith(" ok")}


@pytest.mark.parametrize(
    ("architecture", "family", "kinds", "kernels"),
    [
        (90, "wgmma", ["residual", "stem", "gate"], {"hopper_product", "stem", "gate_means"}),
        (80, "mma", ["attention", "bottleneck"], {"attention", "bottleneck", "tiled_product"}),
        (75, "mma", ["convolution", "norm", "gate"], {"tiled_product", "row_norm", "gate_means"}),
        (90, "wgmma", ["quantised"], {"hopper_product"}),
        (75, "mma", ["quantised"], {"tiled_product"}),
        (
            61,
            "simt",
            ["pool", "formula_in_runs", "formula_of_rows"],
            {"tiled_pool", "formula", "tiled_product"},
        ),
    ],
)
def test_first_choices_on_the_stand_in(tmp_path, architecture, family, kinds, kernels):
    layers = random_layers(kinds, 1)
    assert kernels <= examine(tmp_path, "emulated", layers, family, "fp16", 0, 1, architecture)


def test_blocks_take_several_tiles(tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_MULTIPROCESSORS", "2")
    layers = random_layers(["pooled_stem", "transposed"], 1, seed=2)
    layers.attend(tokens=70, heads=2, depth=32, width=72)
    kernels = examine(tmp_path, "emulated", layers, "wgmma", "fp16", 0, batch=3)
    assert {"stem_lines", "projected_attention"} <= kernels


def test_first_choices_compile_without_spills(tmp_path):
    layers = random_layers(["residual", "stem", "attention"], 1)
    assert "hopper_product" in examine(tmp_path, "compiled", layers, "wgmma", "fp16", 0)


@pytest.mark.parametrize("architecture", [53, 61])
def test_kernels_compile_for_old_cards(tmp_path, architecture):
    layers = random_layers(["convolution", "pool", "norm", "formula_in_runs", "gate"], 1)
    assert "tiled_product" in examine(
        tmp_path, "compiled", layers, "simt", "fp16", 0, 1, architecture
    )


def test_tuning_keeps_weights_apart_from_what_kernels_write(tmp_path):
    layers = Layers(0)
    layers.outputs.append(layers.linear(layers.input(256), 256, 256))
    onnx.save(layers.model(), tmp_path / "layer.onnx")
    build = ["build", tmp_path / "layer.onnx", "-o", tmp_path / "engine", "--device=cuda"]
    run_program(EMULATE, KILN, *build, "--effort=1", BUILD=BUILD)


def test_tuning_passes_a_loop_that_zeroes_would_never_end(tmp_path):
    steps = [node("Add", "value value", "twice"), node("Less", "twice limit", "again")]
    arguments = {"i": np.int64(0), "go": np.bool_(True), "value": np.float32(0)}
    body = make_graph(steps, arguments, "again twice", {"limit": np.float32(100)})
    loop = node("Loop", ["", "yes", "x"], "y", body=body)
    model = make_model([loop], {"x": np.float32(0)}, "y", {"yes": np.bool_(True)})
    onnx.save(model, tmp_path / "loop.onnx")
    np.save(tmp_path / "x.npy", np.float32(3))
    run = ["run", tmp_path / "loop.onnx", "--input", tmp_path / "x.npy", "--save", tmp_path]
    assert "untuned" not in run_program(EMULATE, KILN, *run, "--device=cuda", BUILD=BUILD).stderr
    assert np.load(tmp_path / "y.npy") == 192


def skip_unless_card_has(family):
    capability = float(
        subprocess.check_output(
            ["nvidia-smi", "--id=0", "--query-gpu=compute_cap", "--format=csv,noheader"]
        )
    )
    if not {"wgmma": capability == 9.0, "mma": capability >= 7.5, "simt": True}[family]:
        pytest.skip(f"this card has no {family}")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("batch", [1, 24])
@pytest.mark.parametrize(("family", "precision"), FAMILIES)
def test_every_tactic(tmp_path, family, precision, batch):
    skip_unless_card_has(family)
    assert examine(
        tmp_path, "gpu", random_layers([*KINDS, "quantised"], 3, batch), family, precision, 3, batch
    )


@pytest.mark.parametrize(("family", "precision"), FAMILIES)
def test_tuned_engine_at_other_batches(gpu, family, precision):
    skip_unless_card_has(family)
    layers = random_layers(KINDS, 1, seed=2)
    feeds = [layers.feed(batch) for batch in (1, 5, 33)]
    compare(layers.model(), *feeds, device=gpu, precision=precision, kernels=family)
