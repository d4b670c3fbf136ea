"""Saved models and prediction. Nothing here imports Ray."""
