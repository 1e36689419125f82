import numpy as np

from mmps.search.hits import Findings, Hit
from mmps.search.rescoring import Rescorer


class Brightness:
    def likeness(self, probes, crops):
        return np.array([-abs(crop.mean() - probes[0].mean()) for crop in crops])


def test_only_small_hits_on_the_shortlist_that_can_be_read_change_places():
    heights, shades = [20, 90, 20, 20, 20, 20], [0, 200, 200, 200, 100, 200]
    hits = [Hit(n, [0, 0, 9, tall], 0.9 - n / 10, False) for n, tall in enumerate(heights)]
    footage = [np.full((99, 99, 3), shade, np.uint8) for shade in shades]
    query, footage[2] = (footage[1], [0, 0, 9, 9]), None

    found = Rescorer(Brightness(), shortlist=5)([query], Findings(hits, 6, footage), 6)

    assert [hit.source for hit in found.hits] == [3, 1, 2, 4, 0, 5]
    assert [hit.score for hit in found.hits] == [hit.score for hit in hits]
    assert found.footage[0] is footage[3]


def test_a_match_stays_ahead_of_what_is_none():
    hits = [Hit(n, [0, 0, 9, 9], score, score > 0.5) for n, score in enumerate([0.9, 0.1, 0.05])]
    footage = [np.full((9, 9, 3), shade, np.uint8) for shade in (0, 100, 200)]
    found = Rescorer(Brightness())([(footage[2], [0, 0, 9, 9])], Findings(hits, 3, footage), 2)
    assert found.hits == [hits[0], Hit(2, [0, 0, 9, 9], 0.1, False)]
