//! A small neural network that says how far off a plan's modelled time is.
//!
//! The models count what a kernel does, and find the few dozen plans that are worth a look. Among those, a few per cent turn
//! on things that no short formula has caught, such as which CTAs ask L2 for a row at the same moment. `cargo xtask fit`
//! learns them from timings.

/// The values in each layer. The first has a plan's features, and the last the logarithm of its correction.
pub const WIDTHS: [usize; 4] = [FEATURES, 48, 24, 1];
/// How many numbers describe a plan.
pub const FEATURES: usize = 62;

/// The share of its correction that is applied. Where two plans are nearly tied, its noise is worse than the models' bias.
const TRUST: f32 = 0.55;

/// Each value of a later layer has a weight for every value of the layer before, and then a bias.
#[derive(Clone, Copy, Debug)]
pub struct Ranker<'a>(pub &'a [f32]);

/// The one that the library plans by.
#[allow(clippy::approx_constant, reason = "a weight may be near one by chance")]
pub static RANKER: Ranker = Ranker(&include!("ranker_weights.in"));

impl Ranker<'_> {
    /// The SMs of the GPUs that were timed. How tiles fall on any other number is not known.
    pub const MULTIPROCESSORS: u32 = 132;

    /// The values of all layers, one after the other.
    pub fn layers(&self, features: &[f32; FEATURES]) -> Vec<f32> {
        let (mut values, mut weights) = (features.to_vec(), self.0);
        for &[inputs, outputs] in WIDTHS.array_windows() {
            let (start, least) = (values.len() - inputs, if outputs == 1 { f32::MIN } else { 0.0 });
            let layer = weights.split_off(..outputs * (inputs + 1)).expect("there is a weight for each pair of values");
            for own in layer.chunks(inputs + 1) {
                values.push((dot(own, &values[start..][..inputs]) + own[inputs]).max(least));
            }
        }
        values
    }

    /// What a plan's modelled time is to be multiplied by.
    pub fn correction(&self, features: &[f32; FEATURES]) -> f64 {
        f64::from(TRUST * self.layers(features)[WIDTHS.iter().sum::<usize>() - 1]).exp()
    }
}

/// Over the length of `values`. Several sums at once let the compiler use vectors.
fn dot(weights: &[f32], values: &[f32]) -> f32 {
    let (mut sums, (whole, rest)) = ([0.0; 8], values.as_chunks::<8>());
    for (values, weights) in whole.iter().zip(weights.as_chunks::<8>().0) {
        (0..8).for_each(|lane| sums[lane] += values[lane] * weights[lane]);
    }
    rest.iter().zip(&weights[8 * whole.len()..]).map(|(value, weight)| value * weight).chain(sums).sum()
}
