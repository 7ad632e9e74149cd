"""Shrinks what counts as fitting in memory, so that small runs take the paths of very large ones."""

from evalbook.rows import buckets, keeping, per_row
from evalbook.scoring import order


def shrink(patch, stretch=250):
    patch.setattr(per_row, "STRETCH_ROWS", stretch)
    patch.setattr(per_row, "FEW_ROWS", 0)
    patch.setattr(buckets, "ROWS_IN_MEMORY", 4 * stretch)
    patch.setattr(buckets, "BUCKET_ROWS", 2 * stretch)
    patch.setattr(keeping, "ROOM_BYTES", 0)
    patch.setattr(order, "_BRACKET_FROM_ROWS", stretch)
