"""The cluster's processes, and the command that operates them."""

import json
import os
import queue
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Seconds. Only a failure waits this long, so it can suit a busy machine.
TIMEOUT = 60.0

# A variable that is meant for the user's own cluster would override the config here.
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("RAFTWRIGHT_")}


class CheckError(Exception):
    """Something that the demo claims is not so."""


class RefusedError(CheckError):
    """A node or the command answered with an error."""

    def __init__(self, who: str, code: str, message: str) -> None:
        super().__init__(f"{who} answered error[{code}]: {message}")
        self.code = code


def check(holds: object, complaint: str) -> None:
    """Ends the demo unless `holds`."""
    if not holds:
        raise CheckError(complaint)


def wait_until(what: str, holds: Callable[[], object]) -> None:
    """Waits for `holds`, and ends the demo if that takes too long."""
    deadline = time.monotonic() + TIMEOUT
    while not holds():
        check(time.monotonic() < deadline, f"gave up waiting until {what}")
        time.sleep(0.05)


@dataclass(frozen=True)
class Host:
    """A program that embeds a node: node.rs, or its like in another language."""

    language: str
    arguments: list[str]


class Node:
    """A place for a host to run: a name, a port, and a directory for its data and its log."""

    def __init__(self, name: str, host: Host, directory: Path) -> None:
        self.name = name
        self.host = host
        self.data_dir = directory / "data"
        self._directory = directory
        self._process: subprocess.Popen[str] | None = None
        self._answers: queue.Queue[str] = queue.Queue()
        self._turn = threading.Lock()
        # Bound and not listening, this keeps others off the port, also while the node is down.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"
        directory.mkdir()

    def __str__(self) -> str:
        return f"{self.name} ({self.host.language})"

    def start(self, settings: dict[str, object]) -> None:
        """Starts the host, with these settings beside its own place."""
        place = {"name": self.name, "data_dir": str(self.data_dir), "listen": self.address}
        config = self._directory / "node.toml"
        # These values are spelt alike in JSON and in TOML.
        lines = (
            f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in (place | settings).items()
        )
        config.write_text("\n".join(lines), encoding="utf-8")
        with (self._directory / "log").open("a") as log:
            self._process = subprocess.Popen(
                [*self.host.arguments, str(config)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=ENVIRONMENT,
                # Ctrl-C is for the demo, which then ends its nodes itself.
                start_new_session=True,
            )
        self._answers = queue.Queue()
        threading.Thread(target=_relay, args=(self._process, self._answers), daemon=True).start()

    @property
    def _running(self) -> "subprocess.Popen[str]":
        assert self._process is not None, f"{self} was never started"
        return self._process

    def ask(self, line: str) -> int:
        """Sends the host one line, and gives the value in its answer."""
        with self._turn:
            try:
                print(line, file=self._running.stdin, flush=True)
                answer = self._answers.get(timeout=TIMEOUT)
            except (OSError, ValueError):
                answer = ""
            except queue.Empty:
                raise CheckError(f"{self} did not answer {line!r}") from None
        match answer.strip().split(maxsplit=2):
            case ["ok", value] if value.isdecimal():
                return int(value)
            case ["error", code, message]:
                raise RefusedError(str(self), code, message)
            case []:
                raise CheckError(f"{self} ended before it answered {line!r}")
            case _:
                raise CheckError(f"{self} answered {line!r} with {answer!r}")

    def check_alive(self) -> None:
        """Ends the demo if the host has exited."""
        status = self._running.poll()
        check(status is None, f"{self} exited with status {status}")

    def signal(self, number: signal.Signals) -> None:
        """Sends a signal. After SIGSTOP, it waits until the process stands still."""
        self._running.send_signal(number)
        if number == signal.SIGSTOP:
            os.waitid(os.P_PID, self._running.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def end_input(self) -> None:
        """Closes the host's standard input, which asks it to stop."""
        assert self._running.stdin is not None
        self._running.stdin.close()

    def exit_status(self) -> int:
        """Waits for the host to exit."""
        try:
            return self._running.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise CheckError(f"{self} did not exit") from None

    def log(self) -> list[str]:
        """Gives what the host has written to standard error."""
        log = self._directory / "log"
        return log.read_text(errors="replace").splitlines() if log.exists() else []

    def close(self) -> None:
        """Kills the host if it runs, and frees the port."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self._port.close()


def _relay(process: "subprocess.Popen[str]", answers: "queue.Queue[str]") -> None:
    assert process.stdout is not None
    for line in process.stdout:
        answers.put(line)
    answers.put("")


class Command:
    """The `raftwright` command, with a new secret for the cluster."""

    def __init__(self, program: str, directory: Path) -> None:
        self._program = program
        self.secret_file = directory / "secret"
        made = self._run("keygen")
        check(made.returncode == 0, f"raftwright keygen failed: {made.stderr}")
        self.secret_file.touch(mode=0o600)
        self.secret_file.write_text(made.stdout)

    def __call__(self, node: Node, *words: str, with_secret: bool = True) -> Any:
        """Runs a subcommand against a node, and gives its JSON."""
        node.check_alive()
        secret = ["--secret-file", str(self.secret_file)] if with_secret else []
        done = self._run(*words, "--json", "--addr", node.address, *secret)
        who = f"`raftwright {' '.join(words)}` on {node}"
        try:
            answer = json.loads(done.stdout)
        except json.JSONDecodeError:
            raise CheckError(f"{who} gave no JSON: {done.stdout}{done.stderr}") from None
        if done.returncode != 0:
            raise RefusedError(who, answer["error"]["code"], answer["error"]["message"])
        return answer

    def status(self, node: Node) -> Any:
        """Gives a node's status, or None if it does not listen yet."""
        try:
            return self(node, "status")
        except RefusedError as refusal:
            if refusal.code in ("unreachable", "timeout"):
                return None
            raise

    def _run(self, *words: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            [self._program, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=ENVIRONMENT,
            check=False,
        )
