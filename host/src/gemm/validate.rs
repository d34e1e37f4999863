//! Refusing a request whose types or sizes do not go together.

use super::{Precision, Request};
use crate::view::Operand;
use crate::{Error, Result};
use ferrogemm_kernels::abi::gemm::SCALE_BLOCK;
use ferrogemm_kernels::abi::{Activation, DType};

/// The largest m, n or k.
pub(super) const MOST_SIZE: usize = i32::MAX as usize;
/// The most products of two `i8` whose sum always fits in an `i32`.
const MOST_INT8_K: usize = i32::MAX as usize / (128 * 128);
/// Each tile looks through the groups for its own.
const MOST_GROUPS: usize = 4096;
const SCALE_NAMES: [&str; 3] = ["scale_a", "scale_b", "scale_gate"];

/// Whether `sizes` broadcast to `target`.
fn broadcasts(sizes: &[usize], target: &[usize]) -> bool {
    sizes.len() <= target.len()
        && sizes.iter().rev().zip(target.iter().rev()).all(|(&from, &to)| from == 1 || from == to)
}

/// How many `sizes` there are.
fn count_groups(name: &'static str, sizes: &Operand) -> Result<usize> {
    match sizes.layout.sizes() {
        &[count @ ..=MOST_GROUPS] => Ok(count),
        sizes => Err(Error::invalid(name, format!("has sizes {sizes:?}; give a vector of at most {MOST_GROUPS}"))),
    }
}

fn unfit_for_groups(name: &'static str, operand: &Operand, count: usize, needs: &str) -> Error {
    Error::invalid(name, format!("has sizes {:?}; with {count} groups it must be {needs}", operand.layout.sizes()))
}

