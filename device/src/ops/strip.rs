//! A CTA's sweep over a strip of a matrix: out along the rows to find their largest entries, and back to convert.
//!
//! A thread holds a patch of 4 rows by 8 elements. It moves as vectors along either axis, so a transposition costs
//! nothing. The last patch is still in registers at the turn, and the way back meets first what the caches saw last.

use super::cast::Convert;
use crate::abi::ops::{PATCH, StripLayout, Strips, Vectors};
use crate::number::Number;
use crate::ptx::float::{hidden, hidden_stride, keep_rolled};
use crate::ptx::memory::{dynamic_shared, load_if, shared};
use crate::ptx::{atomic, warp};
use core::array;
use cuda_std::thread;

pub const ROWS: usize = PATCH[0];
pub const RUN: usize = PATCH[1];

/// A thread's elements. Those outside the strip are zero.
pub type Patch = [[f32; RUN]; ROWS];

/// What a strip's matrix holds.
pub trait Source {
    /// # Safety
    /// `source` is the start of the strip's matrix, which is live and holds these.
    unsafe fn load<const N: usize>(strip: &Strip<N>, source: u64, step: u32) -> Patch;
}

impl<T: Number<Sum: Convert>> Source for T {
    #[inline(always)]
    unsafe fn load<const N: usize>(strip: &Strip<N>, source: u64, step: u32) -> Patch {
        // SAFETY: the matrix holds `T`s.
        unsafe { strip.load::<T>(source, step) }
    }
}

/// f32, which may be the parts of complex numbers, if the layout says so.
pub enum Parts {}

impl Source for Parts {
    #[inline(always)]
    unsafe fn load<const N: usize>(strip: &Strip<N>, source: u64, step: u32) -> Patch {
        let (vectors, left) = (strip.params.source.vectors, strip.end.saturating_sub(strip.position(step)));
        let is_turned = matches!(vectors, Vectors::Across | Vectors::PairsAcross) && strip.rows == ROWS as u32;
        // SAFETY: the matrix holds f32, and each arm's blocks suit its layout and are wholly inside it or outside.
        let words = unsafe {
            match vectors {
                Vectors::Along if left >= RUN as u32 || left == 0 => strip.load_blocks(source, step, [1, 4]),
                Vectors::Across if is_turned => strip.load_blocks(source, step, [4, 1]),
                Vectors::PairsAcross if is_turned => strip.load_blocks(source, step, [2, 2]),
                Vectors::PairsAcross | Vectors::Pairs => strip.load_blocks(source, step, [1, 2]),
                _ => strip.load_blocks(source, step, [1, 1]),
            }
        };
        let arranged = |[rows, run]: [usize; 2]| -> Patch {
            let index = |row, place| (row / rows * RUN + place / run * run) * rows + row % rows * run + place % run;
            array::from_fn(|row| array::from_fn(|place| f32::from_bits(words[index(row, place)])))
        };
        // Hidden, or each load would be followed by the moves that put its words in place, and the next would wait.
        match hidden(u32::from(is_turned) << u32::from(vectors == Vectors::PairsAcross)) {
            0 => arranged([1, 1]),
            1 => arranged([4, 1]),
            _ => arranged([2, 2]),
        }
    }
}

/// One thread's view of its CTA's strip.
pub struct Strip<'a, const N: usize> {
    params: &'a Strips<N>,
    pub matrix: u32,
    /// The strip's place across the matrix, and along it.
    pub index: [u32; 2],
    /// The thread's first row, and how many of its rows exist.
    pub row: u32,
    pub rows: u32,
    /// Where the thread's first patch starts along the rows, and where the strip ends.
    first: u32,
    end: u32,
    /// The patches that each thread takes.
    steps: u32,
}

impl<'a, const N: usize> Strip<'a, N> {
    #[inline(always)]
    pub fn new(params: &'a Strips<N>, cta: u32) -> Self {
        let (rest, segment) = params.counts[1].divide(cta);
        let (matrix, strip) = params.counts[0].divide(rest);
        let (thread, shift, bits) = (thread::thread_idx_x(), params.along_shift, params.along_bits);
        let across = thread & ((1 << shift) - 1) | thread >> (shift + bits) << shift;
        let row = (strip * (thread::block_dim_x() >> bits) + across) * ROWS as u32;
        let start = segment * params.segment_length;
        let length = params.segment_length.min(params.size[1] - start);
        Self {
            params,
            matrix,
            index: [strip, segment],
            row,
            rows: params.size[0].saturating_sub(row).min(ROWS as u32),
            first: start + (thread >> shift & ((1 << bits) - 1)) * RUN as u32,
            end: start + length,
            steps: (((length - 1) / RUN as u32) >> bits) + 1,
        }
    }

