"""TensorRT's enumerations. Scripts shift by their numbers, so those are TensorRT's too."""

from __future__ import annotations

from enum import IntEnum


class Choice(IntEnum):
    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class DataType(Choice):
    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4, FP4 = range(11)

    @property
    def itemsize(self) -> float:
        return (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5)[self]


class Severity(Choice):
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = range(5)


class NetworkDefinitionCreationFlag(Choice):
    EXPLICIT_BATCH, STRONGLY_TYPED = range(2)


class BuilderFlag(Choice):
    FP16, INT8, DEBUG, GPU_FALLBACK, REFIT, DISABLE_TIMING_CACHE, TF32 = range(7)
    SPARSE_WEIGHTS, SAFETY_SCOPE, OBEY_PRECISION_CONSTRAINTS = range(7, 10)
    PREFER_PRECISION_CONSTRAINTS, DIRECT_IO, REJECT_EMPTY_ALGORITHMS = range(10, 13)
    VERSION_COMPATIBLE, EXCLUDE_LEAN_RUNTIME, FP8, ERROR_ON_TIMING_CACHE_MISS = range(13, 17)
    BF16, DISABLE_COMPILATION_CACHE, STRIP_PLAN, REFIT_IDENTICAL, WEIGHT_STREAMING = range(17, 22)
    INT4, STRICT_TYPES = range(22, 24)


class QuantizationFlag(Choice):
    CALIBRATE_BEFORE_FUSION = 0


class PreviewFeature(Choice):
    PROFILE_SHARING_0806, FASTER_DYNAMIC_SHAPES_0805 = range(2)
    DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805, ALIASED_PLUGIN_IO_10_03 = range(2, 4)


class MemoryPoolType(Choice):
    WORKSPACE, DLA_MANAGED_SRAM, DLA_LOCAL_DRAM, DLA_GLOBAL_DRAM, TACTIC_DRAM = range(5)
    TACTIC_SHARED_MEMORY = 5


class DeviceType(Choice):
    GPU, DLA = range(2)


class TacticSource(Choice):
    CUBLAS, CUBLAS_LT, CUDNN, EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS = range(5)


class EngineCapability(Choice):
    STANDARD, SAFETY, DLA_STANDALONE = range(3)
    DEFAULT, SAFE_GPU, SAFE_DLA = range(3)


class TilingOptimizationLevel(Choice):
    NONE, FAST, MODERATE, FULL = range(4)


class HardwareCompatibilityLevel(Choice):
    NONE, AMPERE_PLUS, SAME_COMPUTE_CAPABILITY = range(3)


class ProfilingVerbosity(Choice):
    LAYER_NAMES_ONLY, NONE, DETAILED = range(3)
    DEFAULT, VERBOSE = 0, 2


class LayerInformationFormat(Choice):
    ONELINE, JSON = range(2)


class ExecutionContextAllocationStrategy(Choice):
    STATIC, ON_PROFILE_CHANGE, USER_MANAGED = range(3)


class CalibrationAlgoType(Choice):
    LEGACY_CALIBRATION, ENTROPY_CALIBRATION, ENTROPY_CALIBRATION_2 = range(3)
    MINMAX_CALIBRATION = 3


class TensorIOMode(Choice):
    NONE, INPUT, OUTPUT = range(3)


class TensorLocation(Choice):
    DEVICE, HOST = range(2)


class TensorFormat(Choice):
    LINEAR, CHW2, HWC8, CHW4, CHW16, CHW32, DHWC8, CDHW32, HWC, DLA_LINEAR = range(10)
    DLA_HWC4, HWC16, DHWC = range(10, 13)


class WeightsRole(Choice):
    KERNEL, BIAS, SHIFT, SCALE, CONSTANT, ANY = range(6)


class OnnxParserFlag(Choice):
    NATIVE_INSTANCENORM = 0


class ErrorCode(Choice):
    SUCCESS, INTERNAL_ERROR, MEM_ALLOC_FAILED, MODEL_DESERIALIZE_FAILED = range(4)
    INVALID_VALUE, INVALID_GRAPH, INVALID_NODE, UNSUPPORTED_GRAPH = range(4, 8)
    UNSUPPORTED_NODE, UNSUPPORTED_NODE_ATTR, UNSUPPORTED_NODE_INPUT = range(8, 11)
    UNSUPPORTED_NODE_DATATYPE, UNSUPPORTED_NODE_DYNAMIC, UNSUPPORTED_NODE_SHAPE = range(11, 14)
    REFIT_FAILED = 14


class UffInputOrder(Choice):
    NCHW, NHWC, NC = range(3)


class PluginFieldType(Choice):
    FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, CHAR, DIMS, UNKNOWN, BF16 = range(10)
    INT64 = 10


