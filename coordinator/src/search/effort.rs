//! When a search that visits only some cells has to visit more.
//!
//! It goes by sums over all shards, so no layout changes the cells that are visited in the end.

use turbovec_model::MAX_CELLS;
use turbovec_proto::internal::{Coverage, ShardHits};

use super::plan::Plan;

/// Under a filter, the visited cells must hold at least this share of the rows that the effort stands for.
const FILTERED_SHARE: f64 = 0.25;
/// How much further a search looks when its rows fall in too few groups.
const GROWTH_FOR_GROUPS: f64 = 4.0;

pub struct Effort {
    asked: f32,
    is_filtered: bool,
    /// Absent once every cell is visited.
    pub now: Option<f32>,
}

impl Effort {
    pub fn new(asked: f32, is_filtered: bool) -> Self {
        // Any less visits the same one cell, and would take many rounds to grow.
        let asked = asked.max(1.0 / MAX_CELLS as f32);
        Self { asked, is_filtered, now: (asked < 1.0).then_some(asked) }
    }

    /// Takes what came of a search at the present effort, and says whether another is needed.
    pub fn widen(&mut self, coverage: Option<Coverage>, plan: Plan, hits: usize) -> bool {
        let Some((now, Coverage { covered, vectors, effort_used })) = self.now.zip(coverage) else {
            return false;
        };
        let share = if self.is_filtered { FILTERED_SHARE * f64::from(self.asked * effort_used) } else { 0.0 };
        let needed = f64::from(plan.pool).max(share * vectors as f64);
        let growth = if (covered as f64) < needed {
            ((needed / (covered as f64).max(0.5)).ceil() as u64).next_power_of_two() as f64
        } else if plan.collapses && hits < plan.k as usize {
            GROWTH_FOR_GROUPS
        } else {
            return false;
        };
        self.now = Some((f64::from(now) * growth) as f32).filter(|&effort| effort < 1.0);
        true
    }
}

/// Nothing if no cell was left out.
pub fn total_coverage<'a>(shards: impl Iterator<Item = &'a ShardHits>) -> Option<Coverage> {
    let sum = |a: Coverage, b: Coverage| Coverage {
        covered: a.covered + b.covered,
        vectors: a.vectors + b.vectors,
        ..a
    };
    shards.filter_map(|hits| hits.coverage).reduce(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The efforts that a search of a million rows goes through, when `matching` of them pass its filter.
    fn ladder(asked: f32, matching: u64, plan: Plan, hits: usize) -> Vec<f32> {
        ladder_using(1.0, asked, matching, plan, hits)
    }

    fn ladder_using(effort_used: f32, asked: f32, matching: u64, plan: Plan, hits: usize) -> Vec<f32> {
        let (mut effort, mut steps) = (Effort::new(asked, matching < 1_000_000), Vec::new());
        loop {
            steps.push(effort.now.unwrap_or(1.0));
            let covered = |now| Coverage {
                covered: (now * effort_used * matching as f32) as u64,
                vectors: 1_000_000,
                effort_used,
            };
            if !effort.widen(effort.now.map(covered), plan, hits) {
                return steps;
            }
        }
    }

    #[test]
    fn a_query_that_needs_fewer_cells_is_widened_by_the_same_filters() {
        let plan = Plan { k: 10, pool: 20, ..Plan::default() };
        assert_eq!(ladder_using(0.375, 0.03125, 300_000, plan, 10), [0.03125]);
        assert_eq!(ladder_using(0.375, 0.03125, 100_000, plan, 10), [0.03125, 0.125]);
    }

    #[test]
    fn effort_grows_for_a_selective_filter_a_large_pool_and_missing_groups() {
        let plan = Plan { k: 10, pool: 20, ..Plan::default() };
        assert_eq!(ladder(0.03125, 1_000_000, plan, 0), [0.03125]);
        assert_eq!(ladder(0.03125, 300_000, plan, 10), [0.03125]);
        assert_eq!(ladder(0.03125, 100_000, plan, 10), [0.03125, 0.125]);
        assert_eq!(ladder(0.03125, 5_000, plan, 10), [0.03125, 1.0]);
        assert_eq!(ladder(0.03125, 0, plan, 0), [0.03125, 1.0]);
        assert_eq!(ladder(0.03125, 1_000_000, Plan { pool: 50_000, ..plan }, 10), [0.03125, 0.0625]);
        assert_eq!(
            ladder(0.03125, 1_000_000, Plan { collapses: true, ..plan }, 9),
            [0.03125, 0.125, 0.5, 1.0]
        );
        assert_eq!(ladder(1e-40, 1_000_000, Plan { collapses: true, ..plan }, 9).len(), 8);
        assert_eq!(ladder(1.0, 0, plan, 0), [1.0]);
    }
}
