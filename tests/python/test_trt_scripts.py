"""Scripts as people wrote them for TensorRT 7, 8 and 10."""

import ctypes
import json

import numpy as np
import pytest

import tensorkiln.compat.tensorrt as trt
from support import assert_close, make_model, node, reference
from trt_support import Log, Memory, Trial, conv, cuda, infer, random, softmax

pytestmark = pytest.mark.usefixtures("device")

WEIGHTS = {"conv": random(8, 3, 3, 3), "shift": random(8), "dense": random(5, 288) / 40}


def add_classifier(network, picture, weights=WEIGHTS):
    layer = network.add_convolution(picture, 8, (3, 3), weights["conv"], weights["shift"])
    layer.name = "conv"
    layer = network.add_activation(layer.get_output(0), trt.ActivationType.RELU)
    layer.get_output(0).name = "features"
    layer = network.add_fully_connected(layer.get_output(0), 5, kernel=weights["dense"])
    layer = network.add_softmax(layer.get_output(0))
    layer.get_output(0).name = "prob"
    network.mark_output(tensor=layer.get_output(0))


def classify(x, weights=WEIGHTS):
    features = (conv(x, weights["conv"]) + weights["shift"][:, None, None]).clip(0)
    return softmax(features.reshape(len(x), -1) @ weights["dense"].T, 1)[:, :, None, None]


def onnx_model(seed=0):
    nodes = [
        node("Transpose", "input_1:0", "planes", perm=[0, 3, 1, 2]),
        node("Conv", "planes w b", "maps", name="conv"),
        node("Relu", "maps", "features"),
        node("ReduceMean", "features axes", "scores", keepdims=0),
    ]
    weights = {"w": random(4, 3, 3, 3, seed=seed), "b": random(4, seed=seed), "axes": [2, 3]}
    return make_model(nodes, {"input_1:0": ["n", 8, 8, 3]}, "scores", weights)


def parsed(model):
    t = Trial()
    assert trt.OnnxParser(t.network, t.log).parse(model.SerializeToString()), t.log.errors
    return t


def scores(x, model=None):
    return reference(model or onnx_model(), {"input_1:0": x})["scores"]


def test_version_7_with_an_implicit_batch():
    log = Log()
    with trt.Builder(log) as builder, builder.create_network() as network:
        add_classifier(network, network.add_input("data", trt.float32, (3, 8, 8)))
        builder.max_batch_size, builder.max_workspace_size = 4, 1 << 20
        assert network.get_output(0).shape == (5, 1, 1)
        plan = builder.build_cuda_engine(network).serialize()
    with trt.Runtime(log) as runtime, runtime.deserialize_cuda_engine(plan) as engine:
        assert (engine.max_batch_size, engine.has_implicit_batch_dimension) == (4, True)
        assert [(x, engine.binding_is_input(x)) for x in engine] == [
            ("data", True),
            ("prob", False),
        ]
        assert engine.get_binding_shape("data") == (3, 8, 8)
        size = trt.volume(engine.get_binding_shape(1)) * engine.max_batch_size
        x, y = random(4, 3, 8, 8), Memory(np.zeros(size, trt.nptype(engine.get_binding_dtype(1))))
        bindings = [Memory(x), y]
        with engine.create_execution_context() as context:
            assert context.execute(batch_size=3, bindings=list(map(int, bindings)))
            assert_close(y.get()[:15], classify(x[:3]).ravel())
            assert not y.get()[15:].any()
            assert context.execute_async(4, list(map(int, bindings)), stream_handle=0)
            assert_close(y.get(), classify(x).ravel())
    assert not log.errors


def resizing_script(shape):
    t = parsed(onnx_model())
    picture = t.add_input("picture", trt.float32, shape)
    layer = t.add_resize(picture)
    layer.name, layer.shape = "fit", t.get_input(0).shape
    t.mark_output(layer.get_output(0))
    return t, layer


def test_resizing_to_another_rank_names_the_layer_and_both_shapes():
    t, _ = resizing_script((-1, -1, 3))
    assert t.builder.build_engine(t.network, t.config) is None
    assert "layer 'fit'" in t.log.errors[0]
    assert "(-1, -1, 3) to (-1, 8, 8, 3)" in t.log.errors[0]


