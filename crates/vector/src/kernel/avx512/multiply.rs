//! Products of points with tiles of centroids.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::wide;
use crate::cells::Point;
use crate::kernel::{POINTS_AT_ONCE, Products};
use crate::query::Aligned;

/// The low and the high nibbles of a line. The high ones stay where they are.
#[inline]
#[target_feature(enable = "avx512f")]
fn nibbles(line: &Aligned<u8>) -> [__m512i; 2] {
    [0x0f, -0x10].map(|mask| _mm512_and_si512(wide(line.0), _mm512_set1_epi8(mask)))
}

#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn add(sums: &mut [__m512i; 2], nibbles: [__m512i; 2], eight: &[[i8; 4]; 2]) {
    for half in 0..2 {
        sums[half] = _mm512_dpbusd_epi32(sums[half], nibbles[half], _mm512_set1_epi32(cast(eight[half])));
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn total([low, high]: [__m512i; 2]) -> Products {
    // SAFETY: any 64 bytes are 16 integers.
    unsafe { std::mem::transmute::<__m512i, Products>(_mm512_add_epi32(low, _mm512_srai_epi32::<4>(high))) }
}

#[target_feature(enable = "avx512f,avx512vnni")]
pub fn multiply(point: &Point, tiles: &[Aligned<u8>], products: &mut [Products]) {
    let (steps, tile_steps) = (point.eights().as_chunks::<2>().0, tiles.as_chunks::<2>().0);
    // Two tiles at a time share the point's loads, and keep eight sums under way.
    for (tiles, products) in tile_steps.chunks(2 * steps.len()).zip(products.chunks_mut(2)) {
        let (first, second) = (&tiles[..steps.len()], &tiles[tiles.len() - steps.len()..]);
        let mut sums = [[[_mm512_setzero_si512(); 2]; 2]; 2];
        for ((first, second), eights) in first.iter().zip(second).zip(steps) {
            for (sums, lines) in sums.iter_mut().zip([first, second]) {
                for line in 0..2 {
                    add(&mut sums[line], nibbles(&lines[line]), &eights[line]);
                }
            }
        }
        for (products, [even, odd]) in products.iter_mut().zip(sums) {
            *products = total([_mm512_add_epi32(even[0], odd[0]), _mm512_add_epi32(even[1], odd[1])]);
        }
    }
}

/// The points share the loads of the tiles, which then no longer set the pace.
#[target_feature(enable = "avx512f,avx512vnni")]
pub fn multiply_together(points: [&Point; POINTS_AT_ONCE], tiles: &[Aligned<u8>], products: &mut [Products]) {
    let (lines, count) = (points[0].eights().len(), products.len() / POINTS_AT_ONCE);
    let points = points.map(Point::eights);
    assert!(points.iter().all(|point| point.len() == lines));
    for (number, tile) in tiles.chunks_exact(lines).enumerate() {
        let mut sums = [[_mm512_setzero_si512(); 2]; POINTS_AT_ONCE];
        for line in 0..lines {
            let nibbles = nibbles(&tile[line]);
            for (sums, point) in sums.iter_mut().zip(points) {
                add(sums, nibbles, &point[line]);
            }
        }
        for (point, sums) in sums.into_iter().enumerate() {
            products[point * count + number] = total(sums);
        }
    }
}
