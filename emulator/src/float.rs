//! Floating-point formats narrower than `f64`, and correct rounding to them in each of PTX's modes.

use crate::types::Type;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Format {
    /// It has no infinity, and one NaN of each sign.
    pub const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3 };
    pub const E5M2: Self = Self { exponent_bits: 5, fraction_bits: 2 };
    const F16: Self = Self { exponent_bits: 5, fraction_bits: 10 };
    const BF16: Self = Self { exponent_bits: 8, fraction_bits: 7 };
    const TF32: Self = Self { exponent_bits: 8, fraction_bits: 10 };
    const F32: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    const F64: Self = Self { exponent_bits: 11, fraction_bits: 52 };

    /// The format of a float type, or of each half of a packed one.
    pub fn of(kind: Type) -> Self {
        match kind {
            Type::F16 | Type::F16x2 => Self::F16,
            Type::Bf16 | Type::Bf16x2 => Self::BF16,
            Type::Tf32 => Self::TF32,
            Type::F64 => Self::F64,
            _ => Self::F32,
        }
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// What follows the largest number.
    fn infinity(self) -> u64 {
        self.sign() - if self == Self::E4M3 { 1 } else { 1 << self.fraction_bits }
    }

    pub fn largest(self) -> f64 {
        self.decode(self.infinity() - 1)
    }

    /// A subnormal becomes a zero of its sign.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::E4M3 => e4m3_to_f32(bits as u32).into(),
            Self::E5M2 => f16_to_f32((bits as u32) << 8).into(),
            Self::F16 => f16_to_f32(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            _ => f32::from_bits((bits as u32) << (23 - self.fraction_bits)).into(),
        }
    }

    /// Rounds `value`. Every NaN of a narrow format becomes the GPU's: positive, with all other bits set.
    #[inline]
    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        if self == Self::F64 {
            return value.to_bits();
        }
        if value.is_nan() {
            return self.sign() - 1;
        }
        let negative = value.is_sign_negative();
        let sign = if negative { self.sign() } else { 0 };
        if value.is_infinite() {
            return sign | self.infinity();
        }
        let bits = value.abs().to_bits();
        let significand = bits & ((1 << 52) - 1) | u64::from(bits >> 52 != 0) << 52;
        let exponent = (bits >> 52) as i64 - 1023 + (1 << (self.exponent_bits - 1)) - 1;
        let dropped = (i64::from(52 - self.fraction_bits) + (1 - exponent).max(0)).min(62);
        let (kept, rest, half) = (significand >> dropped, significand & ((1 << dropped) - 1), 1 << (dropped - 1));
        let outward = rounding == if negative { Rounding::Down } else { Rounding::Up };
        let (increment, overflows) = match rounding {
            Rounding::Nearest => (rest > half || rest == half && kept & 1 == 1, true),
            Rounding::NearestAway => (rest >= half, true),
            _ => (outward && rest != 0, outward),
        };
        // The significand's leading one adds the last unit of the exponent.
        let magnitude = (((exponent - 1).max(0) as u64) << self.fraction_bits) + kept + u64::from(increment);
        sign | magnitude.min(self.infinity() - u64::from(!overflows))
    }
}

/// Converts the low 16 bits.
#[inline(always)]
pub(crate) fn f16_to_f32(bits: u32) -> f32 {
    let magnitude = bits & 0x7fff;
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let normal = (magnitude << 13) + ((127 - 15) << 23) * (1 + u32::from(magnitude >= 0x7c00));
    let widened = if magnitude < 0x400 { subnormal } else { normal };
    f32::from_bits(widened | (bits & 0x8000) << 16)
}

/// Converts the low 8 bits.
#[inline(always)]
pub(crate) fn e4m3_to_f32(bits: u32) -> f32 {
    // The same fields in an `f16`, whose exponent has a bias that is greater by 8.
    let value = f16_to_f32((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0;
    if bits & 0x7f == 0x7f { f32::NAN } else { value }
}

/// An `f32` result as a GPU gives it: with one NaN for all.
#[inline(always)]
pub(crate) fn canonical(value: f32) -> f32 {
    f32::from_bits(if value.is_nan() { 0x7fff_ffff } else { value.to_bits() })
}

/// `a + b`, with an odd last bit if it is inexact, so that rounding it to a narrower format rounds only once.
pub(crate) fn sum_for(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    if sum == 0.0 && rounding == Rounding::Down {
        return -(-a - b);
    }
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    match () {
        () if !sum.is_finite() || error == 0.0 || sum.to_bits() & 1 == 1 => sum,
        () if error > 0.0 => sum.next_up(),
        () => sum.next_down(),
    }
}
