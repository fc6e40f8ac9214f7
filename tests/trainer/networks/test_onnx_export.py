import numpy as np
import onnx
import pytest
from sklearn.tree import DecisionTreeClassifier

from htl_trainer.onnx_export import (
    GraphBuilder,
    ParityError,
    TreeNodes,
    check_agreement,
    check_parity,
)

ROWS = np.random.default_rng(0).uniform(1, 2, (5000, 2)).astype(np.float32)


def doubling():
    graph = GraphBuilder(2)
    return graph.finish({"twice": graph.node("Add", graph.rows, graph.rows), "same": graph.rows})


def test_versions_are_pinned():
    model = onnx.load_from_string(doubling())
    assert model.ir_version == 9
    assert {each.domain: each.version for each in model.opset_import} == {"": 18, "ai.onnx.ml": 3}


def test_a_faithful_export_passes():
    assert check_parity(doubling(), ROWS, ROWS * 2) == 0


@pytest.mark.parametrize("factor", [1.001, np.nan, np.inf])
def test_one_wrong_answer_refuses_the_export(factor):
    expected = ROWS * 2
    expected[4321, 1] *= factor
    with pytest.raises(ParityError, match="row 4322"):
        check_parity(doubling(), ROWS, expected)


def test_another_shape_refuses_the_export():
    with pytest.raises(ParityError, match="answers"):
        check_parity(doubling(), ROWS, ROWS[:, 0])


def test_a_branch_that_float32_flips_refuses_the_export():
    threshold, rows = 0.1, np.array([[0.1], [0.5]], np.float32)  # float32 rounds 0.1 up
    graph = GraphBuilder(1)
    above = graph.node("Greater", graph.rows, graph.constant(threshold))
    exported = graph.finish({"leaf": graph.node("Cast", above, to=onnx.TensorProto.FLOAT)})
    with pytest.raises(ParityError, match="row 1 "):
        check_parity(exported, rows, rows.astype(float) > threshold)


def test_exported_trees_follow_their_columns_and_missing_values():
    rows = ROWS.copy()
    rows[::7, 1] = np.nan
    classes = np.digitize(np.nan_to_num(rows[:, 1], nan=1.5), [1.3, 1.6])
    tree = DecisionTreeClassifier(random_state=0).fit(rows[:, [1]], classes)
    nodes = TreeNodes.from_scikit(tree.tree_, tree.tree_.value[:, 0] / 2, np.array([1]))
    graph = GraphBuilder(2)
    exported = graph.finish({"classes": graph.sum_of_trees(graph.rows, [nodes, nodes])})
    assert check_parity(exported, rows, np.eye(3)[classes]) == 0


def test_the_tolerance_follows_the_unit():
    assert check_agreement([1e9 + 1, 0.5, np.nan], [1e9, 0, np.nan]) < 1e-8
    with pytest.raises(ParityError):
        check_agreement([2e-6], [1e-6])
