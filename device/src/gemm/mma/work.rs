//! A CTA's item of work, whether or not the rows come in groups.

use crate::abi::gemm::{Item, Params};
use crate::abi::mma::Shape;
use crate::gemm::epilogue::Place;
use crate::gemm::groups::{self, GroupTile};
use crate::ptx::grid;

/// An item, and the rows of the output that it stands for.
#[derive(Clone, Copy)]
pub struct Work {
    pub item: Item,
    /// The tile's first row, and the row after the last that may be stored.
    pub row: u32,
    pub end: u32,
}

impl Work {
    /// The item numbered `index`. Groups may have fewer than there are CTAs.
    ///
    /// # Safety
    /// The whole warp calls it. `p` describes live memory.
    #[inline(always)]
    pub unsafe fn find<S: Shape>(p: &Params, index: u32) -> Option<Self> {
        if S::GROUPS_ALONG_K {
            grid::wait_for_previous();
            // SAFETY: the whole warp is here, and the groups' sizes are live and, after that wait, ready.
            let item = unsafe {
                groups::check_along_k(p);
                groups::along_k(p, &mut Default::default(), S::TILE.depth, index)
            };
            return Some(Self { item, row: item.tile_row * S::TILE.rows, end: p.m });
        }
        if p.groups.count == 0 {
            let item = p.scheduler.item(index);
            return Some(Self { item, row: item.tile_row * S::TILE.rows, end: p.m });
        }
        grid::wait_for_previous();
        // SAFETY: the whole warp is here, and the groups' sizes are live and, after that wait, ready.
        let GroupTile { item, row, end } = unsafe { groups::find(p, &mut Default::default(), S::TILE.rows, index) }?;
        Some(Self { item, row, end })
    }

    /// The first row and column of the warp that has this `share` of the tile.
    #[inline(always)]
    pub fn corner<S: Shape>(&self, share: [u32; 3]) -> [u32; 2] {
        let [rows, cols, _] = S::TILE.per_warp();
        [self.row + share[0] * rows, self.item.tile_col * S::TILE.cols + share[1] * cols]
    }

    /// A place bounded by the edges of the output, and of the group.
    #[inline(always)]
    pub fn place(&self, p: &Params, row: u32, col: u32) -> Place {
        Place { rows: self.end.saturating_sub(row), ..Place::new(p, self.item.batch, row, col) }
    }
}
