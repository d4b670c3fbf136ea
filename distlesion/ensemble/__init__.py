"""Chi2 weights, the layers and the rival combiners."""