def test_version_8_edits_a_parsed_model():
    t, layer = resizing_script((-1, -1, -1, 3))
    old = t.get_input(0)
    t.unmark_output(layer.get_output(0))
    t.network[0].set_input(0, layer.get_output(0))
    t.remove_tensor(old)
    last = t.get_output(0)
    t.unmark_output(last)
    t.mark_output(t.add_softmax(last).get_output(0))
    t.network[-1].axes, t.get_output(0).name = 2, "scores"
    for most in (50, 2):
        profile = t.builder.create_optimization_profile()
        profile.set_shape("picture", (1, 2, 2, 3), (2, 4, 4, 3), (most, 16, 16, 3))
        t.config.add_optimization_profile(profile)
    with t.builder.build_engine(t.network, t.config) as engine:
        assert list(engine) == ["picture", "scores", "picture [profile 1]", "scores [profile 1]"]
        assert engine.get_profile_shape(1, 2) == [(1, 2, 2, 3), (2, 4, 4, 3), (2, 16, 16, 3)]
        assert engine.get_binding_shape(0) == (-1, -1, -1, 3)
        context = engine.create_execution_context()
        context.active_optimization_profile = 1
        assert not context.all_binding_shapes_specified
        assert not context.set_binding_shape(2, (5, 3, 4, 4))
        for batch in (5, 60):
            x, y = random(batch, 4, 4, 3), Memory(np.zeros((batch, 4), np.float32))
            assert context.set_binding_shape(2, x.shape)
            assert context.get_binding_shape(3) == (batch, 4)
            given = Memory(x)
            assert context.execute_async_v2([0, 0, int(given), int(y)], 0)
            assert_close(y.get(), softmax(scores(x.repeat(2, 1).repeat(2, 2)), 1))


def test_version_10_with_other_port_types_and_reports(tmp_path):
    t, path = Trial(), tmp_path / "model.onnx"
    path.write_bytes(onnx_model().SerializeToString())
    assert trt.OnnxParser(t.network, t.log).parse_from_file(str(path))
    path.unlink()
    assert [layer.type.name for layer in t.network][1:3] == ["CONVOLUTION", "ACTIVATION"]
    t.get_input(0).name, t.get_input(0).dtype, t.get_output(0).dtype = "x", trt.uint8, trt.float16
    t.get_input(0).shape = (2, 8, 8, 3)
    t.config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 28)
    t.config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
    t.config.set_timing_cache(t.config.create_timing_cache(b""), ignore_mismatch=False)
    engine = t.build()
    assert bytes(t.config.get_timing_cache().serialize())
    assert sum("no effect" in line for line in t.log.warnings) == 2
    times = {}

    class Profiler(trt.IProfiler):
        def report_layer_time(self, layer_name, ms):
            times[layer_name] = ms

    context = engine.create_execution_context()
    context.profiler, x = Profiler(), (abs(random(2, 8, 8, 3)) * 50).astype(np.uint8)
    want = scores(x.astype(np.float32)).astype(np.float16)
    assert_close(infer(context, x=x)["scores"], want, 1e-3)
    assert any("conv" in name and ms > 0 for name, ms in times.items())
    report = engine.create_engine_inspector().get_engine_information(
        trt.LayerInformationFormat.JSON
    )
    assert any("conv" in layer["Name"] for layer in json.loads(report)["Layers"])


def test_a_size_that_the_profile_fixes_need_not_be_set():
    t, x = parsed(onnx_model()), random(3, 8, 8, 3)
    profile = t.builder.create_optimization_profile()
    profile.set_shape("input_1:0", x.shape, x.shape, x.shape)
    t.config.add_optimization_profile(profile)
    engine = t.build()
    assert engine.get_tensor_shape("scores") == (3, 4)
    context, memory = engine.create_execution_context(), [Memory(x), Memory(random(3, 4))]
    assert context.execute_v2(memory)
    assert_close(memory[1].get(), scores(x))
    assert_close(infer(context, **{"input_1:0": x[:1]})["scores"], scores(x[:1]))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_int64_is_bound_as_each_version_expects(dtype):
    t = parsed(make_model([node("Mul", "x x", "y")], {"x": (np.int64, [5])}, "y"))
    context, x = t.build().create_execution_context(), np.arange(-2, 3, dtype=dtype)
    if dtype == np.int64:
        assert context.engine.get_tensor_dtype("x") == context.engine.get_tensor_dtype("y")
    memory = [Memory(x), Memory(0 * x)]
    assert context.execute_async_v2(memory, 0)
    assert_close(memory[1].get(), x * x)
    assert trt.nptype(context.engine.get_binding_dtype(0)) == dtype


