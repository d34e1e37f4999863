//! Moves a matrix's tiles across the bus.
//!
//! The copy engines take long lines of pinned memory as they lie. All else is packed into pinned memory by the CPU, on
//! several threads, as one cannot keep up with the bus.

use super::matrix::{Lines, Matrix, Tile};
use super::spawn;
use crate::call::Pitched;
use crate::driver::{check, sys};
use crate::view::Operand;
use crate::{Buffer, Element, Gpu, Pinned, Result, Stream};
use std::ops::Range;
use std::thread;

/// The copy engines handle each line by itself, so shorter ones are better packed.
const LEAST_LINE_BYTES: usize = 128;
/// What a thread packs at a time.
const CHUNK_BYTES: usize = 2 << 20;
const MOST_THREADS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Up,
    Down,
}

pub(super) struct Mover<'a, T> {
    matrix: &'a Matrix<'a, T>,
    stream: &'a Stream,
    direction: Direction,
    /// Made when first needed.
    staging: Option<Pinned<T>>,
}

/// One tile on its way. Its methods are `unsafe` on the terms of [`Mover::transfer`].
struct Transfer<'a> {
    stream: &'a Stream,
    direction: Direction,
    lines: Lines,
    device: Operand<'a>,
}

impl<'a, T: Element> Mover<'a, T> {
    pub fn new(matrix: &'a Matrix<'a, T>, stream: &'a Stream, direction: Direction) -> Self {
        Self { matrix, stream, direction, staging: None }
    }

    /// Copies a tile into or out of a buffer, and waits.
    ///
    /// # Safety
    /// The tile lies in the matrix, and nothing else writes it meanwhile. For a download the matrix is mutable, and
    /// nothing else reads the tile either.
    pub unsafe fn transfer(&mut self, tile: &Tile, buffer: &mut Buffer<T>) -> Result<()> {
        if tile.iter().any(Range::is_empty) {
            return Ok(());
        }
        let (lines, bytes, gpu) = (self.matrix.lines(tile), size_of::<T>(), self.stream.gpu());
        let device = buffer.view_mut(self.matrix.device_layout(tile))?.operand();
        let transfer = Transfer { stream: self.stream, direction: self.direction, lines, device };
        let Lines { address, count, len, strides, .. } = transfer.lines;
        let (chunk_len, device_len) = (CHUNK_BYTES / bytes, transfer.lines.device_len());

        let are_long =
            strides[1] == 1 && (count == 1 || (strides[0] >= len as isize && len * bytes >= LEAST_LINE_BYTES));
        // The driver stages pageable memory itself, on one thread, which will do for a small tile.
        if are_long && (device_len <= chunk_len || is_known_to_driver(gpu, address)?) {
            let host = Pitched { address: address as u64, pitch_bytes: len.max(strides[0].unsigned_abs()) * bytes };
            // SAFETY: these are the tile's lines.
            return unsafe { transfer.copy(host, 0, len, count) };
        }

        // Pinning memory would take longer than all the rest.
        if device_len <= chunk_len && self.staging.is_none() {
            // SAFETY: the caller's promise.
            return unsafe { transfer.stage(0..device_len, &mut vec![T::default(); device_len]) };
        }

        // The two directions share the CPU.
        let threads = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(MOST_THREADS));
        let wanted = device_len.min(threads * chunk_len);
        let staging = match self.staging.take().filter(|staging| staging.len() >= wanted) {
            Some(staging) => self.staging.insert(staging),
            None => self.staging.insert(gpu.pinned(wanted)?),
        };
        let (mut staging, transfer) = (staging.as_mut_slice()?, &transfer);
        let mut shares = staging[..wanted].chunks_mut(chunk_len).enumerate().map(|(share, staging)| {
            let starts = (share * chunk_len..device_len).step_by(wanted);
            let mut chunks = starts.map(move |start| start..device_len.min(start + chunk_len));
            // SAFETY: the caller's promise. The threads take different chunks of the tile.
            move || chunks.try_for_each(|chunk| unsafe { transfer.stage(chunk, staging) })
        });
        thread::scope(|scope| {
            let own = shares.next();
            let others: Vec<_> = shares.map(|share| spawn(scope, share)).collect::<Result<_>>()?;
            own.map_or(Ok(()), |mut share| share()).and(others.into_iter().try_for_each(|join| join()))
        })
    }
}

impl Transfer<'_> {
    /// Moves a range of the buffer by way of `staging`.
    unsafe fn stage<T: Copy>(&self, range: Range<usize>, staging: &mut [T]) -> Result<()> {
        let staging = &mut staging[..range.len()];
        let copy = |staging: &mut [T]| {
            let host = Pitched { address: staging.as_mut_ptr().expose_provenance() as u64, pitch_bytes: 0 };
            // SAFETY: the staging is as long as the range, which is in the buffer.
            unsafe { self.copy(host, range.start, range.len(), 1) }
        };
        if self.direction == Direction::Down {
            copy(staging)?;
        }
        let step = self.lines.strides[1];
        for (part, host) in self.lines.parts::<T>(range.clone()) {
            let part = &mut staging[part];
            // SAFETY: the part's elements are in the tile, which the layout's check puts in the slice.
            unsafe {
                match (self.direction, step) {
                    (Direction::Up, 1) => host.copy_to_nonoverlapping(part.as_mut_ptr(), part.len()),
                    (Direction::Down, 1) => host.copy_from_nonoverlapping(part.as_ptr(), part.len()),
                    (Direction::Up, _) => part.iter_mut().zip(0..).for_each(|(to, i)| *to = *host.offset(i * step)),
                    (Direction::Down, _) => part.iter().zip(0..).for_each(|(from, i)| *host.offset(i * step) = *from),
                }
            }
        }
        if self.direction == Direction::Up { copy(staging) } else { Ok(()) }
    }

    /// Copies `count` lines of `len` elements to or from the buffer's element `start`, and waits.
    unsafe fn copy(&self, host: Pitched, start: usize, len: usize, count: usize) -> Result<()> {
        let bytes = self.device.dtype.bytes();
        let address = self.device.address + (start * bytes) as u64;
        let device = Pitched { address, pitch_bytes: self.lines.device_pitch * bytes };
        let (to, from) = if self.direction == Direction::Down { (host, device) } else { (device, host) };
        let mut call = self.stream.begin()?;
        call.writes(&self.device)?;
        // SAFETY: both sides hold these lines, and the copy is waited for whether or not all of it was queued.
        let queued = unsafe { call.copy_2d(to, from, len * bytes, count) };
        drop(call);
        self.stream.synchronize().and(queued)
    }
}

/// Whether host memory is pinned or managed, by us or by anyone else.
fn is_known_to_driver(gpu: &Gpu, address: usize) -> Result<bool> {
    /// `CU_POINTER_ATTRIBUTE_MEMORY_TYPE`, which is zero for other memory.
    const MEMORY_TYPE: u32 = 2;
    let (_entered, mut memory_type) = (gpu.context().enter()?, 0u32);
    // SAFETY: the driver reads one attribute and one pointer, and writes a `u32` through that.
    check(unsafe { sys::cuPointerGetAttributes(1, &MEMORY_TYPE, &mut (&raw mut memory_type).cast(), address as u64) })?;
    Ok(memory_type != 0)
}
