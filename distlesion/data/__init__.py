"""Tables, images, the audit, splits, the pixel store and batches."""
