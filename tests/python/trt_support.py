"""What the tests of tensorkiln.compat.tensorrt share. Bindings are on the GPU if there is one."""

import ctypes

import numpy as np

import tensorkiln.compat.tensorrt as trt
from tensorkiln.compat.tensorrt._device import has_gpu

EXPLICIT_BATCH = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors, self.warnings = [], []

    def log(self, severity, msg):
        (self.errors if severity <= trt.ILogger.ERROR else self.warnings).append(msg)


def cuda(name, *arguments):
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert status == 0, f"{name}: {status}"


def enter_primary_context():
    context = ctypes.c_void_p()
    cuda("cuCtxGetCurrent", ctypes.byref(context))
    if not context:
        cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        cuda("cuCtxPushCurrent_v2", context)


class Memory:
    """A copy of an array on the device. int() gives its address, as for PyCUDA's allocations."""

    def __init__(self, array):
        self.host = np.array(array, order="C")
        self.address = ctypes.c_void_p(self.host.ctypes.data)
        self.size = ctypes.c_size_t(self.host.nbytes)
        if has_gpu():
            enter_primary_context()
            cuda("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(self.size.value + 1))
            self._copy("HtoD", self.address, ctypes.c_void_p(self.host.ctypes.data))

    def __int__(self):
        return self.address.value

    def get(self):
        if has_gpu():
            self._copy("DtoH", ctypes.c_void_p(self.host.ctypes.data), self.address)
        return self.host.copy()

    def _copy(self, kind, to, source):
        if self.host.size:
            cuda(f"cuMemcpy{kind}Async_v2", to, source, self.size, None)
        cuda("cuStreamSynchronize", None)


def infer(context, **feeds):
    """One run in the style of version 10. Gives the outputs by name."""
    engine, memory = context.engine, {}
    for name, array in feeds.items():
        assert context.set_input_shape(name, array.shape), context.logger.errors
        is_on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        memory[name] = array if is_on_host else Memory(array)
        context.set_tensor_address(name, array.ctypes.data if is_on_host else int(memory[name]))
    outputs = [x for x in engine if engine.get_tensor_mode(x) == trt.TensorIOMode.OUTPUT]
    outputs = [x for x in outputs if "[profile" not in x]
    for name in outputs:
        dtype = engine.get_tensor_dtype(name)
        count = context.get_max_output_size(name) // dtype.itemsize
        memory[name] = Memory(np.zeros(count if count >= 0 else 4096, trt.nptype(dtype)))
        context.set_tensor_address(name, int(memory[name]))
    assert context.execute_async_v3(0), context.logger.errors
    shapes = {name: context.get_tensor_shape(name) for name in outputs}
    return {x: memory[x].get()[: trt.volume(shape)].reshape(shape) for x, shape in shapes.items()}


class Trial:
    """A network whose tensors are compared with expected values. Its add_... is the network's."""

    def __init__(self):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(EXPLICIT_BATCH)
        self.config = self.builder.create_builder_config()
        self.feeds, self.expected = {}, {}

    def __getattr__(self, name):
        return getattr(self.network, name)

    def input(self, array, shape=None):
        array, name = np.asarray(array), f"x{len(self.feeds)}"
        self.feeds[name] = array
        return self.network.add_input(name, trt.Weights(array).dtype, shape or array.shape)

    def constant(self, value, dtype=None):
        array = np.asarray(value, dtype)
        return self.network.add_constant(array.shape, array).get_output(0)

    def expect(self, layer, *values, **attributes):
        for name, value in attributes.items():
            setattr(layer, name, value)
        for index, value in enumerate(values):
            tensor = layer.get_output(index)
            tensor.name = f"{len(self.expected)}: {layer.name} {attributes}"
            self.network.mark_output(tensor)
            self.expected[tensor.name] = np.asarray(value)

    def build(self):
        plan = self.builder.build_serialized_network(self.network, self.config)
        assert plan is not None, self.log.errors
        return trt.Runtime(self.log).deserialize_cuda_engine(plan)

    def check(self, tolerance=1e-4):
        results = infer(self.build().create_execution_context(), **self.feeds)
        assert list(results) == list(self.expected)
        for name, want in self.expected.items():
            got = results[name]
            assert (got.shape, got.dtype.kind) == (want.shape, want.dtype.kind), name
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=name)

    def failure(self):
        assert self.builder.build_serialized_network(self.network, self.config) is None
        return self.log.errors[-1]


def windows(x, size, stride, dilation=(1, 1)):
    """[N, C, rows, columns, *size]"""
    span = [(k - 1) * d + 1 for k, d in zip(size, dilation)]
    view = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def padded(x, pre, post, value=0):
    return np.pad(x, [(0, 0), (0, 0), *zip(pre, post)], constant_values=value)


def conv(x, w, stride=(1, 1), dilation=(1, 1), groups=1):
    parts = zip(np.split(windows(x, w.shape[2:], stride, dilation), groups, 1), np.split(w, groups))
    return np.concatenate([np.einsum("ncyxij,kcij->nkyx", *part) for part in parts], 1)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def greedy_nms(boxes, scores, limit, most_overlap, least_score):
    """Rows of image, class and box, by image and then by falling score."""

    def overlap(a, b):
        both = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        return both / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - both)

    rows = []
    for image, kind in np.ndindex(len(scores), scores.shape[2]):
        own, kept = boxes[image, :, kind % boxes.shape[2]], []
        for box in np.argsort(-scores[image, :, kind]):
            is_free = all(overlap(own[box], own[other]) <= most_overlap for other in kept)
            if is_free and len(kept) < limit and scores[image, box, kind] > least_score:
                kept.append(box)
        rows += [(image, kind, box) for box in kept]
    return sorted(rows, key=lambda row: (row[0], -scores[row[0], row[2], row[1]]))
