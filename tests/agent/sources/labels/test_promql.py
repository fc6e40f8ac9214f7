import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htl_agent.sources.labels.promql import query_parts
from htl_agent.sources.labels.settings import LabelSettings


@pytest.mark.parametrize(
    ("query", "selectors", "window"),
    [
        ("job:p95:5m # as rate(x[5m])", ["job:p95:5m"], 0),
        (
            "sum(rate(a_sum[1m])) by (job) / on(job) group_left sum(rate(b[90s]))",
            ["a_sum", "b"],
            90,
        ),
        (
            'avg without (x) (a {path="/[5m]}#", b=~`\\d`}) * 1e3',
            ['a {path="/[5m]}#", b=~`\\d`}'],
            0,
        ),
        ("max_over_time(irate(a[5m])[2m:10s] offset 1m) or vector(0)", ["a"], 120),
        (
            'irate({__name__="a"}[5m]) > bool .5 and (order_total)',
            ['{__name__="a"}', "order_total"],
            0,
        ),
        ('label_replace(a @ end(), "b", "$1", "c", "(d)")', ["a"], 0),
    ],
)
def test_selectors_and_window(query, selectors, window):
    assert query_parts(query)[:2] == (selectors, window)


@settings(derandomize=True)
@given(st.text(alphabet="ab1m.[]{}()\"'`\\#: \n"))
def test_any_text_has_parts(query):
    assert query_parts(query).window >= 0


def test_the_configs_window_wins_and_keeps_the_labels_that_are_there():
    query = {"prometheus": "http://p", "query": "rate(a[1h])"}
    parsed, given = LabelSettings(**query), LabelSettings(**query, window_seconds=30)
    assert (parsed.window, given.window) == (600, 30)
    assert parsed.measure == given.measure
