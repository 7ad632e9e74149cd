import pytest

from evalbook.store.search import plans


@pytest.fixture
def filled(api):
    api.log(
        "nine",
        [1, 2, 3],
        [1, 2, 4],
        params={"depth": 9, "opt": {"name": "adam"}, "fast": True},
        evaluated_at="2026-01-09",
    )
    api.log(
        "ten",
        [1, 1, 1],
        [1, 2, 4],
        params={"depth": 10, "max depth": 1, "seed": 2**60},
        evaluated_at="2026-01-10",
        step=5,
    )
    api.log(
        "Hundred",
        [1, 2, 3],
        [3, 2, 0],
        params={"depth": 100, "seed": 2**60 + 1},
        tags={"share": "5%"},
        dataset="d",
    )
    api.log(
        "auto",
        [1, 2, 3],
        [1, 2, 3],
        params={"depth": "auto", "long": "x" * 5000 + "end"},
        tags={"share": "50"},
    )
    return api


SEARCHES = {
    "params.depth > 9": "ten Hundred",
    "params.depth in (9, 'auto')": "nine auto",
    "params.depth not in (9, 10)": "Hundred auto",
    "params.depth = '8'": "",
    "not params.depth > 9": "nine",
    "params.depth >= 'a'": "auto",
    "params.opt.name = 'adam' and params.fast = true": "nine",
    "params.depth > 0 and mae < 1.5 and params.depth < 50 and step is null": "nine",
    "params.depth = 9 or params.depth = 10": "nine ten",
    "params.depth = 9 or step = 5": "nine ten",
    "params.depth is null": "",
    "params.fast = 'true'": "",
    f"params.long = '{'x' * 100}'": "",
    "params.fast = 1": "",
    "params.`max depth` = 1.0": "ten",
    f"params.seed = {2**60 + 1}": "Hundred",
    "params.long like '%end'": "auto",
    f"params.long = '{'x' * 200}'": "",
    "params.unheard_of is null": "nine ten Hundred auto",
    "r2 is null": "ten",
    "r2 is not null and not (r2 < 0 or r2 = 1)": "nine",
    "NOT r2 < 0": "nine auto",
    "mae < 0.5 and (name = 'nine' or metrics.mae = 0)": "nine auto",
    "name like 'h%'": "",
    "name ilike 'h%'": "Hundred",
    "name not like '_e_'": "nine Hundred auto",
    r"tags.share like '5\%'": "Hundred",
    "evaluated_at >= '2026-01-10' and evaluated_at < 2026-02-01": "ten",
    "evaluated_at < '2026-01-09T01:00+02:00'": "",
    "step > 4.5 or dataset is not null": "ten Hundred",
    "step in (5, 6.5) and n < 9000000000000": "ten",
    "name = 'x''; DROP TABLE runs; --'": "",
}


@pytest.mark.parametrize(("few_matches", "few_in_sample"), [(0, 0), (0, 5), (1, 5), (2000, 5)])
def test_where_under_every_plan(filled, monkeypatch, few_matches, few_in_sample):
    monkeypatch.setattr(plans, "_FEW_MATCHES", few_matches)
    monkeypatch.setattr(plans, "_FEW_IN_SAMPLE", few_in_sample)
    filled.log("elsewhere", [1, 2, 3], [1, 2, 4], project="other", params={"depth": 10, "fast": True}, step=5)
    assert {where: " ".join(filled.names(where=where, sort="created_at")) for where in SEARCHES} == SEARCHES


def test_sorting_puts_missing_values_last_and_pages_alike(filled):
    orders = {
        "r2": "Hundred nine auto ten",
        "-r2": "auto nine Hundred ten",
        "params.depth": "nine ten Hundred auto",
        "-step": "ten auto Hundred nine",
        "n,-r2": "auto nine Hundred ten",
        "dataset,-params.seed,name": "Hundred ten auto nine",
    }
    for sort, expected in orders.items():
        assert " ".join(filled.names(sort=sort)) == expected
        paged, cursor = [], None
        for _ in range(4):
            page = filled.get("/runs", sort=sort, limit=1, cursor=cursor)
            paged, cursor = [*paged, page["runs"][0]["name"]], page["next"]
        assert (" ".join(paged), cursor) == (expected, None)


@pytest.mark.parametrize("sort", ["mae", "-mae", "name", "params.k", None])
def test_paging_through_ties_while_runs_are_added(api, sort):
    original = {api.log("same")["id"] for _ in range(9)}
    seen, cursor = [], None
    while True:
        page = api.get("/runs", sort=sort, limit=2, cursor=cursor)
        seen += [run["id"] for run in page["runs"]]
        api.log("same")
        if not (cursor := page["next"]):
            break
    assert len(seen) == len(set(seen))
    assert original <= set(seen)


def test_mistakes_are_explained(filled):
    mistakes = {
        "rmes < 5": "Did you mean 'rmse'",
        "params.dpeth > 1": "Did you mean 'params.depth'",
        "depth > 1": "params.depth",
        "rmse < 'a'": "holds numbers",
        "name = 3": "single quotes",
        "created_at > 'yesterday'": "dates such as",
        "rmse <": "ends too early",
        "name = ridge": "character 8",
        "p90_ae < 1": "leaderboard",
    }
    for where, fragment in mistakes.items():
        assert fragment in filled.get("/runs", where=where, expect=422)["detail"]
    assert "'rmse'" in filled.get("/runs", sort="-rmes", expect=422)["detail"]
    cursor = filled.get("/runs", limit=1)["next"]
    assert filled.get("/runs", sort="mae", cursor=cursor, expect=422)["code"] == "invalid_cursor"
