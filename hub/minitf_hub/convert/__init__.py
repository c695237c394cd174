"""Models in from other formats, and out to other engines."""
