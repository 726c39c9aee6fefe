"""The errors that are the input's fault rather than the program's."""


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names it."""


class DivergedError(ArithmeticError):
    """Training left the range in which its result can mean anything."""


class NotFiniteError(InputError, DivergedError):
    """An argument holds NaN or infinity. In training, this is how divergence can first show."""
