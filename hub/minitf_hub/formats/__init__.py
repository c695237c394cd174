"""One file for each format, with its reader beside its writer. Nothing here knows a model."""
