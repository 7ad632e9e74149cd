"""Long work shows a line on a real terminal, and nowhere else."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

SLOW = """
import time
from evalbook.protocol import progress
with progress.shown("Outer", 2, "runs") as work:
    work.advance()
    with progress.shown("Inner\\x1b"):
        time.sleep({seconds})
print("done")
"""
# As trackers do to keep a job's console.
COPY_TO_A_LOG = """
import sys
class Copying:
    def write(self, text):
        print(text, end="")
        return sys.__stderr__.write(text)
    def __getattr__(self, name):
        return getattr(sys.__stderr__, name)
sys.stderr = Copying()
"""
# Any work is long work here, and is drawn at every step however quick the machine is.
AT_ONCE = """
from evalbook.protocol import progress
def draw(*_):
    line = progress._line.get()
    line.draw("; ".join(map(str, line.works)))
def advance(work, amount=1, original=progress.Work.advance):
    original(work, amount)
    draw()
progress.Work.advance = advance
"""


def on_a_terminal(script, *arguments):
    """What the terminal on standard error got, and what went to standard output."""
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, text=True) as process:
        os.close(terminal)
        seen = b""
        with suppress(OSError):  # Linux ends a terminal with an error.
            while piece := os.read(screen, 4096):
                seen += piece
        output = process.stdout.read()
    os.close(screen)
    assert process.returncode == 0, seen
    return seen.decode(), output


def test_long_work_is_shown_and_then_wiped():
    seen, output = on_a_terminal(COPY_TO_A_LOG + SLOW.format(seconds=1.8))
    *lines, wiped, rest = seen.split("\r")
    assert re.fullmatch(r"\[\d s\] Outer: 1 of 2 runs; Inner", lines[0])
    assert (wiped, rest, output) == (" " * len(lines[0]), "", "done\n")


def test_short_work_is_not_shown():
    assert on_a_terminal(SLOW.format(seconds=0.1)) == ("", "done\n")


@pytest.mark.parametrize("before", ["", "import sys; sys.stderr = None"])
def test_a_log_file_gets_nothing(tmp_path, before):
    with (tmp_path / "job.log").open("w") as log:
        script = before + SLOW.format(seconds=1.3)
        subprocess.run([sys.executable, "-c", script], stdout=log, stderr=log, check=True)
    assert (tmp_path / "job.log").read_text() == "done\n"


def test_a_wait_for_a_slow_finish_is_shown():
    script = """
import time
from evalbook.client.transport import Request
from evalbook.client.retries import await_finish
class Slow:
    def call(self, request):
        time.sleep(1.8)
await_finish(Slow(), Request("POST", "/finish"))
"""
    assert "s] Waiting for the server to finish the run" in on_a_terminal(script)[0]


def test_the_client_counts_batches_and_megabytes(client, tmp_path):
    script = """
import sys, evalbook, numpy
from evalbook.client.inputs import frames
frames._BATCH_BYTES = 16 * 40_000
values = numpy.random.default_rng(0).normal(size=100_000)
client = evalbook.Client(strict=True)
client.download(client.log("long", actual=values, predicted=values + 1), sys.argv[1])
"""
    seen, output = on_a_terminal(AT_ONCE + script, tmp_path / "pairs.parquet")
    assert "Logging long: 2 of 3 batches" in seen
    assert "Downloading: 2 MB" in seen
    assert (output, client.run("long").n) == ("", 100_000)
