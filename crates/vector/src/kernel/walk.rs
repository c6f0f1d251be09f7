//! How every kernel moves through memory. All of it is inlined, to be compiled with the kernel's features.

use super::Batch;
use crate::layout::{LINE_BYTES, Line};

/// How many lines of full codes are usually on their way at once.
pub const RESCORE_AHEAD_LINES: usize = 128;

#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and never faults whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address as usize, options(nomem, nostack, preserves_flags));
    }
}

/// Call it for each line of a block, as that line is read.
#[inline(always)]
pub fn prefetch_past(line: &Line, ahead: isize) {
    prefetch(line.as_ptr().wrapping_offset(ahead));
}

/// Asks memory for the line in which a value starts. It brings in no page.
#[inline(always)]
pub fn prefetch_line<T>(value: &T) {
    prefetch(std::ptr::from_ref(value).cast());
}

/// The same for all of some bytes.
#[inline(always)]
pub fn prefetch_bytes(bytes: &[u8]) {
    bytes.iter().step_by(LINE_BYTES).chain(bytes.last()).for_each(|byte| prefetch(byte));
}

/// Scores each row from `sum`, which gets the plane from the row's first byte on.
#[inline(always)]
pub fn score_rows(batch: &Batch, fulls: &mut [f32], ahead_lines: usize, mut sum: impl FnMut(&[u8]) -> i32) {
    let Batch { query, codes, part_start, ordinals } = *batch;
    let (row_bytes, words) = (codes.layout.code_bytes(), codes.layout.scale_words);
    let fetch = |ordinal: u32| {
        let row = (ordinal - part_start) as usize;
        let first = codes.codes.as_ptr().wrapping_add(row * row_bytes);
        for line in 0..row_bytes.div_ceil(LINE_BYTES) {
            prefetch(first.wrapping_add(line * LINE_BYTES));
        }
        // Otherwise each row starts on a line, as its plane does.
        if !row_bytes.is_multiple_of(LINE_BYTES) {
            prefetch(first.wrapping_add(row_bytes - 1));
        }
        prefetch(codes.scales.as_ptr().wrapping_add(row * words).cast());
    };
    let ahead = ahead_lines.div_ceil(row_bytes.div_ceil(LINE_BYTES));
    ordinals.iter().take(ahead).for_each(|&ordinal| fetch(ordinal));
    for (index, (ordinal, full)) in ordinals.iter().zip(fulls).enumerate() {
        if let Some(&later) = ordinals.get(index + ahead) {
            fetch(later);
        }
        let row = (ordinal - part_start) as usize;
        *full = query.full_score(sum(&codes.codes[row * row_bytes..]), &codes.scales[row * words..]);
    }
}

/// Appends so many of the first lanes of each pair of vectors, as ordinals and caps.
///
/// # Safety
/// A `V` is 32-bit lanes and nothing else.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn append_lanes<V>(
    to: &mut crate::candidates::Candidates,
    runs: impl ExactSizeIterator<Item = (u32, V, V)>,
) {
    let (mut len, count, lanes) = (to.len(), runs.len(), size_of::<V>() / size_of::<u32>());
    assert_eq!(len, to.caps.len());
    to.ordinals.reserve(count * lanes);
    to.caps.reserve(count * lanes);
    let (all_ordinals, all_caps) = (to.ordinals.as_mut_ptr(), to.caps.as_mut_ptr());
    for (taken, ordinals, caps) in runs.take(count) {
        // SAFETY: each run moves `len` by at most the lanes that were reserved for it.
        unsafe {
            all_ordinals.add(len).cast::<V>().write_unaligned(ordinals);
            all_caps.add(len).cast::<V>().write_unaligned(caps);
        }
        len += lanes.min(taken as usize);
    }
    // SAFETY: the writes above initialised both columns up to `len`.
    unsafe {
        to.ordinals.set_len(len);
        to.caps.set_len(len);
    }
}

/// `N` bytes from `at` on, with zeros past the end. Those past a section's end meet weights of zero.
#[inline(always)]
pub fn window<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let rest = &bytes[at..];
    rest.first_chunk().copied().unwrap_or_else(|| padded(rest))
}

#[cold]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}
