"""The asyncio API: the same calls, and what cancellations and closed loops do."""

import asyncio
import contextlib
import gc
import inspect
import threading
from pathlib import Path

import pytest

import raftwright
from raftwright import AsyncAdmin, AsyncNode, Command, MisuseError, Progress, events, kv
from raftwright.testing import AsyncCluster, Cluster
from rig import PATIENCE, Counter, alone, total
from test_replicated import Bank


class Gated(Counter):
    def __init__(self) -> None:
        super().__init__()
        self.gate = threading.Event()

    def apply(self, command: Command) -> int:
        self.gate.wait(PATIENCE)
        return super().apply(command)


@pytest.mark.parametrize(
    ("blocking", "other"),
    [
        (raftwright.Node, AsyncNode),
        (raftwright.Admin, AsyncAdmin),
        (kv.Client, kv.AsyncClient),
        (Cluster, AsyncCluster),
    ],
)
def test_both_apis_have_the_same_calls(blocking: type, other: type) -> None:
    def calls(kind: type) -> dict[str, list[str]]:
        public = (it for it in inspect.getmembers(kind, callable) if not it[0].startswith("_"))
        return {name: list(inspect.signature(call).parameters) for name, call in public}

    assert calls(blocking) == calls(other)
    assert not any(inspect.iscoroutinefunction(getattr(blocking, it)) for it in calls(blocking))


def test_a_cluster_is_written_read_and_grown() -> None:
    async def main() -> None:
        async with AsyncCluster(Counter, voters="manual", request_timeout=PATIENCE) as cluster:
            node = cluster[await cluster.leader()]
            threads = threading.active_count()
            outputs = await asyncio.gather(*(node.propose("1") for _ in range(500)))
            outputs += [await handle for handle in [node.submit("1") for _ in range(500)]]
            assert outputs == list(range(1, 1001))
            assert threading.active_count() <= threads
            assert await asyncio.gather(*(it.read(total) for it in cluster)) == [1000] * 3

            operators: list[AsyncNode[Counter] | AsyncAdmin] = [node, await cluster.admin(0)]
            for name, operator in zip(["n4", "n5"], operators, strict=True):
                steps: list[Progress] = []
                await operator.set_policy(stable_for=2)
                await cluster.add()
                membership = await operator.change(promote=name, on_progress=steps.append)
                assert name in membership.voters
                assert any(name in progress.step for progress in steps)

    asyncio.run(main())


def test_cancelling_withdraws_no_write_and_loses_no_event(tmp_path: Path) -> None:
    async def main() -> None:
        async with AsyncNode(machine := Gated(), alone(tmp_path)) as node:
            await node.ready()
            handle, stream = node.submit("1"), node.events()
            while stream.next(0.2):
                pass
            patient = asyncio.ensure_future(handle)
            for wait in (handle, node.propose("1"), node.read(total), anext(stream)):
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(wait, 0.05)
            machine.gate.set()
            assert (await patient, await node.read(total)) == (1, 2)
        assert [it async for it in stream if isinstance(it, events.State)][-1].state == "stopped"

    asyncio.run(main())


def test_a_node_outlives_a_loop_that_is_closed_under_it(tmp_path: Path) -> None:
    async def start() -> AsyncNode[Gated]:
        node = await AsyncNode(machine, alone(tmp_path))
        await node.ready()
        return node

    machine, loop = Gated(), asyncio.new_event_loop()
    node = loop.run_until_complete(start())
    loop.run_until_complete(asyncio.wait([loop.create_task(node.propose("1"))], timeout=0.05))
    loop.close()
    machine.gate.set()
    assert asyncio.run(node.propose("1")) == 2
    gc.collect()
    asyncio.run(node.stop())


def test_a_cancelled_start_leaves_no_node(tmp_path: Path) -> None:
    async def main() -> None:
        starting = asyncio.ensure_future(node)
        await asyncio.sleep(0)
        starting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await starting

    node = AsyncNode(Counter(), alone(tmp_path))
    with pytest.raises(MisuseError, match="not been started"):
        node.status()
    asyncio.run(main())
    assert node.status().state == "stopped"


def test_a_replicated_method_is_awaited_and_never_blocks_the_loop(tmp_path: Path) -> None:
    async def main() -> None:
        async with AsyncNode(bank := Bank(), alone(tmp_path)):
            with pytest.raises(MisuseError, match="submit"):
                bank.deposit(1, 1)
            assert await bank.deposit.submit(1, 2) == 2
            assert await asyncio.to_thread(bank.deposit, 1, 3) == 5

    asyncio.run(main())


def test_a_lock_excludes_tasks_and_a_cancelled_waiter_never_takes_it(tmp_path: Path) -> None:
    async def main() -> None:
        async with AsyncNode(kv.Store(), alone(tmp_path)) as node:

            async def add() -> None:
                async with node.kv.lock("l", PATIENCE):
                    await node.kv.put("n", str(int(await node.kv.get("n") or 0) + 1))

            await asyncio.gather(*(add() for _ in range(10)))
            async with node.kv.lock("l", PATIENCE):
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(add(), 0.1)
            assert (await node.kv.get("n"), await node.kv.holder("l")) == (b"10", None)

    asyncio.run(main())
