import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from htl_agent.core.errors import InputError
from htl_agent.models.runtime import Graph
from htl_trainer.networks.export import add_network
from htl_trainer.networks.network import Network
from htl_trainer.networks.scaling import INPUT_LIMIT, InputScaling, TargetScaling
from htl_trainer.networks.starts import scratch
from htl_trainer.onnx_export import GraphBuilder, check_parity
from tests.support.networks import export_network

ROWS = np.random.default_rng(0).normal([5, 4e9, 7], [1, 1e6, 0], (50, 3))
NETWORK = replace(
    scratch("shallow-4", ["cswch/s", "é:kbmemused", "still"], ROWS, 0),
    target_scaling=TargetScaling(50, 3),
)
GRAPH = Graph(export_network(NETWORK))


def stored_with(**changes):
    packed = io.BytesIO()
    np.savez(packed, **{**np.load(io.BytesIO(NETWORK.to_bytes())), **changes})
    return packed.getvalue()


def test_a_network_survives_storage():
    loaded = Network.from_bytes(NETWORK.to_bytes())
    assert loaded.inputs == NETWORK.inputs
    assert np.array_equal(loaded.predict(ROWS), NETWORK.predict(ROWS))
    assert loaded.to_bytes() == NETWORK.to_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(stored_with(format=2), "format 2", id="newer"),
        pytest.param(stored_with(inputs=np.array([{}] * 3)), "damaged", id="pickled"),
        pytest.param(stored_with(arr_1=np.zeros((2, 2))), "damaged", id="misshapen"),
        pytest.param(stored_with(architecture="huge"), "damaged", id="unknown"),
        pytest.param(NETWORK.to_bytes()[:1000], "damaged", id="cut"),
        pytest.param(b"", "damaged", id="empty"),
    ],
)
def test_a_bad_file_is_refused(content, cause):
    with pytest.raises(InputError, match=f"kv.htl: .*{cause}"):
        Network.from_bytes(content, "kv.htl")


@pytest.mark.filterwarnings("error")
@given(arrays(np.float32, (4, 3)))
def test_any_row_gets_one_finite_answer_from_numpy_and_onnx(rows):
    answers = NETWORK.predict(rows)
    assert np.isfinite(answers).all()
    assert GRAPH.run(rows)[0][:, 0] == pytest.approx(answers, rel=1e-5)


@pytest.mark.filterwarnings("error")
@given(arrays(float, (5, 3)))
def test_any_rows_give_a_usable_scaling(rows):
    scaling = InputScaling.of(rows)
    assert np.isfinite([scaling.centre, scaling.gain]).all()
    assert (np.abs(scaling.apply(rows)) <= INPUT_LIMIT).all()


def test_missing_is_the_mean_and_a_constant_input_is_ignored():
    scaling = InputScaling.of(np.array([[1, 0.1], [np.nan, 0.1], [5, 0.1]]))
    assert scaling.apply(np.array([[5, 1e9], [np.nan, 0]])).tolist() == [[1, 0], [0, 0]]


def test_networks_blend_inside_a_wider_graph():
    other = scratch("deep-narrow-6", ["cswch/s"], ROWS[:, :1], 1)
    table = np.column_stack([ROWS[:, ::-1], np.zeros(len(ROWS))])
    graph = GraphBuilder(4)
    first = add_network(graph, NETWORK, graph.columns(graph.rows, [2, 1, 0]))
    second = add_network(graph, other, graph.columns(graph.rows, [2]))
    exported = graph.finish({"sum": graph.node("Add", first, second)})
    assert check_parity(exported, table, NETWORK.predict(ROWS) + other.predict(ROWS[:, :1])) < 1e-5


def test_only_fitting_loads_tensorflow():
    modules = "htl_trainer.networks.export, htl_trainer.networks.starts, htl_trainer.cli.study"
    code = f"import sys, {modules}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
