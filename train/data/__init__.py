"""From a source to batches: read, clean, split, tokenize, batch."""
