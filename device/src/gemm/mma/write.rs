//! From the warps' fragments to the epilogue by way of shared memory, for 16-bit operands.

use super::{Work, plain, share, warp_index};
use crate::abi::gemm::Params;
use crate::abi::mma::Shape;
use crate::abi::{Activation, DType};
use crate::gemm::epilogue::{self, Epilogue, Fragments, Spread};
use crate::gemm::split_k;
use crate::number::{Half, Number};
use crate::ptx::float::{hidden, keep_rolled};
use crate::ptx::memory::{dynamic_shared, load_shared, shared, store_shared};
use crate::ptx::warp;
use core::marker::PhantomData;
use cuda_std::thread;

/// Finishes a tile whose warps shared out k. They leave their fragments in shared memory, and then each adds up one.
///
/// # Safety
/// The whole CTA calls it, with shared memory free. `p` describes live memory.
#[inline(always)]
pub unsafe fn from_warps_along_k<T: Half, S: Shape, const SUMS: usize>(
    p: &Params,
    function: &impl Epilogue<f32>,
    work: &Work,
    sums: &[f32; SUMS],
) {
    const { assert!(S::TILE.finishing_warps() * 32 <= S::TILE.threads(), "a warp finishes one fragment") };
    let (tile, [down, across, slice]) = (S::TILE, share::<S>());
    let (strips, width) = (tile.per_warp()[0] / 16, tile.per_warp()[1] / 8);
    let (lane, warp, fragments) = (warp::lane_here(), warp_index::<S>(), tile.finishing_warps());
    let address = |slice: u32, product: u32, fragment: u32| {
        dynamic_shared() + 16 * lane + 512 * ((slice * tile.products() + product) * fragments + fragment)
    };
    for i in 0..SUMS as u32 / 4 {
        let fragment = (down * strips + i / width % strips) * (tile.cols / 8) + across * width + i % width;
        // SAFETY: each place has one thread to write it.
        unsafe {
            store_shared(address(slice, i / (width * strips), fragment), f32::pack(&sums[4 * i as usize..][..4]))
        };
    }
    thread::sync_threads();
    if warp >= fragments {
        return;
    }
    let mut totals = [0.0; 8];
    for product in 0..tile.products() {
        for slice in 0..tile.warps[2] {
            // SAFETY: the barrier followed the writes.
            let words = unsafe { load_shared(address(slice, product, warp)) };
            for i in 0..4 {
                totals[4 * product as usize + i] += f32::unpack(words, i);
            }
        }
    }
    let row = work.row + warp / (tile.cols / 8) * 16 + lane / 4;
    let at = work.place(p, row, work.item.tile_col * tile.cols + warp % (tile.cols / 8) * 8 + lane % 4 * 2);
    let mut values = [totals[0], totals[1], totals[2], totals[3]];
    // SAFETY: whole warps get here, and the fragment is this one's alone.
    unsafe {
        if const { S::TILE.gated } {
            if !split_k::reduce_in_tree(&p.scheduler, &work.item, warp, fragments, &mut totals) {
                return;
            }
            values = [totals[0], totals[1], totals[2], totals[3]];
        } else if !split_k::reduce_in_tree(&p.scheduler, &work.item, warp, fragments, &mut values) {
            return;
        }
        let mut gate = [totals[4], totals[5], totals[6], totals[7]];
        epilogue::finish_at::<T, Fragments, 4>(
            &p.epilogue,
            function,
            &at,
            &mut values,
            tile.gated.then_some(&mut gate[..]),
        );
        epilogue::store::<T, Fragments, 4>(&p.epilogue, &at, &values);
    }
}

