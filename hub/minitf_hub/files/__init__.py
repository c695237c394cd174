"""Users' files, read and written. Nothing here knows a model."""
