"""`serve`: an HTTP API and one page for a saved model."""
