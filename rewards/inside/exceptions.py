"""Exceptions between a test and a solution. A class that is not builtin is mirrored by a new one."""

from __future__ import annotations

import builtins
import sys

from rewards.inside.codec import TASK_MODULE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def mirror(name: str, module: str, bases: list[Any]) -> type:
    """Always a new class, or `except MyError` could be made to catch the test's own `AssertionError`."""
    parents = [_class_of(base) for base in bases]
    # So that `except json.JSONDecodeError` works, as does a class that both the task and the solution define.
    for home in (module, TASK_MODULE):
        namesake: Any = getattr(sys.modules.get(home), "__dict__", {}).get(name)
        if _is_error(namesake):
            parents = [namesake, *(parent for parent in parents if not issubclass(namesake, parent))]
            break
    return type(name, tuple(parents), {"__str__": lambda self: self.__dict__.get("_text", "")})


def describe(error: Exception) -> tuple[Any, ...]:
    kind = type(error)
    attributes = {name: value for name, value in vars(error).items() if not name.startswith("_")}
    return kind.__name__ if kind.__module__ == "builtins" else kind, error.args, attributes, str(error)


def rebuild(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any], text: str) -> Exception:
    kind = _class_of(kind)
    error: Exception = kind.__new__(kind, *args)
    error.args = args
    vars(error).update({name: value for name, value in attributes.items() if not name.startswith("_")}, _text=text)
    return error


def _class_of(kind: Any) -> Any:
    kind = getattr(builtins, kind, None) if type(kind) is str else kind
    return kind if _is_error(kind) else RuntimeError


def _is_error(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Exception)