/// Finishes a tile in which each warp has whole sums. A fragment has only 16 bytes of a row, so a warp passes 16 rows
/// at a time through shared memory, and takes them back with its lanes side by side along each.
///
/// # Safety
/// As for [`from_warps_along_k`].
#[inline(always)]
pub unsafe fn through_shared<T: Half, S: Shape, const SUMS: usize>(
    p: &Params,
    function: &impl Epilogue<f32>,
    work: &Work,
    sums: &mut [f32; SUMS],
) {
    let (tile, [row, col]) = (S::TILE, work.corner::<S>(share::<S>()));
    let (lane, warp) = (warp::lane_here(), warp_index::<S>());
    // SAFETY: the whole warp is here, and the scheduler has counters and room for every finishing warp.
    if !unsafe { split_k::reduce_in_tree(&p.scheduler, &work.item, warp, tile.finishing_warps(), sums) } {
        return;
    }
    let ([rows, cols, _], pitch) = (tile.per_warp(), tile.staging_pitch_bytes());
    let (staging, out) = (dynamic_shared() + warp * tile.staging_bytes(), p.epilogue.out());
    if tile.sm80
        && !tile.gated
        && is_identity(function)
        && p.epilogue.reads == 0
        && p.epilogue.activation == Activation::Identity
        && out.dtype != DType::F32
        && out.matrix.col_stride == 2
    {
        // SAFETY: the whole warp is here, `staging` is its own, and the live output was just seen to have adjacent `T`s
        // in each row.
        return unsafe { plain::write::<T, S, SUMS>(p, work, staging, [row, col], sums) };
    }
    let own = shared::<u8>(staging + lane / 4 * pitch + lane % 4 * 8);
    for strip in 0..rows.min(work.end.saturating_sub(row)).div_ceil(16) {
        keep_rolled();
        for candidate in 0..SUMS as u32 * 2 / cols {
            if candidate % (rows / 16) == hidden(strip) {
                for pair in 0..cols / 4 {
                    let at = (candidate * cols / 2 + 2 * pair) as usize;
                    let offset = (candidate / (rows / 16) * 16 + pair % 2 * 8) * pitch + pair / 2 * 32;
                    let bits = u64::from(sums[at].to_bits()) | u64::from(sums[at + 1].to_bits()) << 32;
                    // SAFETY: the place is this thread's, and the warp's last reads are behind a barrier.
                    unsafe { *own.add(offset as usize).cast() = bits };
                }
            }
        }
        warp::sync();
        let corner = [row + 16 * strip, col];
        // SAFETY: the strip is staged, and is this warp's alone.
        unsafe {
            match (p.epilogue.out().run >= 4, const { S::TILE.is_large() && !S::TILE.gated }) {
                (true, true) => Rows::<S, 4>::finish::<T, 16>(p, function, work, staging, corner),
                (true, false) => Rows::<S, 4>::finish::<T, 8>(p, function, work, staging, corner),
                (false, _) => Rows::<S, 1>::finish::<T, 8>(p, function, work, staging, corner),
            }
        }
        warp::sync();
    }
}

#[inline(always)]
fn is_identity<E: Epilogue<f32>>(_: &E) -> bool {
    E::IS_IDENTITY
}

/// A staged strip, dealt out to the lanes `RUN` elements at a time, row after row.
struct Rows<S, const RUN: usize>(PhantomData<S>);

impl<S: Shape, const RUN: usize> Spread for Rows<S, RUN> {
    const RUN: usize = RUN;

    #[inline(always)]
    fn offset(index: usize) -> (u32, u32) {
        Self::position((index / RUN * RUN * 32 + index % RUN) as u32)
    }
}

impl<S: Shape, const RUN: usize> Rows<S, RUN> {
    #[inline(always)]
    fn position(element: u32) -> (u32, u32) {
        (element / S::TILE.per_warp()[1], element % S::TILE.per_warp()[1])
    }

    /// Runs the epilogue on the strip at `staging`, `N` values a thread at a time.
    ///
    /// # Safety
    /// The strip is at `staging`, behind a barrier, and is this warp's alone. `p` describes live memory, and the
    /// output's rows are aligned runs of `RUN`.
    #[inline(always)]
    unsafe fn finish<T: Half, const N: usize>(
        p: &Params,
        function: &impl Epilogue<f32>,
        work: &Work,
        staging: u32,
        [row, col]: [u32; 2],
    ) {
        let pitch = S::TILE.staging_pitch_bytes();
        let (mut down, across) = Self::position(warp::lane_here() * RUN as u32);
        let rounds = S::TILE.per_warp()[1] / (2 * N as u32);
        for _ in 0..if rounds > 1 { hidden(rounds) } else { 1 } {
            keep_rolled();
            let (first, at) = (staging + down * pitch + 4 * across, work.place(p, row + down, col + across));
            // SAFETY: the strip is staged behind a barrier, and its elements of the live output are this warp's alone.
            // `at` is bounded by the output's edges.
            unsafe {
                let mut values = Self::read::<N>(first);
                let mut gate = if S::TILE.gated { Some(Self::read::<N>(first + 16 * pitch)) } else { None };
                epilogue::finish_at::<T, Self, N>(
                    &p.epilogue,
                    function,
                    &at,
                    &mut values,
                    gate.as_mut().map(|gate| &mut gate[..]),
                );
                epilogue::store::<T, Self, N>(&p.epilogue, &at, &values);
            }
            down += Self::offset(N).0;
        }
    }

    /// # Safety
    /// `first` is this lane's first place in a strip that is staged, behind a barrier.
    #[inline(always)]
    unsafe fn read<const N: usize>(first: u32) -> [f32; N] {
        let mut values = [0.0; N];
        for start in (0..N / RUN).map(|run| run * RUN) {
            let (down, across) = Self::offset(start);
            let address = first + down * S::TILE.staging_pitch_bytes() + 4 * across;
            // SAFETY: the strip is staged, and runs of 4 are aligned.
            let words = unsafe { if RUN == 4 { load_shared(address) } else { [*shared::<u32>(address), 0, 0, 0] } };
            for i in 0..RUN {
                values[start + i] = f32::unpack(words, i);
            }
        }
        values
    }
}
