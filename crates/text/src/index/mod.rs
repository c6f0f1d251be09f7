//! An immutable inverted index, read in place.
//!
//! Its bytes are: postings and dictionary groups in turn, the table of groups, each row's length, a
//! checksum for each page of all that, and a footer. It is written in one pass.

mod dictionary;
mod invert;
mod packed;
mod pages;
mod peaks;
mod postings;
mod write;

use std::path::PathBuf;

use bytemuck::{Pod, Zeroable};
use bytes::Bytes;
use twox_hash::XxHash3_64;

use self::dictionary::Group;
pub(crate) use self::dictionary::{List, TermOrder};
pub(crate) use self::packed::Packed;
pub use self::pages::Damaged;
use self::pages::Pages;
pub(crate) use self::peaks::PAIRS;
pub(crate) use self::postings::{BLOCK, Block, Postings};
pub use self::write::{DROPPED, Source, build, merge};
use crate::live::DeadCounts;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Footer {
    /// Of the other fields.
    checksum: u64,
    groups_start: u64,
    lengths_start: u64,
    body_bytes: u64,
    /// The sum of the rows' lengths.
    pub length: u64,
    rows: u32,
    /// Rows that have a term.
    pub documents: u32,
    length_bits: u8,
}

impl Footer {
    fn expected_checksum(&self) -> u64 {
        XxHash3_64::oneshot(&bytemuck::bytes_of(self)[size_of::<u64>()..])
    }
}

pub struct Index {
    pages: Pages,
    pub(crate) footer: Footer,
    pub(crate) dead_counts: DeadCounts,
}

impl Index {
    /// Reads only the footer. Errors name `file`.
    pub fn open(bytes: Bytes, file: PathBuf) -> Result<Self, Damaged> {
        let offset = bytes.len().saturating_sub(size_of::<Footer>());
        let footer = bytemuck::try_pod_read_unaligned(&bytes[offset..]).ok().filter(|footer: &Footer| {
            footer.expected_checksum() == { footer.checksum }
                && Pages::stored_bytes(footer.body_bytes as usize) == offset
        });
        let Some(footer) = footer else { return Err(Damaged { file, offset }) };
        Ok(Self {
            pages: Pages::new(file, bytes, footer.body_bytes as usize),
            footer,
            dead_counts: DeadCounts::default(),
        })
    }

    pub fn rows(&self) -> u32 {
        self.footer.rows
    }

    /// The sum of the rows' lengths.
    pub fn length(&self) -> u64 {
        self.footer.length
    }

    pub(crate) fn lengths(&self) -> Result<Packed<'_>, Damaged> {
        let Footer { lengths_start, body_bytes, length_bits, .. } = self.footer;
        Ok(Packed::new(self.pages.read(lengths_start as usize..body_bytes as usize)?, length_bits))
    }

    #[inline]
    pub(crate) fn postings(&self, list: &List) -> Result<Postings<'_>, Damaged> {
        Ok(Postings::new(self.pages.read(list.bytes.clone())?, list.len))
    }

    fn groups(&self) -> Result<&[Group], Damaged> {
        let table = self.footer.groups_start as usize..self.footer.lengths_start as usize;
        Ok(bytemuck::cast_slice(&self.pages.read(table.clone())?[..table.len()]))
    }
}
