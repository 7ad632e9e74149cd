"""The path under which fitted searches that were saved by earlier releases look for their scorer."""

from evalbook.client.integrations.scikit_learn import Scorer

__all__ = ["Scorer"]
