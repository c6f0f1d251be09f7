//! The centroids' signs, stored by dimension, so that a query reads only those where it is large.

use super::ranks::{highest, numbers};
use crate::floats::collect;

const RUN_WORDS: usize = 32;
const RUN_CELLS: usize = 64 * RUN_WORDS;
/// A cell's count of unlike signs has this many bits.
const COUNT_BITS: usize = 8;
/// A step adds the misses in so many of the point's largest dimensions twice, and in so many of the next once.
const TWICE: usize = 4;
const ONCE: usize = 8;
/// Shorter points are padded, so that the steps leave some dimensions over.
const LEAST_DIMENSIONS: usize = 32;
/// The counts have room for so many.
const MOST_STEPS: usize = ((1 << COUNT_BITS) - 1) / (2 * TWICE + ONCE);

/// A bit for each cell of a run.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bits([u64; RUN_WORDS]);

impl Bits {
    #[inline(always)]
    fn map(mut self, word: impl Fn(usize, u64) -> u64) -> Self {
        for (at, own) in self.0.iter_mut().enumerate() {
            *own = word(at, *own);
        }
        self
    }
}

/// The rows that it adds twice, and then the others.
type Step = [u32; TWICE + ONCE];

pub(super) struct Sketch {
    /// For each dimension, a row of the cells that are positive there, and a row of the others.
    /// A point that is negative there misses the first.
    rows: Vec<Bits>,
    /// Of each row.
    runs: usize,
    count: usize,
}

impl Sketch {
    /// From each centroid's nibbles.
    pub fn new(nibbles: &[u8], dimension: usize) -> Self {
        let count = nibbles.len() / dimension;
        let runs = count.div_ceil(RUN_CELLS);
        let mut rows = vec![Bits::default(); 2 * runs * dimension.max(LEAST_DIMENSIONS)];
        for (cell, centroid) in nibbles.chunks(dimension).enumerate() {
            for (pair, &nibble) in rows.chunks_mut(2 * runs).zip(centroid) {
                let run = &mut pair[usize::from(nibble < 8) * runs + cell / RUN_CELLS];
                run.0[cell % RUN_CELLS / 64] |= 1 << (cell % 64);
            }
        }
        Self { rows, runs, count }
    }

    /// A bit for each of the `count` cells with the fewest signs unlike the point's, and for all that tie with the last.
    #[inline(always)]
    pub fn shortlist(&self, point: &[i32], count: usize) -> Vec<u64> {
        let steps = steps(point);
        let mut misses = Vec::with_capacity(self.runs);
        for run in 0..self.runs {
            misses.push(self.count_misses(&steps, run));
        }
        // From the counts' highest bit down, cells leave the tie: into the shortlist, or out of it.
        let (mut chosen, mut wanted) = (vec![Bits::default(); misses.len()], count);
        let mut tied = vec![Bits([u64::MAX; _]); misses.len()];
        let last = misses.len() - 1;
        let past_end = |word: usize| (last * RUN_CELLS + 64 * (word + 1)).saturating_sub(self.count);
        tied[last] = tied[last].map(|word, all| all.unbounded_shr(past_end(word) as u32));
        for bit in (0..COUNT_BITS).rev() {
            let mut fewer = Bits::default();
            for (tied, misses) in tied.iter().zip(&misses) {
                fewer = fewer.map(|at, sum| sum + u64::from((tied.0[at] & !misses[bit].0[at]).count_ones()));
            }
            let fewer = fewer.0.iter().sum::<u64>() as usize;
            let takes_fewer = if fewer < wanted { u64::MAX } else { 0 };
            wanted -= fewer & takes_fewer as usize;
            for ((tied, chosen), misses) in tied.iter_mut().zip(&mut chosen).zip(&misses) {
                *chosen = chosen.map(|at, chosen| chosen | tied.0[at] & !misses[bit].0[at] & takes_fewer);
                *tied = tied.map(|at, tied| tied & !(misses[bit].0[at] ^ takes_fewer));
            }
        }
        let mut words = Vec::with_capacity(RUN_WORDS * chosen.len());
        for (chosen, tied) in chosen.iter().zip(&tied) {
            words.extend(chosen.map(|at, chosen| chosen | tied.0[at]).0);
        }
        words
    }

    /// Each bit of the counts of a run's cells, from the lowest.
    #[inline(always)]
    fn count_misses(&self, steps: &[Step], run: usize) -> [Bits; COUNT_BITS] {
        let mut counts = [Bits::default(); COUNT_BITS];
        for step in steps {
            let mut added = [&self.rows[0]; TWICE + ONCE];
            for (added, &row) in added.iter_mut().zip(step) {
                *added = &self.rows[row as usize * self.runs + run];
            }
            add_step(&mut counts, added);
        }
        counts
    }
}

#[inline(always)]
fn add_step(counts: &mut [Bits; COUNT_BITS], added: [&Bits; TWICE + ONCE]) {
    // Plain statements on single words, so that the compiler vectorises this loop.
    for at in 0..RUN_WORDS {
        let (twice, once) = (|index: usize| added[index].0[at], |index: usize| added[TWICE + index].0[at]);
        // Adds two words to one bit of the counts, and returns the carries.
        let mut add = |bit: usize, a: u64, b: u64| {
            let own = counts[bit].0[at];
            counts[bit].0[at] = own ^ a ^ b;
            a & b | own & (a ^ b)
        };
        let mut eights = [0; 2];
        for (half, eights) in eights.iter_mut().enumerate() {
            let first = 4 * half;
            let twos = (add(0, once(first), once(first + 1)), add(0, once(first + 2), once(first + 3)));
            let fours = (add(1, twos.0, twos.1), add(1, twice(2 * half), twice(2 * half + 1)));
            *eights = add(2, fours.0, fours.1);
        }
        let sixteens = add(3, eights[0], eights[1]);
        (4..COUNT_BITS).fold(sixteens, |carries, bit| add(bit, carries, 0));
    }
}

/// The rows that the point misses in its largest dimensions.
#[inline(always)]
fn steps(point: &[i32]) -> Vec<Step> {
    let mut sizes = collect(point.iter().map(|value| value.abs()));
    sizes.resize(point.len().max(LEAST_DIMENSIONS), 0);
    let count = (sizes.len().isqrt() / 2).min(MOST_STEPS);
    let (largest, mut next) = (highest(&sizes, TWICE * count), highest(&sizes, (TWICE + ONCE) * count));
    next.iter_mut().zip(&largest).for_each(|(next, largest)| *next &= !largest);
    let mut steps = vec![Step::default(); count];
    for (axes, places) in [(largest, 0..TWICE), (next, TWICE..TWICE + ONCE)] {
        for (step, axes) in steps.iter_mut().zip(numbers(&axes).chunks(places.len())) {
            for (row, &axis) in step[places.clone()].iter_mut().zip(axes) {
                *row = 2 * axis + u32::from(point.get(axis as usize).is_some_and(|&value| value > 0));
            }
        }
    }
    steps
}
