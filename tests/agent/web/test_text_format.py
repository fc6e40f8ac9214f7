from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from htl_agent.web.metrics import METRICS
from htl_agent.web.metrics.table import Buckets, Metric
from htl_agent.web.metrics.text_format import family_text


def parsed(metric, *sample):
    (family,) = text_string_to_metric_families(family_text(metric, [("key", *sample)]))
    return [(it.name, it.labels, it.value) for it in family.samples]


@given(st.text('a "\\\nn{},=#é'), st.floats())
def test_any_label_stays_text_and_any_value_is_exact(label, value):
    ((name, labels, read),) = parsed(Metric("htl_x", ("peer",), "X."), value, label)
    assert (name, labels, repr(float(read))) == ("htl_x", {"peer": label}, repr(value))


def test_a_histogram_has_its_buckets_count_and_sum():
    metric = Metric("htl_x", ("port",), "X.", is_histogram=True)
    assert parsed(metric, Buckets([0.1], [2, 5], 1.5), "80") == [
        ("htl_x_bucket", {"port": "80", "le": "0.1"}, 2),
        ("htl_x_bucket", {"port": "80", "le": "+Inf"}, 5),
        ("htl_x_count", {"port": "80"}, 5),
        ("htl_x_sum", {"port": "80"}, 1.5),
    ]


def test_no_help_text_needs_escaping():
    assert not [it.name for it in METRICS.values() if {"\\", "\n"} & set(it.meaning)]
