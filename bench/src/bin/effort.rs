//! Recall and time of one shard's search at rising efforts. One thread, one query at a time.

use std::collections::HashSet;
use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use npyz::NpyFile;
use turbovec_bench::corpus::Corpus;
use turbovec_bench::shard::{Loaded, schema};
use turbovec_shard::SearchRequest;

const EFFORTS: &str =
    "0.001,0.0014,0.002,0.003,0.0045,0.007,0.01,0.015,0.02,0.03,0.045,0.065,0.09,0.125,0.18,0.25,1";
/// How many times k are reranked. A client gets 1.25 by asking for that many more hits with `rerank: 1`.
const RERANKS: [f64; 3] = [0.0, 1.25, 2.0];
/// The faster counts.
const PASSES: usize = 2;
/// Passes at an effort of 1, where the settings of `rerank` take turns.
const DEFAULT_PASSES: usize = 4;

#[derive(Parser)]
#[command(about = "Prints a line of k, rerank, effort, recall and mean ms for each setting")]
struct Options {
    /// The folder that bench/make_corpus.py and bench/peers/peer_indexes.py filled
    directory: PathBuf,
    #[arg(long, default_value = "minilm-384")]
    corpus: String,
    #[arg(short, value_delimiter = ',', default_values = ["10", "100", "1000"])]
    k: Vec<usize>,
    /// How many queries are asked at each k
    #[arg(long, value_delimiter = ',', default_values = ["500", "250", "100"])]
    queries: Vec<usize>,
    #[arg(long, default_value_t = 0)]
    first_query: usize,
    #[arg(long, value_delimiter = ',', default_value = EFFORTS)]
    efforts: Vec<f32>,
    /// Higher efforts below 1 are left out once this recall is reached
    #[arg(long, default_value_t = 0.99)]
    enough: f64,
    /// Keeps the shard in this folder, for the next run [default: a temporary one]
    #[arg(long)]
    shard: Option<PathBuf>,
}

struct Bench<'a> {
    shard: Loaded,
    queries: Vec<&'a [f32]>,
    /// For each query, the truly nearest rows in order.
    truth: Vec<&'a [u32]>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let Corpus { vectors, queries } = Corpus::read(&options.directory, &options.corpus)?;
    let path = options.directory.join(format!("peers/{}.truth.npy", options.corpus));
    let truth = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let truth: Vec<u32> = NpyFile::new(BufReader::new(truth))?.into_vec()?;
    let temporary = tempfile::tempdir()?;
    let dir = options.shard.as_deref().unwrap_or(temporary.path());
    let shard = Loaded::new(dir, schema(&vectors, 4, true), &vectors, |_| Default::default())?;
    let queries = queries.rows();
    let bench = Bench { shard, truth: truth.chunks(truth.len() / queries.len()).collect(), queries };

    ensure!(options.k.len() == options.queries.len(), "give a number of queries for each k");
    for (&k, &count) in options.k.iter().zip(&options.queries) {
        let queries = options.first_query..options.first_query + count;
        ensure!(queries.end <= bench.queries.len() && k <= bench.truth[0].len(), "the truth is too small");
        for rerank in RERANKS {
            for &effort in options.efforts.iter().filter(|&&effort| effort < 1.0) {
                if bench.report(&queries, k, &[rerank], effort, PASSES)? >= options.enough {
                    break;
                }
            }
        }
        if options.efforts.contains(&1.0) {
            bench.report(&queries, k, &RERANKS, 1.0, DEFAULT_PASSES)?;
        }
    }
    Ok(())
}

impl Bench<'_> {
    /// Returns the best recall.
    fn report(
        &self,
        queries: &Range<usize>,
        k: usize,
        reranks: &[f64],
        effort: f32,
        passes: usize,
    ) -> Result<f64> {
        let mut points = vec![(0.0, Duration::MAX); reranks.len()];
        for _ in 0..passes {
            for (&rerank, point) in reranks.iter().zip(&mut points) {
                let (recall, time) = self.pass(queries.clone(), k, rerank, effort)?;
                *point = (recall, time.min(point.1));
            }
        }
        for (rerank, (recall, time)) in reranks.iter().zip(&points) {
            println!("{k} {rerank} {effort} {recall:.5} {:.4}", time.as_secs_f64() * 1e3);
        }
        Ok(points.iter().map(|point| point.0).fold(0.0, f64::max))
    }

    /// The recall, and the mean time from a vector to the ids of its hits in their final order.
    fn pass(&self, queries: Range<usize>, k: usize, rerank: f64, effort: f32) -> Result<(f64, Duration)> {
        let pool = (k as f64 * rerank.max(1.0)).ceil() as usize;
        let plain = SearchRequest { pool, rerank: rerank > 0.0, ..SearchRequest::default() };
        let (mut recalled, mut time) = (0, Duration::ZERO);
        for query in queries.clone() {
            let started = Instant::now();
            let (vector, effort) = (self.queries[query].to_vec(), (effort < 1.0).then_some(effort));
            let hits = self.shard.search(SearchRequest { vector, effort, ..plain.clone() })?;
            let mut order: Vec<usize> = (0..hits.ids.len()).collect();
            if plain.rerank {
                order.sort_unstable_by(|&a, &b| hits.exact_scores[b].total_cmp(&hits.exact_scores[a]));
            }
            time += started.elapsed();
            let truth: HashSet<u32> = self.truth[query][..k].iter().copied().collect();
            for &hit in order.iter().take(k) {
                recalled += usize::from(truth.contains(&hits.ids[hit].parse()?));
            }
        }
        Ok((recalled as f64 / (k * queries.len()) as f64, time / queries.len() as u32))
    }
}
