"""Carries launch options through an operator's schema, as a list of integers."""

from typing import TypedDict

from rtkernels._types import Config

# The dispatcher converts each number of a list twice, so one number stands for all the defaults.
DEFAULTS = [0]
# Of any other list. A compiled graph may add one number, which _exponents.py explains.
LENGTH = 8


class TracedLaunch(TypedDict, total=False):
    config: Config | None
    max_sms: int
    pdl: bool


LAUNCH_KEYWORDS = tuple(TracedLaunch.__annotations__)


def pack(*, config: Config | None = None, max_sms: int = 0, pdl: bool = False, **unknown: object) -> list[int]:
    """Exported programs store this list, so it only ever grows at its end."""
    if unknown:
        raise TypeError(f"this rtkernels op got an unexpected keyword argument {next(iter(unknown))!r}")
    if config is None:
        return [max_sms, int(pdl), 0, 0, 0, 0, 0, 0] if max_sms or pdl else DEFAULTS
    tile = [config.block_m, config.block_n, config.num_warps, config.num_stages, config.num_ctas, config.tma]
    return [max_sms, int(pdl), *tile]
