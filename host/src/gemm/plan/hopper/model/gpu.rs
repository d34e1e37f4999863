//! The time that a main loop needs of what all SMs share: power, L2 and memory.

use super::load::misalignment;
use super::{Model, RESULTS_PER_CLOCK, Tensor, busy_groups, one_if};
use crate::gemm::problem::Problem;

const K_BLOCK_BYTES: f64 = ferrogemm_kernels::abi::SWIZZLE_BYTES as f64;

impl Model<'_> {
    /// The bytes of a row of a.
    fn k_bytes(&self) -> f64 {
        f64::from(self.problem.k) * f64::from(self.problem.format.bytes())
    }

    /// The bytes of a and of b that all the CTAs ask for.
    fn requested(&self) -> [f64; 2] {
        let (&Problem { m, n, .. }, [down, across]) = (self.problem, self.tiles_across());
        let bytes = self.k_bytes() * self.problem.outputs() as f64;
        [bytes * f64::from(m) * across, bytes * f64::from(n) * down * (1.0 + one_if(self.setup.shape.gated))]
    }

    /// At the power limit the clock falls until the work's energy is paid for, so idle SMs cost little and traffic
    /// costs more. A short kernel ends before that has its full effect.
    pub(super) fn power(&self) -> f64 {
        let (&Problem { m, n, .. }, shape, costs) = (self.problem, self.setup.shape, &self.costs.hopper_gpu);
        let real = f64::from(m) * f64::from(n) * self.problem.outputs() as f64 * (1.0 + one_if(shape.gated));
        let padded = self.tiles * self.sharers * f64::from(shape.rows * shape.width) * self.working_share();
        let math = (real + costs.power_padding * (padded - real)) * self.k_bytes()
            / (K_BLOCK_BYTES * RESULTS_PER_CLOCK)
            * self.effort()
            * (costs.power_math + costs.power_tile_columns / f64::from(shape.width));
        let traffic = costs.power_byte * self.requested().iter().sum::<f64>();
        let clocks = (math + traffic) / f64::from(self.limits.multiprocessors);
        clocks * (1.0 - costs.power_grace / (clocks + costs.power_onset))
    }

    pub(super) fn l2(&self) -> f64 {
        let (Self { problem, choice, setup, .. }, costs) = (self, &self.costs.hopper_gpu);
        // The tiles that run together, and so how many read each row of a and each column of b.
        let ([down, across], pieces) =
            (self.tiles_across(), if f64::from(choice.cut) == self.tiles { choice.pieces } else { 1 });
        let live = (f64::from(choice.grid / pieces) / self.sharers).min(down * across);
        let down = if problem.groups.is_some() { down / busy_groups(problem) } else { down };
        let of_a = across.min((live / down.min(choice.band_rows.into())).max(1.0));
        let readers = [of_a, (live / of_a).min(if problem.groups.is_some() { down } else { live }).max(1.0)];
        let requested = self.requested();
        let read = |which: usize| {
            let (load, multicast) = (&self.loads[which], one_if(setup.multicast[which] > 1));
            let most = if load.misalignment == 0 { costs.l2_most_reads_aligned } else { costs.l2_most_reads_unaligned };
            let reads = 1.0 + most * (1.0 - ((1.0 - readers[which]) / most).exp());
            let dearer =
                (1.0 + costs.l2_multicast * multicast) * (1.0 + costs.l2_misaligned_read * load.misalignment as f64);
            let asked = self.tiles * self.sharers * f64::from(problem.k) / f64::from(setup.multicast[which]);
            let crowding = costs.l2_short_row * asked * one_if(load.short && [across, down][which] > 1.0);
            requested[which] * reads / readers[which] * dearer + crowding
        };
        let out = Tensor::of_out(problem);
        let misaligned = misalignment(&out, (!out.transposed).then_some(setup.shape.cols())) as f64;
        let written = costs.l2_write * self.bytes[2] * (1.0 + costs.l2_misaligned_write * misaligned);
        (read(0) + read(1) + written) / (costs.l2_rate * f64::from(self.limits.multiprocessors))
    }

    pub(super) fn memory_seconds(&self) -> f64 {
        let (larger, costs) = (&self.loads[usize::from(self.bytes[0] <= self.bytes[1])], &self.costs.hopper_gpu);
        let slower = 1.0
            + costs.memory_misaligned * larger.misalignment as f64
            + costs.memory_narrow * one_if(larger.narrow)
            + costs.memory_idle_sms * (1.0 - self.fill).max(0.0)
            + costs.memory_grouped * one_if(self.problem.groups.is_some() && self.setup.multicast[0] == 1);
        let bandwidth = costs.memory_efficiency * self.limits.memory_bytes_per_second;
        self.missed * self.bytes.iter().sum::<f64>() * slower / bandwidth
    }
}
