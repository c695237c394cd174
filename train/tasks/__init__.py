"""A task gives the training loop its examples, its model and its score."""
