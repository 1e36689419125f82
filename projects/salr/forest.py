"""A forest that scikit-learn grows and plain arrays hold, so that it is stored with no pickle."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

_LEAF = -1
_WALKS_AT_ONCE = 200_000


class Forest(BaseEstimator):
    """Tells feasible SDFs from infeasible ones.

    Args:
        extra: Grow extremely randomised trees instead of the paper's random forest.
        min_leaf: The fewest training pairs in a leaf.
        n_jobs: Threads that grow trees. It does not change the result.
    """

    def __init__(self, trees: int = 100, extra: bool = False, min_leaf: int = 1, n_jobs: int = -1):
        self.trees = trees
        self.extra = extra
        self.min_leaf = min_leaf
        self.n_jobs = n_jobs

    def fit(self, rows: np.ndarray, same: np.ndarray, seed: int) -> "Forest":
        kind = ExtraTreesClassifier if self.extra else RandomForestClassifier
        grown = kind(
            self.trees, min_samples_leaf=self.min_leaf, n_jobs=self.n_jobs, random_state=seed
        )
        trees = [tree.tree_ for tree in grown.fit(rows, same).estimators_]
        self.roots_ = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = [np.stack([tree.children_left, tree.children_right], axis=1) for tree in trees]
        self.children_ = np.concatenate(
            [
                np.where(c < 0, _LEAF, c + root)
                for c, root in zip(children, self.roots_, strict=True)
            ]
        ).astype(np.int32)
        self.column_ = np.concatenate([tree.feature.clip(min=0) for tree in trees]).astype(np.int32)
        self.threshold_ = np.concatenate([tree.threshold for tree in trees])
        votes = np.concatenate([tree.value[:, 0] for tree in trees])
        self.chance_ = votes[:, 1] / votes.sum(axis=1)
        return self

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's probability of being a match, as scikit-learn's forest gives it."""
        rows = rows.astype(np.float32)
        step = max(_WALKS_AT_ONCE // len(self.roots_), 1)
        return np.concatenate([self._walk(rows[i : i + step]) for i in range(0, len(rows), step)])

    def is_sound(self, columns: int) -> bool:
        """Say whether every walk through stored trees ends, and reads only rows' ``columns``."""
        nodes = len(self.children_)
        arrays = self.roots_, self.children_, self.column_, self.threshold_, self.chance_
        shapes = [(max(self.roots_.size, 1),), (nodes, 2), *[(nodes,)] * 3]
        if [(a.shape, a.dtype.kind) for a in arrays] != list(zip(shapes, "iiiff", strict=True)):
            return False
        is_leaf = (self.children_ == _LEAF).all(axis=1)
        leads_on = (np.arange(nodes)[:, None] < self.children_) & (self.children_ < nodes)
        ranges = (self.roots_, nodes - 1), (self.column_, columns - 1), (self.chance_, 1)
        return bool((is_leaf | leads_on.all(axis=1)).all()) and all(
            0 <= array.min() <= array.max() <= most for array, most in ranges
        )

    def _walk(self, rows: np.ndarray) -> np.ndarray:
        values, children, total = rows.ravel(), self.children_.ravel(), np.zeros(len(rows))
        node = self.roots_.repeat(len(rows))
        row = np.tile(np.arange(len(rows)), len(self.roots_))
        while len(node):
            right = values[row * rows.shape[1] + self.column_[node]] > self.threshold_[node]
            child = children[2 * node + right]
            arrived = child == _LEAF
            total += np.bincount(row[arrived], self.chance_[node[arrived]], len(rows))
            node, row = child[~arrived], row[~arrived]
        return total / len(self.roots_)
