"""`Embedder` keeps scikit-learn's conventions."""

import pickle
import shutil

import numpy as np
import pytest
from helpers import TOY, cloud, same_weights
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import InputTags
from sklearn.utils import estimator_checks as checks
from sklearn.utils.validation import check_is_fitted

import pointel
from pointel import Embedder, PointelError

CLOUDS = [cloud("rod"), cloud("disc", count=70)]
CANNOT_APPLY = {
    "check_n_features_in_after_fitting": "a sample is a shape, so there are no columns to count",
    "check_estimator_sparse_tag": "`fit` ignores its samples; `transform` refuses a sparse table",
}


class OnTables(Embedder):
    """The checks feed only tables of numbers, so here each row stands for a cloud."""

    def transform(self, X):
        rows = np.abs(np.asarray(X, float))
        return super().transform([cloud() * (1 + np.resize(row, 3)) for row in rows])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags = InputTags()
        return tags


def cases():
    for _, check in checks.estimator_checks_generator(OnTables(), mark=None):
        name = getattr(check, "func", check).__name__
        skip = pytest.mark.skipif(name in CANNOT_APPLY, reason=CANNOT_APPLY.get(name, ""))
        yield pytest.param(check, id=name, marks=skip)


@pytest.mark.parametrize("check", list(cases()))
def test_estimator_checks(check, trained):
    check(OnTables(str(trained)))


@pytest.mark.parametrize(
    "check",
    [
        checks.check_parameters_default_constructible,
        checks.check_no_attributes_set_in_init,
        checks.check_get_params_invariance,
        checks.check_set_params,
    ],
)
def test_estimator_checks_that_need_no_table(check):
    check("Embedder", Embedder())


def test_it_needs_no_fitting(trained):
    pipeline = make_pipeline(Embedder(trained))
    check_is_fitted(pipeline)
    np.testing.assert_array_equal(pipeline.transform(CLOUDS), pointel.load(trained).embed(CLOUDS))


def test_a_clone_has_the_parameters_alone(trained):
    fitted = Embedder(trained, {"precision": "float32"}).fit()
    assert vars(clone(fitted)) == fitted.get_params()
    model = pointel.load(trained)
    copied = clone(Embedder(model).fit()).model
    assert copied is not model and same_weights(copied, model)


def test_a_pickle_holds_the_fitted_model(trained, tmp_path):
    embedder = Embedder(shutil.copytree(trained, tmp_path / "run"))
    expected, stored = embedder.fit_transform(CLOUDS), pickle.dumps(embedder)
    shutil.rmtree(tmp_path / "run")
    np.testing.assert_array_equal(pickle.loads(stored).transform(CLOUDS), expected)


def test_parameters_that_are_set_after_a_transform_count(trained):
    embedder = Embedder(trained)
    first = embedder.transform(CLOUDS)
    turned = embedder.set_params(settings={"up": "x"}).transform(CLOUDS)
    np.testing.assert_array_equal(turned, pointel.load(trained, up="x").embed(CLOUDS))
    assert not np.allclose(turned, first)
    wider = pointel.create("vipformer-tiny", **TOY | {"dim": 32})
    names = embedder.set_params(model=wider, settings=None).get_feature_names_out()
    assert names.tolist() == [f"shape{column}" for column in range(64)]
    np.testing.assert_array_equal(embedder.transform(CLOUDS), wider.embed(CLOUDS))


def test_a_grid_search_chooses_among_models(trained, shapes):
    files, blind = sorted(shapes.glob("*/*.npy")), pointel.create("vipformer-tiny", **TOY)
    for value in blind.network.parameters():
        value.data.zero_()
    pipeline = make_pipeline(Embedder(), StandardScaler(), LogisticRegression())
    search = GridSearchCV(
        pipeline, {"embedder__model": [blind, trained]}, cv=2, error_score="raise"
    )
    search.fit(files, [file.parent.name for file in files])
    assert search.best_params_ == {"embedder__model": trained} and search.best_score_ > 0.9
    assert search.predict(CLOUDS).tolist() == ["rod", "disc"]


def test_data_frames_in_and_out(trained, shapes):
    pandas = pytest.importorskip("pandas")
    files = [str(shapes / "rod/00.npy"), str(shapes / "ball/00.npy")]
    table = pandas.DataFrame({"file": files, "mass": [1.0, 3.0]}, index=[7, 9])
    embedder = Embedder(trained).set_output(transform="pandas")
    found = embedder.fit_transform(table[["file"]])
    assert list(found.index) == [7, 9] and list(found) == list(embedder.get_feature_names_out())
    np.testing.assert_array_equal(found, embedder.transform(files))
    for column in "file", ["file"]:
        both = make_column_transformer((embedder, column), remainder="passthrough")
        joined = both.set_output(transform="pandas").fit_transform(table.reset_index(drop=True))
        assert list(joined)[-2:] == ["embedder__shape31", "remainder__mass"]
        np.testing.assert_array_equal(joined.iloc[:, :-1], found)
    with pytest.raises(PointelError, match="a table of 2 columns"):
        embedder.transform(table)


@pytest.mark.parametrize("table", [cloud(), sparse.eye(3).tocsr()], ids=["dense", "sparse"])
def test_a_table_of_numbers_is_refused(table, trained):
    with pytest.raises(PointelError, match="a table of 3 columns"):
        Embedder(trained).transform(table)
