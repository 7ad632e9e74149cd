"""Runs, times and numbers as they appear in replies."""

import math
from typing import Any

from evalbook.services.scope import Document
from evalbook.store.runs import RunRecord
from evalbook.times import timestamp


def finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def ends(low: float, high: float) -> list[float] | None:
    return [float(low), float(high)] if math.isfinite(low) and math.isfinite(high) else None


def run_document(run: RunRecord) -> Document:
    labels = run.labels
    document = {
        "id": run.id,
        "project": run.project,
        "name": run.name,
        "version": run.version,
        "status": run.status,
        "n": run.n,
        "dropped": run.dropped,
        "fingerprint": run.fingerprint,
        "columns": labels["columns"],
        **run.scores,
        "dataset": run.dataset,
        "step": run.step,
        "unit": labels["unit"],
        "note": labels["note"],
        "tags": labels["tags"],
        "params": labels["params"],
        "evaluated_at": timestamp(run.evaluated_at),
        "created_at": timestamp(run.created_at),
    }
    if "line" in labels:
        document["line"] = labels["line"]
    if "intake" in labels:
        document["batches"] = labels["intake"]["batches"]
        document["last_batch_at"] = labels["intake"]["at"] and timestamp(labels["intake"]["at"])
    return document
