"""Nothing leaks, and snapshots stream. Each is measured in an interpreter of its own."""

import json
import sys
from pathlib import Path

import pytest

from rig import run, script

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc"),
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
            # An admin call's thread ends just after its answer.
            tasks = Path("/proc/self/task")
            until(lambda: not any("raft-admin" in name_of(task) for task in tasks.iterdir()))
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            count = lambda name: len(os.listdir(f"/proc/self/{{name}}"))
            return [count("task"), count("fd"), len(gc.get_objects()), kib("VmRSS")]

        def name_of(task):
            with contextlib.suppress(OSError):
                return (task / "comm").read_text()
            return ""

        with unused_address() as address:
            before = measure(10)
            print(json.dumps([after - it for after, it in zip(measure({rounds}), before)]))
    """
    threads, descriptors, objects, kib = json.loads(run(tmp_path, *script(source), timeout=1700))
    print(f"{rounds} rounds: {threads=} {descriptors=} {objects=} {kib=}")
    assert (threads, descriptors) == (0, 0)
    assert objects < 30
    assert kib < 4096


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
