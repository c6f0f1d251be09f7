//! Which shard owns an id.

use borsh::{BorshDeserialize, BorshSerialize};

/// Stored data is placed by this hash, so it can never change.
pub fn id_hash(id: &str) -> u64 {
    twox_hash::XxHash3_64::oneshot(id.as_bytes())
}

pub fn shard_of(hash: u64, shards: u32) -> u32 {
    ((u128::from(hash) * u128::from(shards)) >> 64) as u32
}

/// Hashes from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct HashRange {
    pub first: u64,
    pub last: u64,
}

impl HashRange {
    pub const ALL: Self = Self { first: 0, last: u64::MAX };

    pub fn of_shard(shard: u32, shards: u32) -> Self {
        let start = |shard: u32| (u128::from(shard) << 64).div_ceil(u128::from(shards));
        Self { first: start(shard) as u64, last: (start(shard + 1) - 1) as u64 }
    }

    pub fn contains(self, hash: u64) -> bool {
        (self.first..=self.last).contains(&hash)
    }

    /// The shards of a layout of `shards` that own part of this range, each with its part.
    pub fn split(self, shards: u32) -> impl Iterator<Item = (u32, Self)> {
        (shard_of(self.first, shards)..=shard_of(self.last, shards)).map(move |shard| {
            let owned = Self::of_shard(shard, shards);
            (shard, Self { first: owned.first.max(self.first), last: owned.last.min(self.last) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_xxh3() {
        assert_eq!(id_hash(""), 0x2d06_8005_38d3_94c2);
        assert_eq!(id_hash("abc"), 0x78af_5f94_892f_3950);
    }

    #[test]
    fn ranges_tile_the_hashes_and_agree_with_routing() {
        for shards in 1..=256 {
            let mut next = 0u64;
            for (shard, range) in HashRange::ALL.split(shards) {
                assert_eq!(range.first, next);
                assert_eq!((shard_of(range.first, shards), shard_of(range.last, shards)), (shard, shard));
                next = range.last.wrapping_add(1);
            }
            assert_eq!(next, 0);
        }
    }
}
