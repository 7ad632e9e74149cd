"""The frame's bytes are written out here, so that a change to the layout cannot pass unnoticed."""

import struct

import pytest

from evalbook.client.inputs import frames
from evalbook.protocol import frame

HEADER = b'{"name":"a","pairs":{"actual":{"dtype":"<f8","offset":0,"count":2},"predicted":[5,7]}}'
FRAME = struct.pack("<Q", len(HEADER)) + HEADER + struct.pack("<2d", 4, 9)


@pytest.mark.parametrize("parameter", ["", "; version=1"])
def test_a_frame_reads_with_or_without_its_version(lite, parameter):
    run = lite.call("POST", "/runs", data=FRAME, content_type="application/vnd.evalbook.frame" + parameter)
    assert run["metrics"]["mae"] == 1.5


def test_a_newer_frame_is_refused_with_the_fix(lite):
    newer = f"{frame.MEDIA_TYPE}; version={frame.VERSION + 1}"
    problem = lite.call("POST", "/runs", data=b"another layout", content_type=newer, expect=415)
    assert problem["code"] == "unsupported_frame_version"
    assert "Upgrade the server" in problem["detail"]


def test_the_client_pads_the_header_so_that_columns_are_aligned():
    assert frames.header({"a": 1}) == struct.pack("<Q", 8) + b'{"a":1} '
