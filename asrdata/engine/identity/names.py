"""The attributes and keys that a function reads, as far as its bytecode shows."""

from __future__ import annotations

import dis
import functools
import types
from typing import NamedTuple

_CHANGING_METHODS = {"append", "extend", "add", "update", "setdefault"}
_COPIES = {"COPY", "DUP_TOP", "DUP_TOP_TWO"}  # as in `state.calls += 1`
_OUTER_VARIABLES = {"LOAD_GLOBAL", "LOAD_DEREF"}


class Names(NamedTuple):
    read: frozenset[str] = frozenset()
    """Without those that are only assigned, counted up or appended to."""
    fills_a_table: bool = False
    """The code adds to a container of its module or closure, which then is no setting."""

    def __or__(self, other: Names) -> Names:
        return Names(self.read | other.read, self.fills_a_table or other.fills_a_table)


@functools.lru_cache(1024)
def names_in(code: types.CodeType) -> Names:
    steps, read, fills = list(dis.get_instructions(code)), set(), False
    for number in range(1, len(steps) - 1):
        before, step, after = steps[number - 1 : number + 2]
        is_changed = after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in _CHANGING_METHODS
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD") and before.opname not in _COPIES and not is_changed
        is_key = step.opname == "LOAD_CONST" and after.opname not in (*_COPIES, "STORE_SUBSCR")
        if (is_attribute or is_key) and isinstance(step.argval, str):
            read.add(step.argval)
        elif step.opname in _OUTER_VARIABLES:
            fills |= is_changed or _is_subscript_assigned(steps[number + 1 :])
    return Names(frozenset(read | ({"vars", "asdict"} & set(code.co_names))), fills)


def _is_subscript_assigned(steps: list[dis.Instruction]) -> bool:
    """Whether the steps after a variable compute one key, and then assign to that item or count it up."""
    depth = 0
    for step in steps:
        if depth == 1 and (step.opname == "STORE_SUBSCR" or step.opname in _COPIES):
            return True
        if (depth := depth + dis.stack_effect(step.opcode, step.arg)) < 1:
            break
    return False
