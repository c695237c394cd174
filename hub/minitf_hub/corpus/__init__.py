"""From the name of a source to pairs or records: which files, which columns, and which languages."""
