"""The errors that are not the program's fault."""


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names it."""


class DivergedError(ArithmeticError):
    """Training left the range in which its result can mean anything."""


class PreemptedError(Exception):
    """Training was told to end early, and has saved its last step."""


class NotFiniteError(InputError, DivergedError):
    """An argument holds NaN or infinity. In training, this is how divergence can first show."""
