//! Making buffers, and moving elements between host slices and views.

use crate::call::{Call, Pitched};
use crate::driver::{Checked, release_deferred};
use crate::layout::MAX_RANK;
use crate::ops::{Region, copy_strided};
use crate::resource::Kind;
use crate::view::Operand;
use crate::{Buffer, Element, Error, Layout, Result, Stream, View, ViewMut};

/// Shorter rows are gathered by a kernel: the copy engines handle each row by itself.
const LEAST_ROW_BYTES: usize = 128;

/// A panel of a staged transfer has at least this size, whatever the scratch limit.
const LEAST_PANEL_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    FromHost,
    ToHost,
}

impl Stream {
    /// A new buffer of `len` zeros. This does not wait.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        release_deferred();
        let mut call = self.begin()?;
        let buffer = Buffer::uninitialized(&mut call, len)?;
        call.zero(buffer.view([len])?.operand().address, len * size_of::<T>())?;
        Ok(buffer)
    }

    /// A new buffer with a copy of `values`. This waits for the stream.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        release_deferred();
        let mut call = self.begin()?;
        call.may_wait("an upload")?;
        let mut buffer = Buffer::uninitialized(&mut call, values.len())?;
        drop(call);
        self.write(values, buffer.view_mut([values.len()])?)?;
        Ok(buffer)
    }

    /// A copy of a buffer's elements. This waits for the stream.
    pub fn download<T: Element>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let (len, mut values) = (buffer.len(), Vec::<T>::new());
        values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len * size_of::<T>() })?;
        // SAFETY: the vector has room for the view's elements, and on success the transfer has written them all.
        unsafe {
            self.transfer(buffer.view([len])?.operand(), values.as_mut_ptr(), len, Direction::ToHost)?;
            values.set_len(len);
        }
        Ok(values)
    }

    /// Copies `from` into any view, whose elements are taken in row-major order. This waits for the stream.
    pub fn write<T: Element>(&self, from: &[T], to: ViewMut<'_, T>) -> Result<()> {
        // SAFETY: the slice is only read.
        unsafe { self.transfer(to.operand(), from.as_ptr().cast_mut(), from.len(), Direction::FromHost) }
    }

    /// Copies any view's elements, in row-major order, into `to`. This waits for the stream.
    pub fn read<T: Element>(&self, from: View<'_, T>, to: &mut [T]) -> Result<()> {
        // SAFETY: the slice is ours to write.
        unsafe { self.transfer(from.operand(), to.as_mut_ptr(), to.len(), Direction::ToHost) }
    }

    /// Queues a copy between views of equal sizes, of device, [`Pinned`](crate::Pinned) or
    /// [`Managed`](crate::Managed) memory. This does not wait.
    ///
    /// Packed views, and long rows to or from pinned memory, go by the copy engines and so overlap with kernels.
    pub fn copy<T: Element>(&self, from: View<'_, T>, to: ViewMut<'_, T>) -> Result<()> {
        if from.sizes() != to.sizes() {
            return Err(Error::invalid("to", format!("has the sizes {:?}, and `from` {:?}", to.sizes(), from.sizes())));
        }
        let (from, to) = (from.operand(), to.operand());
        let mut call = self.begin()?;
        call.reads(&from)?;
        call.writes(&to)?;
        // SAFETY: both uses are recorded, and the borrows prove that the views share no element.
        if unsafe { copy_rows(&mut call, &from, &to, is_pinned(&from) || is_pinned(&to)) }? {
            return Ok(());
        }
        copy_by_kernel(&mut call, &from, &to)
    }

    /// # Safety
    /// `host` is valid for `len` elements, for writing if the direction is to the host.
    unsafe fn transfer<T: Element>(&self, view: Operand, host: *mut T, len: usize, direction: Direction) -> Result<()> {
        let mut call = self.begin()?;
        call.may_wait("a copy to or from a host slice")?;
        if len != view.layout.len() {
            let argument = if direction == Direction::ToHost { "to" } else { "from" };
            return Err(Error::invalid(argument, format!("has {len} elements, and the view {}", view.layout.len())));
        }
        match direction {
            Direction::FromHost => call.writes(&view)?,
            Direction::ToHost => call.reads(&view)?,
        }
        let host = packed_like(&view, host.expose_provenance() as u64);
        // SAFETY: the view's use is recorded, and the stream is waited for below, even after a failure.
        match call.with_scratch(|call| unsafe { queue_transfer(call, view, host, direction) }) {
            Ok(()) => call.wait(),
            Err(error) => call.queue().synchronize().checked().and(Err(error)),
        }
    }
}

