//! Any epilogue and any output, a few sums at a time, from one copy of the code.

use super::{Config, Epilogue, Output};
use crate::abi::DType;
use crate::abi::gemm::EpilogueParams;
use crate::gemm::epilogue::{self, Fragments, Terms};
use crate::number::Number;
use crate::ptx::{float, memory, warp};

impl<C: Config, E: Epilogue<f32>> Output<'_, C, E> {
    /// A thread's sums in one block of 64 rows, the gate's apart.
    const OWN: usize = C::SHAPE.cols() as usize / 2;
    /// With very many accumulators, or twice the values, few registers are left.
    const IS_CROWDED: bool = C::SHAPE.sums() > 128 || C::SHAPE.gated || C::SHAPE.takes_scales();
    /// How many are finished at a time.
    const PART: usize = match (Self::OWN, Self::IS_CROWDED) {
        (..=8, _) => Self::OWN,
        (..=16, _) | (17.., true) => 16,
        (17.., false) => 32,
    };

    /// Starts to bring the terms into the caches, while the main loop runs.
    ///
    /// # Safety
    /// The parameters describe live memory.
    #[inline(always)]
    pub(super) unsafe fn prefetch(&self) {
        let (gemm, e) = (&self.p.gemm, &self.p.gemm.epilogue);
        if float::hidden(e.reads) == 0 {
            return;
        }
        let lane = warp::lane_here();
        let locate = |term: usize, block: u32, col: u32| {
            let at = self.rows.at(block, col);
            let inside = (at.row + lane % 16 < gemm.m) & (at.col < gemm.n) & (col < C::SHAPE.cols());
            (inside & (e.reads >> term & 1 != 0), e.terms[term].matrix.at(at.batch, at.row + lane % 16, at.col))
        };
        for block in 0..C::SHAPE.row_blocks() {
            // A diagonal touches every cache line of a bias, whichever way it runs.
            let (inside, address) = locate(EpilogueParams::BIAS, block, lane * 8);
            // SAFETY: it is inside a term that is read.
            unsafe { memory::prefetch_l1_if(inside, address) };
            for term in [EpilogueParams::OUT, EpilogueParams::RESIDUAL] {
                let per_line = if e.terms[term].dtype == DType::F32 { 32 } else { 64 };
                let mut col = 0;
                while col < C::SHAPE.cols() && e.reads >> term & 1 != 0 {
                    float::keep_rolled();
                    let (inside, address) = locate(term, block, col + lane / 16 * per_line);
                    // SAFETY: it is inside a term that is read.
                    unsafe { memory::prefetch_l2_if(inside, address) };
                    col += 2 * per_line;
                }
            }
        }
    }

    /// # Safety
    /// The whole warp calls it, with sums over all of k.
    #[inline(always)]
    pub(super) unsafe fn store_general(&mut self, sums: &[f32]) {
        // SAFETY: the whole warp is here, with whole sums.
        unsafe {
            if const { Self::PART == 4 } {
                self.store_in_parts::<4>(sums)
            } else if const { Self::PART == 8 } {
                self.store_in_parts::<8>(sums)
            } else if const { Self::PART == 16 } {
                self.store_in_parts::<16>(sums)
            } else {
                self.store_in_parts::<32>(sums)
            }
        }
    }

    /// # Safety
    /// As for [`store_general`](Self::store_general).
    #[inline(always)]
    unsafe fn store_in_parts<const N: usize>(&mut self, sums: &[f32]) {
        type Narrow<C> = <super::Terms<C> as Terms>::Narrow;
        const { assert!(C::SHAPE.row_blocks() == 1 || Self::OWN.is_multiple_of(Self::PART), "no part may span two blocks") };
        let (p, e, cols, parts) = (self.p, &self.p.gemm.epilogue, C::SHAPE.cols(), Self::OWN.div_ceil(N) as u32);
        let (products, gates) = sums.split_at(C::SHAPE.row_blocks() as usize * Self::OWN);
        let steps = C::SHAPE.row_blocks() * parts;
        for step in 0..if steps == 1 { 1 } else { float::hidden(steps) } {
            float::keep_rolled();
            let (block, part) = (step / parts, step % parts);
            let (mut values, mut gate) = (epilogue::part(products, step), epilogue::part::<_, N>(gates, step));
            let col = 2 * N as u32 * part;
            let place = self.rows.place::<C>(p, block, col);

            // SAFETY: `place` is bounded by the output and by the tile. The whole warp is here, and sends each slot that
            // it opens.
            unsafe {
                if self.is_exact() {
                    epilogue::store_exact::<Fragments, N>(e, &place, &values.map(|sum| sum.to_bits() as i32));
                    continue;
                }
                let gate = C::SHAPE.gated.then_some(&mut gate[..]);
                epilogue::finish_at::<super::Terms<C>, Fragments, N>(e, self.epilogue, &place, &mut values, gate);
                // Four-byte results fill whole sectors straight from registers.
                if const { !C::SHAPE.can_stage() || Narrow::<C>::BYTES == 4 } || p.outlet.run == 0 {
                    epilogue::store::<super::Terms<C>, Fragments, N>(e, &place, &values);
                    continue;
                }
                let (within, start) = (col % 64, col - col % 64);
                if within == 0 {
                    self.staging.open();
                }
                match epilogue::is_other::<super::Terms<C>>(e.out()) {
                    true => self.staging.fill::<<super::Terms<C> as Terms>::Other>(within, &values),
                    false => self.staging.fill::<Narrow<C>>(within, &values),
                }
                if within + 2 * (N as u32) >= 64 || part + 1 >= parts {
                    self.staging.send(&self.rows.at(block, start), (cols - start).min(64));
                }
            }
        }
    }
}
