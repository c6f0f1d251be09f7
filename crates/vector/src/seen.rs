//! The rows that a search of some cells has met. It may meet one in each of the row's cells.

use std::cell::Cell;

use crate::Part;
use crate::candidates::Candidates;

/// Up to a share of one in this many, words are cleared sooner one by one than all together.
const FEW_WORDS: usize = 4;

thread_local! {
    /// Left by the thread's last search, since clearing a bit for every row takes longer than a small search.
    static SPARE: Cell<Seen> = Cell::default();
}

/// Of the part that is being read.
#[derive(Default)]
pub(crate) struct Seen {
    /// A bit for each slot.
    words: Vec<u64>,
    /// The slots whose bits are set. Nothing once they are many.
    few: Option<Vec<u32>>,
}

impl Seen {
    pub fn begin(&mut self, part: &Part) {
        if self.words.is_empty() {
            *self = SPARE.take();
        }
        match &mut self.few {
            Some(slots) => slots.drain(..).for_each(|slot| self.words[slot as usize / 64] = 0),
            None => self.words.fill(0),
        }
        self.few.get_or_insert_default();
        self.words.resize(part.codes.rows().div_ceil(64).max(self.words.len()), 0);
    }

    pub fn end(&mut self) {
        SPARE.set(std::mem::take(self));
    }

    /// The candidates from `start` on are guests of the part. Makes them the rows that they are.
    pub fn admit(&mut self, candidates: &mut Candidates, start: usize, part: &Part, part_start: u32) {
        for ordinal in &mut candidates.ordinals[start..] {
            *ordinal = part_start + part.codes.slot_of_guest(*ordinal as usize) as u32;
        }
        self.keep_new(candidates, start, part_start);
    }

    /// Drops those from `start` on that it has met before.
    pub fn keep_new(&mut self, candidates: &mut Candidates, start: usize, part_start: u32) {
        let words = &mut self.words[..];
        candidates.retain_from(start, |ordinal| {
            let slot = ordinal - part_start;
            let (word, bit) = (&mut words[slot as usize / 64], 1 << (slot % 64));
            std::mem::replace(word, *word | bit) & bit == 0
        });
        let new = &candidates.ordinals[start..];
        self.few.take_if(|slots| slots.len() + new.len() > self.words.len() / FEW_WORDS);
        if let Some(slots) = &mut self.few {
            slots.extend(new.iter().map(|ordinal| ordinal - part_start));
        }
    }
}
