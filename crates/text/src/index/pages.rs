//! Bytes with a checksum for each page, which is checked the first time that the page is read.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use twox_hash::XxHash3_64;

use super::packed::PADDING;

const PAGE_BYTES: usize = 4096;

type Checksum = [u8; 4];

#[derive(Debug, thiserror::Error)]
#[error("{}: the text index fails its checksum at byte {offset}", file.display())]
pub struct Damaged {
    pub file: PathBuf,
    pub offset: usize,
}

fn checksum(page: usize, bytes: &[u8]) -> Checksum {
    (XxHash3_64::oneshot_with_seed(page as u64, bytes) as u32).to_le_bytes()
}

pub struct Pages {
    file: PathBuf,
    /// The body, its checksums, and at least `PADDING` more.
    bytes: Bytes,
    body_bytes: usize,
    checked: Box<[AtomicU64]>,
}

impl Pages {
    pub fn new(file: PathBuf, bytes: Bytes, body_bytes: usize) -> Self {
        let checked = (0..body_bytes.div_ceil(PAGE_BYTES * 64)).map(|_| AtomicU64::new(0)).collect();
        Self { file, bytes, body_bytes, checked }
    }

    /// Of a body with its checksums.
    pub fn stored_bytes(body_bytes: usize) -> usize {
        body_bytes + body_bytes.div_ceil(PAGE_BYTES) * size_of::<Checksum>()
    }

    /// The range, and `PADDING` bytes after it that are not checked.
    #[inline]
    pub fn read(&self, range: Range<usize>) -> Result<&[u8], Damaged> {
        let (mut page, end) = (range.start / PAGE_BYTES, range.end.div_ceil(PAGE_BYTES));
        while page < end {
            match (self.checked[page / 64].load(Ordering::Relaxed) >> (page % 64)).trailing_ones() {
                0 => self.check(page)?,
                checked => page += checked as usize,
            }
        }
        Ok(&self.bytes[range.start..range.end + PADDING])
    }

    #[cold]
    fn check(&self, page: usize) -> Result<(), Damaged> {
        let (body, checksums) = self.bytes.split_at(self.body_bytes);
        let offset = page * PAGE_BYTES;
        if checksum(page, &body[offset..body.len().min(offset + PAGE_BYTES)]) != checksums.as_chunks().0[page]
        {
            return Err(Damaged { file: self.file.clone(), offset });
        }
        self.checked[page / 64].fetch_or(1 << (page % 64), Ordering::Relaxed);
        Ok(())
    }
}

#[derive(Default)]
pub struct PageWriter {
    /// What has not been drained yet. It starts on a page.
    pub buffer: Vec<u8>,
    checksums: Vec<Checksum>,
}

impl PageWriter {
    pub fn offset(&self) -> usize {
        self.checksums.len() * PAGE_BYTES + self.buffer.len()
    }

    /// Takes out the whole pages.
    pub fn drain(&mut self) -> Vec<u8> {
        let rest = self.buffer.split_off(self.buffer.len() / PAGE_BYTES * PAGE_BYTES);
        self.sum_buffer();
        std::mem::replace(&mut self.buffer, rest)
    }

    /// The rest of the body, and all its checksums.
    pub fn finish(mut self) -> Vec<u8> {
        self.sum_buffer();
        self.buffer.extend(self.checksums.as_flattened());
        self.buffer
    }

    fn sum_buffer(&mut self) {
        let pages = (self.checksums.len()..).zip(self.buffer.chunks(PAGE_BYTES));
        self.checksums.extend(pages.map(|(page, bytes)| checksum(page, bytes)));
    }
}
