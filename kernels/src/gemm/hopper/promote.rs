//! The main loop that keeps its totals outside the tensor cores.
//!
//! Those truncate as they add, and with fp8 keep only 14 bits. So each k-block starts afresh in a scratch accumulator,
//! which is then added to the totals in f32: it is promoted. Scales that vary along k are applied on the way.

use super::mainloop::Work;
use super::scales::StageScales;
use super::{Tile, swizzled};
use crate::abi::gemm::Format;
use crate::abi::hopper::{LINE_BYTES, Params, Promotion, SLAB_BYTES};
use crate::number::Real;
use crate::ptx::warpgroup::{self, Accumulators, Operands};
use crate::ptx::{float, memory, mma, warp};

/// Which 32 bytes of a line of a and of b each instruction takes.
const fn steps(format: Format) -> &'static [(usize, u32)] {
    match format {
        // A line is high, low, high, low. The small terms go first, or the large ones would push their bits out.
        Format::Pairs => &[(1, 0), (0, 1), (3, 2), (2, 3), (0, 0), (2, 2)],
        _ => &[(0, 0), (1, 1), (2, 2), (3, 3)],
    }
}

/// Adds a stretch to the totals. They leave no room for a scratch accumulator of their own size, so a k-block is done in
/// chunks of columns. With two scratch accumulators, one chunk is promoted while the next is multiplied.
///
/// # Safety
/// As for [`Work::multiply`].
#[inline(always)]
pub unsafe fn run<T: Tile, O: Operands, const BY_COLUMN: bool, const BLOCKS: usize, const SUMS: usize>(
    p: &Params,
    work: Work<BLOCKS, SUMS>,
) where
    [f32; SUMS]: Accumulators,
{
    let Some(Promotion { width, sets, a_in_registers }) = T::SHAPE.promotion else { return };
    assert!(BLOCKS == 1 || !a_in_registers, "there are registers for one block of a");
    let (a, b) = work.operands::<T>();
    let Work { ring, sums, first_block, quarter, stretch, hands_over } = work;
    let (size, sets, lane) = (width as usize / 2, sets as usize, warp::lane_here());
    let (across, row) = (SUMS / size, first_block * 64 + quarter * 16);
    let own_line = swizzled(row + lane % 16, lane / 16 * 16);
    let (mut scratch, chunks) = ([T::Scratch::ZERO; 2], BLOCKS * across);

    // SAFETY: the whole warpgroup is here. A stage is read only once full, and released after the last wait and the last
    // load from it. A scratch accumulator is read only between the wait that covers it and its next fence.
    unsafe {
        for _ in stretch {
            float::keep_rolled();
            ring.wait_until_full();
            let (stage, mut fragments) = (ring.offset(), [[0; 4]; 4]);
            for step in 0..if a_in_registers { 4 } else { 0 } {
                let address = memory::dynamic_shared() + stage + (own_line ^ (32 * step as u32));
                fragments[step] = mma::load_matrices(address, false);
            }
            let scales = StageScales::<BLOCKS>::load::<T, BY_COLUMN>(p, ring, row, lane);

            for chunk in 0..chunks + sets - 1 {
                if chunk < chunks {
                    let a = a.offset(stage + (chunk / across) as u32 * SLAB_BYTES);
                    let b = b.offset(stage + (chunk % across) as u32 * width * LINE_BYTES);
                    warpgroup::fence();
                    for (index, &(of_a, of_b)) in const { steps(T::SHAPE.format) }.iter().enumerate() {
                        let (own, b) = (&mut scratch[chunk % sets], b.after(of_b, false));
                        match a_in_registers {
                            true => own.step_from_registers::<O, false>(fragments[of_a], b, index > 0),
                            false => own.step::<O, false, false>(a.after(of_a as u32, false), b, index > 0),
                        }
                    }
                    warpgroup::commit();
                }
                let Some(done) = (chunk + 1).checked_sub(sets) else { continue };
                if done < chunk && chunk < chunks {
                    warpgroup::wait::<1>()
                } else {
                    warpgroup::wait::<0>()
                }
                let (own, block, start) = (scratch[done % sets].as_mut(), done / across, done % across * size);
                warpgroup::pin(own);
                if !BY_COLUMN && done + 1 == chunks {
                    ring.release_if(true, lane);
                }

                let totals = &mut sums[block][start..][..size];
                for first in (0..size / 4).map(|index| 4 * index) {
                    let factors = scales.of::<T, BY_COLUMN>(block, 2 * (start + first) as u32);
                    for i in first..first + 4 {
                        totals[i] = own[i].fma(factors[i % 4], totals[i]);
                    }
                }
                warpgroup::pin(totals);
            }
            if BY_COLUMN {
                warp::sync();
                ring.release_if(true, lane);
            }
            ring.advance(1);
        }
        if let Some(barrier) = hands_over {
            warpgroup::pass_turn(barrier);
        }
    }
    // Outside the loop ptxas keeps some totals in the scratch registers, and would move them there on every k-block. A
    // product with a 1 that it cannot see has it do so here alone.
    if T::SHAPE.is_8_bit() && T::SHAPE.sums() > 64 {
        let one = f32::from_bits(p.producers.min(1) * 1f32.to_bits());
        sums.as_flattened_mut().iter_mut().for_each(|total| *total *= one);
    }
}
