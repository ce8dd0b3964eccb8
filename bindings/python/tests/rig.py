"""The counter of behaviours.txt, and ways to run it."""

import contextlib
import os
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from raftwright import Command, Config, Node, Snapshot, StateMachine
from raftwright.machine import Machine

T = TypeVar("T")
M = TypeVar("M", bound=Machine[Any])

ROOT = Path(__file__).parents[3]
PATIENCE = 60.0


class Counter(StateMachine[int]):
    def __init__(self) -> None:
        self.total = 0
        self.was_restored = False

    def apply(self, command: Command) -> int:
        if command.data == b"fail":
            raise RuntimeError("told to fail")
        self.total += int(command.data)
        return self.total

    def snapshot(self) -> Snapshot:
        return str(self.total)

    def restore(self, file: BinaryIO) -> None:
        self.total, self.was_restored = int(file.read()), True


def total(counter: Counter) -> int:
    return counter.total


def alone(directory: Path, **keys: Any) -> Config:
    """The config of a single node."""
    config = Config(data_dir=directory / "n1", listen="127.0.0.1:0", name="n1", expect=1)
    return config.replace(request_timeout=PATIENCE).replace(**keys)


def single(machine: M, directory: Path, **keys: Any) -> Node[M]:
    node = Node(machine, alone(directory, **keys))
    node.ready(PATIENCE)
    return node


def until(condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


@contextlib.contextmanager
def unused_address() -> Iterator[str]:
    """An address where nothing listens, and which only a node that is told of it will take."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextlib.contextmanager
def process(directory: Path, *arguments: str | Path) -> Iterator["subprocess.Popen[str]"]:
    """Another interpreter, which can import this module, and which does not outlive the block."""
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": path},
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        text=True,
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def script(source: str) -> tuple[str, str]:
    """The arguments that run `source` with the names that most scripts need."""
    head = "import os, signal, sys, threading, time\nfrom raftwright import *\nfrom rig import *\n"
    return "-c", head + "here = Path()\n" + textwrap.dedent(source)


def line_of(child: "subprocess.Popen[str]") -> str:
    assert child.stdout
    assert child.stderr
    line: str = child.stdout.readline()
    assert line, child.stderr.read()
    return line.strip()


def run(directory: Path, *arguments: str | Path, status: int = 0, timeout: float = 100) -> str:
    """The output of a process that must end with this status, and with no traceback."""
    with process(directory, *arguments) as child:
        output, errors = child.communicate(timeout=timeout)
    assert child.returncode == status, errors
    assert "Traceback" not in errors, errors
    return output
