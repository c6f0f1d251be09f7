//! The order of some rows by cell, where each appears at its home and at its hosts.

use super::grouping::cell_starts;
use crate::{Codec, VectorError};

/// Besides its home, a row is a guest of this many cells.
pub(crate) const HOSTS: usize = 2;
/// A cell's own rows are listed with its guests, so that a search reads one run of blocks for both.
pub(crate) const GUESTS_A_ROW: usize = 1 + HOSTS;
/// The order is worked out for this many guests at a time, which bounds its memory.
const GUESTS_A_PASS: usize = if cfg!(test) { 500 } else { 1 << 20 };

/// The cells that a row is a guest of.
pub type Hosts = [u16; HOSTS];

/// A cell's own rows come first, and then the others. Both keep their order.
pub struct Guests<'a> {
    homes: &'a [u16],
    hosts: &'a [Hosts],
    starts: Vec<u32>,
}

impl<'a> Guests<'a> {
    /// `homes` and `hosts` have each row's. Without cells, `hosts` is empty.
    pub fn new(codec: &Codec, homes: &'a [u16], hosts: &'a [Hosts]) -> Result<Self, VectorError> {
        let starts = match codec.cell_count() {
            0 => Vec::new(),
            _ => cell_starts(codec, homes.iter().chain(hosts.as_flattened()))?,
        };
        Ok(Self { homes, hosts, starts })
    }

    /// The row of each guest in turn.
    pub fn rows(&self) -> impl Iterator<Item = usize> {
        let count = GUESTS_A_ROW * self.hosts.len();
        (0..count).step_by(GUESTS_A_PASS).flat_map(move |first| {
            let (mut rows, mut next) = (vec![0; GUESTS_A_PASS.min(count - first)], self.starts.clone());
            let away =
                self.hosts.as_flattened().iter().enumerate().map(|(guest, cell)| (guest / HOSTS, cell));
            self.homes.iter().enumerate().chain(away).for_each(|(row, &cell)| {
                let place = &mut next[usize::from(cell)];
                if let Some(placed) = rows.get_mut((*place as usize).wrapping_sub(first)) {
                    *placed = row as u32;
                }
                *place += 1;
            });
            rows.into_iter().map(|row| row as usize)
        })
    }

    /// The last plane.
    pub fn starts(&self) -> Vec<u8> {
        self.starts.iter().flat_map(|start| start.to_le_bytes()).collect()
    }
}
