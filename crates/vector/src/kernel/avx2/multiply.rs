//! Products of points with centroids.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::LANES;
use crate::cells::Point;
use crate::kernel::{NibbleFactors, POINTS_AT_ONCE, Products};
use crate::query::Aligned;

/// The products of so many lines fit in 16 bits: each adds four of at most 15 * 128.
const LINES_A_SHORT_SUM: usize = 4;

#[target_feature(enable = "avx2")]
pub fn multiply(point: &Point, tiles: &[Aligned<u8>], products: &mut [Products]) {
    for (tile, products) in tiles.chunks(point.eights().len()).zip(products) {
        let mut sums = [_mm256_setzero_si256(); 2];
        for (line, &eight) in tile.iter().zip(point.eights()) {
            for (sum, bytes) in sums.iter_mut().zip(cast::<_, [__m256i; 2]>(line.0)) {
                *sum = add_widened(*sum, pairs(nibbles(bytes), spread(eight)));
            }
        }
        *products = cast(sums);
    }
}

/// The points share the unpacking of the tiles.
#[target_feature(enable = "avx2")]
pub fn multiply_together(points: [&Point; POINTS_AT_ONCE], tiles: &[Aligned<u8>], products: &mut [Products]) {
    let (lines, count) = (points[0].eights().len(), products.len() / POINTS_AT_ONCE);
    let (points, zero) = (points.map(Point::eights), _mm256_setzero_si256());
    assert!(points.iter().all(|point| point.len() == lines));
    for (number, tile) in tiles.chunks_exact(lines).enumerate() {
        let mut sums = [[zero; 2]; POINTS_AT_ONCE];
        for first in (0..lines).step_by(LINES_A_SHORT_SUM) {
            let mut short_sums = [[zero; 2]; POINTS_AT_ONCE];
            for line in first..lines.min(first + LINES_A_SHORT_SUM) {
                let bytes = cast::<_, [__m256i; 2]>(tile[line].0);
                let nibbles = [nibbles(bytes[0]), nibbles(bytes[1])];
                for (sums, point) in short_sums.iter_mut().zip(points) {
                    for half in 0..2 {
                        sums[half] = _mm256_add_epi16(sums[half], pairs(nibbles[half], spread(point[line])));
                    }
                }
            }
            for (sum, &short) in sums.as_flattened_mut().iter_mut().zip(short_sums.as_flattened()) {
                *sum = add_widened(*sum, short);
            }
        }
        for (point, sums) in sums.into_iter().enumerate() {
            products[point * count + number] = cast(sums);
        }
    }
}

#[target_feature(enable = "avx2")]
pub fn multiply_one(centroid: &[Aligned<u8>], point: &[NibbleFactors]) -> i32 {
    let mut sums = _mm256_setzero_si256();
    for (line, &factors) in centroid.iter().zip(point) {
        let (bytes, [low, high]) = (cast::<_, [__m256i; 2]>(line.0), cast::<_, [[__m256i; 2]; 2]>(factors));
        for half in 0..2 {
            sums = add_widened(sums, pairs(nibbles(bytes[half]), [low[half], high[half]]));
        }
    }
    cast::<_, [i32; LANES]>(sums).iter().sum()
}

/// The low ones, and the high ones.
#[inline]
#[target_feature(enable = "avx2")]
fn nibbles(bytes: __m256i) -> [__m256i; 2] {
    let mask = _mm256_set1_epi8(15);
    [_mm256_and_si256(bytes, mask), _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), mask)]
}

#[inline]
#[target_feature(enable = "avx2")]
fn spread([low, high]: [[i8; 4]; 2]) -> [__m256i; 2] {
    [_mm256_set1_epi32(cast(low)), _mm256_set1_epi32(cast(high))]
}

/// For each two bytes, the sum of their four nibbles times their factors.
#[inline]
#[target_feature(enable = "avx2")]
fn pairs(nibbles: [__m256i; 2], factors: [__m256i; 2]) -> __m256i {
    _mm256_add_epi16(
        _mm256_maddubs_epi16(nibbles[0], factors[0]),
        _mm256_maddubs_epi16(nibbles[1], factors[1]),
    )
}

#[inline]
#[target_feature(enable = "avx2")]
fn add_widened(sums: __m256i, short_sums: __m256i) -> __m256i {
    _mm256_add_epi32(sums, _mm256_madd_epi16(short_sums, _mm256_set1_epi16(1)))
}
