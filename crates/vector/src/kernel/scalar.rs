//! The kernel for any CPU.

use std::ops::RangeInclusive;

use turbovec_model::rows_in;

use super::walk::{RESCORE_AHEAD_LINES, score_rows};
use super::{Batch, Kernel, NibbleFactors, Products, Sieve, Width};
use crate::candidates::Candidates;
use crate::cells::Point;
use crate::layout::{BLOCK_ROWS, WORD_BYTES, line_position};
use crate::query::Aligned;
use crate::route::Visit;
use crate::scan::Chunk;

pub const KERNEL: Kernel = Kernel {
    name: "scalar",
    width: Width::Baseline,
    sift,
    select,
    rescore,
    pick,
    look_up,
    multiply,
    multiply_one,
    multiply_together: None,
};

fn sift(chunk: &Chunk, sieves: &mut [Sieve]) {
    for &Visit { block, slots: visible } in chunk.visits {
        let (signs, terms) = chunk.codes.block(block);
        let terms = terms.as_flattened().as_chunks::<WORD_BYTES>().0;
        for sieve in sieves.iter_mut() {
            let mut agreements = [0; BLOCK_ROWS];
            for (line, [low, high]) in signs.iter().zip(&sieve.cap.tables) {
                for (agreement, byte) in agreements.iter_mut().zip(line) {
                    *agreement += u16::from(low[usize::from(byte & 15)] + high[usize::from(byte >> 4)]);
                }
            }
            let caps: [f32; BLOCK_ROWS] = std::array::from_fn(|row| {
                sieve.cap.of_row(agreements[line_position(row)], u32::from_le_bytes(terms[row]))
            });
            let reached = caps.iter().rfold(0, |rows, &cap| rows << 1 | u64::from(cap >= sieve.floor));
            sieve.passed.push_block(chunk.first_ordinal(block), reached & visible, &caps);
        }
    }
}

pub fn select(from: &Candidates, caps: RangeInclusive<f32>, to: &mut Candidates) {
    select_from(0, from, caps, to);
}

/// Among the candidates from `start` on.
#[inline]
pub fn select_from(start: usize, from: &Candidates, caps: RangeInclusive<f32>, to: &mut Candidates) {
    let mut len = to.len();
    to.resize(len + from.len() - start);
    for (&ordinal, &cap) in from.ordinals[start..].iter().zip(&from.caps[start..]) {
        // No branch: it could not be predicted.
        (to.ordinals[len], to.caps[len]) = (ordinal, cap);
        len += usize::from((cap >= *caps.start()) & (cap <= *caps.end()));
    }
    to.resize(len);
}

fn rescore(batch: &Batch, fulls: &mut [f32]) {
    let (query, layout) = (batch.query, batch.codes.layout);
    let mut codes = vec![0; layout.dimension];
    score_rows(batch, fulls, RESCORE_AHEAD_LINES, |row| {
        layout.read_codes(row, &mut codes);
        let level = |&code: &u8| i32::from(query.levels[usize::from(code & 15)]);
        codes.iter().map(level).zip(&query.weights).map(|(level, &weight)| level * i32::from(weight)).sum()
    });
}

pub fn pick(words: &[[u8; WORD_BYTES]], excluded: &[u64], picked: &mut Vec<u32>) {
    let places = rows_in((0..words.len().div_ceil(64)).map(|run| !excluded.get(run).unwrap_or(&0)));
    places
        .filter_map(|place| words.get(place as usize))
        .for_each(|&word| picked.push(u32::from_le_bytes(word)));
}

pub fn look_up(levels: &[i8; 16], codes: &mut [i8]) {
    codes.iter_mut().for_each(|code| *code = levels[*code as usize & 15]);
}

fn multiply(point: &Point, tiles: &[Aligned<u8>], products: &mut [Products]) {
    let eights = point.values.as_chunks::<8>().0;
    for (tile, products) in tiles.chunks(eights.len()).zip(products) {
        products.fill(0);
        for (line, eight) in tile.iter().zip(eights) {
            for (product, bytes) in products.iter_mut().zip(line.0.as_chunks::<4>().0) {
                let nibble = |index: usize| bytes[index % 4] >> (index / 4 * 4) & 15;
                *product +=
                    (0..8).map(|index| i32::from(nibble(index)) * i32::from(eight[index])).sum::<i32>();
            }
        }
    }
}

pub fn multiply_one(centroid: &[Aligned<u8>], point: &[NibbleFactors]) -> i32 {
    let mut sum = 0;
    for (Aligned(line), [low, high]) in centroid.iter().zip(point) {
        for ((&byte, &low), &high) in line.iter().zip(low).zip(high) {
            sum += i32::from(i16::from(byte & 15) * i16::from(low) + i16::from(byte >> 4) * i16::from(high));
        }
    }
    sum
}
