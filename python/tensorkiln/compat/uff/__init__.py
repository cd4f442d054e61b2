"""NVIDIA's converter from TensorFlow to UFF, for pipelines that have one. It needs TensorFlow.

    import tensorkiln.compat.uff as uff

`kiln build` takes a TensorFlow graph as it is, so new work needs neither.
"""

from ._api import from_tensorflow, from_tensorflow_frozen_model

__all__ = ["from_tensorflow", "from_tensorflow_frozen_model"]
