"""Making a model: data, the training loop and the `minitf` command."""
