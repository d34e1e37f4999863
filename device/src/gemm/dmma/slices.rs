//! Split-K for a whole CTA at once, a part of its results at a time. It is [`split_k`](crate::gemm::split_k) for sums
//! that are not all in registers.

use super::{Element, sync};
use crate::abi::dmma::Shape;
use crate::abi::gemm::{Item, Scheduler};
use crate::abi::tree::{self, Node};
use crate::ptx::float::keep_rolled;
use crate::ptx::memory::{dynamic_shared, load_from_l2, shared, store_if, take_turn};
use core::marker::PhantomData;
use cuda_std::thread;

/// A CTA's place in the tree that adds up a tile's slices.
pub struct Slices<T, S> {
    count: u32,
    node: Node,
    /// How many nodes add up to ours. A leaf has none.
    children: u32,
    /// The tile's scratch memory, and its counters.
    partials: u64,
    counters: u64,
    types: PhantomData<(T, S)>,
}

impl<T: Element, S: Shape> Slices<T, S> {
    const BYTES: u64 = (S::TILE.threads() * S::TILE.thread_bytes()) as u64;
    const FAN_IN: u32 = match tree::fan_in(S::TILE.thread_bytes()) {
        Some(fan_in) => fan_in,
        None => tree::LEAST_FAN_IN,
    };

    #[inline(always)]
    pub fn new(scheduler: &Scheduler, item: &Item) -> Self {
        Self {
            count: item.slices,
            node: Node::leaf(item.slice),
            children: 0,
            partials: scheduler.partials + u64::from(item.slot * item.slices) * Self::BYTES,
            counters: scheduler.counters + u64::from(4 * item.slot * tree::counters(item.slices)),
            types: PhantomData,
        }
    }

    #[inline(always)]
    pub fn is_leaf(&self) -> bool {
        self.children == 0
    }

    #[inline(always)]
    pub fn is_root(&self) -> bool {
        self.node.is_root(self.count)
    }

    /// Of one `vector` of the part at `offset`, among the sums that lie in the place of `slice`.
    #[inline(always)]
    fn address(&self, slice: u32, offset: u32, vector: usize) -> u64 {
        self.partials
            + u64::from(slice) * Self::BYTES
            + u64::from(offset)
            + u64::from(16 * S::TILE.threads()) * vector as u64
    }

    /// # Safety
    /// The part at `offset` is this thread's.
    #[inline(always)]
    pub unsafe fn store<const PART: usize>(&self, offset: u32, values: &[T; PART]) {
        let run = PART.min(16 / T::BYTES);
        for vector in 0..PART / run {
            // SAFETY: this place in the scratch memory is this thread's alone.
            unsafe {
                store_if(
                    true,
                    self.address(self.node.first, offset, vector),
                    16,
                    T::pack(&values[vector * run..][..run]),
                )
            };
        }
    }

    /// The sum of the children's parts at `offset`.
    ///
    /// # Safety
    /// [`Self::climb`] has led to this node, and every child has stored that part.
    #[inline(always)]
    pub unsafe fn sum<const PART: usize>(&self, offset: u32) -> [T; PART] {
        let (run, mut values, mut next) = (PART.min(16 / T::BYTES), [T::ZERO; PART], 0);
        // A thread loads several children at once, or it would wait out L2's latency for each. The sums' registers are free.
        let together = (S::TILE.sums().clamp(16, 32) / 2 * run / PART) as u32;
        while next < self.children {
            keep_rolled();
            for child in (0..together).map(|ahead| next + ahead) {
                let present = child < self.children;
                let slice =
                    self.node.first + (if present { child } else { next } << (self.node.height - Self::FAN_IN.ilog2()));
                for vector in 0..PART / run {
                    // SAFETY: every child took its turn before ours, so its sums are there.
                    let words = unsafe { load_from_l2(self.address(slice, offset, vector)) };
                    for i in 0..run {
                        let value = &mut values[vector * run + i];
                        *value = *value + if present { T::unpack(words, i) } else { T::ZERO };
                    }
                }
            }
            next += together;
        }
        values
    }

    /// Moves to the parent, and returns whether this CTA came there last, and so must add up its children.
    ///
    /// # Safety
    /// All threads that multiply call it, having stored the node's sums. They have no further use for shared memory.
    #[inline(always)]
    pub unsafe fn climb(&mut self) -> bool {
        let (counter, turn);
        ((self.node, self.children, counter), turn) =
            (self.node.parent(self.count, Self::FAN_IN), shared::<u32>(dynamic_shared()));
        // Thread 0's turn publishes what the whole CTA wrote, and the second barrier passes on what it learnt.
        // SAFETY: all are here. The counter is the parent's, and its last turn leaves it zero. Barriers surround the write.
        unsafe {
            sync::<S>();
            if thread::thread_idx_x() == 0 {
                *turn = take_turn(self.counters + u64::from(4 * counter), self.children - 1);
            }
            sync::<S>();
            *turn == self.children - 1
        }
    }
}
