//! Rows whose cap reached the floor, and which have not been scored yet.

use turbovec_model::rows_in;

use crate::cells::cut;
use crate::floats::collect;
use crate::layout::BLOCK_ROWS;

/// A rank is found in a sample of at least this many caps, with at least this many above it.
const SAMPLED: usize = 512;
const SAMPLED_ABOVE: usize = 24;
/// It does without a cap's lowest bits.
const DROPPED_BITS: u32 = 2;

/// Two columns, in the order of the parts. An ordinal counts slots through all the parts of a scan.
pub(crate) struct Candidates {
    pub ordinals: Vec<u32>,
    pub caps: Vec<f32>,
}

impl Candidates {
    pub fn with_capacity(rows: usize) -> Self {
        Self { ordinals: Vec::with_capacity(rows), caps: Vec::with_capacity(rows) }
    }

    pub fn len(&self) -> usize {
        self.ordinals.len()
    }

    pub fn resize(&mut self, len: usize) {
        self.ordinals.resize(len, 0);
        self.caps.resize(len, 0.0);
    }

    pub fn clear(&mut self) {
        self.resize(0);
    }

    #[inline]
    pub fn push(&mut self, ordinal: u32, cap: f32) {
        self.ordinals.push(ordinal);
        self.caps.push(cap);
    }

    /// Adds the rows of a block that have a bit in `rows`.
    #[inline]
    pub fn push_block(&mut self, first_ordinal: u32, mut rows: u64, caps: &[f32; BLOCK_ROWS]) {
        while rows != 0 {
            let row = rows.trailing_zeros();
            self.push(first_ordinal + row, caps[row as usize]);
            rows &= rows - 1;
        }
    }

    /// Drops those from `start` on that are not wanted, and returns how many.
    pub fn retain_from(&mut self, start: usize, mut is_wanted: impl FnMut(u32) -> bool) -> usize {
        let (before, mut len) = (self.len(), start);
        let (ordinals, caps) = (&mut self.ordinals[..before], &mut self.caps[..before]);
        for first in (start..before).step_by(64) {
            // The look-ups come first, so that none waits for another.
            let run = &ordinals[first..before.min(first + 64)];
            let wanted = run.iter().rfold(0, |bits, &ordinal| bits << 1 | u64::from(is_wanted(ordinal)));
            for index in rows_in([wanted]).map(|index| first + index as usize) {
                (ordinals[len], caps[len]) = (ordinals[index], caps[index]);
                len += 1;
            }
        }
        self.resize(len);
        before - len
    }

    /// A cap that about `count` of the candidates reach.
    #[inline(always)]
    pub fn cap_at_rank(&self, count: usize) -> f32 {
        if count >= self.len() {
            return f32::NEG_INFINITY;
        }
        // Flips the negative floats, so that all sort as integers. It is its own inverse.
        let ordered = |bits: i32| bits ^ ((bits >> 31) as u32 >> 1) as i32;
        let stride = (self.len() / SAMPLED).min(count / SAMPLED_ABOVE).max(1);
        let sample = match stride {
            1 => collect(self.caps.iter().map(|cap| ordered(cap.to_bits() as i32) >> DROPPED_BITS)),
            _ => collect(
                self.caps.iter().step_by(stride).map(|cap| ordered(cap.to_bits() as i32) >> DROPPED_BITS),
            ),
        };
        let cap = f32::from_bits(ordered(cut(&sample, count / stride).0 << DROPPED_BITS) as u32);
        cap.max(f32::NEG_INFINITY)
    }
}
