//! The inner loops. Every kernel computes the same integers and takes the same float steps.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;
mod walk;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub use self::walk::{prefetch_bytes, prefetch_line};
use crate::Codes;
use crate::candidates::Candidates;
use crate::cap::QueryCap;
use crate::cells::{Point, TILE_CENTROIDS};
use crate::layout::{LINE_BYTES, WORD_BYTES};
use crate::query::{Aligned, Query};
use crate::scan::Chunk;

/// The loops for one instruction set. Only [`Kernel::available`] makes one, so this CPU can run it.
#[derive(Clone, Copy)]
pub struct Kernel {
    name: &'static str,
    width: Width,
    sift: unsafe fn(&Chunk, &mut [Sieve]),
    select: unsafe fn(&Candidates, RangeInclusive<f32>, &mut Candidates),
    rescore: unsafe fn(&Batch, &mut [f32]),
    pick: unsafe fn(&[[u8; WORD_BYTES]], &[u64], &mut Vec<u32>),
    look_up: unsafe fn(&[i8; 16], &mut [i8]),
    multiply: unsafe fn(&Point, &[Aligned<u8>], &mut [Products]),
    multiply_one: unsafe fn(&[Aligned<u8>], &[NibbleFactors]) -> i32,
    /// Where that is faster than one by one.
    multiply_together: Option<MultiplyTogether>,
}

pub(crate) const POINTS_AT_ONCE: usize = 4;
type MultiplyTogether = unsafe fn([&Point; POINTS_AT_ONCE], &[Aligned<u8>], &mut [Products]);

/// The widest vectors that the compiler may use for plain loops.
#[derive(Clone, Copy)]
enum Width {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// Of a point with each centroid of a tile.
pub(crate) type Products = [i32; TILE_CENTROIDS];

/// What the low nibbles of a line are multiplied by, and then the high ones.
pub(crate) type NibbleFactors = [[i8; LINE_BYTES]; 2];

/// One query's part in a shared pass.
pub(crate) struct Sieve<'a> {
    pub cap: &'a QueryCap,
    pub floor: f32,
    pub passed: &'a mut Candidates,
}

/// Some rows of one part, to be scored in full.
pub(crate) struct Batch<'a> {
    pub query: &'a Query,
    pub codes: &'a Codes<'a>,
    /// The ordinal of the part's first row.
    pub part_start: u32,
    pub ordinals: &'a [u32],
}

impl Kernel {
    pub(crate) const SCALAR: Self = scalar::KERNEL;

    /// Fastest first. The last is the scalar one.
    pub fn available() -> Vec<Self> {
        let kernels = [
            #[cfg(target_arch = "x86_64")]
            avx512::detect(),
            #[cfg(target_arch = "x86_64")]
            avx2::detect(),
            #[cfg(target_arch = "aarch64")]
            neon::detect(),
            Some(Self::SCALAR),
        ];
        kernels.into_iter().flatten().collect()
    }

    pub fn fastest() -> Self {
        static FASTEST: LazyLock<Kernel> = LazyLock::new(|| Kernel::available()[0]);
        *FASTEST
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether it looks up six signs at a time.
    pub(crate) fn has_wide_tables(self) -> bool {
        self.name == "avx512"
    }

    /// Compiles `work`, and all that is inlined into it, for this instruction set. Its results do not change:
    /// Rust neither reorders nor fuses float operations.
    #[inline(always)]
    pub(crate) fn vectorise<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.width {
            Width::Baseline => work(),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as in `sift`.
            Width::Avx2 => unsafe { avx2::vectorise(work) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as in `sift`.
            Width::Avx512 => unsafe { avx512::vectorise(work) },
        }
    }

    /// Passes the chunk's visible rows whose cap reaches a sieve's floor.
    pub(crate) fn sift(&self, chunk: &Chunk, sieves: &mut [Sieve]) {
        // SAFETY: the function needs only the CPU features that were detected when `self` was made.
        unsafe { (self.sift)(chunk, sieves) }
    }

    /// Appends to `to` the candidates whose cap is in the range.
    pub(crate) fn select(&self, from: &Candidates, caps: RangeInclusive<f32>, to: &mut Candidates) {
        // SAFETY: as in `sift`.
        unsafe { (self.select)(from, caps, to) }
    }

    /// Writes the full score of each row.
    pub(crate) fn rescore(&self, batch: &Batch, fulls: &mut [f32]) {
        // SAFETY: as in `sift`.
        unsafe { (self.rescore)(batch, fulls) }
    }

    /// Appends the words that have no bit in `excluded`. Those past its end have none.
    pub(crate) fn pick(&self, words: &[[u8; WORD_BYTES]], excluded: &[u64], picked: &mut Vec<u32>) {
        // SAFETY: as in `sift`.
        unsafe { (self.pick)(words, excluded, picked) }
    }

    /// Replaces each code by its level.
    pub(crate) fn look_up(&self, levels: &[i8; 16], codes: &mut [i8]) {
        // SAFETY: as in `sift`.
        unsafe { (self.look_up)(levels, codes) }
    }

    /// The product with a centroid that has lines of its own.
    #[inline]
    pub(crate) fn multiply_one(&self, centroid: &[Aligned<u8>], point: &[NibbleFactors]) -> i32 {
        // SAFETY: as in `sift`.
        unsafe { (self.multiply_one)(centroid, point) }
    }

    /// `products` has a run for each point, with one for each of the tiles.
    #[inline]
    pub(crate) fn multiply(&self, points: &[&Point], tiles: &[Aligned<u8>], products: &mut [Products]) {
        if let (Some(multiply), Ok(points)) = (self.multiply_together, points.try_into()) {
            // SAFETY: as in `sift`.
            return unsafe { multiply(points, tiles, products) };
        }
        for (point, products) in points.iter().zip(products.chunks_mut(products.len() / points.len())) {
            // SAFETY: as in `sift`.
            unsafe { (self.multiply)(point, tiles, products) }
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
