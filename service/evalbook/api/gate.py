"""The route that says whether a candidate may ship."""

from typing import Any

from evalbook.api import questions
from evalbook.api.routing import Routes, entered, needs
from evalbook.api.schemas import queries
from evalbook.api.schemas.replies.gate import GateSchema
from evalbook.domain.gate import GateResult, Rule
from evalbook.domain.questions import Uncertainty
from evalbook.services import references
from evalbook.services.caller import Caller
from evalbook.services.compare.gate import gate

route = Routes("gate", "May the candidate ship?")


@route("POST", "/gate", GateSchema, body=queries.GateRequest)
@needs("read")
def run_gate(caller: Caller, body: dict[str, Any]) -> GateResult:
    """Judge a candidate by rules"""
    return references.despite_deletions(gate)(
        entered(caller.narrowed(body)),
        questions.side(body, "candidate", "field"),
        questions.optional_side(body, "baseline", "field"),
        [Rule(**rule) for rule in body["rules"]],
        questions.pick(Uncertainty, body),
        body.get("rows", "all"),
        body.get("allow_pending", False),
    )
