"""Reads a user's table, and turns its columns into arrays. `table.py` is the entry point."""
