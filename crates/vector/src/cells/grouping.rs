//! The order of some rows by cell.

use crate::layout::{HOME_PLANES, ROW_PLANES, WORD_BYTES};
use crate::{Codec, VectorError};

/// Rows of one cell keep their order.
pub struct Grouping {
    rows: usize,
    /// Each slot's row, each row's slot, and each cell's first slot. Empty without cells.
    planes: [Vec<[u8; WORD_BYTES]>; HOME_PLANES - ROW_PLANES],
}

impl Grouping {
    /// `cells` has each row's.
    pub fn new(codec: &Codec, cells: &[u16]) -> Result<Self, VectorError> {
        if codec.cell_count() == 0 {
            return Ok(Self { rows: cells.len(), planes: Default::default() });
        }
        let mut next = cell_starts(codec, cells)?;
        let starts = next.iter().map(|start| start.to_le_bytes()).collect();
        let (mut rows, mut slots) = (vec![[0; WORD_BYTES]; cells.len()], Vec::with_capacity(cells.len()));
        for (row, &cell) in (0u32..).zip(cells) {
            let slot = &mut next[usize::from(cell)];
            rows[*slot as usize] = row.to_le_bytes();
            slots.push(slot.to_le_bytes());
            *slot += 1;
        }
        Ok(Self { rows: cells.len(), planes: [rows, slots, starts] })
    }

    /// The row of each slot in turn.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        (0..self.rows)
            .map(|slot| self.planes[0].get(slot).map_or(slot, |&row| u32::from_le_bytes(row) as usize))
    }

    /// The planes that follow those of the rows themselves.
    pub fn planes(&self) -> [&[u8]; HOME_PLANES - ROW_PLANES] {
        self.planes.each_ref().map(|plane| plane.as_flattened())
    }

    /// Each row's slot.
    pub fn into_slots(self) -> Vec<[u8; WORD_BYTES]> {
        let [_, slots, _] = self.planes;
        slots
    }
}

/// How many of `cells` lie below each cell, and then how many there are.
pub(super) fn cell_starts<'a>(
    codec: &Codec,
    cells: impl IntoIterator<Item = &'a u16>,
) -> Result<Vec<u32>, VectorError> {
    let mut starts = vec![0u32; codec.cell_count() + 1];
    for &cell in cells {
        *starts.get_mut(usize::from(cell) + 1).ok_or(VectorError::PortableRows)? += 1;
    }
    (1..starts.len()).for_each(|cell| starts[cell] += starts[cell - 1]);
    Ok(starts)
}
