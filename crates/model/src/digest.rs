//! Order-free summaries of a set of documents, for comparing replicas and generations.

use std::fmt;
use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::{Document, floats};

/// The wrapping sum of the 128-bit hashes of documents, as the client sent them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
pub struct Digest(pub u128);

impl Digest {
    pub fn of(document: &Document) -> Self {
        let Document { id, vector, text, attributes, terms: _ } = document;
        let mut bytes = Vec::with_capacity(id.len() + size_of_val(&**vector) + text.len() + 64);
        borsh::to_writer(&mut bytes, id)
            .and_then(|()| floats::write(vector, &mut bytes))
            .and_then(|()| borsh::to_writer(&mut bytes, &(text, attributes)))
            .expect("a checked document holds no NaN");
        Self(twox_hash::XxHash3_128::oneshot(&bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
pub struct Totals {
    pub documents: u64,
    /// Documents that have a vector.
    pub vectors: u64,
    pub digest: Digest,
}

impl Totals {
    pub fn of(document: &Document) -> Self {
        Self { documents: 1, vectors: u64::from(!document.vector.is_empty()), digest: Digest::of(document) }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} documents with digest {}", self.documents, self.digest)
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.documents += other.documents;
        self.vectors += other.vectors;
        self.digest.0 = self.digest.0.wrapping_add(other.digest.0);
    }
}

impl SubAssign for Totals {
    fn sub_assign(&mut self, other: Self) {
        self.documents -= other.documents;
        self.vectors -= other.vectors;
        self.digest.0 = self.digest.0.wrapping_sub(other.digest.0);
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}
