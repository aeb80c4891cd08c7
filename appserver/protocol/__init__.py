"""The nouns of the wire: pydantic models for what we accept, typed dicts for what we send."""
