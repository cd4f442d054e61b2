"""TF-TRT's API on Kiln. Importing this module registers KilnEngineOp with TensorFlow.

    from tensorkiln.compat import tftrt as trt

    graph_def = trt.create_inference_graph(frozen, ["logits"], precision_mode="FP16")

A program that only loads a converted graph needs the import too.
"""

from . import _op
from ._v1 import TrtGraphConverter, calib_graph_to_infer_graph, create_inference_graph
from ._v2 import DEFAULT_TRT_CONVERSION_PARAMS, TrtConversionParams, TrtGraphConverterV2


class TrtPrecisionMode:
    FP32 = "FP32"
    FP16 = "FP16"
    INT8 = "INT8"

    @staticmethod
    def supported_precision_modes() -> list[str]:
        return ["FP32", "FP16", "INT8", "fp32", "fp16", "int8"]


DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES = DEFAULT_TRT_CONVERSION_PARAMS.max_workspace_size_bytes
# As tf.experimental.tensorrt names them.
Converter, ConversionParams = TrtGraphConverterV2, TrtConversionParams


__all__ = [
    "DEFAULT_TRT_CONVERSION_PARAMS",
    "DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES",
    "ConversionParams",
    "Converter",
    "TrtConversionParams",
    "TrtGraphConverter",
    "TrtGraphConverterV2",
    "TrtPrecisionMode",
    "calib_graph_to_infer_graph",
    "create_inference_graph",
]

_op.load()
