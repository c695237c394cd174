"""What the tasks share on the way from records to batches: splitting, vocabularies and batching."""
