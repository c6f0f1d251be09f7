//! Fits cells to a sample of codes, by k-means on directions.

use std::sync::Mutex;

use bytemuck::cast_slice;
use rayon::prelude::*;
use turbovec_model::{Calibration, Cells, Schema, check_vector};

use super::map::CellMap;
use super::tiles::{Nearness, Point, Tiles, product};
use super::{RUN_ROWS, most_cells};
use crate::floats::{as_integer, largest_magnitude, norm};
use crate::{Codec, Kernel, VectorError};

/// The cells double in each round until all are there. This many rounds follow.
const LAST_ROUNDS: usize = 9;
/// Until then, a round looks at this many rows for each cell.
const GROWING_ROWS_A_CELL: usize = 24;
const GROUPING_ROUNDS: usize = 6;
/// A new centroid is a row plus this many times the mean of its cell, which takes a good part of that cell.
const SPLIT_WEIGHT: f32 = 4.0;

/// A uniform sample of a cluster's rows, held as codes.
pub struct CellSample {
    codec: Codec,
    codes: Vec<u8>,
}

impl CellSample {
    /// The cells will suit the calibration's shift and scale. Its own cells play no part.
    pub fn new(schema: Schema, calibration: &Calibration) -> Result<Self, VectorError> {
        Ok(Self { codec: Codec::new(schema, &calibration.without_cells())?, codes: Vec::new() })
    }

    pub fn add_vectors(&mut self, vectors: &[&[f32]]) -> Result<(), VectorError> {
        for (index, vector) in (self.rows()..).zip(vectors) {
            check_vector(vector, &self.codec.schema)
                .map_err(|cause| VectorError::SampleVector { index, cause })?;
        }
        self.add_rows(&self.codec.encode(vectors))
    }

