//! The per-coordinate correction under which vectors are encoded. Scores compare only under the same one.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::Cells;

/// One shift and one scale for each padded dimension. Both are empty when uncalibrated.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Calibration {
    /// Added to the rotated unit vector. Under Euclidean it is added to the vector as it was sent.
    pub shift: Vec<f32>,
    pub scale: Vec<f32>,
    /// Fitted under this shift and scale. They change no score.
    pub cells: Cells,
}

impl Calibration {
    pub fn new(shift: Vec<f32>, scale: Vec<f32>) -> Self {
        Self { shift, scale, cells: Cells::default() }
    }

    pub fn with_cells(self, cells: Cells) -> Self {
        Self { cells, ..self }
    }

    pub fn without_cells(&self) -> Self {
        Self::new(self.shift.clone(), self.scale.clone())
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let values = if self.shift.is_empty() { 0 } else { half_hash(&(&self.shift, &self.scale)) };
        let cells = if self.cells.group_sizes.is_empty() { 0 } else { half_hash(&self.cells) };
        Fingerprint(values << 32 | cells)
    }
}

fn half_hash(value: &impl BorshSerialize) -> u64 {
    let bytes = borsh::to_vec(value).expect("a checked calibration holds no NaN");
    (twox_hash::XxHash3_64::oneshot(&bytes) >> 32).max(1)
}

/// The upper half stands for the shift and the scale, and the lower for the cells. Either is 0 for none.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub const NONE: Self = Self(0);

    /// Calibrations that agree in this give the same codes and scores.
    pub fn without_cells(self) -> Self {
        Self(self.0 >> 32 << 32)
    }

    pub fn has_cells(self) -> bool {
        self != self.without_cells()
    }
}

/// What users see: eight hex digits for the shift and the scale, or nothing when uncalibrated.
impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.without_cells() == Self::NONE { Ok(()) } else { write!(f, "{:08x}", self.0 >> 32) }
    }
}

/// All of it, unlike `to_string`.
impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        if fingerprint == Fingerprint::NONE { Self::new() } else { format!("{:016x}", fingerprint.0) }
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        if hex.is_empty() { Ok(Self::NONE) } else { u64::from_str_radix(&hex, 16).map(Self) }
    }
}
