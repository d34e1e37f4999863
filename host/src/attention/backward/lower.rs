//! Checks what the backward pass adds to the forward's arguments, and leaves addresses and byte strides.

use super::{Backward, schedule};
use crate::attention::lower::{expect, matrix, over_scores, tokens};
use crate::view::Operand;
use crate::{Error, Result};
use ferrogemm_kernels::abi::attention::Problem;
use ferrogemm_kernels::abi::attention::backward::{Array, BiasGradient, Params, STRIP, Side, TILE};
use ferrogemm_kernels::abi::{DType, Divisor, Matrix};

/// The most tiles of each side, over all query heads. Each may have four CTAs in one grid.
const MOST_TILES: u64 = 1 << 27;

impl Backward<'_> {
    /// The parameters, unless there are no queries. Scratch memory and the fault's record are left to the caller.
    pub(super) fn lower(&self, gradients: &[Operand; 3]) -> Result<Option<Params>> {
        let forward = &self.forward;
        if forward.pages.is_some() {
            return Err(Error::invalid("pages", "has no backward pass; gather the keys and values first"));
        }
        let problem = forward.lower(&self.out, Some(&self.lse))?;
        for (name, gradient, of_name, of) in [
            ("grad_out", Some(&self.grad_out), "out", Some(&self.out)),
            ("grad_lse", self.grad_lse.as_ref(), "lse", Some(&self.lse)),
            ("grad_q", Some(&gradients[0]), "q", Some(&forward.q)),
            ("grad_k", Some(&gradients[1]), "k", Some(&forward.k)),
            ("grad_v", Some(&gradients[2]), "v", Some(&forward.v)),
            ("grad_bias", self.grad_bias.as_ref(), "bias", forward.bias.as_ref()),
            ("grad_sinks", self.grad_sinks.as_ref(), "sinks", forward.sinks.as_ref()),
        ] {
            gradient.map_or(Ok(()), |gradient| self.check(name, gradient, of_name, of))?;
        }
        let Some(problem) = problem else { return Ok(None) };

        let sides = [Side::Queries, Side::Keys];
        for (name, side) in ["q", "k"].into_iter().zip(sides) {
            let sequences = if problem.is_packed() { 1 } else { problem.sequences };
            let tiles = u64::from(schedule::tiles(&problem, side)) * u64::from(sequences * problem.heads());
            if tiles > MOST_TILES {
                let problem =
                    format!("has {tiles} tiles of {TILE} tokens over all query heads; the limit is {MOST_TILES}");
                return Err(Error::invalid(name, problem));
            }
        }
        let rows = |operand: &Operand| tokens(operand, problem.is_packed());
        let array = |operand: &Operand| array(rows(operand), operand);
        Ok(Some(Params {
            problem,
            inputs: [[&forward.q, &self.grad_out].map(array), [&forward.k, &forward.v].map(array)],
            out: array(&self.out),
            gradients: gradients.each_ref().map(array),
            grad_lse: self.grad_lse.as_ref().map_or_else(Matrix::default, rows),
            grad_sinks: self.grad_sinks.map_or_else(Matrix::default, |sinks| matrix(&sinks, 1)),
            grad_sinks_dtype: self.grad_sinks.map_or(DType::F32, |sinks| sinks.dtype),
            grad_bias: self.bias_gradient(&problem)?,
            scale: forward.scale(problem.head_size as usize) as f32,
            statistics: 0,
            lse_factor: 1.0,
            strips: sides.map(|side| schedule::tiles(&problem, side) * (TILE / STRIP)),
            tables: [0; 2],
            schedules: sides.map(|side| schedule::whole(&problem, side, 1)),
            members: problem.group,
            parts: Divisor::new(1),
        }))
    }

    /// Requires a `gradient` to suit the array that it is `of`.
    fn check(&self, name: &'static str, gradient: &Operand, of_name: &str, of: Option<&Operand>) -> Result<()> {
        let Some(of) = of else {
            return Err(Error::invalid(name, format!("is asked for, but there is no `{of_name}`")));
        };
        let dtype = self.forward.q.dtype;
        if ![dtype, DType::F32].contains(&gradient.dtype) {
            let problem = format!("holds {}; it must hold f32, or {} as `q` does", gradient.dtype.name(), dtype.name());
            return Err(Error::invalid(name, problem));
        }
        expect(name, gradient, of.layout.sizes(), "those of the array whose gradient it is")
    }

    /// How CTAs share it out depends on the kernel, and is left to the launch.
    fn bias_gradient(&self, problem: &Problem) -> Result<BiasGradient> {
        let scores = [problem.sequences, problem.heads(), problem.queries, problem.keys].map(|size| size as usize);
        let sizes = self.grad_bias.as_ref().map_or(&[][..], |gradient| gradient.layout.sizes());
        Ok(BiasGradient {
            matrix: over_scores("grad_bias", &self.grad_bias, scores)?,
            dtype: self.grad_bias.map_or(DType::F32, |gradient| gradient.dtype),
            broadcasts: std::array::from_fn(|axis| sizes.iter().nth_back(axis).is_none_or(|&size| size == 1)),
            ctas: [Divisor::new(1); 4],
            summed: [Divisor::new(1); 4],
        })
    }
}

fn array(matrix: Matrix, operand: &Operand) -> Array {
    let Matrix { address, batch_strides: [head, sequence], row_stride, col_stride } = matrix;
    let (columns, bytes) = (operand.layout.sizes()[3] as u32, operand.dtype.bytes() as i64);
    let aligned =
        col_stride == bytes && (address as i64 | head | sequence | row_stride | (bytes * i64::from(columns))) % 16 == 0;
    Array { matrix, columns, aligned }
}
