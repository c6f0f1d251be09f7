//! Points and centroids, as the kernels multiply them.

use std::ops::Range;

use crate::floats::{as_integer, collect, largest_magnitude};
use crate::kernel::Products;
use crate::layout::LINE_BYTES;
use crate::query::Aligned;
use crate::{Codec, Kernel};

/// A line holds eight dimensions of this many centroids: four in its low nibbles, and four in its high.
pub(crate) const TILE_CENTROIDS: usize = LINE_BYTES / 4;
/// Kernels take two lines at a step.
const STEP_DIMENSIONS: usize = 16;

/// A direction in whole numbers.
pub(crate) struct Point {
    /// Padded with zeros to whole steps.
    pub values: Vec<i8>,
}

impl Point {
    fn new(mut values: Vec<i8>) -> Self {
        values.resize(values.len().next_multiple_of(STEP_DIMENSIONS), 0);
        Self { values }
    }

    #[inline(always)]
    pub fn of_row(codec: &Codec, codes: &[u8]) -> Self {
        let mut values = vec![0; codec.layout.dimension];
        codec.layout.read_codes(codes, bytemuck::cast_slice_mut(&mut values));
        codec.kernel.look_up(&codec.codebook.levels, &mut values);
        Self::new(values)
    }

    pub fn of_rows<'a>(codec: &Codec, rows: impl Iterator<Item = &'a [u8]>) -> Vec<Self> {
        let mut points = Vec::with_capacity(rows.size_hint().0);
        codec.kernel.vectorise(
            #[inline(always)]
            || {
                for codes in rows {
                    points.push(Self::of_row(codec, codes));
                }
            },
        );
        points
    }

    pub fn of_centroid(centroid: &[u8]) -> Self {
        Self::new(centroid.iter().map(|&value| value as i8).collect())
    }

    /// For each line of a tile, the factors of its low nibbles and of its high ones.
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn eights(&self) -> &[[[i8; 4]; 2]] {
        self.values.as_chunks().0.as_chunks().0
    }

    /// Takes off five eighths of its part along the centroid.
    #[inline(always)]
    pub fn turn_from(&mut self, centroid: &[i8]) {
        const FRACTION_BITS: u32 = 12;
        let (mut product, mut square) = (0, 0);
        for (&value, &along) in self.values.iter().zip(centroid) {
            product += i32::from(value) * i32::from(along);
            square += i32::from(along) * i32::from(along);
        }
        let factor = (((5 * i64::from(product)) << (FRACTION_BITS - 3)) / i64::from(square.max(1))) as i32;
        for (value, &along) in self.values.iter_mut().zip(centroid) {
            let part = (factor * i32::from(along) + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
            *value = (i32::from(*value) - part).clamp(-127, 127) as i8;
        }
    }

    #[inline(always)]
    pub fn along(direction: &[f32]) -> Self {
        let largest = largest_magnitude(direction).max(f32::MIN_POSITIVE);
        Self::new(collect(direction.iter().map(|value| as_integer((value / largest * 127.0).round()) as i8)))
    }
}

#[inline(always)]
pub(super) fn product(a: &[i8], b: &[i8]) -> i32 {
    a.iter().zip(b).fold(0, |sum, (&a, &b)| sum + i32::from(a) * i32::from(b))
}

/// Rounds centroids to 16 levels around their mean, which halves what each query reads.
/// Taking off the mean moves all of a point's products alike.
pub(crate) fn nibbles(centroids: &[u8], dimension: usize) -> Vec<u8> {
    let mut means = vec![0; dimension];
    for centroid in centroids.chunks(dimension) {
        means.iter_mut().zip(centroid).for_each(|(sum, &value)| *sum += 16 * i32::from(value as i8));
    }
    means.iter_mut().for_each(|sum| *sum /= (centroids.len() / dimension) as i32);
    let offsets = || {
        centroids.iter().zip(means.iter().cycle()).map(|(&value, mean)| 16 * i32::from(value as i8) - mean)
    };
    // The best even step for a bell curve is 0.42 of its mean deviation.
    let deviations: i64 = offsets().map(|offset| i64::from(offset.abs())).sum();
    let step = (deviations * 42 / 100 / centroids.len() as i64).max(1) as i32;
    offsets().map(|offset| ((offset + 8 * step).max(0) / step).min(15) as u8).collect()
}

/// Centroids side by side, as nibbles.
pub(super) struct Tiles {
    lines: Vec<Aligned<u8>>,
    tile_lines: usize,
}

impl Tiles {
    pub fn new(centroids: &[u8], dimension: usize) -> Self {
        let tile_lines = dimension.next_multiple_of(STEP_DIMENSIONS) / 8;
        let tiles = (centroids.len() / dimension).div_ceil(TILE_CENTROIDS);
        let mut lines = vec![Aligned([0; LINE_BYTES]); tiles * tile_lines];
        for (index, centroid) in nibbles(centroids, dimension).chunks(dimension).enumerate() {
            let tile = &mut lines[index / TILE_CENTROIDS * tile_lines..];
            for (line, eight) in tile.iter_mut().zip(centroid.as_chunks::<8>().0) {
                line.0.as_chunks_mut::<4>().0[index % TILE_CENTROIDS] =
                    std::array::from_fn(|i| eight[i] | eight[i + 4] << 4);
            }
        }
        Self { lines, tile_lines }
    }

    /// The point's product with each of these centroids. `scratch` holds them.
    #[inline(always)]
    pub fn multiply<'a>(
        &self,
        kernel: Kernel,
        point: &Point,
        centroids: Range<usize>,
        scratch: &'a mut Vec<Products>,
    ) -> &'a mut [i32] {
        self.multiply_each(kernel, &[point], centroids, scratch).next().expect("there is a point")
    }

    /// The same for each of some points.
    #[inline(always)]
    pub fn multiply_each<'a>(
        &self,
        kernel: Kernel,
        points: &[&Point],
        centroids: Range<usize>,
        scratch: &'a mut Vec<Products>,
    ) -> impl Iterator<Item = &'a mut [i32]> + use<'a> {
        let tiles = centroids.start / TILE_CENTROIDS..centroids.end.div_ceil(TILE_CENTROIDS);
        let count = points.len() * tiles.len();
        if scratch.len() < count {
            scratch.resize(count, [0; TILE_CENTROIDS]);
        }
        let lines = &self.lines[tiles.start * self.tile_lines..tiles.end * self.tile_lines];
        kernel.multiply(points, lines, &mut scratch[..count]);
        let first = centroids.start % TILE_CENTROIDS;
        (scratch[..count].chunks_mut(tiles.len()))
            .map(move |products| &mut products.as_flattened_mut()[first..][..centroids.len()])
    }
}

/// A centroid's number and its product with a point. The nearest sorts first, and of equals the lowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Nearness(i64);

impl Nearness {
    pub const FARTHEST: Self = Self(i64::MAX);

    #[inline(always)]
    pub fn new(product: i32, index: usize) -> Self {
        Self(i64::from(!product) << 32 | index as i64)
    }

    /// Among the products of the centroids from `first` on.
    #[inline(always)]
    pub fn best(first: usize, products: &[i32]) -> Self {
        let mut best = Self::FARTHEST.0;
        for (index, &product) in products.iter().enumerate() {
            best = best.min(Self::new(product, first + index).0);
        }
        Self(best)
    }

    #[inline]
    pub fn product(self) -> i32 {
        !(self.0 >> 32) as i32
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }
}
