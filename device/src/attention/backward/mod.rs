//! Attention's backward pass. With the weights P = exp(S − LSE) of the scores S, and D = Σ dO·O for each query:
//!
//! ```text
//! dV = Pᵀ·dO      dP = dO·Vᵀ      dS = P∘(dP − D)      dQ = scale·dS·K      dK = scale·dSᵀ·Q
//! ```
//!
//! As in FlashAttention, S and P are computed again, a tile at a time, from the [`statistics`] LSE and D. A CTA keeps a
//! tile of one side's tokens and their gradients, and goes through the tokens of the other side. So each gradient is
//! summed in one fixed order. [`portable`] is the one to read first; [`hopper`] does the same with `wgmma`, and can do
//! both sides in one pass. Both use the same [`work`] and the same arithmetic on [`scores`].

pub mod hopper;
pub mod lengths;
mod output;
pub mod portable;
mod scores;
pub mod statistics;
mod work;
