//! The document store: rows' texts and attributes, in blocks that are compressed with LZ4.

use bytemuck::{Pod, Zeroable};
use turbovec_model::Document;
use twox_hash::XxHash3_64;

use super::image::{Image, Tag};
use super::writer::{ImageWriter, Place};
use crate::Result;

pub const TAG: Tag = *b"body";
/// Larger blocks compress better, and reading one hit costs more.
const BLOCK_BYTES: usize = 8 << 10;

/// The text and the attributes, or nothing if it has neither.
pub fn body_of(document: &Document) -> Vec<u8> {
    if document.text.is_empty() && document.attributes.is_empty() {
        return Vec::new();
    }
    borsh::to_vec(&(&document.text, &document.attributes)).expect("a checked document holds no NaN")
}

/// Opens a block. Equal lengths mean that it is not compressed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Head {
    checksum: u32,
    stored_bytes: u32,
    plain_bytes: u32,
}

impl Head {
    fn new(stored: &[u8], plain_bytes: u32) -> Self {
        let checksum = XxHash3_64::oneshot_with_seed(plain_bytes.into(), stored) as u32;
        Self { checksum, stored_bytes: stored.len() as u32, plain_bytes }
    }
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    New(&'a [u8]),
    /// `block` runs from the block's head to the section's end.
    Stored {
        image: &'a Image,
        block: &'a [u8],
        start: u32,
        len: u32,
    },
}

impl Body<'_> {
    pub fn len(&self) -> u32 {
        match *self {
            Self::New(bytes) => bytes.len() as u32,
            Self::Stored { len, .. } => len,
        }
    }
}

/// Keeps the last block, so that reading rows in order unpacks each block once.
#[derive(Default)]
pub struct BodyReader<'a> {
    block: Option<&'a [u8]>,
    plain: Vec<u8>,
}

impl<'a> BodyReader<'a> {
    pub fn read(&mut self, body: Body<'a>) -> Result<&[u8]> {
        let (image, block, start, len) = match body {
            Body::New(bytes) => return Ok(bytes),
            Body::Stored { len: 0, .. } => return Ok(&[]),
            Body::Stored { image, block, start, len } => (image, block, start as usize, len as usize),
        };
        if !self.block.is_some_and(|held| std::ptr::eq(held, block)) {
            self.block = unpack(block, &mut self.plain).map(|()| block);
        }
        let found = self.block.and_then(|_| self.plain.get(start..start + len));
        found.ok_or_else(|| image.corrupt("a block of documents fails its checksum"))
    }
}

fn unpack(block: &[u8], plain: &mut Vec<u8>) -> Option<()> {
    let (head, rest) = block.split_at_checked(size_of::<Head>())?;
    let Head { checksum, stored_bytes, plain_bytes } = bytemuck::pod_read_unaligned(head);
    let stored = rest
        .get(..stored_bytes as usize)
        .filter(|stored| Head::new(stored, plain_bytes).checksum == checksum)?;
    if stored_bytes == plain_bytes {
        stored.clone_into(plain);
        return Some(());
    }
    plain.resize(plain_bytes as usize, 0);
    lz4_flex::block::decompress_into(stored, plain).ok().map(drop)
}

pub struct BodyWriter {
    section: usize,
    /// Unsealed rows are copied several times, and are compressed only by their seal.
    compresses: bool,
    written: u64,
    plain: Vec<u8>,
}

impl BodyWriter {
    pub fn new(place: Place, out: &mut ImageWriter) -> Self {
        Self {
            section: out.begin(TAG),
            compresses: matches!(place, Place::Disk(_)),
            written: 0,
            plain: Vec::new(),
        }
    }

    /// Returns where the body's block starts, and where it starts in that block.
    pub fn put(&mut self, body: &[u8], out: &mut ImageWriter) -> Result<(u64, u32)> {
        if self.plain.len() + body.len() > BLOCK_BYTES {
            self.end_block(out)?;
        }
        let start = self.plain.len() as u32;
        self.plain.extend_from_slice(body);
        Ok((self.written, start))
    }

    pub fn end_block(&mut self, out: &mut ImageWriter) -> Result<()> {
        if self.plain.is_empty() {
            return Ok(());
        }
        let compressed = self.compresses.then(|| lz4_flex::block::compress(&self.plain));
        let stored =
            compressed.as_ref().filter(|stored| stored.len() < self.plain.len()).unwrap_or(&self.plain);
        out.put(self.section, bytemuck::bytes_of(&Head::new(stored, self.plain.len() as u32)))?;
        out.put(self.section, stored)?;
        self.written += (size_of::<Head>() + stored.len()) as u64;
        self.plain.clear();
        Ok(())
    }
}
