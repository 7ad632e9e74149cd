"""In random projects, no two routes name opposite winners."""

import itertools
from collections import defaultdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

TEST_SETS = [("test", 40), ("test", 25), ("validation", 30), ("train", 50)]
# A name, a test set, how far off its predictions are, and whether it has ids.
RUNS = st.tuples(
    st.sampled_from("abc"), st.sampled_from([0, 0, 1, 2, 3]), st.sampled_from([0.5, 1, 3]), st.booleans()
)
_projects = itertools.count()


class Claims:
    """What each route says about which of two sides is better. A side is a set of run ids."""

    def __init__(self):
        self.winners = defaultdict(dict)

    def add(self, route, winner, loser):
        winner, loser = frozenset(winner), frozenset(loser)
        said = self.winners[frozenset([winner, loser])]
        said[route] = winner
        assert len(set(said.values())) == 1, said

    def add_ranking(self, route, sides):
        for winner, loser in itertools.combinations(sides, 2):
            self.add(route, winner, loser)


def log_project(api, project, runs, seed):
    rng = np.random.default_rng(seed)
    actuals = [rng.normal(10, 3, n) for _, n in TEST_SETS]
    for name, index, noise, has_ids in runs:
        actual = actuals[index]
        pairs = {"actual": actual, "predicted": actual + rng.normal(0, noise, len(actual))}
        if has_ids:
            pairs["id"] = np.arange(len(actual)) + 100 * index
        yield api.table(name, pairs, project=project, dataset=TEST_SETS[index][0])


def hear_standings(api, claims, logged, asked):
    def of_name(name, split):
        return [run["id"] for run in logged if (run["name"], run["split"]) == (name, split)]

    for entries in ("latest", "all"):
        for board in api.get("/leaderboard", entries=entries, **asked)["boards"]:
            claims.add_ranking(entries, [[entry["run"]["id"]] for entry in board["entries"]])
            for entry in board["entries"]:
                if entry["better_version"]:
                    claims.add("better version", [entry["better_version"]["run"]], [entry["run"]["id"]])
    for board in api.get("/leaderboard", group_by="name", **asked)["boards"]:
        claims.add_ranking("sets", [of_name(entry["key"], board["split"]) for entry in board["entries"]])
    groups = [group for group in api.get("/summary", **asked)["groups"] if group["comparable"]]
    for split, same in itertools.groupby(groups, lambda group: group["split"]):
        claims.add_ranking("summary", [of_name(group["key"], split) for group in same])
    for series in api.get("/history", **asked)["series"]:
        for point in series["points"]:
            if point["tested_against"] and point["p_value"] < 0.05:
                duo = [point["tested_against"]], [point["run"]]
                claims.add("history", *(duo if point["regression"] else duo[::-1]))


def hear_verdicts(api, claims, a, b, asked):
    """Whatever a ranking sets side by side, a comparison must accept."""
    sides = ["id in ({})".format(", ".join(f"'{run}'" for run in sorted(side))) for side in (a, b)]
    suffix = "_runs"
    if len(a) == len(b) == 1:
        sides, suffix = [*a, *b], ""
    compared = api.get("/compare", **{f"a{suffix}": sides[0], f"b{suffix}": sides[1]}, **asked)
    for route, said in (
        ("better", compared["metrics"][asked["metric"]]["better"]),
        ("verdict", compared["verdict"]),
    ):
        if said in ("a", "b"):
            claims.add(route, *((a, b) if said == "a" else (b, a)))
    rules = [{"metric": asked["metric"], "max_worsening": 0}]
    request = {f"baseline{suffix}": sides[0], f"candidate{suffix}": sides[1], "rules": rules}
    outcome = api.call("POST", "/gate", request, project=asked["project"])["outcome"]
    if outcome != "inconclusive":
        claims.add("gate", *((a, b) if outcome == "fail" else (b, a)))


@settings(max_examples=30)
@given(st.lists(RUNS, min_size=5, max_size=12), st.sampled_from(["rmse", "mae", "r2"]), st.integers(0, 999))
def test_no_two_routes_name_opposite_winners(lite, runs, metric, seed):
    asked = {"project": f"p{next(_projects)}", "metric": metric}
    logged, claims = list(log_project(lite, asked["project"], runs, seed)), Claims()
    hear_standings(lite, claims, logged, asked)
    assert claims.winners  # Five runs on four test sets have a rival somewhere.
    for a, b in list(claims.winners):
        hear_verdicts(lite, claims, *sorted((a, b), key=len), asked)
