"""The rule that all surfaces share: what was recorded is still there."""

from collections.abc import Iterator
from typing import Any

Description = dict[str, Any]


def losses(recorded: Any, today: Any, where: str = "") -> Iterator[str]:
    """A dictionary may gain keys, and a list, which stands for a set, may gain members. Anything else is fixed."""
    if isinstance(recorded, dict) and isinstance(today, dict):
        for key, value in recorded.items():
            inner = f"{where} {key}".lstrip()
            yield from losses(value, today[key], inner) if key in today else [f"{inner} is gone"]
    elif isinstance(recorded, list) and isinstance(today, list):
        yield from (f"{where} has lost {member}" for member in recorded if member not in today)
    elif recorded != today:
        yield f"{where} was {recorded} and is {today}"


def in_both(recorded: Description, today: Description) -> Iterator[tuple[str, Any, Any]]:
    return ((name, recorded[name], today[name]) for name in recorded if name in today)
