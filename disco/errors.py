"""The errors that are the input's fault rather than the program's."""


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names it."""


class DivergedError(ArithmeticError):
    """Training left the range in which its result can mean anything."""
