"""Trial snapshots, which show in development what would otherwise fail after thousands of calls."""

import logging
import time
from collections import Counter
from collections.abc import Callable

_CALLS_PER_METHOD = 16
_MAX_BYTES = 256 << 10
_MAX_SECONDS = 0.1


class Trials:
    """Encodes the state after the first calls of each method, while that is cheap."""

    def __init__(self, logger: logging.Logger) -> None:
        self.are_over = False
        # The methods that have had all their trials.
        self.done = set[str]()
        self._logger = logger
        self._calls = Counter[str]()
        self._seconds = 0.0

    def note_size(self, size: int) -> None:
        """Learns how large the encoded state is."""
        self.are_over |= size > _MAX_BYTES

    def after_call(self, method: str, encode: Callable[[], bytes]) -> None:
        """Logs why the state cannot be encoded, the first time that it cannot."""
        self._calls[method] += 1
        if self._calls[method] == _CALLS_PER_METHOD:
            self.done.add(method)
        if self.are_over:
            return
        began = time.thread_time()
        try:
            self.note_size(len(encode()))
        except Exception as error:
            self.are_over = True
            self._logger.error("after a call of %s, snapshots will fail: %s", method, error)
        self._seconds += time.thread_time() - began
        self.are_over |= self._seconds > _MAX_SECONDS
