//! Cells follow the corpus in every mode, and change no score.

use turbovec_local_tests::TestCluster;
use turbovec_local_tests::load::Corpus;
use turbovec_proto::v1::SearchRequest;

use super::{FIXED, answer, load_and_review, topic, values};

/// How many rows a search of a tenth of the cells looks at, on average.
async fn scanned(cluster: &TestCluster, corpus: &Corpus) -> u64 {
    let mut rows = 0;
    for query in &corpus.queries {
        let request =
            SearchRequest { vector: query.clone(), effort: Some(0.1), debug: true, ..Default::default() };
        rows += cluster.client().search(request).await.unwrap().into_inner().debug.unwrap().scanned;
    }
    rows / corpus.queries.len() as u64
}

#[tokio::test(flavor = "multi_thread")]
async fn cells_come_and_grow_under_a_shift_and_scale_that_stay() {
    let corpus = Corpus::generate(1, 8400, 32);
    let grow = async |settings: &str, fingerprint: String| {
        let cluster = TestCluster::launch(&format!("{{shards: 2, replicas: 1, {settings}}}"));
        cluster.set_calibration(&values(0.02).shift, &values(0.02).scale);
        cluster.settled().await;
        for (part, cells) in corpus.documents.chunks(4200).zip([128, 256]) {
            // The pause holds the review back, so that the same rows are seen before and after it.
            cluster.edit(|spec| spec.paused = true);
            cluster.wait_for_map(|map| map.calibrate_at.is_none()).await;
            cluster.upsert_all(part).await;
            let before = answer(&cluster, &corpus).await;
            cluster.edit(|spec| spec.paused = false);
            cluster.wait_for_map(|map| map.fitting.cells == cells).await;
            cluster.flush().await;
            let health = cluster.health().await;
            assert_eq!((health.calibration_fit.unwrap().cells, &health.calibration), (cells, &fingerprint));
            assert_eq!(answer(&cluster, &corpus).await, before);
            assert!(scanned(&cluster, &corpus).await < health.documents / 3);
        }
    };
    let fixed = format!("vectors: {{dimension: 32}}, {FIXED}");
    tokio::join!(
        grow("vectors: {dimension: 32}, calibration: {mode: None}", String::new()),
        grow("vectors: {dimension: 32, keepOriginals: false}", String::new()),
        grow(&fixed, values(0.02).fingerprint().to_string()),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn cells_are_fitted_again_when_the_rows_crowd_into_a_few() {
    let cluster =
        TestCluster::start("{replicas: 1, vectors: {dimension: 32}, calibration: {mode: None}}").await;
    let (before, mut after) = (topic(1, 4500), topic(2, 4500));
    load_and_review(&cluster, &before.documents).await;
    let first = cluster.map().calibration;
    load_and_review(&cluster, &before.documents).await;
    assert_eq!((cluster.map().calibration, cluster.map().fitting.cells_reviewed.changes), (first, 9000));

    after.documents.iter_mut().zip(&before.documents).for_each(|(new, old)| new.id.clone_from(&old.id));
    load_and_review(&cluster, &after.documents).await;
    assert_ne!(cluster.map().calibration, first);
    assert!(scanned(&cluster, &after).await < 4500 / 3);
}
