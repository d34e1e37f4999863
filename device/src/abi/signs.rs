//! The real 2×2 matrix that stands for a complex element of B.

/// An element b + b′i becomes `[[b, ±b′], [±b′, ±b]]`, whose rows meet the two parts of an element of A, and whose
/// columns give the two parts of the result. This has a bit for each entry that is negated, in row-major order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Signs(u32);

impl Signs {
    /// For a product in which A and B are conjugated, or not.
    pub const fn of([a, b]: [bool; 2]) -> Self {
        Self(0b0100 ^ if a { 0b1100 } else { 0 } ^ if b { 0b0110 } else { 0 })
    }

    /// What flips the sign of an entry, in its highest word.
    #[inline(always)]
    pub const fn mask(self, row: u32, column: u32) -> u32 {
        self.0 >> (2 * row + column) << 31
    }
}
