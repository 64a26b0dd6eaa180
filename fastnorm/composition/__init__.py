"""Transforms that are made of others: in turn, for different columns, or for each variable."""
