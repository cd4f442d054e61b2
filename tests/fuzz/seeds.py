"""Makes each fuzz target's seeds, from the models that the tests built and ONNX's operator tests.

python -m tests.fuzz.seeds BUILD [MOST]
"""

import io
import os
import random
import struct
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from bench import onnx_operators
from onnx import helper, numpy_helper

import tensorkiln

from . import cases
from .cases import Model

SECTIONS, TABLE, CACHE, RECIPE = 6, 2, 4, 5
ON_GPU, REFITS = 16, 8
OTHER_MODES = (cases.DESCRIBES, cases.THROUGH_NETWORK, cases.UNOPTIMIZED, cases.REFITS, 1, 2, 3)
RANGES = "TRT-8601-EntropyCalibration2\nx: 3c010a14\ny: 3d8f2b11\n"


def operator_model(case):
    """With the inputs that steer it, such as shapes and axes, as constants."""
    model = onnx.load_from_string(case.model)
    for info in list(model.graph.input)[1:]:
        array = case.inputs[info.name]
        if array.dtype.kind != "f" or array.size <= 4:
            model.graph.input.remove(info)
            model.graph.initializer.append(numpy_helper.from_array(array, info.name))
    return {Model.MODEL: model.SerializeToString(), Model.SEED: 0, Model.MODE: 0}


def model_of(nodes, input_shapes, weights):
    inputs = [helper.make_tensor_value_info(name, 1, s) for name, s in input_shapes.items()]
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "seed", inputs, [output], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def picture_model():
    weights = np.linspace(-1, 1, 48, dtype=np.float32).reshape(4, 3, 2, 2)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("Mul", ["c", "k"], ["y"]),
    ]
    return model_of(nodes, {"x": [1, 3, 6, 6], "k": [1]}, [numpy_helper.from_array(weights, "w")])


def lending_model(precision):
    """Its weights are large enough for a recipe to borrow them from the engine."""
    shapes = {"w": (8, 4, 3, 3), "m": (8, 40), "g": (8, 40), "k": (8, 1, 1)}
    rng = np.random.default_rng(0)
    weights = [numpy_helper.from_array(rng.random(s, "f"), name) for name, s in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("Mul", ["c", "k"], ["scaled"]),
        helper.make_node("Flatten", ["scaled"], ["flat"]),
        helper.make_node("MatMul", ["flat", "m"], ["h"]),
        helper.make_node("Gemm", ["h", "g"], ["y"], transB=1),
    ]
    model = model_of(nodes, {"x": ["n", 4, 3, 3]}, weights)
    return {Model.MODEL: model.SerializeToString(), Model.MODE: precision | cases.REFITS}


def external_model():
    model = picture_model()
    (tensor,) = model.graph.initializer
    data = tensor.raw_data
    onnx.external_data_helper.set_external_data(tensor, "model.data-00000-of-00001", 0, len(data))
    tensor.ClearField("raw_data")
    return {Model.MODEL: model.SerializeToString(), Model.DATA: data, Model.MODE: 0}


def recorded_model(path):
    case, fields = path.read_bytes(), {}
    for number, start, end in cases.spans(case):
        is_number = number in (Model.SEED, Model.MODE)
        value = cases.read_varint(case, start)[0] if is_number else case[start:end]
        fields[number] = value if number <= Model.MODE else [*fields.get(number, []), value]
    return fields


def without_code(cache):
    """A GPU engine's cache with each kernel's code cut to its first bytes."""

    def skip(at, count=1):
        return skip(cases.read_varint(cache, at)[1], count - 1) if count else at

    at = 0
    for _ in range(2):
        at = sum(cases.read_varint(cache, at))
    count, at = cases.read_varint(cache, skip(at, 3))
    short = cache[:at]
    for _ in range(count):
        short += cache[at : (at := skip(at))]
        for _ in range(2):
            size, at = cases.read_varint(cache, at)
            short += cases.varint(min(size, 8)) + cache[at : (at := at + size)][:8]
    return short + cache[at:]


