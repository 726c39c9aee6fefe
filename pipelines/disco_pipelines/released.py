"""Names that earlier releases used, which keep working. Only this file knows them."""

import functools
import inspect
from operator import attrgetter
from typing import Any, TypeVar

C = TypeVar("C", bound=type)

RENAMED = {"Experiment": {"rehearse": "stand_in", "examine": "extras"}}
"""For each dataclass, the former names of its fields, and their present ones."""


def accepts_former_names(cls: C) -> C:
    """Lets a dataclass take a renamed field by its former name, and be asked for it by that."""
    renamed, init = RENAMED[cls.__name__], cls.__init__  # type: ignore[misc]

    @functools.wraps(init)
    def translating(self: object, *args: Any, **options: Any) -> None:
        former = {new: options.pop(old) for old, new in renamed.items() if old in options}
        init(self, *args, **options | former)

    # The signature shows both: a former name in its place, and the present one as a keyword.
    parameters = dict(inspect.signature(init).parameters)
    for old, new in renamed.items():
        parameters[old] = parameters[new].replace(kind=inspect.Parameter.KEYWORD_ONLY)
        parameters[new] = parameters[new].replace(name=old)
        setattr(cls, old, property(attrgetter(new)))
    translating.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    cls.__init__ = translating  # type: ignore[misc]
    return cls
