"""Models that are trained and exported here, against their own libraries' predictions."""

import numpy as np
import onnx
import pytest

import dataflow
from tests.support import ENGINES, assert_one_native_call

lightgbm, onnxmltools, pandas, skl2onnx, xgboost = map(
    pytest.importorskip, ("lightgbm", "onnxmltools", "pandas", "skl2onnx", "xgboost")
)
from onnxmltools.convert.common.data_types import FloatTensorType  # noqa: E402
from sklearn import ensemble, linear_model, neighbors, preprocessing, svm, tree  # noqa: E402
from sklearn.base import is_classifier  # noqa: E402
from sklearn.compose import ColumnTransformer  # noqa: E402
from sklearn.impute import SimpleImputer  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

FEATURES = 6
INPUT = [("x", FloatTensorType([None, FEATURES]))]
NAMES = np.array(["bas", "élevé", "中", "über"])


def table(classes, missing=0.0, seed=0):
    """Features are multiples of 1/4, so that thresholds between them are exact in float32."""
    random = np.random.default_rng(seed)
    x = (random.normal(size=(300, FEATURES)) * 4).round() / 4
    y = x[:, 0] - x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]) + random.normal(size=len(x)) / 2
    if classes:
        y = np.digitize(y, np.quantile(y, np.linspace(0.35, 0.8, classes - 1)))
    return np.where(random.random(x.shape) < missing, np.nan, x).astype(np.float32), y


def at_thresholds(proto, rows):
    """`rows`, then copies in which a feature is at a branch's threshold, or one float away."""
    made = [rows]
    for node in proto.graph.node:
        lists = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
        if "nodes_values" in lists:
            inner = np.flatnonzero(np.array(lists["nodes_modes"]) != b"LEAF")[: len(rows)]
            features = np.array(lists["nodes_featureids"])[inner]
            values = np.float32(lists["nodes_values"])[inner]
            usable = (np.abs(values) > 1e-30) & (np.abs(values) < 1e30)  # not a library's sentinel
            for moved in (values, np.nextafter(values, 99), np.nextafter(values, -99)):
                made.append(rows[: usable.sum()].copy())
                made[-1][np.arange(usable.sum()), features[usable]] = moved[usable]
    return np.concatenate(made)


def assert_predicts(proto, feeds, *expected, tolerance=2e-5, native=False):
    for engine in ENGINES:
        session = dataflow.InferenceSession(proto, engine=engine)
        for count in (len(expected[0]), 1, 0):
            results = session.run(None, {name: x[:count] for name, x in feeds.items()})
            for got, want in zip(results, expected, strict=False):
                assert len(got) == count
                got = [list(row.values()) for row in got] if isinstance(got, list) else got
                got, want = np.ravel(got), np.ravel(want[:count])
                if want.dtype.kind == "f":
                    np.testing.assert_allclose(got, want, tolerance, tolerance)
                else:
                    assert got.tolist() == want.tolist()
        if native and engine == "native":
            assert_one_native_call(session, feeds)


def assert_matches(proto, estimator, rows, **settings):
    expected = [estimator.predict(rows)]
    if hasattr(estimator, "predict_proba"):
        expected.append(estimator.predict_proba(rows))
    assert_predicts(proto, {proto.graph.input[0].name: rows}, *expected, **settings)


def export(estimator, x):
    options = {"zipmap": False} if is_classifier(estimator) else None
    return skl2onnx.to_onnx(estimator, x[:1], options=options)