def test_shape_tensors():
    t, x = Trial(), random(4, 6)
    layer, sizes = t.add_shuffle(t.input(x)), t.input(np.int32([3, 8]))
    layer.set_input(1, sizes)
    t.expect(layer, x.reshape(3, 8))
    assert sizes.is_shape_tensor and not t.get_input(0).is_shape_tensor
    profile = t.builder.create_optimization_profile()
    profile.set_shape_input(sizes.name, (1, 1), (3, 8), (24, 24))
    t.config.add_optimization_profile(profile)
    t.check()
    context = t.build().create_execution_context()
    assert context.infer_shapes() == [sizes.name]
    assert context.set_shape_input(1, (12, 2)) and context.get_binding_shape(2) == (12, 2)


def test_an_allocator_gets_data_dependent_outputs():
    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name, memory, size, alignment):
            self.memory = Memory(np.zeros(size, np.uint8))
            return int(self.memory)

        def notify_shape(self, tensor_name, shape):
            self.shape = shape

    t, allocator = Trial(), Allocator()
    t.expect(t.add_non_zero(t.add_input("x", trt.bool, (-1, 5))), None)
    context, [name] = t.build().create_execution_context(), t.expected
    context.set_output_allocator(name, allocator)
    for x in (random(4, 5) > 0, random(9, 5) > 1, random(2, 5) > 9):
        given = Memory(x)
        context.set_input_shape("x", x.shape)
        context.set_tensor_address("x", int(given))
        assert context.get_tensor_shape(name) == (2, -1)
        assert context.get_max_output_size(name) == 2 * x.size * 4
        assert context.execute_async_v3(0)
        assert allocator.shape == context.get_tensor_shape(name) == (2, x.sum())
        found = allocator.memory.get()[: 8 * x.sum()].view(np.int32).reshape(allocator.shape)
        np.testing.assert_array_equal(found, np.nonzero(x))


def calibrator_of(kind, batches, cache=None):
    class Calibrator(kind):
        def __init__(self):
            kind.__init__(self)
            self.batches, self.cache = iter(batches), cache

        def get_batch_size(self):
            return 16

        def get_batch(self, names):
            assert names == ["data"]
            for batch in self.batches:
                self.memory = Memory(batch)
                return [int(self.memory)]
            return None

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = bytes(cache)

    return Calibrator()


def int8_results(calibrator, x, ranges=None):
    t = Trial()
    add_classifier(t.network, t.add_input("data", trt.float32, x.shape))
    t.config.set_flag(trt.BuilderFlag.INT8)
    t.config.int8_calibrator = calibrator
    for tensor in (t.get_input(0), t.network[1].get_output(0)):
        if limit := (ranges or {}).get(tensor.name):
            tensor.set_dynamic_range(-limit, limit)
    return infer(t.build().create_execution_context(), data=x)["prob"]


@pytest.mark.parametrize("kind", [trt.IInt8MinMaxCalibrator, trt.IInt8EntropyCalibrator2])
def test_int8_calibrator(kind):
    batches = [random(16, 3, 8, 8, seed=seed) for seed in range(8)]
    calibrator, x = calibrator_of(kind, batches), batches[0]
    got = int8_results(calibrator, x)
    assert_close(got, classify(x), 0.1)
    assert abs(got - classify(x)).max() > 1e-4
    title, *lines = calibrator.cache.decode().splitlines()
    scales = dict(line.rsplit(": ", 1) for line in lines)
    assert title.startswith("TRT-") and {"data", "features"} <= set(scales)
    assert {line.partition("#")[0] for line in scales} <= {x for x in scales if "#" not in x}
    if kind is trt.IInt8MinMaxCalibrator:
        scale = np.uint32(int(scales["data"], 16)).view(np.float32)
        assert 127 * scale == pytest.approx(abs(np.array(batches)).max(), 1e-3)
    assert_close(int8_results(calibrator_of(kind, [], calibrator.cache), x), got, 1e-6)


