//! The first pass in AVX-512.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::MaybeUninit;

use super::{LANES, append, blend, wide};
use crate::cap::{LINES_PER_BYTE_SUM, QueryCap};
use crate::kernel::Sieve;
use crate::kernel::walk::prefetch_past;
use crate::layout::Line;
use crate::query::Aligned;
use crate::scan::Chunk;

/// Tables up to this size stay in the first-level cache while the signs stream through it.
const CACHED_TABLE_BYTES: usize = 24 << 10;

#[target_feature(enable = "avx512bw,avx512vbmi,popcnt")]
pub fn sift(chunk: &Chunk, sieves: &mut [Sieve]) {
    // Two walks of half the queries are faster, if that brings their tables into the first-level cache.
    let table_bytes = sieves.len() * size_of_val(&*sieves[0].cap.wide_tables);
    if sieves.len() > 4 && (CACHED_TABLE_BYTES + 1..=2 * CACHED_TABLE_BYTES).contains(&table_bytes) {
        return sieves.chunks_mut(sieves.len().div_ceil(2)).for_each(|half| sift(chunk, half));
    }
    match sieves.len() {
        1 => sift_together::<1>(chunk, sieves),
        2 => sift_together::<2>(chunk, sieves),
        3 => sift_together::<3>(chunk, sieves),
        4 => sift_together::<4>(chunk, sieves),
        5 => sift_together::<5>(chunk, sieves),
        6 => sift_together::<6>(chunk, sieves),
        7 => sift_together::<7>(chunk, sieves),
        8 => sift_together::<8>(chunk, sieves),
        _ => unreachable!("a group has from 1 to 8 queries"),
    }
}

/// Takes a block from each half of the chunk at a time. Each table is then loaded once for two look-ups,
/// and memory serves two streams faster than one.
#[target_feature(enable = "avx512bw,avx512vbmi,popcnt")]
fn sift_together<const N: usize>(chunk: &Chunk, sieves: &mut [Sieve]) {
    let Chunk { codes, visits, .. } = chunk;
    let triples = codes.layout.sign_lines().div_ceil(3);
    let tables: [_; N] = from_fn(|query| &sieves[query].cap.wide_tables[..triples]);
    let formulas: [Formula; N] = from_fn(|query| Formula::of(&sieves[query]));
    let is_euclidean = sieves[0].cap.square.is_some();
    let mut reached = Reached::new();
    let half = visits.len().div_ceil(2);
    let (stride, apart) = if chunk.is_scattered { (2, 1) } else { (1, half) };
    for step in 0..half {
        let first = step * stride;
        let turns = [first, (first + apart).min(visits.len() - 1)];
        let visible = [visits[first].slots, visits.get(first + apart).map_or(0, |second| second.slots)];
        let pair = [visits[turns[0]].block, visits[turns[1]].block];
        let ahead = [chunk.ahead(turns[0]), chunk.ahead(turns[1])];
        let lines = [codes.block_lines(pair[0]), codes.block_lines(pair[1])];
        // A last triple that is short of signs runs into the terms, where its tables hold zeros.
        let sums = agreements(
            [&lines[0].as_chunks().0[..triples], &lines[1].as_chunks().0[..triples]],
            ahead,
            &tables,
        );
        for side in 0..2 {
            let terms = Terms::of(lines[side].last_chunk().expect("a block ends in its terms"), ahead[side]);
            for query in 0..N {
                let caps = formulas[query].caps(sums[query][side], &terms, is_euclidean);
                let highest = highest(caps, visible[side]);
                let is_reached =
                    _mm512_cmp_ps_mask::<_CMP_GE_OQ>(highest, _mm512_set1_ps(formulas[query].floor)) != 0;
                let block = Block {
                    caps,
                    visible: visible[side],
                    first_ordinal: chunk.first_ordinal(pair[side]),
                    query: query as u32,
                };
                reached.push_if(is_reached, block);
            }
        }
        if reached.len + 2 * N > Reached::ROOM || step + 1 == half {
            reached.drain().for_each(|block| pass(&mut sieves[block.query as usize], block));
        }
    }
}

