from statistics import NormalDist

import numpy as np
import pytest

import dataflow
from tests.nodes.ml.support import assert_refused, check_ml, ml_model
from tests.support import assert_same, check, model, node, normal

TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def numbers(count, seed=0, scale=1.0):
    return (normal(count, seed=seed) * scale).tolist()


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("targets", "features"), [(2, 3), (5, 33), (21, 16)])
def test_linear_regressor(transform, targets, features):
    model = {"coefficients": numbers(targets * features), "intercepts": numbers(targets)}
    x = normal(7, features)
    check_ml("LinearRegressor", x, targets=targets, post_transform=transform, **model)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize(("classes", "scores"), [(2, 1), (2, 2), (14, 14)])
@pytest.mark.parametrize(("shape", "dtype"), [((9, 6), "f4"), ((6,), "f8"), ((3, 6), "i8")])
def test_linear_classifier(transform, classes, scores, shape, dtype):
    model = {"coefficients": numbers(scores * 6), "intercepts": numbers(scores)}
    settings = {"classlabels_ints": list(range(3, 3 + classes)), "post_transform": transform}
    check_ml("LinearClassifier", (normal(*shape) * 2).astype(dtype), **model, **settings)


@pytest.mark.parametrize("fetched", ["label", "y"])
def test_either_output_of_a_classifier_may_be_omitted(fetched, engine):
    x = np.float32([[1], [-1]])
    proto = ml_model("LinearClassifier", {"x": x}, coefficients=[1.0, -1], classlabels_ints=[4, 2])
    other = int(fetched == "label")
    proto.graph.node[0].output[other] = ""
    del proto.graph.output[other]
    want = {"label": np.array([4, 2]), "y": np.float32([[1, -1], [-1, 1]])}[fetched]
    assert_same(dataflow.InferenceSession(proto, engine=engine).run(None, {"x": x}), [want])


def test_probit_is_the_normal_quantile():
    inside = np.float32([1e-37, 1e-9, 0.01, 0.3, 0.4999, 0.5, 0.8, 1 - 1e-7]).tolist()
    x = np.float32([*inside, 0, 1, -0.1, 1.1, np.nan])[:, None]
    want = np.float32([*map(NormalDist().inv_cdf, inside), -np.inf, np.inf, *[np.nan] * 3])
    check_ml("LinearRegressor", x, want[:, None], 2e-7, coefficients=[1.0], post_transform="PROBIT")


def test_softmax_zero_leaves_zeros_out():
    x, want = np.float32([[0], [1], [-200]]), np.float32([[0, 0, 0], [0.5, 0, 0.5], [0.5, 0, 0.5]])
    model = {"coefficients": [1.0, 0, 1], "targets": 3, "post_transform": "SOFTMAX_ZERO"}
    check_ml("LinearRegressor", x, want, **model)


KERNELS = [("LINEAR", 0), ("RBF", 0), ("SIGMOID", 0), ("POLY", 2), ("POLY", 3), ("POLY", 2.5)]


def support_vectors(count, rows_of_weights, contests, kernel, degree):
    return {
        "support_vectors": numbers(count * 5),
        "coefficients": numbers(count * rows_of_weights, 1, 0.3),
        "rho": numbers(contests, 2),
        "kernel_type": kernel,
        "kernel_params": [0.05, 1.0, float(degree)],
    }


@pytest.mark.parametrize(("kernel", "degree"), KERNELS)
@pytest.mark.parametrize(("count", "one_class"), [(3, 1), (131, 0)])
def test_svm_regressor(kernel, degree, count, one_class):
    model = support_vectors(count, 1, 1, kernel, degree)
    check_ml("SVMRegressor", normal(9, 5), n_supports=count, one_class=one_class, **model)


@pytest.mark.parametrize("counts", [[4, 9], [30, 1, 40], [5, 0, 3, 20, 2]])
@pytest.mark.parametrize("with_probabilities", [False, True])
@pytest.mark.parametrize(("kernel", "transform"), [("RBF", "NONE"), ("POLY", "LOGISTIC")])
def test_svm_classifier(counts, with_probabilities, kernel, transform):
    classes = len(counts)
    contests = classes * (classes - 1) // 2
    model = support_vectors(sum(counts), classes - 1, contests, kernel, 3)
    if with_probabilities:
        model |= {"prob_a": numbers(contests, 3), "prob_b": numbers(contests, 4)}
    settings = {"classlabels_ints": list(range(10, 10 + classes)), "post_transform": transform}
    check_ml("SVMClassifier", normal(11, 5), vectors_per_class=counts, **model, **settings)


