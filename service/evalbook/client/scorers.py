"""The name under which fitted searches that earlier releases saved look for their scorer."""

from evalbook.client.integrations.scikit_learn import LoggingScorer

Scorer = LoggingScorer