def engine_case(model, mode, folder):
    def texts(number):
        return [text.decode() for text in model.get(number, [])]

    tensorkiln.build(
        model[Model.MODEL],
        ("fp32", "fp16", "bf16", "fp32")[model[Model.MODE] & 3],
        "cuda:sm_90" if mode & ON_GPU else "cpu",
        texts(Model.OUTPUT),
        dict(shape.rsplit("=", 1) for shape in texts(Model.SHAPE)),
        preprocess=texts(Model.PREPROCESS),
        refittable=bool(mode & REFITS),
        max_folded=1 << 20,
        max_nodes=5000,
    ).save(folder / "engine")
    file, fields = (folder / "engine").read_bytes(), {}
    for section in range(1, SECTIONS + 1):
        offset, size = struct.unpack_from("<QQ", file, 32 * section + 16)
        fields[section] = file[offset : offset + size] or None
    fields[TABLE] = bytes(1) + fields[TABLE][cases.read_varint(fields[TABLE], 0)[1] :]
    if fields[CACHE]:
        fields[CACHE] = without_code(fields[CACHE])
    if fields[RECIPE]:
        fields[RECIPE] = fields[RECIPE][:-4] + bytes(4)
    head_change = bytes(32 * (SECTIONS + 1)) if random.random() < 0.05 else None
    return fields | {SECTIONS + 1: 0, SECTIONS + 2: mode, SECTIONS + 3: head_change}


def argument_cases():
    model = picture_model().SerializeToString()
    for line in (
        "--shape x=1..2..4x3x6x6 --shape k=1..4 --output y --workspace 1.5MiB",
        "--const k=[0.5] --precision fp16 --layer-precision *=fp32 --time-limit 1",
        "--cut c --shape c=?x4x5x5 --sweep x=1..8 --latency-budget 2 --threads 1",
        "--const k=2 --precision int8 --percentile 99.9 --calibration-method entropy",
        "--preprocess imagenet,frame=16x9 --max-memory 1M -- file",
        "--preprocess fit=letterbox,fill=9,input=x,mean=1:2:3,std=4,model_order=bgr,size=6x6",
        "--preprocess caffe,crop=0.5,antialias=false,range=1 --unoptimized --effort 1",
    ):
        yield {1: model, 2: line.split(), 5: RANGES}
    for line in (
        "--onnx=m --minShapes=x:1x3x6x6,'k':1 --optShapes=x:1x3x6x6,k:1 --maxShapes=*:1",
        "--shapes=x:1x3x6x6 --profile=1 --useProfile=0 --percentile=50,99.5 --workspace=1G",
        "--maxBatch=4 --batch=2 --fp16 --noTF32 --duration=1 --memPoolSize=workspace:1M",
    ):
        yield {1: model, 3: line.split()}
    pixels = np.arange(108).reshape(1, 3, 6, 6)
    for array in (pixels.astype(">f4"), np.asfortranarray(pixels / 2), pixels > 1, pixels):
        for version in ((1, 0), (2, 0)):
            np.lib.format.write_array(file := io.BytesIO(), array, version)
            yield {1: model, 2: ["--const", "k=1"], 4: file.getvalue()}
    yield {6: bytes(4) + b"a kernel"}


def main(build, most=None):
    """With `most`, only about that many models."""
    build = Path(build).resolve()
    out = build / "fuzz-seeds"
    os.environ.update(KILN_NVRTC=str(build / "stand_in/nvrtc/libnvrtc.so.13"), KILN_CACHE_DIR="")
    warnings.simplefilter("ignore")
    random.seed(0)
    operators = onnx_operators.load(build / "onnx-operator-tests.pickle")
    models = [recorded_model(path) for path in sorted(build.glob("tested-models/*"))]
    models += [operator_model(case) for case in operators if "expanded" not in case.name]
    models = random.sample(models, min(len(models), int(most or len(models))))
    with tempfile.TemporaryDirectory() as folder:
        for number, model in enumerate([external_model(), *map(lending_model, range(3)), *models]):
            cases.save(out / "model", model)
            if number % 5 == 0:
                mode = random.choice(OTHER_MODES)
                cases.save(out / "model", model | {Model.MODE: mode})
            mode = {4: ON_GPU, 5: REFITS, 6: 4, 7: 6, 8: 7}.get(number % 40, 0)
            mode |= REFITS if model[Model.MODE] & cases.REFITS else 0
            try:
                cases.save(out / "engine", engine_case(model, mode, Path(folder)))
            except tensorkiln.KilnError:
                continue  # It needs other files or options, or is one that Kiln refuses.
    for case in argument_cases():
        cases.save(out / "arguments", case)


if __name__ == "__main__":
    main(*sys.argv[1:])
