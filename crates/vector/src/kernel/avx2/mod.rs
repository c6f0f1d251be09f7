//! The kernel for AVX2 with FMA.

mod multiply;

use std::arch::x86_64::*;
use std::array::from_fn;
use std::ops::RangeInclusive;

use bytemuck::cast;

pub use self::multiply::multiply_one;
use self::multiply::{multiply, multiply_together};
use super::walk::{append_lanes, prefetch_past, score_rows, window};
use super::{Batch, Kernel, Sieve, Width, scalar};
use crate::candidates::Candidates;
use crate::cap::{LINES_PER_BYTE_SUM, QueryCap};
use crate::layout::Line;
use crate::route::Visit;
use crate::scan::Chunk;

const LANES: usize = 8;
/// Fewer than the other kernels ask for: on Zen 3, more is slower.
const RESCORE_AHEAD_LINES: usize = 32;
/// Up to this many rows of a block are passed sooner one by one.
const FEW_ROWS: u32 = 3;
/// For each choice of lanes, their numbers, a byte each.
static CHOSEN_LANES: [u64; 1 << LANES] = {
    let (mut table, mut choice) = ([0; _], 1usize);
    while choice < table.len() {
        table[choice] = table[choice & (choice - 1)] << 8 | choice.trailing_zeros() as u64;
        choice += 1;
    }
    table
};

pub fn detect() -> Option<Kernel> {
    let is_supported = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt");
    is_supported.then_some(Kernel {
        name: "avx2",
        width: Width::Avx2,
        sift,
        select,
        rescore,
        pick: scalar::pick,
        look_up: levels_of,
        multiply,
        multiply_one,
        multiply_together: Some(multiply_together),
    })
}

#[target_feature(enable = "avx2,fma,bmi1,popcnt")]
pub fn vectorise<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "avx2,fma,bmi1,popcnt")]
fn sift(chunk: &Chunk, sieves: &mut [Sieve]) {
    for (index, &Visit { block, slots: visible }) in chunk.visits.iter().enumerate() {
        let ((signs, terms), ahead) = (chunk.codes.block(block), chunk.ahead(index));
        terms.iter().for_each(|line| prefetch_past(line, ahead));
        for sieve in sieves.iter_mut() {
            let caps = caps(sieve.cap, agreements(sieve.cap, signs, ahead), cast(*terms));
            let floor = _mm256_set1_ps(sieve.floor);
            let reached: [u8; 8] =
                from_fn(|i| _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(caps[i], floor)) as u8);
            let (rows, first) = (u64::from_le_bytes(reached) & visible, chunk.first_ordinal(block));
            if rows.count_ones() <= FEW_ROWS {
                sieve.passed.push_block(first, rows, &cast(caps));
                continue;
            }
            let first =
                _mm256_add_epi32(_mm256_set1_epi32(first as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            let ordinals = |run: usize| _mm256_add_epi32(first, _mm256_set1_epi32((LANES * run) as i32));
            append(
                sieve.passed,
                (0..caps.len()).map(|run| (rows.to_le_bytes()[run], ordinals(run), caps[run])),
            );
        }
    }
}

/// Appends the marked lanes of each run of ordinals and caps.
#[inline]
#[target_feature(enable = "avx2,popcnt")]
fn append(to: &mut Candidates, runs: impl ExactSizeIterator<Item = (u8, __m256i, __m256)>) {
    let packed = runs.map(|(marked, ordinals, caps)| {
        let lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(CHOSEN_LANES[usize::from(marked)] as i64));
        let pack = |values| _mm256_permutevar8x32_epi32(values, lanes);
        (marked.count_ones(), pack(ordinals), pack(cast(caps)))
    });
    // SAFETY: the vectors have 8 lanes of 32 bits.
    unsafe { append_lanes(to, packed) }
}

#[target_feature(enable = "avx2,popcnt")]
fn select(from: &Candidates, range: RangeInclusive<f32>, to: &mut Candidates) {
    let (min, max) = (_mm256_set1_ps(*range.start()), _mm256_set1_ps(*range.end()));
    let runs = from.ordinals.as_chunks::<LANES>().0.iter().zip(from.caps.as_chunks::<LANES>().0);
    let whole = LANES * runs.len();
    let runs = runs.map(|(&ordinals, &caps)| {
        let caps = cast(caps);
        let inside =
            _mm256_and_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(caps, min), _mm256_cmp_ps::<_CMP_LE_OQ>(caps, max));
        (_mm256_movemask_ps(inside) as u8, cast(ordinals), caps)
    });
    append(to, runs);
    scalar::select_from(whole, from, range, to);
}

