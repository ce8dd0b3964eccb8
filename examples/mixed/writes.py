"""Clients that add 1 through their nodes, and the record that the total is checked against."""

import threading
from collections import Counter

from processes import CheckError, Node, RefusedError, check, wait_until

# Seconds between one client's writes, which leaves a small machine time for the story.
PAUSE = 0.01

# Refusals that a change of leader can cause. The write did not apply.
NOT_APPLIED = ("no_leader", "timeout")


class Writes:
    """Each write's output is the new total, so a lost write would show as an output given twice."""

    def __init__(self) -> None:
        self.by_language: Counter[str] = Counter()
        self.unknown = 0
        self._outputs: set[int] = set()
        self._highest = 0
        self._by_node: Counter[Node] = Counter()
        self._clients: dict[Node, tuple[threading.Thread, threading.Event]] = {}
        self._faults: list[CheckError] = []
        self._lock = threading.Lock()

    @property
    def acknowledged(self) -> int:
        """How many writes have been acknowledged."""
        return len(self._outputs)

    def begin(self, node: Node) -> None:
        """Starts a client of this node."""
        ending = threading.Event()
        thread = threading.Thread(target=self._client, args=(node, ending), daemon=True)
        self._clients[node] = (thread, ending)
        thread.start()

    def end(self, node: Node) -> None:
        """Ends a node's client, once it has its last answer."""
        thread, ending = self._clients.pop(node)
        ending.set()
        thread.join()
        self._raise_fault()

    def await_more(self, count: int = 1) -> None:
        """Waits until each client has had `count` more writes acknowledged."""
        goals = {node: self._by_node[node] + count for node in self._clients}

        def are_met() -> bool:
            self._raise_fault()
            return all(self._by_node[node] >= goal for node, goal in goals.items())

        wait_until("every node takes writes", are_met)

    def check_total(self, total: int) -> None:
        """Checks that a total has each acknowledged write, and no more than may have applied."""
        check(self._highest <= total, f"the total is {total}, but a write gave {self._highest}")
        most = self.acknowledged + self.unknown
        check(total <= most, f"the total is {total}, but at most {most} writes can have applied")

    def _raise_fault(self) -> None:
        if self._faults:
            raise self._faults[0]

    def _client(self, node: Node, ending: threading.Event) -> None:
        try:
            while not ending.wait(PAUSE):
                self._write(node)
        except CheckError as fault:
            self._faults.append(fault)

    def _write(self, node: Node) -> None:
        before = self._highest
        try:
            output = node.ask("add 1")
        except RefusedError as refusal:
            if refusal.code == "outcome_unknown":
                with self._lock:
                    self.unknown += 1
            elif refusal.code not in NOT_APPLIED:
                raise
            return
        with self._lock:
            check(output > before, f"{node} gave the total {output} after {before} was known")
            check(output not in self._outputs, f"two writes gave the total {output}")
            self._outputs.add(output)
            self._highest = max(self._highest, output)
            self._by_node[node] += 1
            self.by_language[node.host.language] += 1
