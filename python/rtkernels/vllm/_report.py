"""What the plug-in tells its user: one summary, and one warning for each piece that does not fit."""

import collections
import contextlib
import logging
from collections.abc import Iterator

# A child of vLLM's logger gets its handlers and its level.
logger = logging.getLogger("vllm.rtkernels")

_warned: set[str] = set()


class LeftAlone(Exception):
    """Says why something stays vLLM's own, where that is no fault."""


class Summary:
    def __init__(self) -> None:
        self.left: collections.Counter[str] = collections.Counter()
        self.calls: collections.Counter[str] = collections.Counter()
        self.is_counting = True
        self.lacked_cache = False  # If the latest forward pass did, its calls are not those of a real step.
        self._forward: object = None

    def count(self, call: str, forward: object) -> None:
        """Keeps the calls of the latest forward pass. Unlike a compiler's work, they also happen with a warm cache."""
        if forward is not self._forward:
            self._forward = forward
            self.calls.clear()
        self.calls[call] += 1

    def log(self, kernels: int) -> None:
        self.is_counting, self._forward = False, None
        lines = [f"rtkernels makes {self.calls.total()} calls in a step, and has warmed up {kernels} kernels"]
        lines += [f"  {count:4} x {call}" for call, count in self.calls.most_common()]
        lines += [f"  left to vLLM: {reason}" + f" ({count})" * (count > 1) for reason, count in self.left.items()]
        logger.info("\n".join(lines))


summary = Summary()


@contextlib.contextmanager
def standing_aside(piece: str) -> Iterator[None]:
    """Whatever goes wrong in a piece, the server goes on without it."""
    try:
        yield
    except LeftAlone as reason:
        summary.left[f"{piece}, since {reason}"] += 1
    except Exception as error:
        summary.left[f"{piece}, after the warning above"] = 1
        if piece not in _warned:
            _warned.add(piece)
            logger.warning("rtkernels leaves %s to vLLM: %s: %s", piece, type(error).__name__, error)
            logger.debug("The cause:", exc_info=True)
