"""A run's settings: their schema, their TOML files, and the rule that resolves those that are left open."""