/// For each half of a line, the sums of the low and of the high bytes of its 16-bit lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn agreements(cap: &QueryCap, signs: &[Line], ahead: isize) -> [[__m256i; 2]; 2] {
    let zero = _mm256_setzero_si256();
    let (mut wholes, mut highs) = ([zero; 2], [zero; 2]);
    for (lines, tables) in signs.chunks(LINES_PER_BYTE_SUM).zip(cap.tables.chunks(LINES_PER_BYTE_SUM)) {
        let mut bytes = [zero; 2];
        for (line, &[low_table, high_table]) in lines.iter().zip(tables) {
            prefetch_past(line, ahead);
            for (sum, low) in bytes.iter_mut().zip(cast::<_, [__m256i; 2]>(*line)) {
                let both = _mm256_add_epi8(
                    look_up(low_table, low),
                    look_up(high_table, _mm256_srli_epi16::<4>(low)),
                );
                *sum = _mm256_add_epi8(*sum, both);
            }
        }
        for half in 0..2 {
            wholes[half] = _mm256_add_epi16(wholes[half], bytes[half]);
            highs[half] = _mm256_add_epi16(highs[half], _mm256_srli_epi16::<8>(bytes[half]));
        }
    }
    from_fn(|half| [_mm256_sub_epi16(wholes[half], _mm256_slli_epi16::<8>(highs[half])), highs[half]])
}

/// Only the low four bits of an index count.
#[inline]
#[target_feature(enable = "avx2")]
fn look_up(table: [u8; 16], indexes: __m256i) -> __m256i {
    _mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(cast(table)),
        _mm256_and_si256(indexes, _mm256_set1_epi8(15)),
    )
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn caps(cap: &QueryCap, sums: [[__m256i; 2]; 2], terms: [__m256i; 8]) -> [__m256; 8] {
    from_fn(|eighth| {
        let (quarter, sums) = (eighth / 2, sums[eighth % 2]);
        let agreements = match quarter {
            0 | 1 => _mm256_and_si256(sums[quarter], _mm256_set1_epi32(0xffff)),
            _ => _mm256_srli_epi32::<16>(sums[quarter - 2]),
        };
        let leans = _mm256_cvtepi32_ps(_mm256_srai_epi32::<16>(_mm256_slli_epi32::<16>(terms[eighth])));
        let offsets = _mm256_fmadd_ps(leans, _mm256_set1_ps(cap.per_lean), _mm256_set1_ps(cap.base));
        let unit =
            _mm256_fmadd_ps(_mm256_cvtepi32_ps(agreements), _mm256_set1_ps(cap.per_agreement), offsets);
        let caps = _mm256_mul_ps(unit, cast(_mm256_and_si256(terms[eighth], _mm256_set1_epi32(!0xffff))));
        let Some(square) = cap.square else { return caps };
        _mm256_sub_ps(
            _mm256_sub_ps(caps, cast(_mm256_slli_epi32::<16>(terms[eighth]))),
            _mm256_set1_ps(square),
        )
    })
}

#[target_feature(enable = "avx2,fma")]
fn rescore(batch: &Batch, fulls: &mut [f32]) {
    let section = batch.codes.layout.section_bytes();
    match batch.codes.layout.bits {
        4 => rescore_fields(batch, fulls, |row, at| {
            let a = cast(window::<32>(row, at));
            [a, _mm256_srli_epi16::<4>(a)]
        }),
        2 => rescore_fields(batch, fulls, |row, at| {
            let a = cast(window::<32>(row, at));
            [a, _mm256_srli_epi16::<2>(a), _mm256_srli_epi16::<4>(a), _mm256_srli_epi16::<6>(a)]
        }),
        _ => rescore_fields(batch, fulls, |row, at| {
            let [a, b, c] = from_fn(|index| cast(window::<32>(row, index * section + at)));
            let upper = |bytes| _mm256_srli_epi16::<3>(bytes);
            // Takes the low two bits from the top of `bytes`, and the rest from `third`.
            let shared = |bytes, third| {
                let two = _mm256_set1_epi8(3);
                _mm256_or_si256(
                    _mm256_and_si256(two, _mm256_srli_epi16::<6>(bytes)),
                    _mm256_andnot_si256(two, third),
                )
            };
            let (seventh, eighth) =
                (shared(a, _mm256_srli_epi16::<4>(c)), shared(b, _mm256_srli_epi16::<5>(c)));
            [a, upper(a), b, upper(b), c, upper(c), seventh, eighth]
        }),
    }
}

/// `fields` gives the codes that start at a section's byte, each in the low bits of a byte.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn rescore_fields<const N: usize>(
    batch: &Batch,
    fulls: &mut [f32],
    fields: impl Fn(&[u8], usize) -> [__m256i; N],
) {
    let levels = cast(batch.query.levels);
    let weights = batch.query.field_weights.as_chunks::<N>().0;
    let steps = batch.codes.layout.section_bytes().div_ceil(32);
    score_rows(batch, fulls, RESCORE_AHEAD_LINES, |row| {
        let mut sums = _mm256_setzero_si256();
        for step in 0..steps {
            for (codes, weights) in fields(row, step * 32).into_iter().zip(&weights[step / 2]) {
                let weights = cast(weights.0.as_chunks::<32>().0[step % 2]);
                // With the sign moved to the level, two products of at most 127 * 127 cannot saturate.
                let signed = _mm256_sign_epi8(look_up(levels, codes), weights);
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), signed);
                sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            }
        }
        cast::<_, [i32; 8]>(sums).iter().sum()
    });
}

#[target_feature(enable = "avx2")]
pub fn levels_of(levels: &[i8; 16], codes: &mut [i8]) {
    let (runs, rest) = codes.as_chunks_mut::<32>();
    runs.iter_mut().for_each(|run| *run = cast(look_up(cast(*levels), cast(*run))));
    scalar::look_up(levels, rest);
}
