//! One review: first of the shift and scale, then of the cells.

use std::sync::Arc;

use anyhow::Result;
use turbovec_model::{Calibration, Cells, CodedRow, Goal, Origin, Proposal, Review, ShardMap};
use turbovec_transport::{Channels, in_bulk, memory_limit};
use turbovec_vector::{CellSample, Crowding, Sample, cell_count, cell_sample_rows};

use super::peers::Pages;

/// Cells are compared with fresh ones once one in this many of the vectors has changed.
const CELL_REVIEW_SHARE: u64 = 4;
/// A sample takes at most one part in this many of the memory limit. A fit makes two copies of it.
const MEMORY_SHARE: usize = 16;

pub struct Job {
    pub review: Review,
    pub map: Arc<ShardMap>,
    pub channels: Channels,
    pub current: Calibration,
    /// The values that the goal names.
    pub given: Calibration,
}

impl Job {
    pub async fn run(self) -> Result<(Proposal, Calibration)> {
        let (values, origin) = match self.review.goal {
            Goal::Keep => None,
            Goal::Refit => self.refit().await?,
            Goal::Take(_) => Some((self.given.clone(), Origin::Fixed)),
            Goal::Adopt(_) => Some((self.given.clone(), Origin::Imported)),
        }
        .unwrap_or_else(|| (self.current.without_cells(), self.map.fitting.origin));
        let origin = if values.shift.is_empty() { Origin::None } else { origin };
        let cells = self.review_cells(&values).await?;
        let has_reviewed_cells = cells.is_some();
        let calibration = values.with_cells(cells.unwrap_or_else(|| self.current.cells.clone()));
        let (fingerprint, cells) = (calibration.fingerprint(), calibration.cells.count() as u32);
        Ok((
            Proposal { review: self.review, calibration: fingerprint, origin, cells, has_reviewed_cells },
            calibration,
        ))
    }

    /// The first fit is always taken, and a later one only if it does better on the held-out rows.
    async fn refit(&self) -> Result<Option<(Calibration, Origin)>> {
        let (schema, vectors) = (self.map.schema, self.review.extent.vectors);
        let (mut sample, mut pages) = (Sample::new(schema), Pages::new(&self.map, &self.channels, None));
        pages.allow(affordable(Sample::wanted_rows(&schema), schema.dimension as usize * size_of::<f32>()));
        while let Some(page) = pages.next().await? {
            let rows = page.hashes.iter().zip(page.originals.chunks(schema.dimension as usize));
            rows.for_each(|(&hash, vector)| sample.add(hash, vector));
        }
        let current = self.current.without_cells();
        let judge = move || {
            let fresh = match sample.fit() {
                Ok(fresh) => fresh,
                // The same sample would fail again, while every Flush waited for it.
                Err(cause) => {
                    tracing::warn!("the calibration stays as it is: {cause}");
                    return Ok(None);
                }
            };
            if !current.shift.is_empty() {
                let errors = sample.compare(&current, &fresh)?;
                let refits = errors.favours_fresh();
                tracing::info!(
                    errors.current,
                    errors.fresh,
                    refits,
                    "compared the calibration with a fresh fit"
                );
                if !refits {
                    return Ok(None);
                }
            }
            Ok(Some((fresh, Origin::Fitted { sample: sample.fitted_rows() as u64, vectors })))
        };
        in_bulk(judge).await?
    }

    /// The cells for `values`, or `None` if there was no cause to look at those in use.
    async fn review_cells(&self, values: &Calibration) -> Result<Option<Cells>> {
        let (schema, extent) = (self.map.schema, self.review.extent);
        let (wanted, in_use) =
            (cell_count(&schema, extent.vectors), self.current.cells.count().next_power_of_two());
        let keeps_codes = values.fingerprint() == self.map.calibration.without_cells();
        // The number falls later than it rises, so that a corpus near a threshold does not swing.
        let is_count_right = wanted <= in_use && in_use < 4 * wanted;
        let has_moved = extent.has_moved_from(self.map.fitting.cells_reviewed, CELL_REVIEW_SHARE);
        if wanted == 0 {
            return Ok((!keeps_codes).then(Cells::default));
        }
        if keeps_codes && is_count_right && !has_moved {
            return Ok(None);
        }

        let may_keep = keeps_codes && is_count_right;
        // Fewer cells would always look more crowded.
        let count = if may_keep { in_use } else { wanted };
        let mut pages = Pages::new(&self.map, &self.channels, keeps_codes.then_some(self.map.calibration));
        // A small corpus would go into the sample whole, and leave no rows to judge the cells by.
        let most = if may_keep { extent.vectors as usize / 4 * 3 } else { usize::MAX };
        let rows = cell_sample_rows(&schema, wanted).min(most);
        pages.allow(affordable(rows, CodedRow::code_bytes(&schema)));
        let fresh = self.fit_cells(values, count, &mut pages).await?;
        if !may_keep {
            return Ok(Some(fresh));
        }
        // The rows that follow the sample are held out.
        let mut crowding = Crowding::new(schema, &self.current, &values.clone().with_cells(fresh.clone()))?;
        pages.allow(crowding.wanted_rows());
        while let Some(page) = pages.next().await? {
            crowding = in_bulk(move || crowding.with_rows(page.codes)).await?;
        }
        Ok(Some(if crowding.favours_fresh() { fresh } else { self.current.cells.clone() }))
    }

    async fn fit_cells(&self, values: &Calibration, count: usize, pages: &mut Pages<'_>) -> Result<Cells> {
        let (schema, values) = (self.map.schema, values.clone());
        let mut sample = in_bulk(move || CellSample::new(schema, &values)).await??;
        let mut next = pages.next().await?;
        while let Some(page) = next {
            let add = move || {
                sample.add_rows(&page.codes)?;
                sample.add_vectors(&page.originals.chunks(schema.dimension as usize).collect::<Vec<_>>())?;
                anyhow::Ok(sample)
            };
            let (added, fetched) = tokio::join!(in_bulk(add), pages.next());
            (sample, next) = (added??, fetched?);
        }
        Ok(in_bulk(move || sample.fit(count)).await?)
    }
}

fn affordable(rows: usize, row_bytes: usize) -> usize {
    rows.min(memory_limit() / MEMORY_SHARE / row_bytes)
}