/// In each lane, of the visible rows.
#[inline]
#[target_feature(enable = "avx512bw")]
fn highest(caps: [__m512; 4], visible: u64) -> __m512 {
    let mut highest = _mm512_set1_ps(f32::NEG_INFINITY);
    for (quarter, caps) in caps.into_iter().enumerate() {
        highest = _mm512_mask_max_ps(highest, (visible >> (quarter * LANES)) as u16, caps, highest);
    }
    highest
}

/// One query's caps of one block.
#[derive(Clone, Copy)]
struct Block {
    caps: [__m512; 4],
    visible: u64,
    first_ordinal: u32,
    query: u32,
}

/// Blocks with a cap that reached the floor. A branch on that could not be predicted.
struct Reached {
    blocks: [MaybeUninit<Block>; Self::ROOM],
    len: usize,
}

impl Reached {
    const ROOM: usize = 24;

    #[inline(always)]
    fn new() -> Self {
        Self { blocks: [const { MaybeUninit::uninit() }; Self::ROOM], len: 0 }
    }

    #[inline(always)]
    fn push_if(&mut self, is_reached: bool, block: Block) {
        self.blocks[self.len].write(block);
        self.len += usize::from(is_reached);
    }

    #[inline(always)]
    fn drain(&mut self) -> impl Iterator<Item = &Block> {
        // SAFETY: `push_if` wrote each block before it counted it.
        unsafe { self.blocks[..std::mem::take(&mut self.len)].assume_init_ref() }.iter()
    }
}

/// For each query and block, the sums of a line's 16-bit lanes: whole, and of their high bytes alone.
#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi")]
fn agreements<const N: usize>(
    signs: [&[[Line; 3]]; 2],
    ahead: [isize; 2],
    tables: &[&[[Aligned<u8>; 4]]; N],
) -> [[[__m512i; 2]; 2]; N] {
    const TRIPLES_PER_BYTE_SUM: usize = LINES_PER_BYTE_SUM / 3;
    let (zero, triples) = (_mm512_setzero_si512(), signs[0].len());
    assert!(signs[1].len() == triples && tables.iter().all(|tables| tables.len() == triples));
    let (mut sums, mut bytes) = ([[[zero; 2]; 2]; N], [[zero; 2]; N]);
    for triple in 0..triples {
        let indexes =
            [six_bit_indexes(&signs[0][triple], ahead[0]), six_bit_indexes(&signs[1][triple], ahead[1])];
        for query in 0..N {
            for (index, table) in tables[query][triple].iter().enumerate() {
                for side in 0..2 {
                    let found = _mm512_permutexvar_epi8(indexes[side][index], wide(table.0));
                    bytes[query][side] = _mm512_add_epi8(bytes[query][side], found);
                }
            }
        }
        if (triple + 1) % TRIPLES_PER_BYTE_SUM == 0 || triple + 1 == triples {
            for ([wholes, highs], bytes) in sums.as_flattened_mut().iter_mut().zip(bytes.as_flattened_mut()) {
                *wholes = _mm512_add_epi16(*wholes, *bytes);
                *highs = _mm512_add_epi16(*highs, _mm512_srli_epi16::<8>(*bytes));
                *bytes = zero;
            }
        }
    }
    sums
}

/// A look-up ignores a byte's top two bits, so those of three lines are gathered into a fourth.
#[inline]
#[target_feature(enable = "avx512bw")]
fn six_bit_indexes(lines: &[Line; 3], ahead: isize) -> [__m512i; 4] {
    lines.iter().for_each(|line| prefetch_past(line, ahead));
    let [a, b, c] = [wide(lines[0]), wide(lines[1]), wide(lines[2])];
    let tops = blend(3, _mm512_srli_epi16::<6>(a), _mm512_srli_epi16::<4>(b));
    [a, b, c, blend(15, tops, _mm512_srli_epi16::<2>(c))]
}

