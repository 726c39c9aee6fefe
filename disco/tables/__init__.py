"""Users' own tables: reading and writing them, and turning their columns into a network's input."""
