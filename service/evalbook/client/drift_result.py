"""The reply about drift in a model's inputs."""

from evalbook import wording
from evalbook.client.results import Result
from evalbook.protocol import tables
from evalbook.protocol.tables import Row


class Drift(Result):
    """A model's predictions and features over time, drifted ones first."""

    _table = tables.DRIFT
    columns: list[Row]

    def remarks(self) -> list[str]:
        remarks = [
            f"{each['name']}{' where ' + each['where'] if each['where'] else ''}: {each['text']}"
            for each in self.columns
            if each["drifted"]
        ]
        if learning := sum(each["learning"] for each in self.columns):
            remarks.append(f"Too few full periods to tell yet: {wording.counted(learning, 'column')}.")
        return remarks
