//! The centroids, and the order in which a query visits them.

use std::ops::Range;
use std::sync::OnceLock;

use turbovec_model::Cells;

use super::chooser::{Chooser, Visited};
use super::tiles::{Nearness, Point, Tiles};
use crate::Kernel;

/// A search of every cell begins with this many groups.
const HEAD_START: usize = 8;

pub(crate) struct CellMap {
    pub(super) groups: Tiles,
    pub(super) cells: Tiles,
    centroids: Vec<i8>,
    /// Made for the first search that leaves cells out.
    chooser: OnceLock<Chooser>,
    dimension: usize,
    /// Each group's first cell, and then the number of cells.
    starts: Vec<usize>,
}

impl CellMap {
    pub fn new(cells: &Cells, dimension: usize) -> Option<Self> {
        let mut starts = vec![0];
        cells.group_sizes.iter().for_each(|&size| starts.push(starts[starts.len() - 1] + size as usize));
        (starts.len() > 1).then(|| Self {
            groups: Tiles::new(&cells.group_centroids, dimension),
            cells: Tiles::new(&cells.centroids, dimension),
            centroids: bytemuck::cast_slice(&cells.centroids).to_vec(),
            chooser: OnceLock::new(),
            dimension,
            starts,
        })
    }

    pub fn count(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    #[inline]
    pub(super) fn group_count(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub(super) fn cells_of(&self, group: usize) -> Range<usize> {
        self.starts[group]..self.starts[group + 1]
    }

    #[inline]
    pub(super) fn centroid(&self, cell: usize) -> &[i8] {
        &self.centroids[cell * self.dimension..][..self.dimension]
    }

    /// `most` is less than all.
    pub fn visit(&self, kernel: Kernel, query: &Point, most: usize) -> Visited {
        let chooser = self.chooser.get_or_init(|| Chooser::new(&self.centroids, self.dimension));
        kernel.vectorise(
            #[inline(always)]
            || chooser.visit(kernel, query, most),
        )
    }

    /// Runs of all cells: the queries' nearest groups in turn, and then the others as they lie.
    pub fn nearest_first<'a>(
        &self,
        kernel: Kernel,
        queries: impl Iterator<Item = &'a Point>,
    ) -> Vec<Range<usize>> {
        let (mut ranks, mut scratch) = (vec![usize::MAX; self.group_count()], Vec::new());
        for query in queries {
            let products = self.groups.multiply(kernel, query, 0..ranks.len(), &mut scratch);
            for rank in 0..HEAD_START.min(ranks.len()) {
                let group = Nearness::best(0, products).index();
                (ranks[group], products[group]) = (rank.min(ranks[group]), i32::MIN);
            }
        }
        let mut order: Vec<usize> = (0..ranks.len()).collect();
        order.sort_by_key(|&group| ranks[group]);
        joined(order.into_iter().map(|group| self.cells_of(group)))
    }
}

fn joined(ranges: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match runs.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => runs.push(range),
        }
    }
    runs
}
