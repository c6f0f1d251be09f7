//! Which blocks of a part a pass reads, in which order, and which of their slots count.

use std::borrow::Cow;
use std::ops::Range;

use crate::cells::Visited;
use crate::layout::BLOCK_ROWS;
use crate::{Kernel, Part};

/// About this many rows have a cap that reaches the floor, for each hit.
const CANDIDATES_PER_HIT: usize = 25;

/// So many runs have their pages looked up together, before the first is read.
const RUNS_LOCATED: usize = 64;

/// The cells of a pass, as runs, in the order of their turns.
pub(crate) enum Tour {
    /// There are no cells.
    Plain,
    Whole(Vec<Range<usize>>),
    Partial(Visited),
}

#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub block: usize,
    /// A bit for each slot of the block that counts. Never 0.
    pub slots: u64,
}

pub(crate) struct Route<'a> {
    /// Runs of slots, with the next one last.
    runs: Vec<Range<usize>>,
    /// A bit for each hidden slot. Empty unless that is cheap: few rows reach the floor, so it often costs
    /// less to look those up.
    hidden: Cow<'a, [u64]>,
    /// Visits take in so many hidden rows that it pays to drop them before they are scored.
    pub is_crowded: bool,
}

impl<'a> Route<'a> {
    /// `hits` is how many the pass looks for.
    pub fn new(kernel: Kernel, part: &Part<'a>, tour: &Tour, hits: usize) -> Self {
        let rows = part.codes.rows();
        // When every slot gets its turn, a run may as well end with a block, so that none is read twice.
        let aligned = |slot: usize| slot.next_multiple_of(BLOCK_ROWS).min(rows);
        let slots = |cells| part.codes.slots_of(cells);
        let runs: Vec<_> = match tour {
            Tour::Plain => std::iter::once(0..rows).collect(),
            Tour::Whole(runs) => {
                runs.iter().rev().map(slots).map(|it| aligned(it.start)..aligned(it.end)).collect()
            }
            Tour::Partial(cells) => cells.homes.iter().rev().map(slots).collect(),
        };
        let (hidden, is_crowded) = match part.excluded {
            Some(excluded) if part.codes.is_grouped() => {
                let worth = (rows / 8).max((CANDIDATES_PER_HIT * rows).saturating_mul(hits).isqrt());
                let visible = about_visible(excluded, rows);
                match visible < worth.min(runs.iter().map(Range::len).sum()) {
                    true => (Cow::Owned(hidden_slots(kernel, part, excluded)), false),
                    false => (Cow::default(), is_crowded(excluded, rows)),
                }
            }
            excluded => (Cow::Borrowed(excluded.unwrap_or_default()), false),
        };
        Self { runs, hidden, is_crowded }
    }

    /// Through the guests of these runs of cells. It takes in the hidden ones.
    pub fn of_guests(part: &Part, cells: &[Range<usize>]) -> Self {
        let guests = part.codes.guests();
        let runs: Vec<_> = cells.iter().rev().map(|cells| guests.slots_of(cells)).collect();
        runs.iter().rev().take(RUNS_LOCATED).for_each(|run| guests.locate_guest(run.start));
        let is_crowded = part.excluded.is_some_and(|excluded| is_crowded(excluded, part.codes.rows()));
        Self { runs, hidden: Cow::default(), is_crowded }
    }

    /// Adds visits until there are `len` or the route ends. Returns how many slots it went past.
    pub fn extend(&mut self, visits: &mut Vec<Visit>, len: usize) -> usize {
        let mut passed = 0;
        while let Some(run) = self.runs.last_mut() {
            while run.start < run.end {
                if visits.len() >= len {
                    return passed;
                }
                let (block, first) = (run.start / BLOCK_ROWS, run.start % BLOCK_ROWS);
                let count = (BLOCK_ROWS - first).min(run.end - run.start);
                let slots = u64::MAX >> (BLOCK_ROWS - count) << first & !self.hidden.get(block).unwrap_or(&0);
                match visits.last_mut() {
                    Some(last) if last.block == block => last.slots |= slots,
                    _ if slots != 0 => visits.push(Visit { block, slots }),
                    _ => {}
                }
                run.start += count;
                passed += count;
            }
            self.runs.pop();
        }
        passed
    }
}

fn is_crowded(excluded: &[u64], rows: usize) -> bool {
    about_visible(excluded, rows) < rows / 5 * 4
}

/// From a sample of the words. Only the speed depends on it.
fn about_visible(excluded: &[u64], rows: usize) -> usize {
    let stride = excluded.len() / 256 + 1;
    rows.saturating_sub(
        stride * excluded.iter().step_by(stride).map(|word| word.count_ones() as usize).sum::<usize>(),
    )
}

fn hidden_slots(kernel: Kernel, part: &Part, excluded: &[u64]) -> Vec<u64> {
    /// The slots of this many times 64 rows stay in the first-level cache.
    const RUN_WORDS: usize = 64;
    let rows = part.codes.rows();
    let (mut hidden, mut slots) = (vec![u64::MAX; rows.div_ceil(64)], Vec::new());
    for (number, run) in part.codes.slot_of_row.chunks(64 * RUN_WORDS).enumerate() {
        let excluded = excluded.get(number * RUN_WORDS..).unwrap_or_default();
        // A few rows are found sooner one by one than by reading every row's slot.
        let is_sparse =
            excluded.iter().take(RUN_WORDS).filter(|&&word| word == u64::MAX).count() > RUN_WORDS / 2;
        (if is_sparse { Kernel::SCALAR } else { kernel }).pick(run, excluded, &mut slots);
        for slot in slots.drain(..) {
            if let Some(word) = hidden.get_mut(slot as usize / 64) {
                *word &= !(1 << (slot % 64));
            }
        }
    }
    hidden
}
