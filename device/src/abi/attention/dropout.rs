//! Which weights dropout keeps: a function of the seed and of a weight's place, which any kernel can replay.
//!
//! Each query and each key is hashed to an odd number, and a weight's random number is the product of the two, modulo
//! 2³². That is multiply-shift hashing, with a fresh multiplier for each row. The hashes are shared along rows and
//! columns alike, so a weight costs one multiplication whichever way a kernel holds its scores.

/// The dropout of one call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Dropout {
    /// The address of the seed's 8 bytes, or 0 if nothing is dropped.
    pub seed: u64,
    /// The least random number that keeps its weight.
    pub threshold: u32,
    /// What the weights that are kept are multiplied by.
    pub gain: f32,
}

impl Dropout {
    pub const NONE: Self = Self { seed: 0, threshold: 0, gain: 1.0 };

    /// For a `probability` from 0 to 1.
    pub fn new(probability: f64, seed: u64) -> Self {
        let gain = if probability < 1.0 { 1.0 / (1.0 - probability) } else { 0.0 };
        Self { seed, threshold: (probability * (1u64 << 32) as f64 + 0.5) as u32, gain: gain as f32 }
    }

    /// Whether it keeps the weight whose query and key have these hashes.
    #[inline(always)]
    pub fn keeps(&self, query: u32, key: u32) -> bool {
        query.wrapping_mul(key) >= self.threshold
    }
}

/// What makes the hashes of one sequence differ from those of all other sequences and seeds: a word for its queries,
/// and one for its keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Salts(pub [u32; 2]);

impl Salts {
    /// They are an output of SplitMix64.
    #[inline(always)]
    pub fn new(seed: u64, sequence: u32) -> Self {
        let mut state = seed.wrapping_add((u64::from(sequence) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        state ^= state >> 31;
        Self([state as u32, (state >> 32) as u32])
    }

    /// The hash of a query, whose `row` is its head times the sequence's queries, plus its place in the sequence.
    #[inline(always)]
    pub fn of_query(self, row: u32) -> u32 {
        odd_hash(self.0[0], row)
    }

    /// The hash of the `key` that has this place in the sequence.
    #[inline(always)]
    pub fn of_key(self, key: u32) -> u32 {
        odd_hash(self.0[1], key)
    }
}

/// MurmurHash3's finaliser on the upper 31 bits. Each step can be undone, so indices below 2³¹ never collide.
#[inline(always)]
fn odd_hash(salt: u32, index: u32) -> u32 {
    let fold = |hash: u32, shift: u32| hash ^ (hash >> shift & !1);
    let mut hash = salt.wrapping_add(index.wrapping_mul(0x9e37_79b9)) << 1;
    hash = fold(hash, 16).wrapping_mul(0x85eb_ca6b);
    hash = fold(hash, 13).wrapping_mul(0xc2b2_ae35);
    (hash ^ hash >> 16) | 1
}

#[cfg(test)]
mod tests {
    use super::{Dropout, Salts};

    const SIDE: u32 = 256;

    /// Each statistic is a mean of products of centred, normalised choices, so it is near a standard normal variable.
    #[test]
    fn choices_are_fair_and_unrelated() {
        for probability in [0.1, 0.5] {
            let (dropout, deviation) = (Dropout::new(probability, 0), f64::sqrt(probability * (1.0 - probability)));
            let choice = |[seed, sequence, row, key]: [u32; 4]| {
                let salts = Salts::new(seed.into(), sequence);
                (f64::from(!dropout.keeps(salts.of_query(row), salts.of_key(key))) - probability) / deviation
            };
            let patterns: [&[[u32; 4]]; 9] = [
                &[],
                &[[1, 0, 0, 0]],
                &[[0, 1, 0, 0]],
                &[[0, 0, 1, 0]],
                &[[0, 0, 0, 1]],
                &[[0, 0, 1, 1]],
                &[[0, 0, 0, 1], [0, 0, 0, 2]],
                &[[0, 0, 1, 0], [0, 0, 2, 0]],
                &[[0, 0, 0, 1], [0, 0, 1, 0], [0, 0, 1, 1]],
            ];
            for neighbours in patterns {
                let product = |index: u32| {
                    let near = |[a, b, c, d]: [u32; 4]| choice([a, b, index / SIDE + c, index % SIDE + d]);
                    near([0; 4]) * neighbours.iter().copied().map(near).product::<f64>()
                };
                let statistic = (0..SIDE * SIDE).map(product).sum::<f64>() / f64::from(SIDE);
                assert!(statistic.abs() < 4.0, "{statistic} for {neighbours:?} at {probability}");
            }
        }
    }
}
