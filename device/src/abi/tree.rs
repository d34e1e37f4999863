//! The tree in which split-K adds up the slices of a tile.
//!
//! One CTA would take longer to add up hundreds of slices than they took to compute. So they are added in runs, and then
//! the runs' sums, which lie where those of their first slices did. Each inner node has a counter at which its children
//! take turns.

/// No inner node has room for fewer children.
pub const LEAST_FAN_IN: u32 = 16;

/// The slices from `first` on that add up to one sum: 2 to the power of `height` of them, or all that are left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub first: u32,
    pub height: u32,
}

impl Node {
    #[inline(always)]
    pub const fn leaf(slice: u32) -> Self {
        Self { first: slice, height: 0 }
    }

    #[inline(always)]
    pub const fn is_root(self, slices: u32) -> bool {
        (slices - 1) >> self.height == 0
    }

    /// The node above, how many children that has, and the number of its counter.
    #[inline(always)]
    pub const fn parent(self, slices: u32, fan_in: u32) -> (Self, u32, u32) {
        let height = self.height + fan_in.ilog2();
        let first = self.first >> height << height;
        let children = ((slices - 1 - first) >> self.height) + 1;
        // The place of its second child tells a node from all others. Those of the lowest level have even counters.
        let counter = 2 * ((first + (1 << self.height)) / LEAST_FAN_IN) - (self.height > 0) as u32;
        (Self { first, height }, if children < fan_in { children } else { fan_in }, counter)
    }
}

/// How many counters the tree over so many `slices` needs, whatever its fan-in.
#[inline(always)]
pub const fn counters(slices: u32) -> u32 {
    (slices - 1) / LEAST_FAN_IN * 4 + 1
}

/// How many children a thread loads at once, if it has so many bytes of sums. It would wait out L2's latency for each.
#[inline(always)]
pub const fn loaded_together(thread_bytes: u32) -> u32 {
    match thread_bytes {
        ..=16 => 8,
        17..=128 => 128 / thread_bytes,
        _ => 1,
    }
}

/// The most children of a node. The largest tiles have no registers for a tree, and add up all their slices at once.
#[inline(always)]
pub const fn fan_in(thread_bytes: u32) -> Option<u32> {
    match thread_bytes {
        ..=32 => Some(4 * LEAST_FAN_IN),
        33..=64 => Some(2 * LEAST_FAN_IN),
        65..=384 => Some(LEAST_FAN_IN),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::{Node, counters};
    use std::{collections::BTreeMap, vec::Vec};

    #[test]
    fn each_node_has_a_counter_of_its_own_at_which_all_its_children_arrive() {
        for (slices, fan_in) in (2..300).chain([1025, 4096, 4097]).flat_map(|slices| [(slices, 16), (slices, 64)]) {
            let (mut ready, mut turns, mut roots) =
                ((0..slices).map(Node::leaf).collect::<Vec<_>>(), BTreeMap::new(), 0);
            while let Some(node) = ready.pop() {
                if node.is_root(slices) {
                    roots += 1;
                    continue;
                }
                let (parent, children, counter) = node.parent(slices, fan_in);
                let (owner, left) = turns.entry(counter).or_insert((parent, children));
                assert!(*owner == parent && counter < counters(slices), "{slices} slices: {node:?}");
                *left -= 1;
                ready.extend((*left == 0).then_some(parent));
            }
            assert!(roots == 1 && turns.values().all(|&(_, left)| left == 0), "{slices} slices");
        }
    }
}
