"""Trying a formula on a run before it is defined as a metric."""

from evalbook.analysis import evaluation
from evalbook.domain.evaluation import Evaluation
from evalbook.domain.questions import MetricsQuestion
from evalbook.errors import Invalid
from evalbook.scoring import formulas
from evalbook.scoring.metrics import Catalogue
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.compare.sets import Lineup, by_test_set


def try_formula(caller: Caller, reference: str, formula: str) -> Evaluation:
    """Stores nothing, not even in the cache."""
    run = references.finished(caller, reference)
    metric = formulas.define("formula", formula)
    if not run.n:
        raise Invalid("no_actuals", "This run has no actuals yet. Try the formula on one that has.")
    lineup = Lineup(by_test_set([run]))
    return evaluation.evaluate(lineup.alone(caller), MetricsQuestion([metric.name]), Catalogue([metric]))
