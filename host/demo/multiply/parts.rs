//! Real and complex numbers alike, as the checks see them.

use ferrogemm::{Complex, Float, Scalar, bf16, f16};
use std::borrow::Cow;

/// A number of one real part, or of two.
pub trait Parts: Scalar {
    type Part: Float;
    const COUNT: usize;

    fn part(self, index: usize) -> Self::Part;
    fn join(parts: &[Self::Part]) -> Cow<'_, [Self]>;

    /// The part of the larger magnitude, or one that is not finite.
    fn peak(self) -> Self::Part {
        let size = |part: &Self::Part| part.as_f64().abs();
        std::cmp::max_by(self.part(0), self.part(Self::COUNT - 1), |a, b| size(a).total_cmp(&size(b)))
    }
}

macro_rules! parts {
    ($($real:ty),+; $($part:ty),+) => {
        $(impl Parts for $real {
            type Part = Self;
            const COUNT: usize = 1;

            fn part(self, _: usize) -> Self {
                self
            }

            fn join(parts: &[Self]) -> Cow<'_, [Self]> {
                parts.into()
            }
        })+
        $(impl Parts for Complex<$part> {
            type Part = $part;
            const COUNT: usize = 2;

            fn part(self, index: usize) -> $part {
                [self.re, self.im][index]
            }

            fn join(parts: &[$part]) -> Cow<'_, [Self]> {
                parts.chunks_exact(2).map(|pair| Self::new(pair[0], pair[1])).collect()
            }
        })+
    };
}

parts!(f16, bf16, f32, f64; f32, f64);
