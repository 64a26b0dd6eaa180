"""Explicit vectors for Numba: their type, their loads and stores, and their functions."""
