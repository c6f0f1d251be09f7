//! Rows of a turbovec index: codes without the vectors that they stand for. Their borsh form is stored.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::limits::MAX_COORDINATE;
use crate::{Digest, Fingerprint, InvalidInput, Metric, Schema, check_id};

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct CodedRows {
    /// Of the shift and scale under which they were encoded.
    pub calibration: Fingerprint,
    /// Of two equal ids, the later wins.
    pub rows: Vec<CodedRow>,
}

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct CodedRow {
    pub id: String,
    /// As turbovec packs them: one plane for each bit.
    pub codes: Vec<u8>,
    pub scale: f32,
}

impl CodedRows {
    pub fn check(&self, schema: &Schema) -> Result<(), InvalidInput> {
        if schema.metric == Metric::Euclidean {
            let cause = "a turbovec index ranks by inner product, and the cluster's metric is Euclidean";
            return Err(InvalidInput(cause.into()));
        }
        self.rows.iter().try_for_each(|row| {
            row.check(schema).map_err(|cause| {
                InvalidInput(format!("id {:?}: {cause}", row.id.chars().take(80).collect::<String>()))
            })
        })
    }
}

impl CodedRow {
    pub fn code_bytes(schema: &Schema) -> usize {
        schema.padded_dimension() / 8 * usize::from(schema.bit_width)
    }

    pub fn digest(&self) -> Digest {
        Digest(twox_hash::XxHash3_128::oneshot(&borsh::to_vec(self).expect("a checked row holds no NaN")))
    }

    fn check(&self, schema: &Schema) -> Result<(), InvalidInput> {
        check_id(&self.id)?;
        let (scale, found, wanted) = (self.scale, self.codes.len(), Self::code_bytes(schema));
        if found != wanted {
            return Err(InvalidInput(format!("its codes have {found} bytes, and must have {wanted}")));
        }
        if !(0.0..MAX_COORDINATE).contains(&scale) {
            return Err(InvalidInput(format!(
                "its scale is {scale:e}; it must be from 0 to {MAX_COORDINATE:e}"
            )));
        }
        Ok(())
    }
}
