"""Run a program in a network of its own, whose one open port leads to the test's server."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

PORT = 8080
URL = f"http://127.0.0.1:{PORT}"
# Inside the new network, this opens the port, hands its socket out, and becomes the program.
_INSIDE = f"""
import fcntl, os, socket, struct, sys
fcntl.ioctl(probe := socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # lo is up.
port = socket.create_server(("127.0.0.1", {PORT}))
with port, socket.socket(fileno=int(sys.argv[1])) as out:
    socket.send_fds(out, [b"."], [port.fileno()])
os.execv(sys.argv[2], sys.argv[2:])
"""


def run_confined(command, server_url, folder, env):
    """`folder` is its home. It gets no variable of the test's but `PATH`."""
    ours, theirs = socket.socketpair()
    own_network = "unshare", "--user", "--map-user=1000", "--keep-caps", "--net"
    line = [*own_network, sys.executable, "-I", "-c", _INSIDE, theirs.fileno(), *command]
    (work := folder / "work").mkdir(parents=True, exist_ok=True)
    with ours, theirs:
        process = subprocess.Popen(
            list(map(str, line)),
            env={"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)} | env,
            cwd=work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
        )
        theirs.close()
        descriptors = socket.recv_fds(ours, 1, 1)[1]
    assert descriptors, process.communicate()[0]
    with socket.socket(fileno=descriptors[0]) as listener:
        port = int(server_url.rpartition(":")[2])
        threading.Thread(target=_forward, args=(listener, port), daemon=True).start()
        try:
            output = process.communicate(timeout=240)[0].decode(errors="replace")
        finally:
            process.kill()
            listener.shutdown(socket.SHUT_RDWR)
    assert process.returncode == 0, output
    return output


def _forward(listener, port):
    with suppress(OSError):
        while True:
            inside, outside = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            threading.Thread(target=_connect, args=(inside, outside), daemon=True).start()


def _connect(inside, outside):
    with inside, outside:
        (back := threading.Thread(target=_copy, args=(outside, inside), daemon=True)).start()
        _copy(inside, outside)
        back.join()


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
