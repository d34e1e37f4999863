//! The order in which CTAs take one side's tiles.

use crate::abi::Divisor;

/// A *plane* is one head of one sequence, or one head of all packed sequences. Planes are taken a section at a time,
/// whose data fit in L2. Within a section, the tiles of all planes that have one rank come before those of the next. A
/// causal mask makes those of rank 0 the longest.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Schedule {
    /// The tiles of all this launch's planes.
    pub items: u32,
    /// The tiles of one plane.
    pub tiles: u32,
    pub first_plane: u32,
    /// The planes of a sequence.
    pub heads: Divisor,
    /// The items of every section but the last.
    pub section: Divisor,
    /// The planes of such a section, and of the last. That may be larger, so that all SMs end together.
    pub planes: [Divisor; 2],
    /// How many sections come before the last.
    pub early_sections: u32,
}

impl Schedule {
    /// The rank and the plane of an item.
    #[inline(always)]
    pub fn item(&self, index: u32) -> [u32; 2] {
        let section = self.section.divide(index).0.min(self.early_sections);
        let within = index - section * self.section.get();
        let (early, last) = (self.planes[0].divide(within), self.planes[1].divide(within));
        let (rank, plane) = if section < self.early_sections { early } else { last };
        [rank, self.first_plane + section * self.planes[0].get() + plane]
    }
}