def test_svms_without_support_vectors_are_linear():
    settings = {"rho": [0.5], "kernel_params": [0.0, 0, 0]}
    check_ml("SVMRegressor", normal(4, 5), coefficients=numbers(5), **settings)
    settings["classlabels_ints"] = [1, 2, 3]
    check_ml("SVMClassifier", normal(4, 5), coefficients=numbers(15), **settings)


SVC = support_vectors(4, 1, 1, "RBF", 0) | {"vectors_per_class": [2, 2], "classlabels_ints": [0, 1]}


@pytest.mark.parametrize(
    ("op_type", "shape", "attributes", "message"),
    [
        ("LinearRegressor", (2, 5), {"coefficients": numbers(4)}, "feature counts.*5 and 4"),
        ("LinearRegressor", (2, 1, 5), {"coefficients": numbers(5)}, "input X has rank 3"),
        ("LinearRegressor", (2, 5), {"coefficients": numbers(5), "targets": 2}, "do not fit 2"),
        ("LinearRegressor", (2, 5), {"coefficients": numbers(5), "targets": 0}, "do not fit 0"),
        (
            "LinearRegressor",
            (2, 1),
            {"coefficients": [1.0], "intercepts": [1.0, 2]},
            "2 intercepts",
        ),
        ("LinearClassifier", (2, 5), {"coefficients": numbers(5)}, "exactly one of"),
        ("SVMClassifier", (2, 4), SVC, "feature counts"),
        ("SVMClassifier", (2, 5), SVC | {"vectors_per_class": [4]}, "1 entries for 2 classes"),
        ("SVMClassifier", (2, 5), SVC | {"vectors_per_class": [5, -1]}, "holds -1"),
        ("SVMClassifier", (2, 5), SVC | {"coefficients": numbers(3)}, "'coefficients' has 3"),
        ("SVMClassifier", (2, 5), SVC | {"prob_a": [1.0]}, "'prob_b' has 0"),
        ("SVMClassifier", (2, 5), SVC | {"kernel_type": "CUBIC"}, "CUBIC"),
    ],
)
def test_refusals(op_type, shape, attributes, message):
    assert_refused(message, op_type, normal(*shape), **attributes)


@pytest.mark.parametrize(("kernel", "size"), [("POLY", 1e14), ("LINEAR", 1e30)])
def test_kernel_values_past_the_range_of_float32_cancel(kernel, size):
    machine = node(
        "SVMRegressor",
        "x",
        domain="ai.onnx.ml",
        kernel_type=kernel,
        kernel_params=[1.0, 0.0, 2.0],
        n_supports=2,
        support_vectors=[2.0**40, 2.0**40],
        coefficients=[1.0, -1.0],
        rho=[0.0],
    )
    x = np.full((1, 1), 2.0 ** round(np.log2(size)), np.float32)
    proto = model(machine, {"x": x}, domains={"ai.onnx.ml": 3})
    check(proto, {"x": x}, want=[np.zeros((1, 1), np.float32)], native=True)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF"])
def test_a_row_scores_the_same_in_any_batch(kernel):
    settings = {"kernel_type": kernel, "kernel_params": [0.1, 0.5, 3.0], "n_supports": 70}
    settings |= {"support_vectors": normal(350).tolist(), "coefficients": normal(70).tolist()}
    x = normal(15, 5)
    session = check_ml("SVMRegressor", x, tolerance=1e-4, rho=[0.5], **settings)
    alone = [session.run(None, {"x": row[None]})[0][0] for row in x]
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], alone)


def radial(x, vector, gamma, want):
    settings = {"kernel_type": "RBF", "kernel_params": [gamma, 0.0, 0.0], "n_supports": 1}
    settings |= {"support_vectors": vector, "coefficients": [1.0], "rho": [0.0]}
    check_ml("SVMRegressor", np.float32([x]), np.float32([[want]]), **settings)


@pytest.mark.parametrize(("gamma", "want"), [(0.0, 1), (2.0**-130, np.exp(-1)), (1e-30, 0)])
def test_a_squared_distance_past_the_range_of_float32(gamma, want):
    radial([2.0**65], [0.0], gamma, want)


def test_a_small_distance_beside_a_large_feature():
    radial([1.7e9, 0.5], [1.7e9, 1.5], 1.0, np.exp(-1))


@pytest.mark.parametrize("transform", ["SOFTMAX", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("classes", [5, 16, 37])
def test_a_softmax_of_many_classes(classes, transform):
    weights, feeds = normal(classes, 4), {"x": normal(9, 4) * 9}
    weights[2] = 0
    classifier = node(
        "LinearClassifier",
        "x",
        "label scores",
        domain="ai.onnx.ml",
        coefficients=weights.ravel().tolist(),
        intercepts=[0.0] * classes,
        classlabels_ints=range(classes),
        post_transform=transform,
    )
    check(model(classifier, feeds, "label scores", domains={"ai.onnx.ml": 3}), feeds, native=True)
