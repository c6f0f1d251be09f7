//! The highest of some integers, by counting. Unlike a selection, that is vectorised and moves nothing.

/// A bit for each of the `count` highest values, with ties to the lowest numbers. Some are left over.
#[inline(always)]
pub(super) fn highest(values: &[i32], count: usize) -> Vec<u64> {
    let (bound, above) = cut(values, count);
    let mut words = exceeding(values, bound);
    let ties = (0..values.len()).filter(|&index| values[index] == bound);
    ties.take(count - above).for_each(|index| words[index / 64] |= 1 << (index % 64));
    words
}

/// A bound, and how many values exceed it: `count`, or fewer if more than `count` reach it.
#[inline(always)]
pub(crate) fn cut(values: &[i32], count: usize) -> (i32, usize) {
    let (least, mut high) =
        values.iter().fold((i32::MAX, i32::MIN), |(least, most), &value| (least.min(value), most.max(value)));
    // At most `count` exceed `high`, and more exceed `low`.
    let (mut low, mut above_high) = (least - 1, 0);
    while above_high < count && high - low > 1 {
        let middle = low.midpoint(high);
        match values.iter().map(|&value| u32::from(value > middle)).sum::<u32>() as usize {
            above if above > count => low = middle,
            above => (high, above_high) = (middle, above),
        }
    }
    (high, above_high)
}

#[inline(always)]
pub(super) fn exceeding(values: &[i32], bound: i32) -> Vec<u64> {
    let mut words = vec![0; values.len().div_ceil(64)];
    for (word, run) in words.iter_mut().zip(values.chunks(64)) {
        *word = run.iter().enumerate().fold(0, |word, (bit, &value)| word | u64::from(value > bound) << bit);
    }
    words
}

/// Those of the bits that are set, in order.
#[inline(always)]
pub(super) fn numbers(words: &[u64]) -> Vec<u32> {
    /// So many of a word's bits are taken with no branch, which could not be predicted.
    const AT_ONCE: usize = 4;
    let count: u32 = words.iter().map(|word| word.count_ones()).sum();
    let (mut numbers, mut len) = (vec![0; count as usize + AT_ONCE], 0);
    for (index, &(mut word)) in words.iter().enumerate() {
        let end = len + word.count_ones() as usize;
        loop {
            for number in &mut numbers[len..len + AT_ONCE] {
                *number = 64 * index as u32 + word.trailing_zeros();
                word &= word.wrapping_sub(1);
            }
            len = end.min(len + AT_ONCE);
            if word == 0 {
                break;
            }
        }
    }
    numbers.truncate(len);
    numbers
}
