//! One record on disk: a checksum, a position, a length and the payload.

use std::io::{self, BufReader, Read, Write};

use bytemuck::{Pod, Zeroable};
use turbovec_model::{Position, Term};
use twox_hash::XxHash3_64;

use crate::error::AtPath;
use crate::volume::{Cursor, Handle};
use crate::{Entry, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    /// Of the rest of the head.
    checksum: u32,
    length: u32,
    sequence: u64,
    epoch: u32,
    start: u32,
    payload_checksum: u64,
}

impl Head {
    fn expected_checksum(&self) -> u32 {
        XxHash3_64::oneshot(&bytemuck::bytes_of(self)[4..]) as u32
    }
}

pub fn size(entry: &Entry) -> u64 {
    (size_of::<Head>() + entry.payload.len()) as u64
}

pub fn write(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let Position { term: Term { epoch, start }, sequence } = entry.position;
    let length = entry.payload.len().try_into().map_err(io::Error::other)?;
    let mut head = Head {
        checksum: 0,
        length,
        sequence,
        epoch,
        start,
        payload_checksum: XxHash3_64::oneshot(&entry.payload),
    };
    head.checksum = head.expected_checksum();
    out.write_all(bytemuck::bytes_of(&head))?;
    out.write_all(&entry.payload)
}

/// The place of a record in its file.
#[derive(Clone, Copy)]
pub struct Stop {
    pub sequence: u64,
    pub offset: u64,
}

/// Reads the frames of one file, from a stop up to the offset `end`.
pub struct Frames<'a> {
    handle: &'a Handle,
    reader: BufReader<Cursor<'a>>,
    pub next: Stop,
    end: u64,
}

impl<'a> Frames<'a> {
    pub fn new(handle: &'a Handle, next: Stop, end: u64) -> Self {
        let capacity = (end - next.offset).min(64 << 10) as usize;
        Self { handle, reader: BufReader::with_capacity(capacity, handle.at(next.offset)), next, end }
    }

    /// Nothing unless the next record is there, whole and right.
    pub fn read(&mut self) -> Result<Option<Entry>> {
        let mut head = Head::zeroed();
        let Some(room) = (self.end - self.next.offset).checked_sub(size_of::<Head>() as u64) else {
            return Ok(None);
        };
        self.reader.read_exact(bytemuck::bytes_of_mut(&mut head)).at(&self.handle.path)?;
        let Head { checksum, length, sequence, epoch, start, payload_checksum } = head;
        if checksum != head.expected_checksum() || sequence != self.next.sequence || u64::from(length) > room
        {
            return Ok(None);
        }
        let mut payload = vec![0; length as usize];
        self.reader.read_exact(&mut payload).at(&self.handle.path)?;
        if XxHash3_64::oneshot(&payload) != payload_checksum {
            return Ok(None);
        }
        let entry = Entry { position: Position { term: Term { epoch, start }, sequence }, payload };
        self.next = Stop { sequence: sequence + 1, offset: self.next.offset + size(&entry) };
        Ok(Some(entry))
    }
}
