"""Single objects: rendering, parts and classification."""
