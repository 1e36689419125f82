import numpy as np

import salr.register  # noqa: F401
from salr.distances import Euclidean
from salr.evaluation.evaluator import SALREvaluator
from salr.evaluation.trials import Crop, Trials
from salr.features import PatchHistograms
from tests.salr.crops import drawn_crops, small_salr


def test_pca_to_more_dimensions_than_images_works_and_never_sees_a_test_person():
    crops = [
        Crop(pixels, f"{person:02d}", "ab"[number])
        for person, own in enumerate(drawn_crops()[:12])
        for number, pixels in enumerate(own[:2])
    ]
    evaluator = SALREvaluator({"test_people": 4, "trials": 1})
    tested = Trials(crops, evaluator.protocol)[0][1].probe_people
    estimator = small_salr(
        features=[PatchHistograms()], distance=Euclidean(100), scales=[1], forest_weight=0
    )

    def axes(inverted):
        changed = [
            Crop(~c.pixels, c.person, c.camera) if c.person in inverted else c for c in crops
        ]
        return evaluator.run(estimator, changed).model.distances_[0].axes_

    assert axes([]).shape[1] < 100
    assert np.array_equal(axes(tested), axes([]))
    assert not np.array_equal(axes({crop.person for crop in crops} - set(tested)), axes([]))
