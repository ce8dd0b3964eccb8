"""Nothing leaks, and snapshots stream. Each is measured in an interpreter of its own."""

import json
import platform
from pathlib import Path

import pytest

from rig import run, script

pytestmark = [
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it asks /proc and glibc"),
    pytest.mark.timeout(1800),
]

PROBES = """
        def kib(field):
            return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0])
"""


def test_starts_and_stops_leak_nothing(full: bool, tmp_path: Path) -> None:
    rounds = 1000 if full else 40
    source = f"""{PROBES}
        import asyncio, ctypes, gc, json

        class Heap(ctypes.Structure):
            names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
            _fields_ = [(name, ctypes.c_int) for name in names.split()]

        libc = ctypes.CDLL(None)
        libc.mallinfo.restype = Heap

        class Heavy(Counter):
            def __init__(self):
                super().__init__()
                self.ballast = b"x" * (1 << 20)

            def apply(self, command):
                super().apply(command)
                return b"x" * (1 << 18) + command.data

        async def cycle():
            async with AsyncNode(Heavy(), alone(here, listen=address, snapshot_every=2)) as node:
                stream = node.events()
                node.submit("1")
                await node.propose("1")
                await node.read(total)
                async with AsyncAdmin(address) as admin:
                    await admin.status()
                await anext(stream)

        def measure(rounds):
            for _ in range(rounds):
                asyncio.run(cycle())
            gc.collect()
            # An admin call's thread ends just after its answer, and even a joined thread is listed
            # a moment longer. Only RocksDB's pools stay.
            until(lambda: all(name.startswith("rocksdb:") for name in other_threads()))
            libc.malloc_trim(0)
            heap = libc.mallinfo()
            in_use = (heap.hblkhd + heap.uordblks) >> 10
            count = lambda name: len(os.listdir(f"/proc/self/{{name}}"))
            return [count("task"), count("fd"), len(gc.get_objects()), in_use, kib("VmRSS")]

        def other_threads():
            tasks = Path("/proc/self/task").iterdir()
            return [name_of(task) for task in tasks if task.name != str(os.getpid())]

        def name_of(task):
            with contextlib.suppress(OSError):
                return (task / "comm").read_text()
            return ""

        with unused_address() as address:
            before = measure(10)
            print(json.dumps([after - it for after, it in zip(measure({rounds}), before)]))
    """
    growth = json.loads(run(tmp_path, *script(source), timeout=1700))
    threads, descriptors, objects, heap_kib, resident_kib = growth
    print(f"{rounds} rounds: {threads=} {descriptors=} {objects=} {heap_kib=} {resident_kib=}")
    assert (threads, descriptors) == (0, 0)
    assert objects < 30
    assert heap_kib < 256
    # This also grows by the free space in malloc's arenas, so it only catches leaked mappings.
    assert resident_kib < 16 << 10


def test_a_snapshot_streams_both_ways(full: bool, tmp_path: Path) -> None:
    mib = 1024 if full else 192
    source = f"""{PROBES}
        class Large(Counter):
            def snapshot(self):
                def write(file):
                    for number in range({mib}):
                        file.write(bytes([number % 256]) * (1 << 20))
                    written.set()

                return write

            def restore(self, file):
                while piece := file.read(1 << 20):
                    assert piece == bytes([self.total % 256]) * (1 << 20)
                    self.total += 1

        written = threading.Event()
        with testing.Cluster(Large, 1, request_timeout=600) as cluster:
            cluster[0].propose("0")
            before = kib("VmRSS")
            cluster[0].backup(here / "backup", timeout=600).path.unlink()
            assert written.is_set()
            cluster.restart(0)
            print(cluster[0].read(total), (kib("VmHWM") - before) >> 10)
    """
    restored, extra_mib = map(int, run(tmp_path, *script(source), timeout=1700).split())
    print(f"{mib} MiB: {extra_mib=}")
    assert restored == mib
    assert extra_mib < 128
