"""Seeded random ONNX graphs, with ONNX Runtime's results. docs/passes.md describes the method."""
