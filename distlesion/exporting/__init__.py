"""Writes a run as ONNX graphs with a model card. distlesion.inference reads what it writes."""