impl Request<'_> {
    pub(super) fn check_types(&self, out: &Operand) -> Result<()> {
        let dtype = self.a.dtype;
        if (dtype, out.dtype) == (DType::I8, DType::I32) {
            return self.check_exact();
        }
        let allowed: &[DType] = match dtype.bytes() {
            1 => &[DType::F16, DType::BF16, DType::F32],
            2 => &[dtype, DType::F32],
            _ => &[dtype],
        };
        for (name, term) in [("out", Some(out)), ("bias", self.bias.as_ref()), ("residual", self.residual.as_ref())] {
            if let Some(term) = term.filter(|term| !allowed.contains(&term.dtype)) {
                let exact = (dtype == DType::I8 && name == "out").then_some(&DType::I32);
                let needs = allowed.iter().chain(exact).map(|dtype| dtype.name()).collect::<Vec<_>>().join(" or ");
                let (has, operands) = (term.dtype.name(), dtype.name());
                return Err(Error::invalid(
                    name,
                    format!("holds {has}; beside {operands} operands it must hold {needs}"),
                ));
            }
        }
        if let Some(which) = self.scales.iter().position(Option::is_some).filter(|_| dtype.bytes() > 1) {
            let problem = format!("is for 8-bit operands, and these hold {}; use `alpha`", dtype.name());
            return Err(Error::invalid(SCALE_NAMES[which], problem));
        }
        if self.scales[2].is_some() && self.gate.is_none() {
            return Err(Error::invalid(SCALE_NAMES[2], "is given without a gate; give both or neither"));
        }
        Ok(())
    }

    /// Exact sums allow nothing that could round them or overflow.
    fn check_exact(&self) -> Result<()> {
        let options = [
            ("alpha", self.alpha != 1.0),
            ("beta", self.beta != 0.0),
            ("bias", self.bias.is_some()),
            ("activation", self.activation != Activation::Identity),
            ("residual", self.residual.is_some()),
            ("gate", self.gate.is_some()),
        ];
        let scales = SCALE_NAMES.into_iter().zip(self.scales.iter().map(Option::is_some));
        match options.into_iter().chain(scales).find(|&(_, is_set)| is_set) {
            Some((name, _)) => Err(Error::invalid(
                name,
                "is set, but an i32 output holds the exact sums; use an f16, bf16 or f32 output",
            )),
            None => Ok(()),
        }
    }

    /// Checks a user's epilogue, for an output with `batch_rank` batch dimensions.
    pub(super) fn check_epilogue(&self, out: &Operand, batch_rank: usize) -> Result<()> {
        let Some(epilogue) = &self.epilogue else { return Ok(()) };
        if self.rung.is_some() {
            return Err(Error::invalid("epilogue", "is set, but a rung has none; leave out one of them"));
        }
        let batch = &out.layout.sizes()[..batch_rank];
        if !out.layout.is_empty() && u32::try_from(batch.iter().product::<usize>()).is_err() {
            return Err(Error::invalid("out", format!("has a batch of {batch:?}; an epilogue counts to 2³² − 1")));
        }
        epilogue.check(self.a.dtype, out)
    }

    pub(super) fn check_precision(&self) -> Result<()> {
        let (precision, dtype) = (self.precision, self.a.dtype);
        let (suits, types) = match precision {
            Precision::Full => return Ok(()),
            Precision::Split | Precision::Tf32 => (dtype.part() == DType::F32, "f32"),
            Precision::FastAccumulation => (matches!(dtype, DType::E4M3 | DType::E5M2), "fp8"),
        };
        if !suits {
            let problem = format!("is {precision:?}, which is for {types}, not {}; leave it out", dtype.name());
            return Err(Error::invalid("precision", problem));
        }
        Ok(())
    }

    /// Returns the output as a batch with the same matrix for each of the `groups`, which other sizes must then suit.
    pub(super) fn check_groups<'o>(&self, groups: &Operand, out: &Operand<'o>) -> Result<Operand<'o>> {
        let count = count_groups("groups", groups)?;
        let wrong = |name, operand: &Operand, needs: &str| Err(unfit_for_groups(name, operand, count, needs));
        match (self.a.layout.sizes(), self.b.layout.sizes(), out.layout.sizes()) {
            (&[_, _], &[matrices, _, _], &[m, n]) if matrices == count => {
                Ok(out.with_layout(out.layout.broadcast(&[count, m, n])?))
            }
            (&[_, _], _, &[_, _]) => wrong("b", &self.b, &format!("[{count}, k, n]")),
            (&[_, _], ..) => wrong("out", out, "[m, n]"),
            _ => wrong("a", &self.a, "[m, k]"),
        }
    }

    /// Checks the options and the ranks of a product whose groups cut k.
    pub(super) fn check_k_groups(&self, out: &Operand) -> Result<()> {
        let Some(sizes) = &self.k_groups else { return Ok(()) };
        let count = count_groups("groups_along_k", sizes)?;
        let others = [
            ("8-bit operands", self.a.dtype.bytes() == 1),
            ("a gate", self.gate.is_some()),
            ("groups of rows", self.groups.is_some()),
            ("an epilogue", self.epilogue.is_some()),
            ("a rung", self.rung.is_some()),
        ];
        if let Some((other, _)) = others.into_iter().find(|&(_, is_set)| is_set) {
            return Err(Error::invalid("groups_along_k", format!("does not go with {other}; leave one of them out")));
        }
        match (self.a.layout.sizes(), self.b.layout.sizes(), out.layout.sizes()) {
            (&[_, _], &[_, _], &[matrices, _, _]) if matrices == count => Ok(()),
            (&[_, _], &[_, _], _) => Err(unfit_for_groups("out", out, count, &format!("[{count}, m, n]"))),
            (&[_, _], ..) => Err(unfit_for_groups("b", &self.b, count, "[k, n]")),
            _ => Err(unfit_for_groups("a", &self.a, count, "[m, k]")),
        }
    }

    /// Checks the sizes of the scales, and the k of integers. The other sizes have been checked.
    pub(super) fn check_quantised(&self, batch: &[usize]) -> Result<()> {
        let (k, is_int8) = (self.a.layout.sizes().last().copied().unwrap_or(0), self.a.dtype == DType::I8);
        if is_int8 && k > MOST_INT8_K {
            let problem =
                format!("has {k} columns; over {MOST_INT8_K} of i8 could overflow a sum, so multiply it in parts");
            return Err(Error::invalid("a", problem));
        }
        for (which, scale) in self.scales.iter().enumerate() {
            let Some(scale) = scale.as_ref().map(|scale| scale.layout.sizes()) else { continue };
            let operand = if which == 0 { &self.a } else { &self.b }.layout.sizes();
            let sides = &operand[operand.len().saturating_sub(2)..];
            let k_from_last = if which == 0 { 0 } else { sides.len() - 1 };
            let (own_batch, own_sides) = scale.split_at(scale.len().saturating_sub(sides.len()));
            let fits = |(from_last, (&own, &side)): (usize, (&usize, &usize))| {
                let blocks = side.div_ceil(SCALE_BLOCK as usize);
                own == 1
                    || if from_last == k_from_last {
                        own == blocks && (!is_int8 || own == 0)
                    } else {
                        own == blocks || own == side
                    }
            };
            let batch = if sides.len() == 2 { batch } else { &[] };
            if !broadcasts(own_batch, batch) || !own_sides.iter().rev().zip(sides.iter().rev()).enumerate().all(fits) {
                let along_k = if is_int8 { "one scale" } else { "one scale or one for each 128" };
                return Err(Error::invalid(
                    SCALE_NAMES[which],
                    format!(
                        "has sizes {scale:?}, for an operand of {operand:?}; it must have {along_k} along k, one, one for \
                         each 128 or one for each element along the other side, and a batch that broadcasts to {batch:?}"
                    ),
                ));
            }
        }
        Ok(())
    }

    /// Checks every size. Returns how many of the output's last dimensions are m and n, 0 or 1 each.
    pub(super) fn check_sizes(&self, out: &Operand) -> Result<(usize, usize)> {
        let (a, b, sizes) = (self.a.layout.sizes(), self.b.layout.sizes(), out.layout.sizes());
        let (Some(&k), Some(_)) = (a.last(), b.last()) else {
            return Err(Error::invalid(if a.is_empty() { "a" } else { "b" }, "has rank 0; give a vector or a matrix"));
        };
        let (has_m, has_n) = (usize::from(a.len() > 1), usize::from(b.len() > 1));
        let (m, n) = (&a[a.len() - 1 - has_m..a.len() - 1], &b[b.len() - has_n..]);
        if b[b.len() - 1 - has_n] != k {
            return Err(Error::invalid("b", format!("has sizes {b:?}; as `a` is {a:?}, it must have {k} rows")));
        }
        let (batch, matrix) = sizes.split_at(sizes.len().saturating_sub(has_m + has_n));
        if !matrix.iter().eq(m.iter().chain(n)) {
            let needed = [m, n].concat();
            return Err(Error::invalid(
                "out",
                format!("has sizes {sizes:?}; for {a:?} times {b:?} it must end in {needed:?}"),
            ));
        }
        for (name, all, own) in [("a", a, 1 + has_m), ("b", b, 1 + has_n)] {
            if !broadcasts(&all[..all.len() - own], batch) {
                let problem = format!("has sizes {all:?}, whose batch does not broadcast to that of `out`, {batch:?}");
                return Err(Error::invalid(name, problem));
            }
            if all[all.len() - own..].iter().any(|&size| size > MOST_SIZE) {
                let problem = format!("has sizes {all:?}; a side may be at most {MOST_SIZE}, so multiply it in parts");
                return Err(Error::invalid(name, problem));
            }
        }
        if let Some(gate) = self.gate.as_ref().map(|gate| gate.layout.sizes()).filter(|&gate| gate != b) {
            return Err(Error::invalid("gate", format!("has sizes {gate:?}; it must have those of `b`, {b:?}")));
        }
        for (name, term) in [("bias", &self.bias), ("residual", &self.residual)] {
            if let Some(own) = term.as_ref().map(|term| term.layout.sizes()).filter(|own| !broadcasts(own, sizes)) {
                return Err(Error::invalid(
                    name,
                    format!("has sizes {own:?}, which do not broadcast to `out`'s {sizes:?}"),
                ));
            }
        }
        Ok((has_m, has_n))
    }
}
