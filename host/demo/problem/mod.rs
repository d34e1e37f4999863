//! A [`Case`] laid over a [`Pool`]: something that can be run, by us or by cuBLAS, and checked.

mod check;
mod scales;
#[cfg(all(test, feature = "emulator"))]
mod tests;

use crate::{
    case::{Case, Matrices},
    cublas::{Addresses, Cublas, Peer},
    failure::Result,
    number::Input,
    pool::{Data, Pool},
    session::Session,
};
use ferrogemm::{Buffer, Gemm, Layout, Stream, ViewMut};
use ferrogemm_oracle::Reference;
use scales::Scales;
use std::cell::OnceCell;

/// Operands start on multiples of this many elements, as if each had an allocation of its own.
const ALIGNMENT: usize = 256;
/// A burst reads every copy of B, so they are limited. Those of a B under half a megabyte may then stay in L2.
const MOST_COPIES: usize = 320;

/// Where each operand starts among the pool's inputs. A is first.
#[derive(Clone, Copy)]
struct Placement {
    bias: usize,
    residual: usize,
    b: usize,
    b_copies: usize,
    /// From one copy of B to the next. A gate lies in the second half.
    b_stride: usize,
}

impl Placement {
    fn new(case: &Case, l2_bytes: usize) -> Self {
        let room = |wanted: bool, elements: usize| if wanted { elements.next_multiple_of(ALIGNMENT) } else { 0 };
        let bias = room(true, case.a().elements());
        let residual = bias + room(case.bias, case.n);
        let b = residual + room(case.residual, case.out().elements());
        let b_stride = room(true, case.b().elements()) + room(case.gate, case.b().elements());
        let b_copies = if case.rotate_b { (3 * l2_bytes).div_ceil(b_stride * case.dtype.bytes()) } else { 1 };
        Self { bias, residual, b, b_copies: b_copies.clamp(1, MOST_COPIES), b_stride }
    }

    fn end(self) -> usize {
        self.b + self.b_copies * self.b_stride
    }

    fn b_of_call(self, call: usize) -> usize {
        self.b + call % self.b_copies * self.b_stride
    }
}

/// A pool with room for any one of `cases`, which all take the same data.
pub fn pool_for<'c, T: Input>(session: &Session, cases: impl IntoIterator<Item = &'c Case>) -> Result<Pool<T, T::Out>> {
    let (mut inputs, mut output, mut data) = (1, 1, Data::Normal);
    for case in cases.into_iter().flat_map(|case| [Some(case.clone()), case.for_cublas()]).flatten() {
        inputs = inputs.max(Placement::new(&case, session.l2_bytes()).end());
        output = output.max(case.out().elements());
        data = case.data;
    }
    Pool::new(&session.stream, data, inputs, output)
}

pub struct Problem<'p, T: Input> {
    pub case: Case,
    pool: &'p Pool<T, T::Out>,
    placement: Placement,
    /// Of A and of B.
    scales: Option<[Scales; 2]>,
    group_sizes: Option<Buffer<i32>>,
    half_sums: bool,
    references: OnceCell<Vec<Reference>>,
}

impl<'p, T: Input> Problem<'p, T> {
    pub fn new(session: &Session, pool: &'p Pool<T, T::Out>, case: &Case) -> Result<Self> {
        let sizes: Vec<_> = case.groups.iter().map(|&rows| rows as i32).collect();
        Ok(Self {
            case: case.clone(),
            pool,
            placement: Placement::new(case, session.l2_bytes()),
            scales: case.scaling.map(|scaling| Scales::pair(&session.stream, case, scaling)).transpose()?,
            group_sizes: case.is_grouped().then(|| session.stream.upload(&sizes)).transpose()?,
            half_sums: false,
            references: OnceCell::new(),
        })
    }

    /// The same problem, checked against the `half2` rung's wider bound.
    pub fn with_half_sums(&self, session: &Session) -> Result<Self> {
        Ok(Self { half_sums: true, ..Self::new(session, self.pool, &self.case)? })
    }

    /// After how many calls the operands come round again.
    pub fn cycle(&self) -> usize {
        self.placement.b_copies
    }

