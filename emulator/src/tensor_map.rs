//! Tensor maps: the driver's rules for them, and this emulator's own 128-byte encoding.

use crate::Fault;
use crate::fault::require;

/// Marks the bytes as a tensor map, so that a wrong address is a fault and not a wrong copy.
const MAGIC: u64 = u64::from_le_bytes(*b"TENSRMAP");
pub(crate) const MAX_RANK: usize = 5;
/// The data type whose loads round `f32` to `tf32`.
const TFLOAT32: u8 = 11;

/// The arguments of `cuTensorMapEncodeTiled`, with its enumerations as their C values. Axis 0 is the contiguous one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TensorMapDescription {
    /// A `CUtensorMapDataType`.
    pub data_type: u32,
    /// The address of the first element.
    pub address: u64,
    /// Elements along each axis; the length is the rank.
    pub sizes: Vec<u64>,
    /// Bytes from one index to the next, for every axis but the first.
    pub strides_bytes: Vec<u64>,
    /// Elements that one copy moves along each axis.
    pub box_sizes: Vec<u32>,
    /// The step along each axis. Only 1 is modelled.
    pub element_strides: Vec<u32>,
    /// A `CUtensorMapInterleave`. Only 0, none, is modelled.
    pub interleave: u32,
    /// A `CUtensorMapSwizzle`: 0 for none, then 32, 64 and 128 bytes.
    pub swizzle: u32,
    /// A `CUtensorMapL2promotion`, which changes no result.
    pub l2_promotion: u32,
    /// A `CUtensorMapFloatOOBfill`. Only 0, zeros, is modelled.
    pub oob_fill: u32,
}

impl TensorMapDescription {
    /// Checks the description as the driver does, and encodes it. Only the emulator can read the result.
    pub fn encode(&self) -> Result<[u8; 128], Fault> {
        self.check_shape()?;
        let element_bytes = self.element_bytes()?;
        self.check_box(element_bytes)?;
        let mut words = [0; 16];
        words[0] = MAGIC;
        words[1] = self.address;
        words[2] =
            u64::from_le_bytes([self.sizes.len() as u8, self.data_type as u8, self.swizzle as u8, 0, 0, 0, 0, 0]);
        for (axis, (size, &side)) in self.sizes.iter().zip(&self.box_sizes).enumerate() {
            words[3 + axis] = size | u64::from(side) << 48;
            words[3 + MAX_RANK + axis] = if axis == 0 { element_bytes.into() } else { self.strides_bytes[axis - 1] };
        }
        Ok(std::array::from_fn(|byte| words[byte / 8].to_le_bytes()[byte % 8]))
    }

    fn element_bytes(&self) -> Result<u32, Fault> {
        let data_type = self.data_type;
        let bytes = match data_type {
            0 => 1,
            1 | 6 | 9 => 2,
            2 | 3 | 7 => 4,
            4 | 5 | 8 => 8,
            _ if data_type == TFLOAT32.into() => 4,
            _ => 0,
        };
        require!(bytes != 0, InvalidValue, "tensor map: data type {data_type} is not modelled");
        Ok(bytes)
    }

    fn check_shape(&self) -> Result<(), Fault> {
        let Self { address, sizes, strides_bytes: strides, .. } = self;
        let rank = sizes.len();
        require!((1..=MAX_RANK).contains(&rank), InvalidValue, "tensor map: the rank is {rank}; it goes from 1 to 5");
        require!(
            strides.len() == rank - 1 && self.box_sizes.len() == rank && self.element_strides.len() == rank,
            InvalidValue,
            "tensor map: rank {rank} needs {rank} box sizes and element strides, and one stride fewer"
        );
        require!(
            *address != 0 && address % 16 == 0,
            InvalidValue,
            "tensor map: the address {address:#x} must be a nonzero multiple of 16"
        );
        require!(
            sizes.iter().all(|size| (1..=1 << 32).contains(size)),
            InvalidValue,
            "tensor map: the sizes {sizes:?} must be from 1 to 2^32"
        );
        require!(
            strides.iter().all(|&stride| stride % 16 == 0 && stride < 1 << 40),
            InvalidValue,
            "tensor map: the strides {strides:?} must be multiples of 16 below 2^40"
        );
        Ok(())
    }

