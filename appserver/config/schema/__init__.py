"""The keys of `config.toml`, by subject. `keys_and_defaults.py` has the top level."""
