"""The Python interface of TensorRT 7, 8 and 10, on Kiln. It is not TensorRT.

    import tensorkiln.compat.tensorrt as trt

docs/tensorrt.md says what works, what has no effect and what is refused.
"""

# ruff: noqa: F401 (every import is the module's interface)
import sys as _sys

from ._arithmetic import (
    IActivationLayer,
    IAttention,
    ICumulativeLayer,
    IDequantizeLayer,
    IEinsumLayer,
    IElementWiseLayer,
    IFullyConnectedLayer,
    IMatrixMultiplyLayer,
    INormalizationLayer,
    IParametricReLULayer,
    IQuantizeLayer,
    IReduceLayer,
    IScaleLayer,
    ISelectLayer,
    ISoftMaxLayer,
    IUnaryLayer,
)
from ._builder import Builder
from ._calibration import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
)
from ._config import IBuilderConfig, IOptimizationProfile, ITimingCache
from ._context import IExecutionContext, IOutputAllocator, IProfiler, Profiler
from ._control import (
    IConditionLayer,
    IIfConditional,
    IIfConditionalInputLayer,
    IIfConditionalOutputLayer,
    IIteratorLayer,
    ILoop,
    ILoopOutputLayer,
    IRecurrenceLayer,
    ITripLimitLayer,
)
from ._engine import EngineInspector, ICudaEngine, Runtime
from ._enums import (
    ActivationType,
    AttentionNormalizationOp,
    BoundingBoxFormat,
    BuilderFlag,
    CalibrationAlgoType,
    CumulativeOperation,
    DataType,
    DeviceType,
    ElementWiseOperation,
    EngineCapability,
    ErrorCode,
    ExecutionContextAllocationStrategy,
    FillOperation,
    GatherMode,
    HardwareCompatibilityLevel,
    InterpolationMode,
    LayerInformationFormat,
    LayerType,
    LoopOutput,
    MatrixOperation,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    PaddingMode,
    PluginFieldType,
    PoolingType,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    ReduceOperation,
    ResizeCoordinateTransformation,
    ResizeMode,
    ResizeRoundMode,
    ResizeSelector,
    RNNDirection,
    RNNGateType,
    RNNInputMode,
    RNNOperation,
    SampleMode,
    ScaleMode,
    ScatterMode,
    SliceMode,
    TacticSource,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    TensorRTPhase,
    TilingOptimizationLevel,
    TopKOperation,
    TripLimit,
    UffInputOrder,
    UnaryOperation,
    WeightsRole,
)
from ._hooks import (
    IAlgorithmSelector,
    IErrorRecorder,
    IGpuAllocator,
    IGpuAsyncAllocator,
    IProgressMonitor,
)
from ._indexing import (
    IGatherLayer,
    INMSLayer,
    INonZeroLayer,
    IOneHotLayer,
    IReverseSequenceLayer,
    IScatterLayer,
    ITopKLayer,
)
from ._layer import ILayer, ITensor
from ._logger import ILogger, Logger
from ._movement import (
    ICastLayer,
    IConcatenationLayer,
    IConstantLayer,
    IFillLayer,
    IIdentityLayer,
    IShapeLayer,
    IShuffleLayer,
    ISliceLayer,
    ISqueezeLayer,
    IUnsqueezeLayer,
)
from ._network import INetworkDefinition
from ._parsers import OnnxParser, ParserError, UffParser
from ._plugins import (
    IPluginCreator,
    IPluginRegistry,
    IPluginV2Layer,
    IPluginV3Layer,
    PluginField,
    PluginFieldCollection,
    get_plugin_registry,
    init_libnvinfer_plugins,
)
from ._recurrent import IRNNv2Layer
from ._refit import OnnxParserRefitter, Refitter
from ._spatial import (
    IConvolutionLayer,
    IDeconvolutionLayer,
    IGridSampleLayer,
    ILRNLayer,
    IPaddingLayer,
    IPoolingLayer,
    IResizeLayer,
)
from ._values import (
    Dims,
    Dims2,
    Dims3,
    Dims4,
    DimsHW,
    IHostMemory,
    Permutation,
    Weights,
    nptype,
    volume,
)

# Scripts branch on it, so it starts with the newest version whose interface is here.
__version__ = "10.16.0.0+kiln"

float32, float16, int8, int32, bool, uint8, fp8, bfloat16, int64, int4, fp4 = list(DataType)

# Scripts copy names such as trt.tensorrt.ITensor from what TensorRT prints.
tensorrt = _sys.modules[__name__]


def __getattr__(name: str) -> object:
    way_out = "docs/tensorrt.md lists what is refused"
    if name.startswith("IPlugin"):
        way_out = "Kiln's plugins are written in C, against kiln/plugin.h"
    if name.startswith("Caffe"):
        way_out = "convert a Caffe model to ONNX"
    raise AttributeError(f"{__name__} has no {name}; {way_out}")
