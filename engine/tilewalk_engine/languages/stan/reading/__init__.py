"""From Stan's text to a typed tree. Nothing here depends on the data."""
