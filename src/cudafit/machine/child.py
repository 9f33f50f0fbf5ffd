"""Runs a user's command as if cudafit were not there, and lets a listener hear its output."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
# A daemon that the command leaves behind keeps its output open, and must not keep cudafit waiting.
_QUIET_SECONDS = 0.3
_CHUNK = 1 << 16


class _Relay(threading.Thread):
    """Copies one of the child's outputs. For a terminal, the child writes to a terminal too."""

    def __init__(self, target: int, hear: Callable[[bytes], None]) -> None:
        super().__init__(daemon=True)
        self._to, self._hear = target, hear
        self._waiting_since: float | None = None
        self.is_terminal = sys.platform != "win32" and os.isatty(target)
        self._from, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        if sys.platform != "win32" and self.is_terminal:
            import termios

            # The real terminal turns line feeds into line ends, and must be the only one.
            modes = termios.tcgetattr(self.inlet)
            modes[1] &= ~termios.OPOST
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self.resize()

    def resize(self) -> None:
        if sys.platform != "win32" and self.is_terminal:
            import fcntl
            import termios

            with suppress(OSError):
                fcntl.ioctl(
                    self._from, termios.TIOCSWINSZ, fcntl.ioctl(self._to, termios.TIOCGWINSZ, bytes(8))
                )

    def run(self) -> None:
        # If our reader goes away, closing this end tells the child, as a broken pipe would.
        with suppress(OSError):
            while data := self._read():
                self._hear(data)
                while data:
                    data = data[os.write(self._to, data) :]
        os.close(self._from)

    def _read(self) -> bytes:
        self._waiting_since = time.monotonic()
        data = os.read(self._from, _CHUNK)
        self._waiting_since = None
        return data

    def drain(self) -> None:
        ended = time.monotonic()
        while self.is_alive():
            since = self._waiting_since
            if since and time.monotonic() - max(since, ended) > _QUIET_SECONDS:
                return
            self.join(0.05)


def _foreground_group() -> int | None:
    """None without a controlling terminal."""
    if sys.platform == "win32":
        return 0
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None


def run_child(
    command: Sequence[str], environ: Mapping[str, str], hear: Callable[[bytes], None], stdout: int
) -> tuple[int, bool]:
    """Returns the status, negative for a signal, and whether someone asked the command to stop."""
    lock = threading.Lock()

    def hear_in_turn(data: bytes) -> None:
        with lock:
            hear(data)

    # One relay keeps the order of both outputs where they go to one place.
    targets = [stdout] if os.path.sameopenfile(stdout, 2) else [stdout, 2]
    relays = [_Relay(target, hear_in_turn) for target in targets]
    if not relays[0].is_terminal and (stdbuf := shutil.which("stdbuf")):
        # In a pipe, C's stdout is buffered, and an abort loses the error line.
        command = [stdbuf, "-oL", *command]
        environ = {**environ, "ASAN_OPTIONS": f"verify_asan_link_order=0:{environ.get('ASAN_OPTIONS', '')}"}
    # A terminal signals the whole job itself. Without one, a group of its own lets us reach every process.
    own_group = _foreground_group() is None
    child = subprocess.Popen(
        command,
        env=environ,
        stdout=relays[0].inlet,
        stderr=relays[-1].inlet,
        close_fds=False,
        start_new_session=own_group,
    )
    stops: list[int] = []

    def send(number: int) -> None:
        with suppress(OSError):
            os.killpg(child.pid, number) if own_group else child.send_signal(number)

    def pass_on(number: int, _: object) -> None:
        name = signal.Signals(number).name
        stops.extend([number] * ("USR" not in name))
        typed = name in _FROM_KEYBOARD and (sys.platform == "win32" or _foreground_group() == os.getpgrp())
        if not typed:
            send(number)

    def resize(number: int, _: object) -> None:
        for relay in relays:
            relay.resize()
        send(number)

    handlers = {**dict.fromkeys(_PASSED_ON, pass_on), "SIGWINCH": resize}
    numbers = {getattr(signal, name): each for name, each in handlers.items() if hasattr(signal, name)}
    before = {
        number: signal.signal(number, handler)
        for number, handler in numbers.items()
        # What nohup ignores stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        for relay in relays:
            os.close(relay.inlet)
            relay.start()
        status = child.wait()
        if stops and own_group:
            send(signal.SIGTERM)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    for relay in relays:
        relay.drain()
    return status, bool(stops)
