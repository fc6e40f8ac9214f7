import numpy as np

from htl_trainer.latency.learners import Sample, varied


def chosen(load, drift):
    time = np.linspace(0, 1, len(load))
    labels = load + drift * time + np.random.default_rng(0).normal(0, 0.1, len(load))
    table = np.column_stack([load, time**2]).astype(np.float32)
    return set(varied(Sample.whole(table, labels), np.arange(2), 12).tolist())


def test_a_counter_that_only_grows_does_not_get_to_explain_a_slow_error():
    assert chosen(np.sin(np.linspace(0, 60, 600)), drift=0.4) == {0}


def test_a_load_that_ramps_up_with_the_labels_is_kept():
    assert 0 in chosen(np.linspace(0, 1, 40), drift=0)
