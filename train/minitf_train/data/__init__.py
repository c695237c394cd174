"""From records to batches: clean, split, tokenize, batch."""
