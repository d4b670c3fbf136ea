"""`adapt`: a new run that starts from a trained model, the first model."""
