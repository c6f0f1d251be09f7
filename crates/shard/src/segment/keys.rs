//! The index of a rows file: its rows in the order of (hash of id, id).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bytemuck::{Pod, Zeroable};
use twox_hash::XxHash3_64;

use super::Segment;
use super::rows::RowsFile;
use crate::Result;

const GROUP: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub hash: u64,
    pub row: u32,
    /// Of the other fields and the key's place.
    checksum: u32,
}

impl Key {
    pub fn new(place: usize, (hash, row): (u64, u32)) -> Self {
        let checksum =
            XxHash3_64::oneshot(bytemuck::bytes_of(&[hash, u64::from(row) << 32 | place as u64])) as u32;
        Self { hash, row, checksum }
    }
}

impl RowsFile {
    fn unchecked_keys(&self) -> &[Key] {
        bytemuck::cast_slice(&self.keys)
    }

    fn key(&self, place: usize) -> Result<Option<Key>> {
        match self.unchecked_keys().get(place) {
            Some(key) if key.checksum != Key::new(place, (key.hash, key.row)).checksum => {
                Err(self.image.corrupt(format!("key {place} fails its checksum")))
            }
            key => Ok(key.copied()),
        }
    }

    /// The place of the first key that is not below `(hash, id)`, and its row if it is that very key.
    pub fn seek(&self, hash: u64, id: &str) -> Result<(usize, Option<u32>)> {
        self.seek_near(guess_places(self.unchecked_keys(), &[(hash, id)])[0], hash, id)
    }

    /// Appends the row of each of `wanted` that the file has, deleted or not.
    pub fn find_all(&self, wanted: &[(u64, &str)], rows: &mut Vec<u32>) -> Result<()> {
        for group in wanted.chunks(GROUP) {
            for (guess, &(hash, id)) in guess_places(self.unchecked_keys(), group).into_iter().zip(group) {
                rows.extend(self.seek_near(guess, hash, id)?.1);
            }
        }
        Ok(())
    }

    fn seek_near(&self, guess: usize, hash: u64, id: &str) -> Result<(usize, Option<u32>)> {
        let mut place = first_not_below(self.unchecked_keys(), guess, hash);
        // The search ends between two keys that it compared. If both are right, so is the place.
        if place > 0 {
            self.key(place - 1)?;
        }
        while let Some(key) = self.key(place)?
            && key.hash == hash
        {
            let found = self.row(key.row)?.id;
            if found >= id {
                return Ok((place, (found == id).then_some(key.row)));
            }
            place += 1;
        }
        Ok((place, None))
    }
}

/// Hashes are spread evenly, so a few guesses land close. Going round a group overlaps its cache misses.
fn guess_places(keys: &[Key], group: &[(u64, &str)]) -> [usize; GROUP] {
    let mut guesses = [0; GROUP];
    let [first, .., last] = keys else { return guesses };
    // Signed numbers convert to floats in one instruction.
    let halved = |hash: u64| (hash >> 1) as i64 as f64;
    let keys_per_hash = keys.len() as f64 / (halved(last.hash.wrapping_sub(first.hash)) + 1.0);
    for _ in 0..4 {
        for (guess, &(hash, _)) in guesses.iter_mut().zip(group) {
            let distance = (halved(hash) - halved(keys[*guess].hash)) * keys_per_hash;
            *guess = guess.saturating_add_signed(distance as isize).min(keys.len() - 1);
        }
    }
    guesses
}

/// Doubling steps bound the cost of a bad guess.
fn first_not_below(keys: &[Key], guess: usize, hash: u64) -> usize {
    let (mut low, mut high, mut step) = (guess, guess, 1);
    while low > 0 && keys[low - 1].hash >= hash {
        (high, low, step) = (low - 1, low.saturating_sub(step), step * 2);
    }
    while high < keys.len() && keys[high].hash < hash {
        (low, high, step) = (high + 1, (high + step).min(keys.len()), step * 2);
    }
    while low < high {
        let middle = low.midpoint(high);
        if keys[middle].hash < hash { low = middle + 1 } else { high = middle }
    }
    low
}

/// A live row of one of several segments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveKey<'a> {
    pub hash: u64,
    pub id: &'a str,
    pub segment: usize,
    pub row: u32,
    place: usize,
}

/// The live rows of several segments, in key order.
pub struct KeyOrder<'a> {
    segments: &'a [Segment],
    heads: BinaryHeap<Reverse<LiveKey<'a>>>,
}

impl<'a> KeyOrder<'a> {
    pub fn after(segments: &'a [Segment], key: Option<(u64, &str)>) -> Result<Self> {
        let mut order = Self { segments, heads: BinaryHeap::new() };
        for (index, segment) in segments.iter().enumerate() {
            let (place, equal) = key.map_or(Ok((0, None)), |(hash, id)| segment.rows.seek(hash, id))?;
            order.advance(index, place + usize::from(equal.is_some()))?;
        }
        Ok(order)
    }

    fn advance(&mut self, index: usize, mut place: usize) -> Result<()> {
        let segment = &self.segments[index];
        while let Some(Key { hash, row, .. }) = segment.rows.key(place)? {
            if segment.is_live(row) {
                let id = segment.rows.row(row)?.id;
                self.heads.push(Reverse(LiveKey { hash, id, segment: index, row, place }));
                break;
            }
            place += 1;
        }
        Ok(())
    }
}

impl<'a> Iterator for KeyOrder<'a> {
    type Item = Result<LiveKey<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        let Reverse(key) = self.heads.pop()?;
        Some(self.advance(key.segment, key.place + 1).map(|()| key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guessing_finds_what_a_binary_search_does_however_hashes_are_spread() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let shift = rng.u32(0..64);
            let skewed = rng.bool();
            let mut draw = || rng.u64(..) >> if skewed { rng.u32(0..64) } else { shift };
            let mut hashes: Vec<u64> = (0..draw() % 200).map(|_| draw()).collect();
            hashes.sort_unstable();
            let keys: Vec<Key> = hashes.iter().map(|&hash| Key::new(0, (hash, 0))).collect();
            for hash in hashes.iter().copied().chain([0, u64::MAX, draw(), draw()]) {
                let guess = guess_places(&keys, &[(hash, "")])[0];
                assert_eq!(
                    first_not_below(&keys, guess, hash),
                    hashes.partition_point(|&other| other < hash)
                );
            }
        }
    }
}
