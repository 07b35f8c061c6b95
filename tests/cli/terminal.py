"""Runs a command as a person would: on a terminal, here of 100 columns."""

import contextlib
import os
import pty
import subprocess
import termios


def on_terminal(project, *args, status=0, **variables):
    """Everything that reached the terminal."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (40, 100))
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    environment = inherited | {"TERM": "xterm"} | variables
    command = subprocess.Popen([project.binary, *args], cwd=project.root, stdout=device, stderr=device, env=environment)
    os.close(device)
    shown = b""
    # Linux reports the end of a terminal's output as an error.
    with contextlib.suppress(OSError):
        while piece := os.read(screen, 1 << 16):
            shown += piece
    os.close(screen)
    assert command.wait(timeout=60) == status, shown
    return shown.decode().replace("\r\n", "\n")
