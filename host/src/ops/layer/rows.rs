//! Shares rows among the threads of the kernels that work along them.

use super::Strided;
use crate::view::Operand;
use crate::{Error, Result};
use ferrogemm_kernels::abi::ops::{MAX_STEPS, RowShape, Rows};

/// An array, seen as rows along its last axis.
#[derive(Clone, Copy)]
pub(super) struct RowSizes<'a> {
    /// The axes before the last.
    pub outer: &'a [usize],
    pub length: usize,
    element_bytes: usize,
}

impl<'a> RowSizes<'a> {
    pub fn of(name: &'static str, array: &'a Operand) -> Result<Self> {
        let Some((&length, outer)) = array.layout.sizes().split_last() else {
            return Err(Error::invalid(name, "has no axes; its rows run along the last one"));
        };
        let sizes = Self { outer, length, element_bytes: array.dtype.bytes() };
        if sizes.count().max(length) > MAX_STEPS as usize {
            let problem = format!("has {} rows of {length} elements; the limit of each is 2^30", sizes.count());
            return Err(Error::invalid(name, problem));
        }
        Ok(sizes)
    }

    /// The same for logits, of which a row needs at least one.
    pub fn of_logits(logits: &'a Operand) -> Result<Self> {
        match Self::of("logits", logits)? {
            Self { length: 0, .. } => Err(Error::invalid("logits", "has no columns; a row needs at least one")),
            sizes => Ok(sizes),
        }
    }

    pub fn count(&self) -> usize {
        self.outer.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// Lays a kernel over rows that are not empty. The first `singles` arrays have one value for each row.
    pub fn share<const N: usize>(&self, arrays: [Strided; N], singles: usize, shape: RowShape) -> Rows<N> {
        let nest = Strided::nest(&arrays, self.outer);
        let stride_bytes = arrays.map(|array| array.stride_bytes[self.outer.len()]);
        let is_vector = |n: usize| stride_bytes[n] == self.element_bytes as i64 && nest.is_aligned(n, 16);
        let are_vectors = (singles..N).all(|n| arrays[n].start == 0 || is_vector(n));
        let (length, width) = (self.length as u32, 16 / self.element_bytes as u32);
        let vector_length = if are_vectors { length / width * width } else { 0 };
        // As few threads as take the row in one batch, but enough for one access of theirs to fill a sector.
        let (accesses, to_fill) = if vector_length == length { (length / width, 2) } else { (length, 2 * width) };
        let group = accesses.div_ceil(shape.accesses as u32).max(accesses.min(to_fill)).next_power_of_two();
        Rows { walk: nest.walk(), stride_bytes, length, vector_length, group_log2: group.min(shape.threads).ilog2() }
    }
}

/// The CTAs that have a group for each row.
pub(super) fn ctas<const N: usize>(rows: &Rows<N>, shape: RowShape) -> u32 {
    rows.walk.steps.div_ceil(shape.threads >> rows.group_log2)
}
