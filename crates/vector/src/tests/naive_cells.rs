//! The rules for cells, with one product at a time and whole sorts.

use std::cmp::Reverse;

use turbovec_model::Cells;

use crate::cells::nibbles;

pub struct NaiveCells {
    groups: Vec<Vec<u8>>,
    cells: Vec<Vec<u8>>,
    centroids: Vec<Vec<i32>>,
    group_of_cell: Vec<usize>,
}

fn nearest_first(centroids: &[Vec<u8>], point: &[i32], among: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut among: Vec<usize> = among.collect();
    among.sort_by_cached_key(|&index| (Reverse(rounded_product(&centroids[index], point)), index));
    among
}

impl NaiveCells {
    pub fn new(cells: &Cells) -> Option<Self> {
        let dimension = cells.centroids.len().checked_div(cells.count())?;
        let rounded = |centroids| nibbles(centroids, dimension).chunks(dimension).map(Vec::from).collect();
        let group_of_cell =
            (0..).zip(&cells.group_sizes).flat_map(|(group, &size)| vec![group; size as usize]);
        Some(Self {
            groups: rounded(&cells.group_centroids),
            cells: rounded(&cells.centroids),
            centroids: (cells.centroids.chunks(dimension))
                .map(|centroid| centroid.iter().map(|&value| i32::from(value as i8)).collect())
                .collect(),
            group_of_cell: group_of_cell.collect(),
        })
    }

    fn nearest_cell(&self, point: &[i32], among_groups: usize, taken: &[usize]) -> usize {
        let mut groups = nearest_first(&self.groups, point, 0..self.groups.len());
        groups.truncate(among_groups);
        let among = (0..self.cells.len()).filter(|&cell| groups.contains(&self.group_of_cell[cell]));
        let nearest = nearest_first(&self.cells, point, among);
        *nearest.iter().find(|cell| !taken.contains(cell)).or(nearest.iter().min()).unwrap()
    }

    /// Its home, and then its two hosts.
    pub fn cells_of(&self, levels: &[i32]) -> Vec<usize> {
        let (mut cells, mut left) = (vec![self.nearest_cell(levels, 8, &[])], levels.to_vec());
        for last in 0..2 {
            let centroid = &self.centroids[cells[last]];
            let product =
                |point: &[i32]| point.iter().zip(centroid).map(|(a, b)| i64::from(a * b)).sum::<i64>();
            let factor = (2560 * product(&left) / product(centroid).max(1)) as i32;
            for (value, along) in left.iter_mut().zip(centroid) {
                *value = (*value - (factor * along + 2048).div_euclid(4096)).clamp(-127, 127);
            }
            cells.push(self.nearest_cell(&left, 8.max(self.groups.len() / 4), &cells));
        }
        cells
    }

    pub fn visited(&self, point: &[i32], effort: f32) -> [Vec<usize>; 3] {
        let most = (f64::from(effort) * self.cells.len() as f64).ceil() as usize;
        let cells = nearest_first(&self.cells, point, self.shortlist(point, 3 * most + 48).into_iter());
        let homes = self.needed(point, &cells, most);
        let hosts = homes.min((self.cells.len() - homes) / 2);
        [homes, hosts, hosts].map(|count| cells[..count].to_vec())
    }

    fn needed(&self, point: &[i32], nearest: &[usize], most: usize) -> usize {
        let later = (self.cells.len() / 256).min(32);
        if later <= 4 {
            return most;
        }
        let at = |rank: usize| i64::from(rounded_product(&self.cells[nearest[rank - 1]], point));
        let lead = (1..=4).map(at).sum::<i64>() / 4 - at(later);
        let lengths = i64::from(length(point)) * 3 * self.cells[0].len().isqrt() as i64;
        ((most as i64 * lengths / (10 * lead.max(1))) as usize).clamp(most.div_ceil(3), most)
    }

    fn shortlist(&self, point: &[i32], count: usize) -> Vec<usize> {
        let mean_of = |of: &dyn Fn(&[i32]) -> i32| {
            self.centroids.iter().map(|it| of(it)).sum::<i32>() / self.centroids.len() as i32
        };
        let axes = 0..self.centroids[0].len();
        let mean: Vec<i32> = axes.clone().map(|axis| mean_of(&|it| it[axis])).collect();
        let lengths = (mean_of(&length).max(1), length(point));
        let offsets: Vec<i64> =
            axes.clone().map(|axis| (point[axis] * lengths.0 - mean[axis] * lengths.1).into()).collect();
        let steps = (axes.len().isqrt() / 2).clamp(2, 15);
        let mut largest: Vec<usize> = axes.collect();
        largest.sort_by_key(|&axis| Reverse(offsets[axis].abs()));
        let counted =
            Vec::from_iter([12, 4].iter().flat_map(|each| largest.iter().copied().take(each * steps)));
        let misses =
            |cell: &Vec<u8>| counted.iter().filter(|&&axis| (offsets[axis] > 0) != (cell[axis] >= 8)).count();
        let misses: Vec<usize> = self.cells.iter().map(misses).collect();
        let mut sorted = misses.clone();
        sorted.sort();
        (0..misses.len()).filter(|&cell| misses[cell] <= sorted[count.min(sorted.len()) - 1]).collect()
    }
}

fn length(values: &[i32]) -> i32 {
    product(values, values).isqrt()
}

fn rounded_product(centroid: &[u8], point: &[i32]) -> i32 {
    centroid.iter().zip(point).map(|(&a, b)| i32::from(a) * b).sum()
}

fn product(a: &[i32], b: &[i32]) -> i32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
