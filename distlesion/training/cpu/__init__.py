"""Faster ways for a CPU to compute the same layers."""
