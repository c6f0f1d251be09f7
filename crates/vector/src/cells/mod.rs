//! Cells: a division of the directions in the space of the codes, the same in the whole cluster.

mod assign;
mod chooser;
mod fit;
mod grouping;
mod guests;
mod map;
mod ranks;
mod sketch;
mod tiles;

use turbovec_model::{Cells, MAX_CELLS, MAX_CENTROID_BYTES, Schema};

pub(crate) use self::assign::RUN_ROWS;
pub(crate) use self::chooser::Visited;
pub use self::fit::CellSample;
pub(crate) use self::grouping::Grouping;
pub use self::guests::Hosts;
pub(crate) use self::guests::{GUESTS_A_ROW, Guests, HOSTS};
pub(crate) use self::map::CellMap;
pub(crate) use self::ranks::cut;
#[cfg(test)]
pub(crate) use self::tiles::nibbles;
pub(crate) use self::tiles::{Point, TILE_CENTROIDS};
use crate::VectorError;
use crate::layout::Layout;

/// Fewer rows are scanned in about the time that it takes to choose cells.
pub const LEAST_ROWS_FOR_CELLS: u64 = 4096;
const SAMPLE_ROWS_A_CELL: usize = 48;
const MAX_SAMPLE_BYTES: usize = 160 << 20;

/// How many cells suit a cluster of so many vectors: none, or a power of two.
pub fn cell_count(schema: &Schema, rows: u64) -> usize {
    if rows < LEAST_ROWS_FOR_CELLS {
        return 0;
    }
    // A cell under half a block saves no reading. Past that, choosing cells and reading them cost alike.
    let wanted = (rows / 32).min(16 * rows.isqrt());
    1 << wanted.min(most_cells(schema.padded_dimension()) as u64).ilog2()
}

/// How many rows a [`CellSample`] should have for so many cells.
pub fn cell_sample_rows(schema: &Schema, cells: usize) -> usize {
    (SAMPLE_ROWS_A_CELL * cells).min(MAX_SAMPLE_BYTES / Layout::new(schema).code_bytes())
}

fn most_cells(dimension: usize) -> usize {
    MAX_CELLS.min(MAX_CENTROID_BYTES / dimension)
}

pub(crate) fn check_cells(cells: &Cells, dimension: usize) -> Result<(), VectorError> {
    let is_sound = cells.count() <= most_cells(dimension)
        && !cells.group_sizes.contains(&0)
        && cells.group_centroids.len() == cells.group_sizes.len() * dimension
        && cells.centroids.len() == cells.count() * dimension;
    if is_sound { Ok(()) } else { Err(VectorError::Cells) }
}
