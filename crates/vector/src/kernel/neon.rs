//! The kernel for 64-bit Arm.

use std::arch::aarch64::*;
use std::array::from_fn;

use bytemuck::cast;

use super::walk::{RESCORE_AHEAD_LINES, prefetch_past, score_rows, window};
use super::{Batch, Kernel, Products, Sieve, Width, scalar};
use crate::cap::{LINES_PER_BYTE_SUM, QueryCap};
use crate::cells::Point;
use crate::layout::Line;
use crate::query::Aligned;
use crate::route::Visit;
use crate::scan::Chunk;

pub fn detect() -> Option<Kernel> {
    let is_supported = std::arch::is_aarch64_feature_detected!("neon");
    is_supported.then_some(Kernel {
        name: "neon",
        width: Width::Baseline,
        sift,
        select: scalar::select,
        rescore,
        pick: scalar::pick,
        look_up: scalar::look_up,
        multiply,
        multiply_one: scalar::multiply_one,
        multiply_together: None,
    })
}

#[target_feature(enable = "neon")]
fn sift(chunk: &Chunk, sieves: &mut [Sieve]) {
    for (index, &Visit { block, slots: visible }) in chunk.visits.iter().enumerate() {
        let ((signs, terms), ahead) = (chunk.codes.block(block), chunk.ahead(index));
        terms.iter().for_each(|line| prefetch_past(line, ahead));
        for sieve in sieves.iter_mut() {
            let caps = caps(sieve.cap, agreements(sieve.cap, signs, ahead), cast(*terms));
            if vmaxvq_f32(caps.iter().fold(caps[0], |highest, &caps| vmaxq_f32(highest, caps))) < sieve.floor
            {
                continue;
            }
            let (floor, bits) = (vdupq_n_f32(sieve.floor), cast([1u32, 2, 4, 8]));
            let marks = |caps| u64::from(vaddvq_u32(vandq_u32(vcgeq_f32(caps, floor), bits)));
            let reached = caps.iter().rfold(0, |rows, &caps| rows << 4 | marks(caps));
            sieve.passed.push_block(chunk.first_ordinal(block), reached & visible, &cast(caps));
        }
    }
}

/// For each 16 bytes of a line, the sums of the low and of the high bytes of its 16-bit lanes.
#[inline]
#[target_feature(enable = "neon")]
fn agreements(cap: &QueryCap, signs: &[Line], ahead: isize) -> [[uint16x8_t; 2]; 4] {
    let (mut wholes, mut highs) = ([vdupq_n_u16(0); 4], [vdupq_n_u16(0); 4]);
    for (lines, tables) in signs.chunks(LINES_PER_BYTE_SUM).zip(cap.tables.chunks(LINES_PER_BYTE_SUM)) {
        let mut bytes = [vdupq_n_u8(0); 4];
        for (line, &[low_table, high_table]) in lines.iter().zip(tables) {
            prefetch_past(line, ahead);
            for (sum, signs) in bytes.iter_mut().zip(cast::<_, [uint8x16_t; 4]>(*line)) {
                let low = vqtbl1q_u8(cast(low_table), vandq_u8(signs, vdupq_n_u8(15)));
                *sum = vaddq_u8(*sum, vaddq_u8(low, vqtbl1q_u8(cast(high_table), vshrq_n_u8::<4>(signs))));
            }
        }
        for run in 0..4 {
            wholes[run] = vaddq_u16(wholes[run], cast(bytes[run]));
            highs[run] = vsraq_n_u16::<8>(highs[run], cast(bytes[run]));
        }
    }
    from_fn(|run| [vsubq_u16(wholes[run], vshlq_n_u16::<8>(highs[run])), highs[run]])
}

#[inline]
#[target_feature(enable = "neon")]
fn caps(cap: &QueryCap, sums: [[uint16x8_t; 2]; 4], terms: [int32x4_t; 16]) -> [float32x4_t; 16] {
    from_fn(|sixteenth| {
        let (quarter, sums) = (sixteenth / 4, sums[sixteenth % 4]);
        let agreements = match quarter {
            0 | 1 => vandq_u32(cast(sums[quarter]), vdupq_n_u32(0xffff)),
            _ => vshrq_n_u32::<16>(cast(sums[quarter - 2])),
        };
        let leans = vcvtq_f32_s32(vshrq_n_s32::<16>(vshlq_n_s32::<16>(terms[sixteenth])));
        let offsets = vfmaq_n_f32(vdupq_n_f32(cap.base), leans, cap.per_lean);
        let unit = vfmaq_n_f32(offsets, vcvtq_f32_u32(agreements), cap.per_agreement);
        let caps = vmulq_f32(unit, cast(vandq_s32(terms[sixteenth], vdupq_n_s32(!0xffff))));
        let Some(square) = cap.square else { return caps };
        vsubq_f32(vsubq_f32(caps, cast(vshlq_n_s32::<16>(terms[sixteenth]))), vdupq_n_f32(square))
    })
}