    /// Takes rows that were encoded under the same shift and scale.
    pub fn add_rows(&mut self, portable_rows: &[u8]) -> Result<(), VectorError> {
        if !portable_rows.len().is_multiple_of(self.codec.row_bytes()) {
            return Err(VectorError::PortableRows);
        }
        for row in portable_rows.chunks(self.codec.row_bytes()) {
            self.codes.extend_from_slice(&row[..self.codec.layout.code_bytes()]);
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.codes.len() / self.codec.layout.code_bytes()
    }

    /// So many cells, up to the limit for the dimension, or none if the sample is empty.
    pub fn fit(&self, count: usize) -> Cells {
        let (dimension, kernel) = (self.codec.layout.dimension, self.codec.kernel);
        let count = count.min(most_cells(dimension));
        if count == 0 || self.rows() == 0 {
            return Cells::default();
        }
        let mut cells = group(kernel, &vec![0; dimension], dimension);
        let rounds = count.next_power_of_two().ilog2() as usize + LAST_ROUNDS;
        for round in 1..=rounds {
            let next_count = count.min(2 * cells.count());
            cells = group(kernel, &self.improve(&cells, next_count, round < rounds), dimension);
        }
        cells
    }

    /// Moves each centroid to the mean of its rows, and splits cells until there are `count`.
    fn improve(&self, cells: &Cells, count: usize, replaces_small: bool) -> Vec<u8> {
        let dimension = self.codec.layout.dimension;
        let map = CellMap::new(cells, dimension).expect("there is a cell");
        let rows = match cells.count() < count {
            true => self.rows().min(GROWING_ROWS_A_CELL * cells.count()),
            false => self.rows(),
        };
        let codes = |index: usize| {
            let row = (index as u64 * self.rows() as u64 / rows as u64) as usize;
            &self.codes[row * self.codec.layout.code_bytes()..]
        };
        let sums = Mutex::new(Sums::new(count, dimension));
        let place = |first: usize| {
            let points = Point::of_rows(&self.codec, (first..rows.min(first + RUN_ROWS)).map(codes));
            let homes = map.homes_of(self.codec.kernel, &points);
            let mut sums = sums.lock().expect("nothing panics under it");
            for (point, &home) in points.iter().zip(&homes) {
                sums.add(self.codec.kernel, home.into(), point);
            }
            homes
        };
        let homes: Vec<u16> = (0..rows).into_par_iter().step_by(RUN_ROWS).flat_map_iter(place).collect();
        let sums = sums.into_inner().expect("nothing panicked under it");

        let least = if replaces_small { rows / cells.count() / 6 } else { 0 }.max(1);
        // A row drawn evenly falls in a large cell more often.
        let mut draws = (1u64..).map(|draw| (draw.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % rows);
        let centroid = |cell: usize| {
            if sums.counts[cell] >= least {
                return sums.mean(cell);
            }
            let row = draws.next().expect("the draws have no end");
            let pulled = |(mean, &value): (f32, &i8)| SPLIT_WEIGHT * mean + f32::from(value);
            let point = Point::of_row(&self.codec, codes(row));
            sums.mean(homes[row].into()).into_iter().zip(&point.values).map(pulled).collect()
        };
        as_directions((0..count).map(centroid).collect())
    }
}

/// Sorts the centroids into groups of like ones.
fn group(kernel: Kernel, centroids: &[u8], dimension: usize) -> Cells {
    let centroids: Vec<&[u8]> = centroids.chunks(dimension).collect();
    let points: Vec<Point> = centroids.iter().map(|centroid| Point::of_centroid(centroid)).collect();
    let count = (4 * points.len()).isqrt().min(points.len().div_ceil(16));
    let mut groups: Vec<u8> =
        (0..count).flat_map(|group| centroids[group * points.len() / count]).copied().collect();
    let (mut homes, mut scratch, mut sums) = (Vec::new(), Vec::new(), Sums::new(count, dimension));
    for _ in 0..GROUPING_ROUNDS {
        let tiles = Tiles::new(&groups, dimension);
        sums = Sums::new(count, dimension);
        let add = |point| {
            sums.add(
                kernel,
                Nearness::best(0, tiles.multiply(kernel, point, 0..count, &mut scratch)).index(),
                point,
            )
        };
        homes = points.iter().map(add).collect();
        groups = as_directions((0..count).map(|group| sums.mean(group)).collect());
    }
    let groups: Vec<&[u8]> = groups.chunks(dimension).collect();
    let mut cells = Cells::default();
    for group in chain(&groups, (0..count).filter(|&group| sums.counts[group] > 0).collect()) {
        let members = chain(&centroids, (0..homes.len()).filter(|&cell| homes[cell] == group).collect());
        cells.group_sizes.push(members.len() as u32);
        cells.group_centroids.extend(groups[group]);
        members.into_iter().for_each(|cell| cells.centroids.extend(centroids[cell]));
    }
    cells
}

/// Puts after each centroid the nearest of those left. Cells that a query visits then share more blocks.
fn chain(centroids: &[&[u8]], mut order: Vec<usize>) -> Vec<usize> {
    for next in 1..order.len() {
        let last = centroids[order[next - 1]];
        let product = |place: &usize| product(cast_slice(last), cast_slice(centroids[order[*place]]));
        // Equal rows can leave thousands of cells in one group.
        let nearest = (next..order.len()).take(256).max_by_key(product).expect("one is left");
        order.swap(next, nearest);
    }
    order
}

/// Signed bytes, with all centroids of one length, so that a product alone tells which is nearest.
fn as_directions(mut centroids: Vec<Vec<f32>>) -> Vec<u8> {
    for centroid in &mut centroids {
        let length = (norm(centroid) as f32).max(f32::MIN_POSITIVE);
        centroid.iter_mut().for_each(|value| *value /= length);
    }
    let largest = centroids.iter().map(|it| largest_magnitude(it)).fold(f32::MIN_POSITIVE, f32::max);
    let rounded = |value: &f32| as_integer(value / largest * 127.0) as u8;
    centroids.concat().iter().map(rounded).collect()
}

/// In whole numbers, so that the order of the rows does not matter.
struct Sums {
    dimension: usize,
    values: Vec<i32>,
    counts: Vec<usize>,
}

impl Sums {
    fn new(count: usize, dimension: usize) -> Self {
        Self { dimension, values: vec![0; count * dimension], counts: vec![0; count] }
    }

    /// Returns `index`.
    fn add(&mut self, kernel: Kernel, index: usize, point: &Point) -> usize {
        let sums = &mut self.values[index * self.dimension..][..self.dimension];
        kernel.vectorise(
            #[inline(always)]
            || sums.iter_mut().zip(&point.values).for_each(|(sum, &value)| *sum += i32::from(value)),
        );
        self.counts[index] += 1;
        index
    }

    fn mean(&self, index: usize) -> Vec<f32> {
        let count = self.counts[index].max(1) as f32;
        self.values[index * self.dimension..][..self.dimension]
            .iter()
            .map(|&sum| sum as f32 / count)
            .collect()
    }
}