class TensorRTPhase(Choice):
    BUILD, RUNTIME = range(2)


class LayerType(Choice):
    CONVOLUTION, CAST, ACTIVATION, POOLING, LRN, SCALE, SOFTMAX, DECONVOLUTION = range(8)
    CONCATENATION, ELEMENTWISE, PLUGIN, UNARY, PADDING, SHUFFLE, REDUCE, TOPK = range(8, 16)
    GATHER, MATRIX_MULTIPLY, RAGGED_SOFTMAX, CONSTANT, IDENTITY, PLUGIN_V2, SLICE = range(16, 23)
    SHAPE, PARAMETRIC_RELU, RESIZE, TRIP_LIMIT, RECURRENCE, ITERATOR, LOOP_OUTPUT = range(23, 30)
    SELECT, FILL, QUANTIZE, DEQUANTIZE, CONDITION, CONDITIONAL_INPUT = range(30, 36)
    CONDITIONAL_OUTPUT, SCATTER, EINSUM, ASSERTION, ONE_HOT, NON_ZERO, GRID_SAMPLE = range(36, 43)
    NMS, REVERSE_SEQUENCE, NORMALIZATION, PLUGIN_V3, SQUEEZE, UNSQUEEZE = range(43, 49)
    CUMULATIVE, ATTENTION_OUTPUT, FULLY_CONNECTED, RNN_V2, OTHER = range(49, 54)


class PaddingMode(Choice):
    EXPLICIT_ROUND_DOWN, EXPLICIT_ROUND_UP, SAME_UPPER, SAME_LOWER = range(4)


class PoolingType(Choice):
    MAX, AVERAGE, MAX_AVERAGE_BLEND = range(3)


class ActivationType(Choice):
    RELU, SIGMOID, TANH, LEAKY_RELU, ELU, SELU, SOFTSIGN, SOFTPLUS, CLIP = range(9)
    HARD_SIGMOID, SCALED_TANH, THRESHOLDED_RELU, GELU_ERF, GELU_TANH = range(9, 14)


class ElementWiseOperation(Choice):
    SUM, PROD, MAX, MIN, SUB, DIV, POW, FLOOR_DIV, AND, OR, XOR, EQUAL, GREATER = range(13)
    LESS = 13


class UnaryOperation(Choice):
    EXP, LOG, SQRT, RECIP, ABS, NEG, SIN, COS, TAN, SINH, COSH, ASIN, ACOS, ATAN = range(14)
    ASINH, ACOSH, ATANH, CEIL, FLOOR, ERF, NOT, SIGN, ROUND, ISINF, ISNAN = range(14, 25)


class ScaleMode(Choice):
    UNIFORM, CHANNEL, ELEMENTWISE = range(3)


class MatrixOperation(Choice):
    NONE, TRANSPOSE, VECTOR = range(3)


class ReduceOperation(Choice):
    SUM, PROD, MAX, MIN, AVG = range(5)


class TopKOperation(Choice):
    MAX, MIN = range(2)


class CumulativeOperation(Choice):
    SUM = 0


class AttentionNormalizationOp(Choice):
    NONE, SOFTMAX = range(2)


class SampleMode(Choice):
    STRICT_BOUNDS, WRAP, CLAMP, FILL, REFLECT = range(5)
    DEFAULT = 0


class InterpolationMode(Choice):
    NEAREST, LINEAR, CUBIC = range(3)


class ResizeCoordinateTransformation(Choice):
    ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL = range(3)


class ResizeRoundMode(Choice):
    HALF_UP, HALF_DOWN, FLOOR, CEIL = range(4)


class ResizeSelector(Choice):
    FORMULA, UPPER = range(2)


class GatherMode(Choice):
    DEFAULT, ELEMENT, ND = range(3)


class ScatterMode(Choice):
    ELEMENT, ND = range(2)


class FillOperation(Choice):
    LINSPACE, RANDOM_UNIFORM, RANDOM_NORMAL = range(3)


class BoundingBoxFormat(Choice):
    CORNER_PAIRS, CENTER_SIZES = range(2)


class TripLimit(Choice):
    COUNT, WHILE = range(2)


class LoopOutput(Choice):
    LAST_VALUE, CONCATENATE, REVERSE = range(3)


class RNNOperation(Choice):
    RELU, TANH, LSTM, GRU = range(4)


class RNNDirection(Choice):
    UNIDIRECTION, BIDIRECTION = range(2)


class RNNInputMode(Choice):
    LINEAR, SKIP = range(2)


class RNNGateType(Choice):
    INPUT, OUTPUT, FORGET, UPDATE, RESET, CELL, HIDDEN = range(7)


SliceMode = SampleMode
ResizeMode = InterpolationMode
