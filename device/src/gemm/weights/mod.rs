//! Products of 16-bit activations and quantised weights.
//!
//! Both kernels compute the transposed product. The weights are the tensor cores' first operand, which may come from
//! registers and so can be decoded on the way, and the tokens are the narrow second one. Marlin and Machete do the
//! same.
//!
//! | Module | Job |
//! |---|---|
//! | [`mma`] | few tokens, and any number without Hopper: bound by memory |
//! | [`hopper`] | more tokens: TMA and `wgmma` |
//! | `record`, `work`, `output` | what those share: decoding, finding a CTA's strips, and the epilogue |
//! | [`pack`], [`quantize`], [`gather`] | preparing weights and activations |

pub mod gather;
pub mod hopper;
pub mod mma;
mod output;
pub mod pack;
pub mod quantize;
mod record;
mod work;

use crate::abi::weights::Tile;
use crate::number::Half;

/// The compile-time choices of one kernel.
pub trait Config {
    /// The activations' type.
    type T: Half;
    const TILE: Tile;
}

/// Evaluates `$body` with the constant `$name` as the number `$format`, which is of `$config`'s family.
macro_rules! by_format {
    ($config:ty, $format:expr, $name:ident => $body:expr) => {
        const { assert!($crate::abi::weights::FORMATS.len() == 13, "each format needs an arm") };
        'chosen: {
            seq_macro::seq!(I in 0..13 {
                if const { $crate::abi::weights::FORMATS[I].family as u32 == <$config>::TILE.family as u32 } {
                    const $name: usize = I;
                    if $format == I {
                        $body;
                        break 'chosen;
                    }
                }
            });
        }
    };
}
use by_format;
