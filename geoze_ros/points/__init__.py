"""Point clouds from files, whose features were worked out elsewhere."""
