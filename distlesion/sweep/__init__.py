"""Hyperparameter search: the space, what a trial does, and its results. Ray Tune itself is in `cluster/`."""
