"""Prints how long writes pause while a `Replicated` dict is saved, and while it is hashed."""

import logging
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from raftwright import Replicated, replicated, testing

ENTRIES = 1_000_000
ROUNDS = 3
DIGEST_METRIC = r"raftwright_digest_duration_seconds_(sum|count)\S* (\S+)"


@dataclass
class Record:
    name: str
    number: int


VALUES: dict[str, Callable[[int], object]] = {
    "int": int,
    "str": lambda n: f"{n:0100}",
    "tuple": lambda n: (str(n), n),
    "dict": lambda n: {"name": str(n), "number": n},
    "dataclass": lambda n: Record(str(n), n),
}


class Table(Replicated):
    def __init__(self, kind: str) -> None:
        self.rows = {f"key/{n:012}": VALUES[kind](n) for n in range(ENTRIES)}

    @replicated
    def touch(self) -> None:
        self.rows.pop("absent", None)


class Unchecked(Table):
    def digest(self) -> None:
        """Leaves the snapshot as the only cause of a pause."""


def snapshot_pause(kind: str) -> float:
    """The longest time between two results."""
    with testing.Cluster(lambda: Unchecked(kind), 1) as cluster, ThreadPoolExecutor() as pool:
        table = cluster.machine(0)
        table.touch()
        longest, last = 0.0, time.monotonic()
        saved = pool.submit(cluster[0].snapshot)
        while not saved.done():
            table.touch()
            before, last = last, time.monotonic()
            longest = max(longest, last - before)
        saved.result()
        return longest


def digest_pause(kind: str) -> float:
    """Writes wait for all of a digest, so this is the node's own measure of it."""
    with testing.Cluster(lambda: Table(kind), 1) as cluster:
        while True:
            cluster.machine(0).touch()
            found = dict(re.findall(DIGEST_METRIC, cluster[0].metrics()))
            if count := int(found["count"]):
                return float(found["sum"]) / count
            time.sleep(0.1)


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    print(f"{'Python values':<16}{'snapshot':>12}{'digest':>12}")
    for kind in VALUES:
        measures = snapshot_pause, digest_pause
        medians = (statistics.median(it(kind) for _ in range(ROUNDS)) for it in measures)
        print(f"{kind:<16}" + "".join(f"{1000 * it:9.0f} ms" for it in medians), flush=True)


if __name__ == "__main__":
    main()
