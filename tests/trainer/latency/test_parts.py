"""The layout, cross-validation and the intervals, each on its own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from htl_agent.models.runtime import Graph
from htl_trainer.latency.blend import Blend
from htl_trainer.latency.cross_validation import Candidate, blend_weights, cross_validate
from htl_trainer.latency.intervals import Errors, Interval, rescaled_to
from htl_trainer.latency.layout import Layout
from htl_trainer.latency.learners import Sample, forest, varied
from htl_trainer.latency.link import Link
from htl_trainer.onnx_export import GraphBuilder

NAMES = ("a:tps", "b:tps", "c:tps", "a:file-nr", "b:file-nr", "a:cswch/s")
ROWS = arrays(np.float32, (8, len(NAMES)), elements=st.floats(width=32))


@given(ROWS, ROWS)
def test_the_graph_and_numpy_lay_any_rows_out_alike(fitted_on, rows):
    layout = Layout.of(NAMES, fitted_on).with_load(fitted_on, np.ones(len(NAMES)))
    graph = GraphBuilder(len(NAMES))
    missing = graph.node("IsNaN", graph.rows)
    built = layout.add_to(graph, missing, graph.node("Cast", missing, to=1))
    table = layout.table(rows)
    exported = Graph(graph.finish({"table": built})).run(rows)[0]
    np.testing.assert_allclose(exported, table, rtol=1e-4, atol=1e-4)
    assert np.abs(table[:, : layout.clipped_columns[0]]).max() < 100


def test_a_silent_host_leaves_its_pool_where_it_was():
    load = np.linspace(100, 110, 50, dtype=np.float32)[:, None]
    rows = load + np.float32([0, 20, 40])
    layout = Layout.of(NAMES[:3], rows)
    silent = rows * np.float32([1, 1, np.nan])
    kept = np.append(layout.own_columns, layout.pooled_columns)
    np.testing.assert_allclose(
        layout.table(silent)[:, kept], layout.table(rows)[:, kept], atol=0.03
    )


def test_one_wild_value_among_few_rows_does_not_set_the_range():
    rows = np.linspace(1, 2, 25, dtype=np.float32)[:, None]
    rows[3] = 4e9
    assert Layout.of(["tps"], rows).far_high[0] < 10


@given(arrays(float, 12, elements=st.floats(-1e6, 1e6).map(lambda value: round(value, 3))))
def test_the_link_can_be_undone(labels):
    link = Link.of(labels)
    np.testing.assert_allclose(link.undo(link.apply(labels)), labels, rtol=1e-9)


@pytest.mark.parametrize(
    ("new", "factor"),
    [
        ([3.0] * 9, 1),
        ([60.0] * 9, 1),
        ([0.0] * 8 + [0.01], 1),
        ([2e3] * 9, 1e3),
        ([2e-3] * 9, 1e-3),
    ],
    ids=["slower", "peak", "quiet", "smaller unit", "larger unit"],
)
def test_only_another_unit_rescales_the_sources_labels(new, factor):
    old = np.array([0, 1, 2, 2, 2, 80.0])
    link, found = Link.shared(np.array(new), old)
    assert found == pytest.approx(factor)
    assert link.scale < 0.2 * factor  # so that the usual labels stay on the logarithmic part


def test_pruning_shares_trees_by_weight_and_keeps_the_answers():
    table = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    sample = Sample.whole(table, table.sum(axis=1).astype(float))
    main, slight = (forest(sample, np.arange(2), 2, seed) for seed in range(2))
    blend = (main * 0.875 + slight * 0.125).shifted(3)
    pruned = blend.pruned(16)
    assert [len(part.trees) for part in pruned.parts] == [14, 2]
    assert np.abs(pruned.predict(table) - blend.predict(table)).mean() < 0.15 * sample.labels.std()


def test_a_second_cause_is_not_crowded_out():
    random = np.random.default_rng(0)
    load, other = random.normal(size=(2, 500, 1))
    table = np.hstack([load + random.normal(0, 0.1, (500, 100)), other]).astype(np.float32)
    sample = Sample.whole(table, (load + 0.3 * other**2).ravel())
    assert 100 in varied(sample, np.arange(101), 12)


def test_candidates_are_validated_on_unbroken_blocks_that_they_have_not_seen():
    fitted_on = []

    def fit(sample):
        fitted_on.append(sample.rows)
        return Blend(bias=len(fitted_on))

    sample = Sample.whole(np.zeros((23, 1), np.float32), np.arange(23.0))
    result = cross_validate([Candidate("spy", 1, fit)], sample)
    assert (np.diff(result.held_out[:, 0]) >= 0).all()
    for row, fit_number in enumerate(result.held_out[:, 0]):
        assert row not in fitted_on[int(fit_number) - 1]


def rival_weight(rows, rival_error):
    errors = np.random.default_rng(0).normal(size=(rows, 1)) * [1, rival_error]
    candidates = [Candidate("source", 0.9, None), Candidate("rival", 0.1, None)]
    return blend_weights(candidates, errors, np.zeros(rows))[1]


def test_the_prior_holds_until_the_labels_say_otherwise():
    assert rival_weight(25, 0.9) < 0.3
    assert rival_weight(2000, 0.9) > 0.9
    assert rival_weight(25, 0.2) > 0.9


def errors_growing_with_load(rows, seed, size=1.0):
    random = np.random.default_rng(seed)
    predicted = random.uniform(1, 5, rows)
    return Errors(predicted, size * predicted * random.normal(0, 0.02, rows))


@pytest.mark.parametrize("size", [0.3, 1, 4])
def test_intervals_from_few_rows_cover_at_low_and_high_load(size):
    source, later = errors_growing_with_load(1000, 0), errors_growing_with_load(4000, 1, size)
    covered = []
    for seed in range(2, 22):
        own = errors_growing_with_load(25, seed, size)
        lower, upper = Interval.of(own, rescaled_to(own, source)).bounds(later.predicted)
        labels = later.predicted + later.residuals
        covered.append((lower <= labels) & (labels <= upper))
    for half in (later.predicted < 3, later.predicted >= 3):
        assert 0.85 < np.mean(covered, axis=0)[half].mean() < 0.995
