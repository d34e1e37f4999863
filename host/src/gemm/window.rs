//! Cutting a problem's output into windows, each of which is a problem of its own.

use super::problem::{Problem, Role};

/// A place or a size along the inner batch, the outer batch, m and n.
pub(crate) type Extent = [u32; 4];

/// Windows are multiples of this in m and n, so that each is aligned as the first.
const GRAIN: u32 = 256;

/// The scratch memory that a window needs.
pub(crate) struct Footprint {
    pub bytes: usize,
    /// What there is to gain by halving m, and n, in any one unit.
    pub by_side: [usize; 2],
}

impl Problem {
    pub fn extent(&self) -> Extent {
        [self.batches[0], self.batches[1], self.m, self.n]
    }

    /// The part of the output that starts at `start`, of `size` or up to the edges. It starts on a multiple of 128
    /// along a side whose scales come in blocks, and has all of the groups and their rows.
    pub fn window(&self, start: Extent, size: Extent) -> Self {
        let [inner, outer, m, n] = std::array::from_fn(|axis| size[axis].min(self.extent()[axis] - start[axis]));
        let (batch, row, col) = ([start[0], start[1]], start[2], start[3]);
        let mut part = Self { batches: [inner, outer], m, n, ..*self };
        let scale = |which: usize, first| self.scales[which].map_or(0, |scale| scale.at(batch, first, 0));
        for (role, matrix) in part.matrices() {
            matrix.address = match role {
                Role::A => matrix.at(batch, row, 0),
                Role::B | Role::Gate => matrix.at(batch, 0, col),
                Role::Out | Role::Bias | Role::Residual | Role::Factor => matrix.at(batch, row, col),
                Role::ScaleA => scale(0, row),
                Role::ScaleB => scale(1, col),
                Role::ScaleGate => scale(2, col),
            };
        }
        if let Some(origin) = &mut part.origin {
            let [row, col] = if origin.transposed { [col, row] } else { [row, col] };
            origin.first = [origin.first[0] + row, origin.first[1] + col];
            origin.batch += batch[0] * origin.batch_strides[0] + batch[1] * origin.batch_strides[1];
        }
        for (scale, side) in part.scales.iter_mut().zip([m, n, n]) {
            scale.iter_mut().for_each(|scale| scale.last = (side - 1) >> scale.shift);
        }
        part
    }

    /// The windows of `size` that cover the output, rows first.
    pub fn windows(self, size: Extent) -> impl Iterator<Item = Self> + Clone {
        let starts = move |axis: usize| (0..self.extent()[axis]).step_by(size[axis] as usize);
        let batches = starts(1).flat_map(move |outer| starts(0).map(move |inner| (inner, outer)));
        batches.flat_map(move |(inner, outer)| {
            starts(3).flat_map(move |col| starts(2).map(move |row| self.window([inner, outer, row, col], size)))
        })
    }

    /// How many windows of `size` there are.
    pub fn window_count(&self, size: Extent) -> f64 {
        self.extent().iter().zip(size).map(|(&whole, part)| f64::from(whole.div_ceil(part))).product()
    }

    /// Halves the output until a window needs no more than `limit` bytes: the batch first, and then the side that gains
    /// more. If none fits, the error is the smallest.
    pub fn largest_window(&self, limit: usize, footprint: impl Fn(Extent) -> Footprint) -> Result<Extent, Extent> {
        let mut size = self.extent();
        loop {
            let Footprint { bytes, by_side } = footprint(size);
            if bytes <= limit {
                return Ok(size);
            }
            let sides = if by_side[0] >= by_side[1] { [2, 3] } else { [3, 2] };
            let mut axes = [1, 0].into_iter().chain(sides.into_iter().filter(|axis| by_side[axis - 2] > 0));
            size = axes.find_map(|axis| self.halved(size, axis)).ok_or(size)?;
        }
    }

    /// A window of about half of `size` along `axis`, if there can be one.
    fn halved(&self, mut size: Extent, axis: usize) -> Option<Extent> {
        let grain = if axis < 2 { 1 } else { GRAIN };
        let can = size[axis] > grain && (self.groups.is_none() || axis == 3) && (self.k_groups.is_none() || axis >= 2);
        size[axis] = size[axis].div_ceil(2).next_multiple_of(grain);
        can.then_some(size)
    }
}
