//! The centroids that divide a cluster's vectors into cells.

use borsh::{BorshDeserialize, BorshSerialize};

/// A cell's number has 16 bits, and each segment has a table of all cells.
pub const MAX_CELLS: usize = 16_384;
/// Every manifest holds the centroids, so they stay small.
pub const MAX_CENTROID_BYTES: usize = 8 << 20;

/// Two levels of directions: each group stands for a run of cells. All are empty when there are no cells.
/// A centroid has one signed byte for each padded dimension, in the space of the codes.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Cells {
    /// How many cells each group has.
    pub group_sizes: Vec<u32>,
    pub group_centroids: Vec<u8>,
    pub centroids: Vec<u8>,
}

impl Cells {
    pub fn count(&self) -> usize {
        self.group_sizes.iter().map(|&size| size as usize).sum()
    }
}
