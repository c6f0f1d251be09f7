#!/usr/bin/env python3
"""Measure recall and time beside FAISS HNSW and Qdrant, each on one thread.

    pip install numpy faiss-cpu qdrant-edge-py matplotlib
    cargo build --release -p turbovec-bench --bin effort
    GLIBC_TUNABLES=glibc.malloc.hugetlb=1 bench/peers/compare.py CORPUS_DIR OUT_DIR

It prints Markdown tables, and writes a plot for each corpus and a CSV file of every point.
Missing indexes are built first, as by peer_indexes.py. The variable gives the peers huge pages,
which this engine gets from the page cache.

A peer gets all the queries in one call, built beforehand, so Python is in its time once for a pass.
The settings around each target recall are then timed again, with the engines taking turns, so that
a busy neighbour does not decide a ratio. Each point keeps its best time.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass, fields
from functools import partial
from itertools import product
from pathlib import Path

import faiss
import numpy as np
import qdrant_edge as qdrant
from curves import FAISS, OURS, QDRANT, Point, around_targets, curves, defaults, fastest, plot, summary
from peer_indexes import CORPORA, LINKS, Corpus, Matrix

# For each k, how many of the first queries are asked. The engine was tuned on the last 500.
QUERIES = {10: 500, 100: 250, 1000: 100}
BREADTHS = [12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1000, 1400, 2000, 3000, 4000]
PASSES = 2
ROUNDS = 3
ENOUGH_RECALL = 0.985
# A curve ends where more breadth gains less than this.
LEAST_GAIN = 0.001
EFFORT = Path(__file__).parents[2] / "target/release/effort"

# From queries, k and the breadth of the search to seconds and each query's rows.
Search = Callable[[Matrix, int, int], tuple[float, list[list[int]]]]


def search_faiss(
    graph: faiss.IndexHNSW, index: faiss.Index, queries: Matrix, k: int, breadth: int
) -> tuple[float, list[list[int]]]:
    graph.hnsw.efSearch = breadth
    started = time.perf_counter()
    _, rows = index.search(queries, k)
    return time.perf_counter() - started, rows.tolist()


def faiss_variants(corpus: Corpus) -> Iterator[tuple[str, Search]]:
    """One graph, over each store of the vectors."""
    built = faiss.read_index(str(corpus.faiss_graph()))
    yield "fp16", partial(search_faiss, built, built)
    vectors, metric = corpus.vectors(), faiss.METRIC_INNER_PRODUCT
    dimension = vectors.shape[1]

    def under_graph(store: faiss.Index, rows: Matrix) -> faiss.IndexHNSW:
        store.train(rows[:: len(rows) // 50_000 + 1])
        store.add(rows)
        graph = faiss.IndexHNSW(store, LINKS)
        graph.hnsw, graph.ntotal, graph.is_trained = built.hnsw, built.ntotal, True
        return graph

    floats = faiss.IndexFlatIP(dimension)
    graph = under_graph(floats, vectors)
    yield "f32", partial(search_faiss, graph, graph)
    eight_bits = faiss.IndexScalarQuantizer(dimension, faiss.ScalarQuantizer.QT_8bit, metric)
    graph = under_graph(eight_bits, vectors)
    yield "SQ8", partial(search_faiss, graph, graph)
    refined = faiss.IndexRefine(graph, floats)
    refined.k_factor = 1.25
    yield "SQ8 refined", partial(search_faiss, graph, refined)

    # Whole numbers on both sides, which FAISS multiplies without converting them.
    step = np.quantile(np.abs(vectors[:50_000]), 0.99999) / 127

    def whole(rows: Matrix) -> Matrix:
        return np.asarray(np.rint(rows / step).clip(-127, 127), np.float32)

    direct = faiss.IndexScalarQuantizer(dimension, faiss.ScalarQuantizer.QT_8bit_direct_signed, metric)
    integers = under_graph(direct, whole(vectors))
    yield "int8", lambda queries, k, breadth: search_faiss(integers, integers, whole(queries), k, breadth)


def search_qdrant(
    shard: qdrant.EdgeShard, rescore: bool, queries: Matrix, k: int, breadth: int
) -> tuple[float, list[list[int]]]:
    oversampling = min(1.25, breadth / k) if rescore else None
    quantization = qdrant.QuantizationSearchParams(rescore=rescore, oversampling=oversampling)
    params = qdrant.SearchParams(hnsw_ef=breadth, quantization=quantization, indexed_only=True)
    request = partial(qdrant.QueryRequest, k, with_vector=False, with_payload=False, params=params)
    batch = qdrant.QueryBatchRequest([request(query=qdrant.Query.Nearest(q)) for q in queries.tolist()])
    started = time.perf_counter()
    answers = shard.query_batch(batch)
    return time.perf_counter() - started, [[int(str(hit.id)) for hit in hits] for hits in answers]


def qdrant_variants(corpus: Corpus) -> Iterator[tuple[str, Search]]:
    shard = qdrant.EdgeShard.load(str(corpus.qdrant_shard()))
    yield "int8", partial(search_qdrant, shard, False)
    yield "int8 rescored", partial(search_qdrant, shard, True)


@dataclass
class Peer:
    corpus: Corpus
    engine: str
    variant: str
    search: Search

    def measure(self, k: int, breadth: int) -> Point:
        count = QUERIES[k]
        queries, truth = self.corpus.queries()[:count], np.load(self.corpus.truth())[:count, :k].tolist()
        seconds, found = min(self.search(queries, k, breadth) for _ in range(PASSES))
        recall = sum(len(set(a) & set(b)) for a, b in zip(found, truth, strict=True)) / (k * count)
        return Point(self.corpus.name, k, self.engine, self.variant, breadth, recall, seconds * 1e3 / count)

    def sweep(self, k: int) -> Iterator[Point]:
        # Qdrant raises a breadth under k to k. FAISS stops sooner with one.
        least, last_recall = k if self.engine == QDRANT else k // 4, 0.0
        for breadth in sorted({least, *(breadth for breadth in BREADTHS if breadth > least)}):
            yield (point := self.measure(k, breadth))
            if point.recall >= ENOUGH_RECALL or (breadth > 2 * k and point.recall - last_recall < LEAST_GAIN):
                break
            last_recall = point.recall


def measure_ours(corpus: Corpus, shard: str, k: int, efforts: Iterable[float] = ()) -> Iterator[Point]:
    command = [str(EFFORT), str(corpus.directory), "--corpus", corpus.name, "--shard", shard]
    command += ["-k", str(k), "--queries", str(QUERIES[k]), *(f"--efforts={effort}" for effort in efforts)]
    # A node's heap has no huge pages.
    plain = {**os.environ, "GLIBC_TUNABLES": ""}
    for line in subprocess.check_output(command, text=True, env=plain).splitlines():
        _, rerank, effort, recall, ms = line.split()
        yield Point(corpus.name, k, OURS, f"rerank {rerank}", float(effort), float(recall), float(ms))


def measure(corpus: Corpus, shard: str) -> list[Point]:
    engines = ((FAISS, faiss_variants), (QDRANT, qdrant_variants))
    peers = [Peer(corpus, engine, *variant) for engine, variants in engines for variant in variants(corpus)]
    points: list[Point] = []
    for k in QUERIES:
        points += measure_ours(corpus, shard, k)
        points += [point for peer in peers for point in peer.sweep(k)]
    for number, k in product(range(1, ROUNDS + 1), QUERIES):
        print(f"{corpus.name}: round {number} of {ROUNDS}, k = {k}", file=sys.stderr)
        ours = curves(points, corpus.name, k, OURS).values()
        points += measure_ours(corpus, shard, k, sorted({1.0}.union(*map(around_targets, ours))))
        for peer in peers:
            curve = curves(points, corpus.name, k, peer.engine)[peer.variant]
            points += [peer.measure(k, int(breadth)) for breadth in around_targets(curve)]
    return fastest(points)


def main(corpora: list[Corpus], out: Path) -> None:
    for corpus in corpora:
        corpus.build_all()
    faiss.omp_set_num_threads(1)
    out.mkdir(parents=True, exist_ok=True)
    points: list[Point] = []
    for corpus in corpora:
        with tempfile.TemporaryDirectory() as shard:
            points += measure(corpus, shard)
        plot(points, corpus.name, out / f"recall-{corpus.name}.svg")
    with (out / "recall-points.csv").open("w", newline="") as file:
        rows = [(*astuple(point)[:-2], f"{point.recall:.4f}", f"{point.ms:.4f}") for point in points]
        csv.writer(file, lineterminator="\n").writerows([[field.name for field in fields(Point)], *rows])
    print(summary(points), defaults(points), sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--corpora", nargs="+", default=CORPORA)
    options = parser.parse_args()
    main([Corpus(options.corpus_dir, name) for name in options.corpora], options.out_dir)
