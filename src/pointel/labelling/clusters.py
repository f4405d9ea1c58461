"""`cluster`: group a data set's shapes."""

from pathlib import Path

import numpy as np

from pointel.data.dataset import Dataset
from pointel.data.inputs import subject
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.labelling import pages
from pointel.labelling.hierarchy import Hierarchy
from pointel.labelling.shapes import given_labels, open_shapes, sample_of
from pointel.labelling.similarity import Similarity
from pointel.labelling.table import cluster_table, require_files, require_replaceable
from pointel.runtime.batching import infer_locally
from pointel.tasks.decoder import Row
from pointel.utils.arrays import in_blocks
from pointel.utils.fs import write_text
from pointel.utils.logging import logger, progress_bar

MOST_CLUSTERS = 500
_SAMPLE = 2500  # shapes that are clustered. Each other one joins the likest of them.
_COMPONENTS = 24, 96  # the fewest to cluster by, and those to judge the count by
_ROWS_AT_ONCE = 1024


def cluster(
    model: Model,
    data: Path,
    count: int | None,
    out: Path | None,
    objects: str | None,
    skip_bad: bool,
    judges_up: bool,
) -> list[Row]:
    """A row for each shape. The table lists them cluster by cluster, the most typical first."""
    if out:
        pages.require_free(out)
        require_replaceable(out)
    dataset = open_shapes(model, data, objects, skip_bad)
    if out:
        require_files(dataset)
    if count and count > len(dataset.entries):
        raise PointelError(
            f"{data}: has {len(dataset.entries):,} shapes, too few for {count:,} clusters; ask "
            "for fewer"
        )
    clusters, typicality = _assign(model, dataset, count, judges_up)
    # Numbered from 1, the largest first.
    clusters = 1 + (-np.bincount(clusters)).argsort(stable=True).argsort()[clusters]
    order = np.lexsort((-typicality, clusters))
    if out:
        entries, labels = [dataset.entries[row] for row in order], given_labels(dataset)
        write_text(out, cluster_table(out, entries, clusters[order]).text())
        named = cluster_table(out, entries, clusters[order], [labels[row] for row in order])
        page = pages.write_clusters(out, named, dataset, order, clusters[order])
        logger.info(f"Wrote {out}. To look at the clusters and name them, open {page}")
    return [subject(e) | {"cluster": own} for e, own in zip(dataset.entries, clusters.tolist())]


def _assign(
    model: Model, dataset: Dataset, count: int | None, judges_up: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each shape's cluster, and how typical of it the shape is."""
    encoder, rows = model.network.encoder, np.arange(len(dataset.entries))
    sample = sample_of(dataset, rows, _SAMPLE)
    similarity = Similarity(encoder, dataset, sample, infer_locally, judges_up)
    fewest, most = _COMPONENTS
    if not count:
        count = min(Hierarchy(similarity.coordinates(most)).natural_count(), MOST_CLUSTERS)
    tree = Hierarchy(similarity.coordinates(max(2 * count, min(fewest, len(sample) // 4))))
    found, likest = tree.cut(count), np.zeros(len(rows), int)
    likest[sample] = np.arange(len(sample))
    blocks = in_blocks(np.setdiff1d(rows, sample), _ROWS_AT_ONCE)
    with progress_bar("Looking at shapes", bool(blocks)) as show:
        for done, some in enumerate(blocks):
            show(done / len(blocks))
            likest[some] = similarity.nearest(infer_locally(encoder, dataset.cache, some))
    return found[likest], tree.typicality(found)[likest]
