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


__all__ = [
    "DEFAULT_TRT_CONVERSION_PARAMS",
    "TrtConversionParams",
    "TrtGraphConverter",
    "TrtGraphConverterV2",
    "TrtPrecisionMode",
    "calib_graph_to_infer_graph",
    "create_inference_graph",
]

_op.load()
