"""File formats, each a small adapter on its own library."""
