//! A matrix in a host slice, and how its tiles lie there and on the GPU.

use crate::view::Operand;
use crate::{Element, Error, Layout, Result};
use std::marker::PhantomData;
use std::ops::Range;

/// Rows and columns of a matrix.
pub(super) type Tile = [Range<usize>; 2];

/// On the GPU a tile is row-major or column-major as on the host, but each row or column starts on 16 bytes, as the fastest kernels need.
pub(super) fn device_pitch(run_len: usize, element_bytes: usize) -> usize {
    run_len.next_multiple_of(16 / element_bytes).max(1)
}

/// A matrix as the caller gave it.
#[derive(Clone, Copy)]
pub(super) struct Unchecked {
    address: usize,
    /// Of the slice. A raw pointer has none.
    len: Option<usize>,
    pub layout: Layout,
}

impl Unchecked {
    pub fn new<T>(pointer: *const T, len: Option<usize>, layout: impl Into<Layout>) -> Self {
        Self { address: pointer.expose_provenance(), len, layout: layout.into() }
    }
}

/// A checked layout over a borrowed slice. Threads share it by address, as each takes elements of its own.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T> {
    slice_address: usize,
    layout: Layout,
    slice: PhantomData<&'a [T]>,
}

/// A tile as runs of elements: its rows or its columns, whichever the host has closer together.
pub(super) struct Runs {
    /// The address of the first element.
    pub address: usize,
    pub count: usize,
    pub len: usize,
    /// From run to run on the host, and along one.
    pub strides: [isize; 2],
    pub device_pitch: usize,
    /// The row and column of the first element.
    corner: [usize; 2],
    are_columns: bool,
}

impl<'a, T: Element> Matrix<'a, T> {
    pub fn new(name: &'static str, Unchecked { address, len, layout }: Unchecked) -> Result<Self> {
        let (slice_address, layout) = match len {
            Some(len) => layout.check_within(len).map(|()| (address, layout))?,
            None => {
                // Only the GPU needs a complex number to be aligned beyond its parts.
                let aligned = if address.is_multiple_of(align_of::<T>()) {
                    address / size_of::<T>() * size_of::<T>()
                } else {
                    address
                };
                Operand::foreign(T::DTYPE, aligned as u64, layout)?;
                // The slice starts at the lowest element, which negative strides put before the pointer.
                let lowest = layout.reach()?.map_or(0, |(lowest, _)| lowest as isize);
                let start = layout.start().wrapping_sub(lowest as usize);
                (address.wrapping_add_signed(lowest * size_of::<T>() as isize), layout.offset(start))
            }
        };
        if layout.rank() != 2 {
            return Err(Error::invalid(name, format!("has the sizes {:?}; it needs rows and columns", layout.sizes())));
        }
        Ok(Self { slice_address, layout, slice: PhantomData })
    }

    pub fn new_mut(name: &'static str, given: Unchecked) -> Result<Self> {
        let matrix = Self::new(name, given)?;
        matrix.layout.check_distinct().map(|()| matrix)
    }

    pub fn t(self) -> Self {
        Self { layout: self.layout.t(), ..self }
    }

    pub fn sizes(&self) -> [usize; 2] {
        [self.layout.sizes()[0], self.layout.sizes()[1]]
    }

    pub fn is_column_major(&self) -> bool {
        let ([rows, columns], strides) = (self.sizes(), self.layout.strides());
        columns == 1 || (rows > 1 && strides[0].unsigned_abs() < strides[1].unsigned_abs())
    }

    pub fn device_layout(&self, tile: &Tile) -> Layout {
        let (sizes, pitch) = ([tile[0].len(), tile[1].len()], |len| device_pitch(len, size_of::<T>()) as isize);
        Layout::strided(sizes, if self.is_column_major() { [1, pitch(sizes[0])] } else { [pitch(sizes[1]), 1] })
    }

    /// For a tile that is in the matrix, and not empty.
    pub fn runs(&self, tile: &Tile) -> Runs {
        let (across, along) = if self.is_column_major() { (1, 0) } else { (0, 1) };
        let stride = |axis: usize| if self.layout.sizes()[axis] > 1 { self.layout.strides()[axis] } else { 1 };
        let corner = tile[0].start as isize * stride(0) + tile[1].start as isize * stride(1);
        Runs {
            address: self.slice_address + self.layout.start().wrapping_add_signed(corner) * size_of::<T>(),
            count: tile[across].len(),
            len: tile[along].len(),
            strides: [stride(across), stride(along)],
            device_pitch: device_pitch(tile[along].len(), size_of::<T>()),
            corner: [tile[0].start, tile[1].start],
            are_columns: across == 1,
        }
    }
}

impl Runs {
    /// The elements that the runs span on the device.
    pub fn device_len(&self) -> usize {
        (self.count - 1) * self.device_pitch + self.len
    }

    /// The rectangles of the matrix that a range of the device's elements holds.
    pub fn rectangles(&self, range: Range<usize>) -> impl Iterator<Item = Tile> {
        let [(first, start), (last, end)] =
            [range.start, range.end].map(|at| (at / self.device_pitch, at % self.device_pitch));
        let end = end.min(self.len);
        let parts = match first == last {
            true => vec![[first..first + 1, start..end]],
            false => {
                vec![[first..first + 1, start..self.len], [first + 1..last, 0..self.len], [last..last + 1, 0..end]]
            }
        };
        parts.into_iter().filter(|part| !part.iter().any(Range::is_empty)).map(|mut part| {
            part.rotate_left(usize::from(self.are_columns));
            [0, 1].map(|axis| self.corner[axis] + part[axis].start..self.corner[axis] + part[axis].end)
        })
    }

    /// The parts of runs within a range of the device's elements: where each is in the range, and its host address.
    pub fn parts<T>(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, *mut T)> {
        (range.start / self.device_pitch..range.end.div_ceil(self.device_pitch)).filter_map(move |run| {
            let run_start = run * self.device_pitch;
            let (start, end) = (run_start.max(range.start), (run_start + self.len).min(range.end));
            let distance = run as isize * self.strides[0] + (start - run_start) as isize * self.strides[1];
            let host = std::ptr::with_exposed_provenance_mut::<T>(self.address).wrapping_offset(distance);
            (start < end).then(|| (start - range.start..end - range.start, host))
        })
    }
}
