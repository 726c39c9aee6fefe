"""Decides whether a stored result may be used again.

A result is reused only if all that went into it is unchanged. Its settings, data and code are
known beforehand, and are hashed into its id: `imports` finds the modules and libraries that the
code imports, and `identity` hashes the functions, classes and constants in them that it names.
What the code opens is known only once it has run: `watch` notes those files, folders, variables
and modules, and `reads` hashes them for the result's record, and later says whether they have
changed. Whatever cannot be told counts as changed.

Nothing here imports torch, so that a run with nothing to do ends quickly.
"""
