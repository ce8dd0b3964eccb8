"""Does jobs through a Python client. benches/src/features/mod.rs describes them."""

import sys
from collections.abc import Callable

from raftwright import Client, kv

VALUE = bytes(100)


def put(client: Client, size: int) -> int:
    client.kv.put("value", bytes(size))
    return size


def get(client: Client, _size: int) -> int:
    return len(client.kv.get("value") or b"")


def transact(client: Client, size: int) -> int:
    return len(client.kv.transact(then=[kv.Write.put(f"t/{n}", VALUE) for n in range(size)]).writes)


def scan(client: Client, size: int) -> int:
    return len(client.kv.scan("100000/", limit=size).entries)


def watch(client: Client, size: int) -> int:
    with client.kv.watch(f"{size}/") as events:
        return next(n for n, event in enumerate(events) if isinstance(event, kv.Synced))


def lock(client: Client, _size: int) -> int:
    held = client.kv.acquire("lock", 60)
    return held is not None and int(client.kv.release(held))


def backup(client: Client, _size: int) -> int:
    return client.backup("backup").bytes


def main(address: str) -> None:
    jobs: list[Callable[[Client, int], int]] = [put, get, transact, scan, watch, lock, backup]
    with Client(address, secret_file="secret") as client:
        for name, size, times in map(str.split, sys.stdin):
            [job] = (it for it in jobs if it.__name__ == name)
            print(min(job(client, int(size)) for _ in range(int(times))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