    /// The threads that have the same rows as this one.
    #[inline(always)]
    pub fn team(&self) -> Team {
        Team(((1 << self.params.along_bits) - 1) << self.params.along_shift)
    }

    /// The matrix's address in each array, worked out afresh so that it takes no registers until then.
    #[inline(always)]
    pub fn starts(&self) -> [u64; N] {
        self.params.matrices.at(hidden(self.matrix))
    }

    /// Where the patch of a step starts along the rows.
    #[inline(always)]
    pub fn position(&self, step: u32) -> u32 {
        self.first + ((step * RUN as u32) << self.params.along_bits)
    }

    /// The way out. Gives the bits of the largest magnitude that this thread met in each row, a NaN's being the
    /// largest of all, and its last patch. Unless `whole`, it meets only that patch.
    ///
    /// # Safety
    /// `source` is the start of the strip's matrix, which is live and holds `T`s.
    #[inline(always)]
    pub unsafe fn measure<T: Source>(&self, source: u64, whole: bool) -> ([u32; ROWS], Patch) {
        let (mut largest, mut step) = ([0; ROWS], if whole { 0 } else { self.steps - 1 });
        loop {
            keep_rolled();
            // SAFETY: `source` is the strip's matrix, and `step` is below the number of steps.
            let patch = unsafe { T::load(self, source, step) };
            for row in 0..ROWS {
                for i in 0..RUN {
                    largest[row] = largest[row].max(patch[row][i].to_bits() & !(1 << 31));
                }
            }
            step += 1;
            if step == self.steps {
                return (largest, patch);
            }
        }
    }

    /// The way back: visits each step and its patch, starting with the last, which is given.
    ///
    /// # Safety
    /// `source` is the start of the strip's matrix, which is live and holds `T`s.
    #[inline(always)]
    pub unsafe fn retrace<T: Source>(&self, source: u64, mut patch: Patch, mut visit: impl FnMut(u32, &Patch)) {
        let mut step = self.steps - 1;
        loop {
            keep_rolled();
            visit(step, &patch);
            if step == 0 {
                return;
            }
            step -= 1;
            // SAFETY: `source` is the strip's matrix, and `step` is below the number of steps.
            patch = unsafe { T::load(self, source, step) };
        }
    }

    /// # Safety
    /// `source` is the start of the strip's matrix, which is live and holds `T`s.
    #[inline(always)]
    unsafe fn load<T: Number<Sum: Convert>>(&self, source: u64, step: u32) -> Patch {
        let mut patch = [[0.0; RUN]; ROWS];
        self.for_each_access(
            &self.params.source,
            source,
            step,
            T::BYTES,
            #[inline(always)]
            |access| {
                // SAFETY: the elements are in the matrix, and the host found vectors to be aligned.
                let words = unsafe { load_if(access.inside, access.address, access.count * T::BYTES) };
                for i in 0..access.count {
                    let [row, place] = access.element(i);
                    patch[row][place] = T::unpack(words, i).widen().toward::<f32>();
                }
            },
        );
        patch
    }

    /// Loads a patch of f32 in blocks of so many rows and elements of each, which are contiguous, one after the other.
    ///
    /// # Safety
    /// `source` is the start of the strip's matrix, which is live. A block that starts inside it is whole and aligned.
    #[inline(always)]
    unsafe fn load_blocks(&self, source: u64, step: u32, [rows, run]: [usize; 2]) -> [u32; ROWS * RUN] {
        let (position, [across, along]) = (self.position(step), self.params.source.stride_bytes.map(hidden_stride));
        let strides = [if rows > 1 { 4 * run as i64 } else { across }, if run > 2 { 4 } else { along }];
        let (corner, left) = (offset(source, [hidden(self.row), position], strides), self.end.saturating_sub(position));
        let mut words = [0; ROWS * RUN];
        for row in (0..ROWS / rows).map(|i| i * rows) {
            let mut address = offset(corner, [row as u32, 0], strides);
            for place in (0..RUN / run).map(|i| i * run) {
                let inside = ((row as u32) < self.rows) & ((place as u32) < left);
                // SAFETY: the block is in the matrix, and aligned.
                let block = unsafe { load_if(inside, address, 4 * rows * run) };
                (0..rows * run).for_each(|i| words[row * RUN + place * rows + i] = block[i]);
                address = offset(address, [0, run as u32], strides);
            }
        }
        words
    }