    /// Hands `action` the multiplication and its output. `call` counts calls, and picks the copy of B.
    pub fn with_gemm<R>(
        &self,
        call: usize,
        action: impl FnOnce(Gemm<'_, T>, ViewMut<'_, T::Out>) -> ferrogemm::Result<R>,
    ) -> Result<R> {
        let (case, inputs, b) = (&self.case, &self.pool.inputs, self.placement.b_of_call(call));
        let mut gemm = Gemm::new(inputs.view(layout(case.a(), 0))?, inputs.view(layout(case.b(), b))?);
        gemm = gemm
            .precision(case.precision.library())
            .activation(case.activation)
            .beta(u8::from(case.accumulates).into());
        if let Some([a, b]) = &self.scales {
            gemm = gemm.scale_a(a.view()?).scale_b(b.view()?);
        }
        if let Some(sizes) = &self.group_sizes {
            gemm = gemm.groups(sizes.view([case.groups.len()])?);
        }
        let term = |wanted: bool, layout| {
            wanted.then(|| inputs.view(layout)).transpose().map(|view| view.and_then(T::as_term))
        };
        if let Some(bias) = term(case.bias, Layout::strided([case.n], [1]).offset(self.placement.bias))? {
            gemm = gemm.bias(bias);
        }
        if let Some(residual) = term(case.residual, layout(case.out(), self.placement.residual))? {
            gemm = gemm.residual(residual);
        }
        if case.gate {
            gemm = gemm.gate(inputs.view(layout(case.b(), b + self.placement.b_stride / 2))?);
        }
        Ok(action(gemm, self.pool.output.borrow_mut().view_mut(layout(case.out(), 0))?)?)
    }

    /// Queues the multiplication, as the library would for any caller.
    pub fn run(&self, stream: &Stream, call: usize) -> Result<()> {
        self.with_gemm(call, |gemm, out| gemm.run(stream, out))
    }

    /// The ways in which cuBLAS does this problem, on the same memory. Each has been seen to compute the product, or
    /// is the reason why it did not.
    pub fn peers<'c>(&self, session: &'c Session, cublas: &'c Cublas) -> Result<Vec<Result<Peer<'c>>>> {
        let stand_in = self.case.for_cublas().map(|case| Self::new(session, self.pool, &case)).transpose()?;
        let problem = stand_in.as_ref().unwrap_or(self);
        let (stream, placement) = (&session.stream, problem.placement);
        let inputs = self.pool.inputs.view([1])?.device_ptr(stream)? as u64;
        let address = |offset: usize| inputs + (offset * size_of::<T>()) as u64;
        // A stand-in's scales are the first of our own, which outlive it.
        let [scale_a, scale_b] = match &self.scales {
            Some(scales) => scales.each_ref().map(|scales| scales.addresses(stream)),
            None => [Ok(vec![0]), Ok(vec![0])],
        };
        let addresses = Addresses {
            a: inputs,
            b: (0..placement.b_copies).map(|call| address(placement.b_of_call(call))).collect(),
            scale_a: scale_a?[0],
            scale_b: scale_b?,
            bias: address(placement.bias),
            residual: address(placement.residual),
            out: self.pool.output.borrow_mut().view_mut([1])?.device_ptr(stream)? as u64,
        };
        // SAFETY: the pool has room for this case, it and `self` outlive the measurement, and all is on one stream.
        let peers = unsafe { cublas.peers(stream, &problem.case, &addresses) };
        let seen = |peer: Peer<'c>| problem.check_roughly(stream, peer.name, || peer.run(stream, 0)).map(|()| peer);
        Ok(peers.into_iter().map(|peer| peer.and_then(seen)).collect())
    }
}

fn layout(matrices: Matrices, offset: usize) -> Layout {
    let Matrices { batch, rows, columns, .. } = matrices;
    let [matrix, row, column] = matrices.strides().map(|stride| stride as isize);
    match batch {
        1 => Layout::strided([rows, columns], [row, column]).offset(offset),
        _ => Layout::strided([batch, rows, columns], [matrix, row, column]).offset(offset),
    }
}
