import numpy as np
import pytest

import dataflow
from tests.nodes.ml.support import assert_refused, check_ml, ml_model, texts
from tests.support import check, normal

DTYPES = [np.float32, np.float64, np.int32, np.int64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "count"), [((5, 11), 11), ((5, 11), 1), ((11,), 11), ((4, 1), 1)]
)
def test_scaler_rounds_as_onnxruntime_does(dtype, shape, count):
    lists = {"offset": normal(count).tolist(), "scale": normal(count, seed=1).tolist()}
    check_ml("Scaler", (normal(*shape, dtype=float) * 9).astype(dtype), tolerance=0, **lists)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
@pytest.mark.parametrize("shape", [(4, 19), (3,)])
def test_normalizer(dtype, norm, shape):
    x = (normal(*shape) * 9).astype(dtype)
    x[0], x[1] = 0, -abs(x[1]) - 1
    check_ml("Normalizer", x, norm=norm)


@pytest.mark.parametrize("dtype", DTYPES)
def test_binarizer_keeps_the_type(dtype):
    x = np.array([[-1, 1, 2]], dtype)
    check_ml("Binarizer", x, np.array([[0, 0, 1]], dtype), threshold=1.0)
    check_ml("Binarizer", x, np.array([[0, 1, 1]], dtype), threshold=-0.5)


@pytest.mark.parametrize(
    ("dtype", "missing", "imputed"),
    [("f4", np.nan, [7.0, 8]), ("f8", -1.0, [7.0]), ("i8", -1, [7, 8]), ("i4", 0, [7])],
)
def test_imputer(dtype, missing, imputed):
    x = np.array([[missing, 2], [3, missing]], dtype)
    kind = "float" if dtype[0] == "f" else "int64"
    settings = {f"replaced_value_{kind}": missing, f"imputed_value_{kind}s": imputed}
    check_ml("Imputer", x, np.array([[7, 2], [3, imputed[-1]]], dtype), **settings)


@pytest.mark.parametrize("x", [normal(5), normal(2, 3, 5, dtype=float), texts(*"abcdé")])
@pytest.mark.parametrize("indices", [np.array([4]), np.array([[3, 0], [3, 1]])])
def test_array_feature_extractor(x, indices):
    feeds = {"x": x, "i": indices}
    check(ml_model("ArrayFeatureExtractor", feeds), feeds, native=x.dtype != object)


@pytest.mark.parametrize("indices", [[5], [0, -1]])
def test_an_index_out_of_range_is_refused(indices, engine):
    feeds = {"x": normal(2, 5), "i": np.array(indices)}
    session = dataflow.InferenceSession(ml_model("ArrayFeatureExtractor", feeds), engine=engine)
    with pytest.raises(dataflow.DataflowError, match=f"index {indices[-1]} is out of range"):
        session.run(None, feeds)


@pytest.mark.parametrize("dtype", DTYPES)
def test_feature_vectorizer_cuts_and_pads(dtype):
    shapes = {"a": (2, 3), "b": (2, 2), "c": (2, 2, 2)}
    feeds = {name: (normal(*shape) * 9).astype(dtype) for name, shape in shapes.items()}
    check(ml_model("FeatureVectorizer", feeds, inputdimensions=[2, 4, 4]), feeds, native=True)


@pytest.mark.parametrize(
    ("op_type", "x", "attributes", "message"),
    [
        ("Scaler", normal(2, 3), {"offset": [1.0, 2], "scale": [1.0]}, "offset differ: 3 and 2"),
        ("Imputer", normal(2, 3), {"imputed_value_floats": [1.0, 2]}, "differ: 3 and 2"),
        ("Imputer", normal(2, 3), {"imputed_value_int64s": [1]}, "holds floats"),
        ("Imputer", np.int32([1]), {"imputed_value_int64s": [1 << 40]}, "do not fit"),
        ("Normalizer", normal(2, 3, 4), {}, "input X has rank 3"),
        ("Normalizer", normal(2, 3), {"norm": "L3"}, "L3"),
        ("FeatureVectorizer", normal(2, 3), {"inputdimensions": [1, 2]}, "inputdimensions"),
    ],
)
def test_refusals(op_type, x, attributes, message):
    assert_refused(message, op_type, x, **attributes)