    /// Covers the patch of a step, in a matrix at `start`, with the widest accesses that suit it.
    #[inline(always)]
    pub fn for_each_access(
        &self,
        layout: &StripLayout,
        start: u64,
        step: u32,
        element_bytes: usize,
        mut visit: impl FnMut(Access),
    ) {
        let (position, [across, along]) = (self.position(step), layout.stride_bytes.map(hidden_stride));
        let (rows, left) = (self.rows as usize, self.end.saturating_sub(position) as usize);
        let corner = offset(start, [hidden(self.row), position], [across, along]);
        let (most, element) = (16 / element_bytes, element_bytes as i64);
        let mut cover = {
            #[inline(always)]
            |shape: [usize; 2], strides: [i64; 2]| {
                for row in (0..ROWS / shape[0]).map(|i| i * shape[0]) {
                    let mut address = offset(corner, [row as u32, 0], strides);
                    for place in (0..RUN / shape[1]).map(|i| i * shape[1]) {
                        let (inside, count) = ((row < rows) & (place < left), shape[0] * shape[1]);
                        visit(Access { inside, address, count, first: [row, place], across: shape[0] > 1 });
                        address = offset(address, [0, shape[1] as u32], strides);
                    }
                }
            }
        };
        match layout.vectors {
            Vectors::Along if left >= RUN || left == 0 => cover([1, RUN.min(most)], [across, element]),
            Vectors::Across if rows == ROWS || rows == 0 => cover([ROWS.min(most), 1], [element, along]),
            _ => cover([1, 1], [across, along]),
        }
    }
}

/// The address so many strides on, along two axes.
#[inline(always)]
pub fn offset(address: u64, counts: [u32; 2], stride_bytes: [i64; 2]) -> u64 {
    let distance = |axis: usize| i64::from(counts[axis]).wrapping_mul(stride_bytes[axis]);
    address.wrapping_add_signed(distance(0)).wrapping_add_signed(distance(1))
}

/// Some elements of a patch that are adjacent in memory.
pub struct Access {
    /// Whether they are in the strip.
    pub inside: bool,
    pub address: u64,
    pub count: usize,
    first: [usize; 2],
    across: bool,
}

impl Access {
    /// The row of the patch that holds one of them, and its place there.
    #[inline(always)]
    pub fn element(&self, index: usize) -> [usize; 2] {
        let [row, place] = self.first;
        if self.across { [row + index, place] } else { [row, place + index] }
    }
}

/// The threads whose numbers differ from this one's only in these bits.
#[derive(Clone, Copy)]
pub struct Team(u32);

impl Team {
    #[inline(always)]
    pub fn cta() -> Self {
        Self(thread::block_dim_x() - 1)
    }

    /// Whether this thread is its first member.
    #[inline(always)]
    pub fn leads(self) -> bool {
        thread::thread_idx_x() & self.0 == 0
    }

    /// Gives every member the sums, or else the maxima, of all their `values`.
    ///
    /// # Safety
    /// The whole CTA calls it. Nothing else uses `COUNT` words of dynamic shared memory for each thread, which
    /// follow `words_before` words for each.
    #[inline(always)]
    pub unsafe fn combine<const SUMS: bool, const COUNT: usize>(
        self,
        words_before: u32,
        mut values: [u32; COUNT],
    ) -> [u32; COUNT] {
        for bit in 0..5 {
            if self.0 >> bit & 1 != 0 {
                for i in 0..COUNT {
                    let other = warp::from_partner(values[i], 1 << bit);
                    values[i] = if SUMS { values[i] + other } else { values[i].max(other) };
                }
            }
        }
        if self.0 < 32 {
            return values;
        }
        // The leader posts its warp's values, and the other warps add theirs. Integers give the same in any order.
        let leader = thread::thread_idx_x() & !self.0;
        let slot = |i: usize| dynamic_shared() + ((words_before + i as u32) * thread::block_dim_x() + leader) * 4;
        // SAFETY: the slots are this team's, and barriers part the three steps.
        unsafe {
            if self.leads() {
                (0..COUNT).for_each(|i| shared::<u32>(slot(i)).write(values[i]));
            }
            thread::sync_threads();
            if !self.leads() && warp::lane() & self.0 == 0 {
                for i in 0..COUNT {
                    if SUMS { atomic::add_shared(slot(i), values[i]) } else { atomic::raise_shared(slot(i), values[i]) }
                }
            }
            thread::sync_threads();
            array::from_fn(|i| shared::<u32>(slot(i)).read())
        }
    }
}