def test_dynamic_ranges_win_over_calibration(device):
    x = random(16, 3, 8, 8)
    assert_close(int8_results(None, x, {"data": 4, "features": 24}), classify(x), 0.1)
    calibrator = calibrator_of(trt.IInt8MinMaxCalibrator, [x])
    # On a GPU a layer with three input channels stays in floats.
    seen = x.clip(-0.5, 0.5) if device == "cpu" else x
    assert_close(int8_results(calibrator, x, {"data": 0.5}), classify(seen), 0.1)


def test_a_calibrator_s_exception_reaches_the_script():
    with pytest.raises(ZeroDivisionError):
        int8_results(calibrator_of(trt.IInt8Calibrator, (1 / n for n in [0])), random(1, 3, 8, 8))


def test_layers_keep_their_precision_in_fp16():
    t, x = Trial(), random(2, 3, 8, 8)
    add_classifier(t.network, t.add_identity(t.input(x)).get_output(0))
    t.config.set_flag(trt.BuilderFlag.FP16)
    half = infer(t.build().create_execution_context(), x0=x)["prob"]
    for layer in t.network:
        layer.precision = trt.float32
    assert_close(infer(t.build().create_execution_context(), x0=x)["prob"], classify(x), 1e-5)
    assert 1e-6 < abs(half - classify(x)).max() < 1e-2


def test_refit_by_layer_and_by_name():
    t, x = Trial(), random(2, 3, 8, 8)
    add_classifier(t.network, t.input(x))
    t.set_weights_name(WEIGHTS["dense"], "dense")
    t.config.set_flag(trt.BuilderFlag.REFIT)
    engine = t.build()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, t.log)
    assert_close(infer(context, x0=x)["prob"], classify(x))
    assert ("conv", trt.WeightsRole.BIAS) in zip(*refitter.get_all())
    assert refitter.get_all_weights() == ["conv KERNEL", "conv BIAS", "dense"]
    new = {**WEIGHTS, "conv": random(8, 3, 3, 3, seed=1), "dense": -WEIGHTS["dense"]}
    assert not refitter.set_named_weights("dense", random(3))
    assert refitter.set_weights("conv", trt.WeightsRole.KERNEL, new["conv"])
    assert refitter.set_named_weights("dense", trt.Weights(new["dense"]))
    assert not refitter.get_missing_weights() and refitter.refit_cuda_engine()
    assert_close(infer(context, x0=x)["prob"], classify(x, new))
    reopened = trt.Runtime(t.log).deserialize_cuda_engine(engine.serialize())
    assert_close(infer(reopened.create_execution_context(), x0=x)["prob"], classify(x, new))


def test_refit_from_a_retrained_model():
    t, x = parsed(onnx_model()), random(2, 8, 8, 3)
    t.config.set_flag(trt.BuilderFlag.REFIT)
    engine = t.build()
    refitter = trt.Refitter(engine, t.log)
    assert trt.OnnxParserRefitter(refitter, t.log).refit_from_bytes(
        onnx_model(1).SerializeToString()
    )
    assert refitter.refit_cuda_engine_async(0)
    got = infer(engine.create_execution_context(), **{"input_1:0": x})["scores"]
    assert_close(got, scores(x, onnx_model(1)))


def test_pytorch_tensors_and_streams(device):
    torch = pytest.importorskip("torch")
    context = parsed(onnx_model()).build().create_execution_context()
    stream = torch.cuda.Stream() if device != "cpu" else None
    for batch in (1, 7, 7):
        with torch.cuda.stream(stream):
            x = torch.randn(batch, 8, 8, 3, device=device).square()
            context.set_input_shape("input_1:0", tuple(x.shape))
            y = torch.empty(tuple(context.get_tensor_shape("scores")), device=device)
            context.set_tensor_address("input_1:0", x.data_ptr())
            context.set_tensor_address("scores", y.data_ptr())
            assert context.execute_async_v3(stream.cuda_stream if stream else 0)
            assert_close((2 * y).cpu().numpy(), 2 * scores(x.cpu().numpy()))


def test_a_cuda_context_of_the_script_s_own(gpu):
    own, stream, current = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    cuda("cuInit", 0)
    cuda("cuCtxCreate_v2", ctypes.byref(own), 0, 0)
    try:
        cuda("cuStreamCreate", ctypes.byref(stream), 1)
        context = parsed(onnx_model()).build().create_execution_context()
        x = random(3, 8, 8, 3)
        memory = [Memory(x), Memory(random(3, 4))]
        assert context.set_binding_shape(0, x.shape)
        assert context.execute_async_v2(memory, stream.value)
        cuda("cuStreamSynchronize", stream)
        assert_close(memory[1].get(), scores(x))
        cuda("cuCtxGetCurrent", ctypes.byref(current))
        assert current.value == own.value
    finally:
        cuda("cuCtxPopCurrent_v2", ctypes.byref(current))


