//! Descriptions of arrays for Hopper's copy engine, and a cache of their encoded form.

use crate::driver::{check, sys};
use crate::{Error, Result};
use ferrogemm_kernels::abi::{DType, TensorMap};

/// An array and the box that one copy moves. Axis 0 is the contiguous one; entries past the rank are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TensorMapDescription {
    /// Loads round f32 to the nearest tf32, which the tensor cores would truncate. To move all bits, call it `U32`.
    pub dtype: DType,
    pub address: u64,
    pub rank: usize,
    pub sizes: [u64; 5],
    /// For axes 1 and up.
    pub strides_bytes: [u64; 4],
    pub box_sizes: [u32; 5],
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
    /// 0, 64, 128 or 256.
    pub l2_promotion_bytes: u32,
}

/// Room for the operands of a few dozen layers.
const SLOT_BITS: u32 = 8;

/// A map holds an address and a shape and owns nothing, so an entry never goes stale. Each has one possible slot.
#[derive(Default)]
pub(crate) struct TensorMapCache(Vec<Option<(TensorMapDescription, TensorMap)>>);

impl TensorMapCache {
    /// The context is entered.
    #[inline]
    pub fn get(&mut self, description: &TensorMapDescription) -> Result<TensorMap> {
        if self.0.is_empty() {
            self.0.resize(1 << SLOT_BITS, None);
        }
        match &mut self.0[description.slot()] {
            Some((known, map)) if known == description => Ok(*map),
            slot => Ok(slot.insert((*description, description.encode()?)).1),
        }
    }
}

impl TensorMapDescription {
    /// Multiplying by 2^64 over the golden ratio stirs every bit into the top ones.
    fn slot(&self) -> usize {
        let words = [self.address, self.sizes[0], self.sizes[1], self.box_sizes[0].into(), self.box_sizes[1].into()];
        let hash =
            words.iter().fold(0, |hash: u64, word| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        (hash >> (u64::BITS - SLOT_BITS)) as usize
    }

    fn encode(&self) -> Result<TensorMap> {
        // Values of `CUtensorMapDataType`. A type that has none is moved as an unsigned integer.
        let data_type = match self.dtype {
            DType::I8 | DType::U8 | DType::Bool | DType::E4M3 | DType::E5M2 => 0,
            DType::I16 | DType::U16 => 1,
            DType::U32 => 2,
            DType::I32 => 3,
            DType::U64 | DType::C32 => 4,
            DType::I64 => 5,
            DType::F16 => 6,
            DType::F32 => 11,
            DType::F64 => 8,
            DType::BF16 => 9,
            DType::C64 => return Err(Error::invalid("view", "holds Complex<f64>, which is too wide for a tensor map")),
        };
        let code =
            |choices: [u32; 4], bytes| choices.iter().position(|&choice| choice == bytes).map(|code| code as u32);
        let codes = (code([0, 32, 64, 128], self.swizzle_bytes), code([0, 64, 128, 256], self.l2_promotion_bytes));
        let ((Some(swizzle), Some(promotion)), 1..=5) = (codes, self.rank) else {
            return Err(Error::invalid("tensor map", format!("has no encoding: {self:?}")));
        };
        let (mut map, steps, no_interleave, zero_fill) = (TensorMap::default(), [1; 5], 0, 0);
        // SAFETY: each array has room for the rank, and the driver writes one map, which is aligned as it asks.
        check(unsafe {
            sys::cuTensorMapEncodeTiled(
                (&raw mut map).cast(),
                data_type,
                self.rank as u32,
                self.address,
                self.sizes.as_ptr(),
                self.strides_bytes.as_ptr(),
                self.box_sizes.as_ptr(),
                steps.as_ptr(),
                no_interleave,
                swizzle,
                promotion,
                zero_fill,
            )
        })?;
        Ok(map)
    }
}
