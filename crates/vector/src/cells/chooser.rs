//! Which cells a search with an effort visits. All of it is in integers.

use std::ops::Range;

use super::HOSTS;
use super::ranks::{highest, numbers};
use super::sketch::Sketch;
use super::tiles::{Nearness, Point, nibbles, product};
use crate::floats::collect;
use crate::layout::LINE_BYTES;
use crate::query::Aligned;
use crate::{Kernel, prefetch_line};

/// A query is compared in full with this many times the cells that it may visit, and this many more.
const SHORTLIST_FACTOR: usize = 3;
const SHORTLIST_EXTRA: usize = 48;
const CENTROIDS_AHEAD: usize = 24;
/// A query's lead is that of this many nearest cells over a later one.
const LEADERS: usize = 4;
/// The later one is as far down as one cell in this many, or at this rank if that is sooner.
const CELLS_PER_LATER_RANK: usize = 256;
const LATEST_RANK: usize = 32;
/// A lead of this many hundredths in cosine is ordinary. One `n` times as large divides the cells by `n`.
const ORDINARY_LEAD_PERCENT: i64 = 10;
const MOST_DIVISION: usize = 3;
/// The standard deviation of a nibble.
const NIBBLE_SPREAD: i64 = 3;

/// Runs of the cells that a search visits.
#[derive(Clone)]
pub(crate) struct Visited {
    /// Those of which it reads every guest, with the nearest first.
    pub hosts: Vec<Range<usize>>,
    /// Those of which it reads only their own rows.
    pub homes: Vec<Range<usize>>,
    /// All of them, as a share of the cells that the effort allows.
    pub effort_used: f32,
}

/// It sees centroids and queries around the centroids' mean, so that they differ where all point one way.
pub(super) struct Chooser {
    sketch: Sketch,
    /// Each centroid in turn. A line has 64 dimensions in its low nibbles, and the next 64 in its high ones.
    lines: Vec<Aligned<u8>>,
    mean: Vec<i32>,
    /// The centroids' mean length.
    length: i32,
    count: usize,
}

impl Chooser {
    pub fn new(centroids: &[i8], dimension: usize) -> Self {
        let count = centroids.len() / dimension;
        let (mut mean, mut lengths) = (vec![0; dimension], 0);
        for centroid in centroids.chunks(dimension) {
            mean.iter_mut().zip(centroid).for_each(|(sum, &value)| *sum += i32::from(value));
            lengths += length(centroid);
        }
        mean.iter_mut().for_each(|sum| *sum /= count as i32);
        let nibbles = nibbles(bytemuck::cast_slice(centroids), dimension);
        let line = |run: &[u8]| {
            let nibble = |at: usize| run.get(at).unwrap_or(&0);
            Aligned(std::array::from_fn(|at| nibble(at) | nibble(LINE_BYTES + at) << 4))
        };
        let lines = nibbles.chunks(dimension).flat_map(|centroid| centroid.chunks(2 * LINE_BYTES).map(line));
        let (lines, sketch) = (lines.collect(), Sketch::new(&nibbles, dimension));
        Self { sketch, lines, mean, length: (lengths / count as i32).max(1), count }
    }

    /// `most` is less than all. Only so many cells show their guests that less is read than by a search of all.
    #[inline(always)]
    pub fn visit(&self, kernel: Kernel, query: &Point, most: usize) -> Visited {
        let own_length = length(&query.values);
        let offset = |(&value, mean): (&i8, &i32)| i32::from(value) * self.length - mean * own_length;
        let offsets = collect(query.values.iter().zip(&self.mean).map(offset));
        let wanted = SHORTLIST_FACTOR * most + SHORTLIST_EXTRA;
        let shortlist = numbers(&self.sketch.shortlist(&offsets, wanted));
        let products = self.products(kernel, query, &shortlist);
        let count = self.needed(&products, own_length, most);
        let nearest = highest(&products, count);
        let (hosts, homes) = match (self.count - count) / HOSTS {
            fewer if fewer < count => {
                let hosts = highest(&products, fewer);
                let homes = collect(nearest.iter().zip(&hosts).map(|(all, hosts)| all & !hosts));
                (hosts, homes)
            }
            _ => (nearest, Vec::new()),
        };
        let (hosts, homes) = (runs(&shortlist, &products, &hosts), runs(&shortlist, &products, &homes));
        Visited { homes, hosts, effort_used: count as f32 / most as f32 }
    }

    #[inline(always)]
    fn products(&self, kernel: Kernel, query: &Point, cells: &[u32]) -> Vec<i32> {
        let width = self.lines.len() / self.count;
        let mut values = Vec::with_capacity(2 * LINE_BYTES * width);
        values.extend(&query.values);
        values.resize(2 * LINE_BYTES * width, 0);
        let centroid = |cell: u32| &self.lines[cell as usize * width..][..width];
        let fetch = |&cell: &u32| centroid(cell).iter().for_each(prefetch_line);
        cells.iter().take(CENTROIDS_AHEAD).for_each(fetch);
        let mut products = vec![0; cells.len()];
        for (index, &cell) in cells.iter().enumerate() {
            cells.get(index + CENTROIDS_AHEAD).map(fetch);
            products[index] = kernel.multiply_one(centroid(cell), values.as_chunks().0.as_chunks().0);
        }
        products
    }

    /// A query whose nearest cells stand out has its neighbours in fewer.
    #[inline(always)]
    fn needed(&self, products: &[i32], query_length: i32, most: usize) -> usize {
        let later_rank = (self.count / CELLS_PER_LATER_RANK).min(LATEST_RANK);
        if later_rank <= LEADERS {
            return most;
        }
        let values = |cells: Vec<u32>| cells.into_iter().map(|index| i64::from(products[index as usize]));
        let later = values(numbers(&highest(products, later_rank))).min().expect("the rank is above 0");
        let lead = values(numbers(&highest(products, LEADERS))).sum::<i64>() / LEADERS as i64 - later;
        let lengths = i64::from(query_length) * NIBBLE_SPREAD * self.mean.len().isqrt() as i64;
        let needed = most as i64 * ORDINARY_LEAD_PERCENT * lengths / (100 * lead.max(1));
        (needed as usize).clamp(most.div_ceil(MOST_DIVISION), most)
    }
}

#[inline(always)]
fn length(values: &[i8]) -> i32 {
    product(values, values).isqrt()
}

/// Runs of the cells that have a bit in `chosen`. The nearest come first, for an early floor.
#[inline(always)]
fn runs(cells: &[u32], products: &[i32], chosen: &[u64]) -> Vec<Range<usize>> {
    let chosen = numbers(chosen);
    let mut runs = Vec::with_capacity(chosen.len());
    for run in chosen.chunk_by(|&a, &b| cells[a as usize] + 1 == cells[b as usize]) {
        let nearest = run.iter().fold(i32::MIN, |most, &index| most.max(products[index as usize]));
        runs.push((Nearness::new(nearest, cells[run[0] as usize] as usize), run.len()));
    }
    runs.sort_unstable_by_key(|run| run.0);
    runs.into_iter().map(|(first, len)| first.index()..first.index() + len).collect()
}
