"""Using and sharing a trained model."""
