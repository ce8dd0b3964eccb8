"""A replicated counter. Each node adds one every second, until SIGTERM or Ctrl-C.

Run it on each machine, with that node's config file: `python counter.py node.toml`.
"""

import contextlib
import signal
import sys
import time

import raftwright


class Counter(raftwright.Replicated):
    def __init__(self) -> None:
        self.total = 0

    @raftwright.replicated
    def add(self, amount: int) -> int:
        self.total += amount
        return self.total


# The library handles no signals. Exiting leaves the `with` block, which stops the node.
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda *_: sys.exit())

counter = Counter()
with raftwright.Node(counter, sys.argv[1]) as node, contextlib.suppress(raftwright.StoppedError):
    while True:
        node.ready()  # Waits for a leader, and raises once the node has ended.
        try:
            print("the count is", counter.add(1), flush=True)
        except raftwright.Error as error:
            print(error, file=sys.stderr)
        time.sleep(1)