#[target_feature(enable = "neon")]
fn rescore(batch: &Batch, fulls: &mut [f32]) {
    let section = batch.codes.layout.section_bytes();
    match batch.codes.layout.bits {
        4 => rescore_fields(batch, fulls, |row, at| {
            let a = cast(window::<16>(row, at));
            [a, vshrq_n_u8::<4>(a)]
        }),
        2 => rescore_fields(batch, fulls, |row, at| {
            let a = cast(window::<16>(row, at));
            [a, vshrq_n_u8::<2>(a), vshrq_n_u8::<4>(a), vshrq_n_u8::<6>(a)]
        }),
        _ => rescore_fields(batch, fulls, |row, at| {
            let [a, b, c] = from_fn(|index| cast(window::<16>(row, index * section + at)));
            let upper = |bytes| vshrq_n_u8::<3>(bytes);
            let (seventh, eighth) =
                (vsriq_n_u8::<6>(vshrq_n_u8::<4>(c), a), vsriq_n_u8::<6>(vshrq_n_u8::<5>(c), b));
            [a, upper(a), b, upper(b), c, upper(c), seventh, eighth]
        }),
    }
}

/// `fields` gives the codes that start at a section's byte, each in the low bits of a byte.
#[inline]
#[target_feature(enable = "neon")]
fn rescore_fields<const N: usize>(
    batch: &Batch,
    fulls: &mut [f32],
    fields: impl Fn(&[u8], usize) -> [uint8x16_t; N],
) {
    let levels = cast(batch.query.levels);
    let weights = batch.query.field_weights.as_chunks::<N>().0;
    let steps = batch.codes.layout.section_bytes().div_ceil(16);
    score_rows(batch, fulls, RESCORE_AHEAD_LINES, |row| {
        let mut sums = [vdupq_n_s32(0); 2];
        for step in 0..steps {
            for (field, codes) in fields(row, step * 16).into_iter().enumerate() {
                let weights = cast(weights[step / 4][field].0.as_chunks::<16>().0[step % 4]);
                let levels = vqtbl1q_s8(levels, vandq_u8(codes, vdupq_n_u8(15)));
                // Two products of at most 127 * 127 fit in 16 bits.
                let pairs =
                    vmlal_high_s8(vmull_s8(vget_low_s8(levels), vget_low_s8(weights)), levels, weights);
                sums[field % 2] = vpadalq_s16(sums[field % 2], pairs);
            }
        }
        vaddvq_s32(vaddq_s32(sums[0], sums[1]))
    });
}

#[target_feature(enable = "neon")]
fn multiply(point: &Point, tiles: &[Aligned<u8>], products: &mut [Products]) {
    let eights = point.values.as_chunks::<4>().0.as_chunks::<2>().0;
    for (tile, products) in tiles.chunks(eights.len()).zip(products) {
        let mut sums = [vdupq_n_s32(0); 4];
        for (line, &eight) in tile.iter().zip(eights) {
            let [low, high]: [int8x16_t; 2] = eight.map(|four| cast([four; 4]));
            for (sum, bytes) in sums.iter_mut().zip(cast::<_, [uint8x16_t; 4]>(line.0)) {
                let [lows, highs]: [int8x16_t; 2] =
                    cast([vandq_u8(bytes, vdupq_n_u8(15)), vshrq_n_u8::<4>(bytes)]);
                let first = vmull_s8(vget_low_s8(lows), vget_low_s8(low));
                let first = vmlal_s8(first, vget_low_s8(highs), vget_low_s8(high));
                let second = vmlal_high_s8(vmull_high_s8(lows, low), highs, high);
                *sum = vpadalq_s16(*sum, vpaddq_s16(first, second));
            }
        }
        *products = cast(sums);
    }
}
