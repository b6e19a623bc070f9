"""Selection methods. As a program, run one on a .npy file and print the seconds and the selected rows."""

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

SELECTION_COUNT = 100


class SelectionMethod(NamedTuple):
    library: str
    select: Callable[[ModuleType, np.ndarray], np.ndarray]
    """Maps the imported library and the embeddings (N, D) to the selected row indices."""
    needs_peers: bool = False


def _select_with_labeltool(coreset: ModuleType, embeddings: np.ndarray) -> np.ndarray:
    return coreset.select_coreset(embeddings, np.ones(len(embeddings)), embeddings[:0], SELECTION_COUNT)


def _make_activeml_method(name: str) -> SelectionMethod:
    def select_rows(pool: ModuleType, embeddings: np.ndarray) -> np.ndarray:
        return getattr(pool, name)(random_state=0).query(
            embeddings, np.full(len(embeddings), np.nan), batch_size=SELECTION_COUNT
        )

    return SelectionMethod("skactiveml.pool", select_rows, needs_peers=True)


def _select_with_kmeans(cluster: ModuleType, embeddings: np.ndarray) -> np.ndarray:
    """Select one member of each cluster, like DeepLabCut's frame extraction with its default settings."""
    kmeans = cluster.MiniBatchKMeans(SELECTION_COUNT, tol=1e-3, batch_size=100, max_iter=50, random_state=0)
    cluster_indices = kmeans.fit(embeddings).labels_
    order = np.random.default_rng(0).permutation(len(embeddings))
    return order[np.unique(cluster_indices[order], return_index=True)[1]]


def _select_randomly(random: ModuleType, embeddings: np.ndarray) -> np.ndarray:
    return random.default_rng(0).choice(len(embeddings), SELECTION_COUNT, replace=False)


SELECTION_METHODS = {
    "labeltool": SelectionMethod("labeltool.engine.selection.coreset", _select_with_labeltool),
    "scikit-activeml TypiClust": _make_activeml_method("TypiClust"),
    "scikit-activeml CoreSet": _make_activeml_method("CoreSet"),
    "Mini-batch k-means, as in DeepLabCut": SelectionMethod("sklearn.cluster", _select_with_kmeans),
    "Random": SelectionMethod("numpy.random", _select_randomly),
}


def main(name: str, embeddings_path: str) -> None:
    library = import_module(SELECTION_METHODS[name].library)
    embeddings = np.load(embeddings_path)
    start_time = time.perf_counter()
    selected_indices = SELECTION_METHODS[name].select(library, embeddings)
    print(json.dumps([time.perf_counter() - start_time, selected_indices.tolist()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