/// A block's cap terms, 16 rows at a time.
struct Terms {
    leans: [__m512; 4],
    gains: [__m512; 4],
    squares: [__m512; 4],
}

impl Terms {
    #[inline]
    #[target_feature(enable = "avx512bw")]
    fn of(lines: &[Line; 4], ahead: isize) -> Self {
        let zeros = [_mm512_setzero_ps(); 4];
        let mut terms = Self { leans: zeros, gains: zeros, squares: zeros };
        for (quarter, line) in lines.iter().enumerate() {
            prefetch_past(line, ahead);
            let low_halves = _mm512_slli_epi32::<16>(wide(*line));
            terms.leans[quarter] = _mm512_cvtepi32_ps(_mm512_srai_epi32::<16>(low_halves));
            terms.gains[quarter] =
                _mm512_castsi512_ps(_mm512_and_si512(wide(*line), _mm512_set1_epi32(!0xffff)));
            terms.squares[quarter] = _mm512_castsi512_ps(low_halves);
        }
        terms
    }
}

/// A sieve's numbers, on the stack.
struct Formula {
    per_agreement: f32,
    per_lean: f32,
    base: f32,
    square: f32,
    floor: f32,
}

impl Formula {
    fn of(&Sieve { cap, floor, .. }: &Sieve) -> Self {
        let QueryCap { per_agreement, per_lean, base, .. } = *cap;
        Self { per_agreement, per_lean, base, square: cap.square.unwrap_or(0.0), floor }
    }

    #[inline]
    #[target_feature(enable = "avx512bw")]
    fn caps(&self, [wholes, highs]: [__m512i; 2], terms: &Terms, is_euclidean: bool) -> [__m512; 4] {
        let (lows, half) =
            (_mm512_sub_epi16(wholes, _mm512_slli_epi16::<8>(highs)), _mm512_set1_epi32(0xffff));
        let agreements = [
            _mm512_and_si512(lows, half),
            _mm512_and_si512(highs, half),
            _mm512_srli_epi32::<16>(lows),
            _mm512_srli_epi32::<16>(highs),
        ];
        let mut caps = terms.gains;
        for (quarter, caps) in caps.iter_mut().enumerate() {
            let offsets = _mm512_fmadd_ps(
                terms.leans[quarter],
                _mm512_set1_ps(self.per_lean),
                _mm512_set1_ps(self.base),
            );
            let unit = _mm512_fmadd_ps(
                _mm512_cvtepi32_ps(agreements[quarter]),
                _mm512_set1_ps(self.per_agreement),
                offsets,
            );
            *caps = _mm512_mul_ps(unit, *caps);
        }
        if is_euclidean {
            for (caps, squares) in caps.iter_mut().zip(terms.squares) {
                *caps = _mm512_sub_ps(_mm512_sub_ps(*caps, squares), _mm512_set1_ps(self.square));
            }
        }
        caps
    }
}

#[inline]
#[target_feature(enable = "avx512f,popcnt")]
fn pass(sieve: &mut Sieve, Block { caps, visible, first_ordinal, .. }: &Block) {
    let floor = _mm512_set1_ps(sieve.floor);
    let runs = (0..4).map(|quarter| {
        let rows = wide(from_fn::<u32, LANES, _>(|lane| (quarter * LANES + lane) as u32));
        let ordinals = _mm512_add_epi32(rows, _mm512_set1_epi32(*first_ordinal as i32));
        let visible = (visible >> (quarter * LANES)) as u16;
        (_mm512_mask_cmp_ps_mask::<_CMP_GE_OQ>(visible, caps[quarter], floor), ordinals, caps[quarter])
    });
    append(sieve.passed, runs);
}
