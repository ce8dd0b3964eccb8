"""Takes one cluster of Rust, C, Go and Python processes through its life, and checks each step.

The nodes take the hosts in turn, and the first node makes the call that grows the cluster. With one
host, all five nodes are of that kind. `make demo-mixed` builds the hosts and runs this.
"""

import argparse
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path
from types import FrameType

from processes import CheckError, Command, Host, Node, RefusedError, check, wait_until
from writes import Writes

SNAPSHOT_EVERY = 50
LOG_LINES_ON_FAILURE = 12
INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    """Tells what a step has seen."""
    print(f"   {text}", flush=True)


def listed(things: Iterable[object]) -> str:
    """Joins with commas."""
    return ", ".join(map(str, things))


class Tour:
    """The steps, and what they share."""

    def __init__(self, command: Command, nodes: list[Node], clone: Node) -> None:
        self.raftwright = command
        self.nodes = nodes
        self.founders, self.newcomers = nodes[:3], nodes[3:]
        self.clone = clone
        self.writes = Writes()
        self.shared: dict[str, object] = {
            "secret_file": str(command.secret_file),
            # The log is cut early, so that a newcomer restores a snapshot that another host wrote.
            "snapshot_every": SNAPSHOT_EVERY,
            "keep_log": SNAPSHOT_EVERY // 2,
        }
        self.founding = self.shared | {
            "seeds": [node.address for node in self.founders],
            "expect": 3,
            "voters": "manual",
        }

    def run(self) -> None:
        """Runs the steps in order."""
        steps = {
            "Three processes form a cluster, with a secret": self.form,
            f"A call from {self.nodes[0].host.language} grows it to five, under writes": self.grow,
            "The raftwright command operates each of them": self.operate,
            "A cloned directory is refused": self.refuse_clone,
            "The leader is killed": self.lose_leader,
            "All five agree": self.agree,
        }
        for number, (title, step) in enumerate(steps.items(), 1):
            print(f"\n{number}. {title}", flush=True)
            step()

    def form(self) -> None:
        """Starts the founders from one config."""
        for node in self.founders:
            node.start(self.founding)
        self._await_members(self.founders)
        identities = {self.raftwright(node, "status")["cluster_id"] for node in self.founders}
        check(len(identities) == 1, f"there are several clusters: {identities}")
        say(f"{listed(self.founders)} are cluster {listed(identities)}.")
        for node in self.founders:
            self.writes.begin(node)
        self.writes.await_more(SNAPSHOT_EVERY)
        say("A client of each adds 1 to a counter, from now to the end.")

    def grow(self) -> None:
        """Adds two nodes that know no seeds, so that only the call can have done it."""
        for node in self.newcomers:
            node.start(self.shared)
        wait_until("the newcomers listen", lambda: all(map(self.raftwright.status, self.newcomers)))
        for node in self.newcomers:
            check(not self.raftwright(node, "status")["cluster_id"], f"{node} joined by itself")
        say(f"{listed(self.newcomers)} start empty, and wait to be added.")

        caller, began = self.nodes[0], time.monotonic()
        voters = caller.ask(f"grow {' '.join(node.address for node in self.newcomers)}")
        took = time.monotonic() - began
        check(voters == 5, f"the call left {voters} voters")
        self._await_members(self.nodes)
        sizes = {len(entry["voters"]) for entry in self.raftwright(caller, "history")}
        check(sizes == {3, 5}, f"the history has these numbers of voters: {sizes}")
        say(f"{caller} added both in {took:.1f} s. The history shows 3 voters and 5, never 4.")
        for node in self.newcomers:
            self.writes.begin(node)
        self.writes.await_more()

    def operate(self) -> None:
        """Makes each node the leader through its own port, and publishes through it."""
        for node, other in zip(self.nodes, self.nodes[1:] + self.nodes[:1], strict=True):
            try:
                self.raftwright(node, "status", with_secret=False)
            except RefusedError as refusal:
                check(refusal.code == "unauthenticated", str(refusal))
            else:
                raise CheckError(f"{node} answered without the secret")
            self.raftwright(node, "transfer", node.name)
            check(self._leader(node) is node, f"{node} did not become the leader")
            self.raftwright(node, "publish", "leader", str(node))
            published = self.raftwright(other, "published")
            check(published == {"leader": str(node)}, f"{other} reads {published}")
            self.writes.await_more()
            say(f"{node} asks for the secret, takes the lead, and publishes to {other}.")

    def refuse_clone(self) -> None:
        """Copies a running node's disk, as a snapshot of its machine would, and starts the copy."""
        original = next(node for node in self.nodes if node.name == self.clone.name)
        before = self.raftwright(original, "members")["version"]
        original.signal(signal.SIGSTOP)
        shutil.copytree(original.data_dir, self.clone.data_dir)
        original.signal(signal.SIGCONT)
        self._await_members(self.nodes)

        self.clone.start(self.founding)
        status = self.clone.exit_status()
        errors = [line for line in self.clone.log() if line.startswith("error[")]
        check(status == 78, f"the clone exited with status {status}")
        check(listed(errors).startswith("error[duplicate_identity]"), f"the clone said {errors}")
        after = self.raftwright(original, "members")["version"]
        check(after == before, f"the membership went from version {before} to {after}")
        say(f"A copy of {original}, started by {self.clone.host.language}, exits with status 78:")
        say(errors[0])

    def lose_leader(self) -> None:
        """Kills the leader, and starts it again once the others have gone on without it."""
        self._await_members(self.nodes)
        leader = self._leader(self.nodes[0])
        self.writes.end(leader)
        leader.signal(signal.SIGKILL)
        began = time.monotonic()
        leader.exit_status()
        # The first may have been answered before the kill.
        self.writes.await_more(2)
        took = time.monotonic() - began
        successor = self._leader(next(node for node in self.nodes if node is not leader))
        check(successor is not leader, f"{leader} is dead, and still named as the leader")
        say(f"{leader} gets SIGKILL. {successor} leads, and all four take writes in {took:.1f} s.")

        self.writes.await_more(SNAPSHOT_EVERY // 2)
        leader.start(self.founding if leader in self.founders else self.shared)
        self._await_members(self.nodes)
        self.writes.begin(leader)
        self.writes.await_more()
        say(f"{leader} starts again from its directory, and catches up.")

    def agree(self) -> None:
        """Compares the totals with each other and with the clients' record, and stops the nodes."""
        for node in self.nodes:
            self.writes.end(node)
        totals: dict[str, int] = {}
        for _ in range(3):
            # A write of unknown outcome can still apply between two reads.
            totals = {str(node): node.ask("read") for node in self.nodes}
            if len(set(totals.values())) == 1 or not self.writes.unknown:
                break
        say(listed(f"{node} reads {total}" for node, total in totals.items()) + ".")
        check(len(set(totals.values())) == 1, "the totals differ")
        self.writes.check_total(max(totals.values()))
        shares = listed(f"{count} through {it}" for it, count in self.writes.by_language.items())
        say(f"{self.writes.acknowledged} writes were acknowledged: {shares}.")
        say(f"Each applied once, and {self.writes.unknown} more had an unknown outcome.")

        for node in self.founders:
            node.signal(signal.SIGTERM)
        for node in self.newcomers:
            node.end_input()
        for node in self.nodes:
            status = node.exit_status()
            check(status == 0, f"{node} stopped with status {status}")

    def _leader(self, asked: Node) -> Node:
        name = self.raftwright(asked, "status")["leader"]
        check(name, f"{asked} knows no leader")
        return next(node for node in self.nodes if node.name == name)

    def _await_members(self, nodes: list[Node]) -> None:
        def is_settled(node: Node) -> bool:
            status = self.raftwright.status(node)
            if not status or status["state"] != "ready":
                return False
            membership = status["membership"]
            voters = [it["name"] for it in membership["members"] if it["voter"] and it["healthy"]]
            return not membership["joint"] and sorted(voters) == [it.name for it in nodes]

        wait_until(f"{listed(nodes)} are healthy voters", lambda: all(map(is_settled, nodes)))


def parse_host(text: str) -> Host:
    """Reads LANGUAGE=COMMAND."""
    language, _, command = text.partition("=")
    arguments = shlex.split(command)
    if not arguments or not shutil.which(arguments[0]):
        raise argparse.ArgumentTypeError(f"{text!r} is not LANGUAGE=COMMAND, with a program")
    return Host(language, arguments)


def ignore_interruptions() -> None:
    """Lets the cleaning up finish."""
    for number in INTERRUPTIONS:
        signal.signal(number, signal.SIG_IGN)


def interrupt(number: int, _frame: FrameType | None) -> None:
    """Unwinds to the cleaning up."""
    ignore_interruptions()
    print("\nInterrupted. Stopping the nodes and removing their files.", file=sys.stderr)
    sys.exit(128 + number)


def main() -> int:
    """Runs the tour in a temporary directory, and leaves nothing behind."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the raftwright command")
    parser.add_argument("hosts", nargs="+", type=parse_host, metavar="LANGUAGE=COMMAND")
    arguments = parser.parse_args()
    for number in INTERRUPTIONS:
        signal.signal(number, interrupt)

    hosts, began = cycle(arguments.hosts), time.monotonic()
    places: list[Node] = []
    with tempfile.TemporaryDirectory(prefix="raftwright-mixed-") as temporary:
        root = Path(temporary)
        try:
            places += (Node(f"n{n}", next(hosts), root / f"n{n}") for n in range(1, 6))
            places.append(Node("n3", next(hosts), root / "clone"))
            Tour(Command(arguments.command, root), places[:5], places[5]).run()
        except (CheckError, OSError) as fault:
            for node in places:
                if lines := node.log()[-LOG_LINES_ON_FAILURE:]:
                    print(f"\nThe log of {node} ends:", *lines, sep="\n  ", file=sys.stderr)
            print(f"\nerror[demo_failed]: {fault}", file=sys.stderr)
            return 1
        finally:
            ignore_interruptions()
            for node in places:
                node.close()
    took = time.monotonic() - began
    print(f"\nEvery check passed in {took:.0f} s. The nodes are stopped and their files removed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
