"""An asyncio service whose leader publishes itself as the primary, with the members as replicas.

Run it with a config file on each machine. Each prints what it learns, until SIGTERM or Ctrl-C.
"""

import asyncio
import logging
import signal
import sys

from raftwright import AsyncNode, Error, NotLeaderError, Token, events, kv


async def announce(node: AsyncNode[kv.Store], token: Token, replicas: list[str]) -> None:
    """Publishes until it has succeeded, or the leadership that `token` stands for has ended."""
    while True:
        try:
            await node.publish({"primary": node.name, "replicas": ",".join(replicas)}, token=token)
        except NotLeaderError:
            pass
        except Error as error:
            # To publish twice does no harm, so an unknown outcome is repeated too.
            logging.warning("could not publish: %s", error)
            await asyncio.sleep(0.5)
            continue
        return


async def follow(node: AsyncNode[kv.Store]) -> None:
    """Reacts to the node's events, which end when the node does."""
    token: Token | None = None
    members: list[str] = []
    announcing: asyncio.Task[None] | None = None
    async for event in node.events():
        match event:
            case events.Leading():
                token = event.token
            case events.NotLeading() | events.Lagged():
                token = None
            case events.Membership(membership):
                members = [member.name for member in membership.members]
                print("members:", *members, flush=True)
            case events.Published(published):
                print("published:", *(f"{k}={v.value}" for k, v in published.items()), flush=True)
                continue
            case _:
                continue
        if announcing:
            announcing.cancel()
        if token:
            replicas = [name for name in members if name != node.name]
            announcing = asyncio.create_task(announce(node, token, replicas))


async def main(config: str) -> None:
    async with AsyncNode(kv.Store(), config) as node:
        following = asyncio.create_task(follow(node))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, following.cancel)
        await asyncio.wait([following])
        if not following.cancelled():
            following.result()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main(sys.argv[1]))
