//! Makes [`Weights`](crate::Weights) from the tensors of other programs' files, as they are.

mod bits;
mod gguf;
mod mxfp4;
mod words;

pub use words::GptqVersion;

use crate::{Error, Result};

/// Insists that the tensor `name` has the sizes that follow from `others`.
fn expect_sizes(name: &'static str, sizes: &[usize], wanted: &[usize], others: &str) -> Result<()> {
    if sizes == wanted {
        return Ok(());
    }
    Err(Error::invalid(name, format!("has the sizes {sizes:?}; to match {others} it needs {wanted:?}")))
}