def test_hooks_have_no_effect_and_bindings_describe_their_format():
    class Monitor(trt.IProgressMonitor):
        def __init__(self):
            trt.IProgressMonitor.__init__(self)

    t = Trial()
    assert not t.builder.is_network_supported(t.network, t.config)
    assert trt.OnnxParser(t.network, t.log).parse(onnx_model().SerializeToString())
    t.config.progress_monitor, t.config.engine_capability = Monitor(), trt.EngineCapability.DEFAULT
    assert t.log.warnings == ["progress_monitor has no effect in Kiln"]
    assert t.builder.is_network_supported(t.network, t.config)
    engine = t.build()
    assert isinstance(engine, trt.tensorrt.ICudaEngine)
    assert engine.get_tensor_bytes_per_component("input_1:0") == 4
    assert engine.get_binding_components_per_element(0) == 1
    assert engine.get_binding_vectorized_dim(0) == -1


def test_the_parser_refuses_an_input_of_too_many_axes():
    t = Trial()
    parser = trt.OnnxParser(t.network, t.log)
    model = make_model([node("Neg", "x", "y")], {"x": [1] * 13}, "y")
    assert not parser.parse(model.SerializeToString())
    assert "more than 12 axes" in str(parser.get_error(0))


def test_mistakes_are_logged_with_the_way_out():
    t = Trial()
    parser = trt.OnnxParser(t.network, t.log)
    strange = make_model([node("Relu", "x", "a"), node("Odd", "a", "y")], {"x": [2]}, "y")
    assert not parser.parse(strange.SerializeToString())
    error = parser.get_error(parser.num_errors - 1)
    assert (error.code(), error.node()) == (trt.ErrorCode.UNSUPPORTED_NODE, 1)
    assert str(error).startswith("In node 1 with name: Odd_y and operator: Odd")
    assert not parser.parse(b"") and not parser.parse_from_file("missing.onnx")
    assert "mark_output" in t.failure()

    assert parser.parse(onnx_model().SerializeToString())
    context = t.build().create_execution_context()
    assert not context.execute_async_v3(0) and "input_1:0" in t.log.errors[-1]
    profile = t.builder.create_optimization_profile()
    profile.set_shape("input", *[(1, 8, 8, 3)] * 3)
    t.config.add_optimization_profile(profile)
    assert "'input_1:0' (-1, 8, 8, 3)" in t.failure()
    assert trt.Runtime(t.log).deserialize_cuda_engine(b"ftrt" + bytes(500)) is None
    assert "TensorRT engine" in t.log.errors[-1]


@pytest.mark.parametrize("form", [np.float64, np.transpose])
def test_names_stay_with_weights_that_must_be_copied(form):
    t, arrays = Trial(), {name: form(random(30, 30, seed=i)) for i, name in enumerate("abc")}
    for name, array in arrays.items():
        assert t.set_weights_name(array, name)
    assert not t.set_weights_name(random(30, 30), "a") and "'a'" in t.log.errors[-1]
    x = t.input(np.zeros((30, 30), np.float32))
    for array in arrays.values():
        t.expect(t.add_elementwise(x, t.constant(array), trt.ElementWiseOperation.SUM), array)
    t.config.set_flag(trt.BuilderFlag.REFIT)
    t.check()
    refitter = trt.Refitter(t.build(), t.log)
    assert refitter.get_all_weights() == list(arrays)
    for name, array in arrays.items():
        assert_close(refitter.get_weights_prototype(name).numpy(), np.float32(array).ravel())


