//! The kernel for AVX-512 with VBMI, VNNI and VPOPCNTDQ: Ice Lake, Zen 4 and later.

mod multiply;
mod sift;

use std::arch::x86_64::*;
use std::array::from_fn;
use std::ops::RangeInclusive;

use bytemuck::{Pod, cast};

use self::multiply::{multiply, multiply_together};
use self::sift::sift;
use super::walk::{RESCORE_AHEAD_LINES, append_lanes, score_rows, window};
use super::{Batch, Kernel, Width, avx2, scalar};
use crate::candidates::Candidates;
use crate::layout::WORD_BYTES;

const LANES: usize = 16;

pub fn detect() -> Option<Kernel> {
    let is_supported = is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vbmi")
        && is_x86_feature_detected!("avx512vnni")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vpopcntdq")
        && is_x86_feature_detected!("popcnt");
    is_supported.then_some(Kernel {
        name: "avx512",
        width: Width::Avx512,
        sift,
        select,
        rescore,
        pick,
        look_up: avx2::levels_of,
        multiply,
        multiply_one: avx2::multiply_one,
        multiply_together: Some(multiply_together),
    })
}

#[target_feature(enable = "avx512bw,avx512vbmi,avx512vnni,avx512vl,avx512dq,avx512vpopcntdq,popcnt")]
pub fn vectorise<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// In each byte, the bits of `mask` from `inside` and the rest from `outside`.
#[inline]
#[target_feature(enable = "avx512f")]
fn blend(mask: i8, inside: __m512i, outside: __m512i) -> __m512i {
    _mm512_ternarylogic_epi32::<0xca>(_mm512_set1_epi8(mask), inside, outside)
}

#[inline]
fn wide<T: Pod>(values: T) -> __m512i {
    // SAFETY: any 64 bytes are a valid vector.
    unsafe { std::mem::transmute::<[u8; 64], _>(cast(values)) }
}

/// The table is repeated in each lane, so only the low four bits of an index count.
#[inline]
#[target_feature(enable = "avx512vbmi")]
fn look_up(table: [u8; 16], indexes: __m512i) -> __m512i {
    _mm512_permutexvar_epi8(indexes, _mm512_broadcast_i32x4(cast(table)))
}

/// Appends the marked lanes of each run of ordinals and caps.
#[inline]
#[target_feature(enable = "avx512f,popcnt")]
fn append(to: &mut Candidates, runs: impl ExactSizeIterator<Item = (u16, __m512i, __m512)>) {
    let packed = runs.map(|(marked, ordinals, caps)| {
        let caps = _mm512_castps_si512(_mm512_maskz_compress_ps(marked, caps));
        (marked.count_ones(), _mm512_maskz_compress_epi32(marked, ordinals), caps)
    });
    // SAFETY: the vectors have 16 lanes of 32 bits.
    unsafe { append_lanes(to, packed) }
}

#[target_feature(enable = "avx512f,popcnt")]
fn select(from: &Candidates, range: RangeInclusive<f32>, to: &mut Candidates) {
    let (min, max) = (_mm512_set1_ps(*range.start()), _mm512_set1_ps(*range.end()));
    let (ordinals, last_ordinals) = from.ordinals.as_chunks::<LANES>();
    let (caps, last_caps) = from.caps.as_chunks::<LANES>();
    let runs = ordinals.iter().zip(caps).map(|(&ordinals, &caps)| {
        let caps = _mm512_castsi512_ps(wide(caps));
        let reached = _mm512_cmp_ps_mask::<_CMP_GE_OQ>(caps, min);
        (_mm512_mask_cmp_ps_mask::<_CMP_LE_OQ>(reached, caps, max), wide(ordinals), caps)
    });
    append(to, runs);
    for (&ordinal, &cap) in last_ordinals.iter().zip(last_caps).filter(|(_, cap)| range.contains(cap)) {
        to.push(ordinal, cap);
    }
}

#[target_feature(enable = "avx512f,popcnt")]
fn pick(words: &[[u8; WORD_BYTES]], excluded: &[u64], picked: &mut Vec<u32>) {
    let whole = excluded.len().min(words.len() / 64);
    let (runs, mut len) = (words[..64 * whole].as_chunks::<LANES>().0, picked.len());
    picked.reserve(runs.len() * LANES);
    for (&run, &hidden) in runs.iter().zip(bytemuck::cast_slice::<u64, u16>(excluded)) {
        // SAFETY: each run moves `len` by at most the `LANES` reserved for it.
        unsafe {
            _mm512_storeu_si512(
                picked.as_mut_ptr().add(len).cast(),
                _mm512_maskz_compress_epi32(!hidden, wide(run)),
            );
        }
        len += hidden.count_zeros() as usize;
    }
    // SAFETY: the stores above initialised it up to `len`.
    unsafe { picked.set_len(len) };
    scalar::pick(&words[64 * whole..], &excluded[whole..], picked);
}

#[target_feature(enable = "avx512bw,avx512vbmi,avx512vnni")]
fn rescore(batch: &Batch, fulls: &mut [f32]) {
    let section = batch.codes.layout.section_bytes();
    match batch.codes.layout.bits {
        4 => rescore_fields(batch, fulls, |row, at| {
            let a = wide(window::<64>(row, at));
            [a, _mm512_srli_epi16::<4>(a)]
        }),
        2 => rescore_fields(batch, fulls, |row, at| {
            let a = wide(window::<64>(row, at));
            [a, _mm512_srli_epi16::<2>(a), _mm512_srli_epi16::<4>(a), _mm512_srli_epi16::<6>(a)]
        }),
        _ => rescore_fields(batch, fulls, |row, at| {
            let [a, b, c] = from_fn(|index| wide(window::<64>(row, index * section + at)));
            let upper = |bytes| _mm512_srli_epi16::<3>(bytes);
            let shared = |bytes, third| blend(3, _mm512_srli_epi16::<6>(bytes), third);
            let (seventh, eighth) =
                (shared(a, _mm512_srli_epi16::<4>(c)), shared(b, _mm512_srli_epi16::<5>(c)));
            [a, upper(a), b, upper(b), c, upper(c), seventh, eighth]
        }),
    }
}

/// `fields` gives the codes that start at a section's byte, each in the low bits of a byte.
#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi,avx512vnni")]
fn rescore_fields<const N: usize>(
    batch: &Batch,
    fulls: &mut [f32],
    fields: impl Fn(&[u8], usize) -> [__m512i; N],
) {
    // The instruction wants one unsigned side, so levels are raised by 128 and the excess is taken off.
    let levels = batch.query.levels.map(|level| level as u8 ^ 128);
    let excess = 128 * batch.query.weights.iter().map(|&weight| i32::from(weight)).sum::<i32>();
    let weights = batch.query.field_weights.as_chunks::<N>().0;
    score_rows(batch, fulls, RESCORE_AHEAD_LINES, |row| {
        let mut sums = [_mm512_setzero_si512(); 2];
        for (step, weights) in weights.iter().enumerate() {
            for (field, codes) in fields(row, step * 64).into_iter().enumerate() {
                sums[field % 2] =
                    _mm512_dpbusd_epi32(sums[field % 2], look_up(levels, codes), wide(weights[field].0));
            }
        }
        _mm512_reduce_add_epi32(_mm512_add_epi32(sums[0], sums[1])) - excess
    });
}
