"""Other fast scorers of binary LightGBM models. Each gives a function from rows to scores."""

import lightgbm
import numpy as np

from learners.classifiers.formats import parse_model
from learners.classifiers.trees import floor32, starts


def daal4py_scorer(path):
    """None for a forest, which it refuses."""
    from daal4py import mb

    text = path.read_text()
    if "\naverage_output\n" in text:
        return None
    model = mb.convert_model(lightgbm.Booster(model_str=text))
    return lambda rows: model.predict_proba(rows)[:, 1]


def onnxruntime_scorer(path):
    """Written straight from the trees, since onnxmltools needs minutes for a million splits."""
    import onnxruntime
    from onnx import TensorProto, helper

    model = parse_model(path, path.read_bytes())
    if model.trees.categorical.any() or model.outputs > 1:
        return None
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["rows"],
        ["raw"],
        domain="ai.onnx.ml",
        n_targets=1,
        aggregate_function="AVERAGE" if model.averaged else "SUM",
        **_onnx_attributes(model.trees),
    )
    graph = helper.make_graph(
        [ensemble],
        path.stem,
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, [None, model.width])],
        [helper.make_tensor_value_info("raw", TensorProto.FLOAT, [None, 1])],
    )
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString(),
        options,
        providers=["CPUExecutionProvider"],
    )
    return lambda rows: (
        1 / (1 + np.exp(-model.sigmoid * session.run(None, {"rows": rows})[0][:, 0]))
    )


def _onnx_attributes(trees):
    """A tree's nodes are its splits and then its leaves."""
    splits = trees.leaf_counts - 1
    sizes = splits + trees.leaf_counts
    tree = np.repeat(np.arange(len(sizes)), sizes)
    node = np.arange(len(tree)) - starts(sizes)[tree]
    is_split = node < splits[tree]

    def by_node(values):
        spread = np.zeros(len(node), values.dtype)
        spread[is_split] = values
        return spread.tolist()

    children = trees.children
    children = np.where(children < 0, splits[trees.tree_of_split, None] + ~children, children)
    kinds = trees.decision_types
    nan_goes_left = np.where(kinds >> 2, kinds >> 1 & 1, trees.thresholds >= 0)
    return {
        "nodes_treeids": tree.tolist(),
        "nodes_nodeids": node.tolist(),
        "nodes_modes": [b"BRANCH_LEQ" if each else b"LEAF" for each in is_split.tolist()],
        "nodes_featureids": by_node(trees.columns),
        "nodes_values": by_node(floor32(trees.thresholds)),
        "nodes_truenodeids": by_node(children[:, 0]),
        "nodes_falsenodeids": by_node(children[:, 1]),
        "nodes_missing_value_tracks_true": by_node(nan_goes_left),
        "target_treeids": tree[~is_split].tolist(),
        "target_nodeids": node[~is_split].tolist(),
        "target_ids": [0] * len(trees.leaf_values),
        "target_weights": trees.leaf_values.tolist(),
    }