def test_a_batch_norm_is_not_refitted_as_a_scale_layer():
    """TensorRT's SCALE and SHIFT include the moments, so they are not gamma and beta."""
    t, weights = Trial(), {name: abs(random(2, seed=i)) for i, name in enumerate("gbmv")}
    nodes = [node("BatchNormalization", "x g b m v", "y", name="norm")]
    model = make_model(nodes, {"x": [1, 2, 3]}, "y", weights)
    assert trt.OnnxParser(t.network, t.log).parse(model.SerializeToString())
    t.config.set_flag(trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(t.build(), t.log)
    assert not refitter.set_weights("norm", trt.WeightsRole.SCALE, random(2))
    assert "get_all_weights()" in t.log.errors[-1] and refitter.set_named_weights("g", random(2))


def test_an_output_allocator_can_be_taken_away():
    t, x = Trial(), random(5)
    t.expect(t.add_unary(t.input(x), trt.UnaryOperation.NEG), -x)
    context, [name] = t.build().create_execution_context(), t.expected
    context.set_output_allocator(name, trt.IOutputAllocator())
    context.set_output_allocator(name, None)
    assert_close(infer(context, x0=x)[name], -x)


def test_a_size_from_both_a_shape_tensor_and_data():
    t, x = Trial(), np.array([0, 1, 1, 0, 1, 1], bool)
    layer, sizes = t.add_shuffle(t.input(x)), t.input(np.int32([2, 3]))
    layer.set_input(1, sizes)
    zeroes = t.add_unary(layer.get_output(0), trt.UnaryOperation.NOT).get_output(0)
    t.expect(t.add_non_zero(zeroes), np.nonzero(~x.reshape(2, 3)))
    profile = t.builder.create_optimization_profile()
    profile.set_shape_input(sizes.name, (1, 1), (2, 3), (6, 6))
    t.config.add_optimization_profile(profile)
    t.check()


def test_a_calibrator_of_version_8_gives_int32_for_int64():
    t, table, ids = Trial(), random(4, 64) * [[1], [1], [9], [1]], np.int32([3, 1, 0, 1] * 4)
    rows = t.add_gather(t.constant(table), t.add_input("data", trt.int64, (8,)), 0).get_output(0)
    as_it_is = trt.MatrixOperation.NONE
    t.expect(t.add_matrix_multiply(rows, as_it_is, t.constant(random(64, 64)), as_it_is), None)
    t.config.set_flag(trt.BuilderFlag.INT8)
    t.config.int8_calibrator = calibrator = calibrator_of(trt.IInt8MinMaxCalibrator, [ids])
    assert t.builder.build_engine(t.network, t.config), t.log.errors
    scales = dict(line.rsplit(": ", 1) for line in calibrator.cache.decode().splitlines()[1:])
    scale = np.uint32(int(scales[rows.name], 16)).view(np.float32)
    assert 127 * scale == pytest.approx(abs(table[ids]).max(), 1e-3)


def test_int8_as_the_precision_of_an_identity_is_no_cast():
    t, x = Trial(), random(2, 3, 8, 8)
    first = t.add_identity(t.add_input("data", trt.float32, x.shape))
    first.set_output_type(0, trt.int8)
    add_classifier(t.network, first.get_output(0))
    t.config.set_flag(trt.BuilderFlag.INT8)
    t.config.int8_calibrator = calibrator_of(trt.IInt8MinMaxCalibrator, [x])
    first.precision = trt.int8
    assert_close(infer(t.build().create_execution_context(), data=x)["prob"], classify(x), 0.1)


def test_no_setting_is_passed_over_in_silence():
    t = Trial()
    x = t.input(random(2))
    t.expect(t.add_identity(x), None)
    t.builder.fp16_mode = True
    context = t.build().create_execution_context()
    assert "the builder's own settings have no effect" in t.log.warnings[-1]
    context.enqueue_emits_profile = False
    assert "enqueue_emits_profile has no effect" in t.log.warnings[-1]
    for owner in (x, t.builder, t.network, context, context.engine, trt.Runtime(t.log)):
        with pytest.raises(AttributeError, match="broadcast_across_batch"):
            owner.broadcast_across_batch = True
    with pytest.raises(ValueError, match="no profile 1"):
        context.active_optimization_profile = 1


def test_a_profile_is_said_to_have_no_effect_on_an_implicit_batch():
    log = Log()
    builder = trt.Builder(log)
    network, config = builder.create_network(), builder.create_builder_config()
    add_classifier(network, network.add_input("data", trt.float32, (3, 8, 8)))
    builder.max_batch_size = 4
    profile = builder.create_optimization_profile()
    profile.set_shape("data", *[(3, 8, 8)] * 3)
    config.add_optimization_profile(profile)
    assert builder.build_engine(network, config).max_batch_size == 4
    assert any("a profile has no effect with an implicit batch" in text for text in log.warnings)