impl Direction {
    /// The source and the destination.
    fn order<T>(self, device: T, host: T) -> (T, T) {
        if self == Self::ToHost { (device, host) } else { (host, device) }
    }
}

/// # Safety
/// As for [`Call::copy`].
unsafe fn queue_transfer(call: &mut Call, view: Operand, host: Operand, direction: Direction) -> Result<()> {
    let (from, to) = direction.order(&view, &host);
    // SAFETY: the host's elements stay valid and untouched until the caller has waited, and the view's use is recorded.
    if unsafe { copy_rows(call, from, to, true) }? {
        return Ok(());
    }
    // Kernels cannot reach pageable memory, so the elements pass through scratch, packed, a panel at a time.
    let element_bytes = view.dtype.bytes();
    let room = (call.scratch_limit().max(LEAST_PANEL_BYTES) / element_bytes).min(view.layout.len());
    let scratch = call.scratch(room * element_bytes)?;
    let mut done_bytes = 0;
    for_each_panel(view, room, &mut |panel| {
        let (packed, bytes) = (packed_like(&panel, scratch), panel.layout.len() * element_bytes);
        let (from, to) = direction.order(scratch, host.address + done_bytes);
        done_bytes += bytes as u64;
        if direction == Direction::ToHost {
            copy_by_kernel(call, &panel, &packed)?;
        }
        // SAFETY: the panels fill the host's elements in order, which stay valid as above, and each fits the scratch.
        unsafe { call.copy(to, from, bytes) }?;
        if direction == Direction::FromHost {
            copy_by_kernel(call, &packed, &panel)?;
        }
        Ok(())
    })
}

/// Cuts a view into parts of at most `room` elements that follow one another in row-major order.
fn for_each_panel(view: Operand, room: usize, visit: &mut dyn FnMut(Operand) -> Result<()>) -> Result<()> {
    let len = view.layout.len();
    let Some(axis) = view.layout.sizes().iter().position(|&size| size > 1).filter(|_| len > room) else {
        return visit(view);
    };
    let size = view.layout.sizes()[axis];
    let step = (room / (len / size)).max(1);
    (0..size)
        .step_by(step)
        .try_for_each(|start| for_each_panel(view.narrow(axis, start, step.min(size - start))?, room, visit))
}

/// Untracked, packed memory at `address`, with the type and sizes of `view`.
fn packed_like(view: &Operand, address: u64) -> Operand<'static> {
    Operand {
        dtype: view.dtype,
        address,
        layout: Layout::packed(view.layout.sizes()),
        resource: None,
        is_conjugated: false,
    }
}

fn is_pinned(view: &Operand) -> bool {
    view.resource.is_some_and(|resource| matches!(resource.kind, Kind::Pinned { .. } | Kind::Registered { .. }))
}

/// Queues the copy on a copy engine, if both views are one run, or with `pitched` evenly spaced runs. Says if it did.
///
/// # Safety
/// As for [`Call::copy`].
unsafe fn copy_rows(call: &mut Call, from: &Operand, to: &Operand, pitched: bool) -> Result<bool> {
    if from.layout.is_empty() {
        return Ok(true);
    }
    let mut axes = [(1, [0; 2]); MAX_RANK];
    for (axis, ((size, from), &to)) in axes.iter_mut().zip(from.layout.axes().zip(to.layout.strides())) {
        *axis = (size, [from, to]);
    }
    axes.sort_unstable_by_key(|&(_, [_, to])| to);
    let (mut row, mut rows, mut pitches) = (1, 1, [0; 2]);
    for (size, strides) in axes.into_iter().filter(|&(size, _)| size > 1) {
        if rows == 1 && strides == [row as isize; 2] {
            row *= size;
        } else if rows == 1 && strides.iter().all(|&stride| stride >= row as isize) {
            (rows, pitches) = (size, strides);
        } else if rows > 1 && strides == pitches.map(|pitch| pitch.saturating_mul(rows as isize)) {
            rows *= size;
        } else {
            return Ok(false);
        }
    }
    let bytes = from.dtype.bytes();
    if rows > 1 && !(pitched && row * bytes >= LEAST_ROW_BYTES) {
        return Ok(false);
    }
    let side = |view: &Operand, pitch: isize| Pitched { address: view.address, pitch_bytes: pitch as usize * bytes };
    // SAFETY: these rows are exactly the views' elements, which stay valid and free of races until the copy has passed.
    unsafe { call.copy_2d(side(to, pitches[1]), side(from, pitches[0]), row * bytes, rows) }?;
    Ok(true)
}

fn copy_by_kernel(call: &mut Call, from: &Operand, to: &Operand) -> Result<()> {
    copy_strided(call, Region::of(from), Region::of(to))
}