    fn check_box(&self, element_bytes: u32) -> Result<(), Fault> {
        let Self { box_sizes: sides, swizzle, .. } = self;
        require!(
            sides.iter().all(|side| (1..=256).contains(side)),
            InvalidValue,
            "tensor map: the box sides {sides:?} must be from 1 to 256"
        );
        let row = sides[0] * element_bytes;
        require!(
            row.is_multiple_of(16),
            InvalidValue,
            "tensor map: a row of the box has {row} bytes; it must be a multiple of 16"
        );
        require!(
            *swizzle <= 3 && self.l2_promotion <= 3,
            InvalidValue,
            "tensor map: the swizzle and L2 promotion go from 0 to 3"
        );
        let span = 16 << swizzle;
        require!(
            *swizzle == 0 || row <= span,
            InvalidValue,
            "tensor map: a row of the box has {row} bytes, more than the swizzle's {span}"
        );
        require!(
            self.interleave == 0 && self.oob_fill == 0 && self.element_strides.iter().all(|&step| step == 1),
            InvalidValue,
            "tensor map: interleaving, NaN fill and element strides other than 1 are not modelled"
        );
        Ok(())
    }
}

/// A tensor map as a kernel's copy reads it.
pub(crate) struct TensorMap {
    address: u64,
    rank: usize,
    sizes: [u64; MAX_RANK],
    sides: [u64; MAX_RANK],
    /// The first is the size of an element.
    strides_bytes: [u64; MAX_RANK],
    /// 16 for none.
    pub swizzle_bytes: u32,
    pub rounds_to_tf32: bool,
}

impl TensorMap {
    pub fn decode(bytes: &[u8; 128]) -> Result<Self, Fault> {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        require!(word(0) == MAGIC, IllegalInstruction, "the operand is not a tensor map");
        let [rank, data_type, swizzle, ..] = word(2).to_le_bytes();
        Ok(Self {
            address: word(1),
            rank: rank.into(),
            sizes: std::array::from_fn(|axis| word(3 + axis) % (1 << 48)),
            sides: std::array::from_fn(|axis| word(3 + axis) >> 48),
            strides_bytes: std::array::from_fn(|axis| word(3 + MAX_RANK + axis)),
            swizzle_bytes: 16 << (swizzle % 4),
            rounds_to_tf32: data_type == TFLOAT32,
        })
    }

    /// Cuts the box at `corner` into pieces of 16 bytes: the address of each, and how many of its bytes exist.
    pub fn pieces(&self, corner: &[i64]) -> Result<Vec<(u64, u32)>, Fault> {
        let Self { rank, sizes, sides, strides_bytes: strides, swizzle_bytes, .. } = *self;
        require!(corner.len() == rank, IllegalInstruction, "the tensor map has rank {rank}, not {}", corner.len());
        let (start, row_bytes, end) =
            (corner[0] * strides[0] as i64, sides[0] * strides[0], (sizes[0] * strides[0]) as i64);
        require!(start % 16 == 0, Misaligned, "the box starts {start} bytes into a row; it must be a multiple of 16");
        require!(
            swizzle_bytes == 16 || row_bytes == swizzle_bytes.into(),
            IllegalInstruction,
            "a row of the box has {row_bytes} bytes; rows shorter than the swizzle's {swizzle_bytes} are not modelled"
        );
        let rows: u64 = sides[1..rank].iter().product();
        require!(
            rows * row_bytes < 1 << 20,
            OutOfBounds,
            "the box of {} bytes fits no shared memory",
            rows * row_bytes
        );
        let mut pieces = Vec::with_capacity((rows * row_bytes / 16) as usize);
        for mut row in 0..rows {
            let (mut address, mut inside) = (self.address, true);
            for axis in 1..rank {
                let index = (corner[axis] + (row % sides[axis]) as i64) as u64;
                inside &= index < sizes[axis];
                address = address.wrapping_add(index.wrapping_mul(strides[axis]));
                row /= sides[axis];
            }
            pieces.extend((start..start + row_bytes as i64).step_by(16).map(|offset| {
                let bytes = if inside && offset >= 0 { (end - offset).clamp(0, 16) } else { 0 };
                (address.wrapping_add_signed(offset), bytes as u32)
            }));
        }
        Ok(pieces)
    }
}

/// Where a swizzle of `span` bytes (16 for none) puts a shared address: bits from 7 up are XORed into those from 4 up.
#[inline(always)]
pub(crate) fn swizzle(address: u32, span: u32) -> u32 {
    address ^ address >> 3 & (span - 16)
}
