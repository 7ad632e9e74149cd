"""Long work shows a bar on a real terminal, and nowhere else."""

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
# Any work is long work here, and each step lasts until it has been drawn.
AT_ONCE = """
import time
from evalbook.protocol import progress
progress._QUIET_SECONDS, progress._REDRAW_SECONDS = 0, 0.01
def advance(work, amount=1, original=progress.Work.advance):
    original(work, amount)
    time.sleep(0.2)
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


def has_bar(seen, label, count, unit):
    return re.search(rf"{label}: [^\r]*{count} [^\r]*{unit}", seen)


def test_long_work_is_shown_and_then_wiped():
    seen, output = on_a_terminal(COPY_TO_A_LOG + SLOW.format(seconds=1.8))
    assert has_bar(seen, "Outer", "1/2", "runs")
    assert "\n\rInner\\x1b [00:0" in seen
    assert re.search(r"\r +\r+$", seen)
    assert output == "done\n"


def test_a_message_takes_the_place_of_the_bar():
    script = """
from evalbook.cli.common import say
with progress.shown("Work", 2, "runs") as work:
    work.advance()
    say("Note")
"""
    assert re.search(r"\r +\r+Note\r\n\rWork", on_a_terminal(AT_ONCE + script)[0])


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
    assert "Waiting for the server to finish the run [00:0" in on_a_terminal(script)[0]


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
    assert has_bar(seen, "Logging long", "2/3", "batches")
    assert "Downloading: 2 MB" in seen
    assert (output, client.run("long").n) == ("", 100_000)
