"""Grad-CAM heat maps. Only gradcam.py imports torch."""
