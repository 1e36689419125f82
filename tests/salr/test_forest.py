import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from salr.forest import Forest


@pytest.mark.parametrize("library", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize("min_leaf", [1, 7, 1000])
def test_the_arrays_predict_what_scikit_learns_forest_does(library, min_leaf):
    rng = np.random.default_rng(0)
    rows, asked = rng.normal(size=(300, 4)).round(1), rng.normal(size=(25_000, 4)).round(2)
    same = rows[:, 0] + rng.normal(size=300) > 1
    ours = Forest(15, library is ExtraTreesClassifier, min_leaf).fit(rows, same, seed=3)
    theirs = library(15, min_samples_leaf=min_leaf, random_state=3).fit(rows, same)
    np.testing.assert_allclose(ours.predict(asked), theirs.predict_proba(asked)[:, 1])
