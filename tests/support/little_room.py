"""Shrinks what counts as fitting in memory, so that small runs take the paths of very large ones."""

from evalbook.metrics import quantiles
from evalbook.out_of_core import chunked, spill


def shrink(patch, chunk=250):
    patch.setattr(chunked, "CHUNK_LENGTH", chunk)
    patch.setattr(chunked, "FEW_ROWS", 0)
    patch.setattr(spill, "ROWS_IN_MEMORY", 4 * chunk)
    patch.setattr(spill, "BUCKET_ROWS", 2 * chunk)
    patch.setattr(chunked, "ROOM_BYTES", 0)
    patch.setattr(quantiles, "_BRACKET_FROM_ROWS", chunk)
