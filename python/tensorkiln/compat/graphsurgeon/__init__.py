"""NVIDIA's graphsurgeon: searching and editing a TensorFlow GraphDef. It needs TensorFlow.

import tensorkiln.compat.graphsurgeon as gs
"""

from ._graph import DynamicGraph, StaticGraph
from ._nodes import create_node, create_plugin_node, update_node

__all__ = ["DynamicGraph", "StaticGraph", "create_node", "create_plugin_node", "update_node"]