@pytest.mark.parametrize(
    ("estimator", "classes", "missing"),
    [
        (tree.DecisionTreeClassifier(), 3, 0),
        (ensemble.RandomForestClassifier(10), 2, 0),
        (ensemble.RandomForestClassifier(10), 4, 0),
        (ensemble.RandomForestRegressor(10), 0, 0),
        (ensemble.GradientBoostingClassifier(n_estimators=10), 2, 0),
        (ensemble.GradientBoostingClassifier(n_estimators=10), 3, 0),
        (ensemble.GradientBoostingRegressor(n_estimators=10), 0, 0),
        (ensemble.HistGradientBoostingClassifier(max_iter=10), 2, 0.1),
        (ensemble.HistGradientBoostingRegressor(max_iter=10), 0, 0.1),
    ],
    ids=str,
)
def test_scikit_learn_trees(estimator, classes, missing):
    x, y = table(classes, missing)
    proto = export(estimator.set_params(random_state=0).fit(x, y), x)
    assert_matches(proto, estimator, at_thresholds(proto, table(0, missing, 1)[0]), native=True)


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        (linear_model.LogisticRegression(), 2),
        (linear_model.LogisticRegression(), 4),
        (linear_model.Ridge(), 0),
        (neighbors.KNeighborsClassifier(), 3),
        (svm.LinearSVR(random_state=0), 0),
        (svm.SVC(), 2),
        (svm.SVC(kernel="sigmoid", probability=True, random_state=0), 2),
        (svm.SVC(probability=True, random_state=0), 4),
        (svm.SVR(kernel="poly", coef0=1), 0),
    ],
    ids=str,
)
def test_scikit_learn_numeric_pipelines_are_one_native_call(estimator, classes):
    x, y = table(classes, 0.1)
    steps = SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer()
    pipeline = make_pipeline(*steps, estimator).fit(x, y)
    assert_matches(export(pipeline, x), pipeline, table(0, 0.1, 1)[0], native=True)


def test_text_columns_with_unseen_categories_and_text_labels():
    def frame(seed, towns):
        x, y = table(4, 0.1, seed)
        columns = {"a": x[:, 0], "b": x[:, 1], "code": (y + seed).astype(np.int64)}
        columns["town"] = pandas.Series(np.resize(towns, len(x)), dtype=object)
        return pandas.DataFrame(columns), NAMES[(y + (np.arange(len(x)) % 3 == 0)) % 4]

    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    categories = preprocessing.OneHotEncoder(handle_unknown="ignore")
    parts = [("n", numbers, ["a", "b"]), ("t", categories, ["town"]), ("c", categories, ["code"])]
    pipeline = make_pipeline(ColumnTransformer(parts), linear_model.LogisticRegression())
    seen, labels = frame(0, ["Zürich", "東京", "Lima"])
    proto = skl2onnx.to_onnx(pipeline.fit(seen, labels), seen[:1])
    unseen, _ = frame(1, ["東京", "Zurich", "", "Zürich", "lima"])
    feeds = {name: unseen[[name]].to_numpy() for name in unseen}
    assert_predicts(proto, feeds, pipeline.predict(unseen), pipeline.predict_proba(unseen))


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("categorical", [False, True])
def test_lightgbm(classes, categorical):
    (x, y), rows = table(classes, 0.1), table(0, 0.1, 1)[0]
    if categorical:
        x[:, 0], rows[:, 0] = np.abs(x[:, 0] * 4) % 7, np.abs(rows[:, 0] * 4)
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    estimator = kind(n_estimators=12, n_jobs=1, verbose=-1, min_data_per_group=5, cat_smooth=1)
    estimator.fit(x, y, categorical_feature=[0] if categorical else "auto")
    proto = onnxmltools.convert_lightgbm(estimator, initial_types=INPUT, zipmap=False)
    rows = rows if categorical else at_thresholds(proto, rows)
    assert_matches(proto, estimator, rows, native=True)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_xgboost(classes):
    kind = xgboost.XGBClassifier if classes else xgboost.XGBRegressor
    estimator = kind(n_estimators=12, n_jobs=1).fit(*table(classes, 0.1))
    proto = onnxmltools.convert_xgboost(estimator, initial_types=INPUT)
    assert_matches(proto, estimator, at_thresholds(proto, table(0, 0.1, 1)[0]), native=True)
