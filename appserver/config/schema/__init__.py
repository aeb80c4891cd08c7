"""The keys of `config.toml`, by subject. `values.py` has the top level."""
