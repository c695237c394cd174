"""A run's settings: their schema, and their TOML files."""
