"""A replicated counter. Run it with a config file on each machine, and type numbers to add."""

import sys

import raftwright


class Counter(raftwright.Replicated):
    def __init__(self) -> None:
        self.total = 0

    @raftwright.replicated
    def add(self, amount: int) -> int:
        self.total += amount
        return self.total


counter = Counter()
with raftwright.Node(counter, sys.argv[1]) as node:
    node.ready()
    for line in sys.stdin:
        print(counter.add(int(line)))
