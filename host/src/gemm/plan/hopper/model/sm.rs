//! The time of the busiest SM, if nothing outside it holds it up.

use super::{Model, RESULTS_PER_CLOCK, blend, one_if};
use ferrogemm_kernels::abi::hopper::{Route, Schedule};
use ferrogemm_kernels::abi::tree;

impl Model<'_> {
    /// Its main loops with the epilogues between them, and what comes before and after those.
    pub(super) fn busiest_sm(&self) -> (f64, f64) {
        let (Self { choice, setup, loads: [a, b], fill, .. }, costs) = (self, &self.costs.hopper_mainloop);
        let k_blocks = f64::from(self.problem.k.div_ceil(setup.shape.depth()));
        let waves = ((self.tiles - f64::from(choice.cut)) * self.sharers / f64::from(choice.grid)).ceil();
        let (cuts, stages) = (one_if(choice.cut > 0), f64::from(setup.shared.stages.get()));
        let all_blocks = waves * k_blocks + cuts * (k_blocks / f64::from(choice.pieces)).ceil();

        // Where two CTAs fit, some SMs get two even though others have none.
        let crowd = fill.ceil().max(1.0 + costs.crowding * one_if(setup.blocks_per_sm > 1) * fill * fill);
        let math = self.k_block_math() * crowd * if self.sharers > 2.0 { costs.cluster_of_four } else { 1.0 };
        // SMs come in twos that share a path to L2, so rows land more slowly once over half of them are busy.
        let shared_paths = ((fill - 0.5) * costs.shared_path_onset).clamp(0.0, 1.0);
        let landing = (a.landing + b.landing) * (1.0 + costs.landing_shared_path * shared_paths);
        let producers = f64::from(setup.producers);
        let producing = (costs.producer_stage + costs.producer_box * (a.boxes + b.boxes)) / producers;
        let feed = ((a.issuing + b.issuing).max(landing) * crowd).max(producing);
        let refill = costs.refill + self.missed * costs.refill_from_memory;
        let least = costs.least_k_block.max(costs.remote_release * self.sharers * f64::from(setup.shape.tile_warps()));
        let k_block = blend([math, feed, one_if(stages < all_blocks) * refill / (stages - 1.0), least]);

        let epilogue = self.epilogue();
        let between = self.exposed(epilogue, k_blocks * k_block) + costs.multicast_wait * (self.sharers - 1.0);
        let first_stage = (costs.first_stage + costs.first_stage_producer * (producers - 1.0)) * feed;
        (all_blocks * k_block + (waves + cuts - 1.0) * between, first_stage + cuts * self.reduction() + epilogue)
    }

    /// What the consumers take for a k-block.
    pub(super) fn k_block_math(&self) -> f64 {
        let (shape, costs) = (self.setup.shape, &self.costs.hopper_mainloop);
        let tensor = f64::from(shape.rows * shape.width) / RESULTS_PER_CLOCK * self.effort() * self.working_share();
        if shape.promotion.is_none() {
            return tensor + costs.k_block_overhead;
        }
        // A consumer that promotes leaves the tensor cores to the other, if there is one.
        let alone =
            tensor / f64::from(shape.consumers()) + costs.promotion + costs.promotion_sum * f64::from(shape.sums());
        blend([tensor + costs.k_block_overhead, alone])
    }

    /// How much of an `epilogue` the next tile's `mainloop` does not hide.
    fn exposed(&self, epilogue: f64, mainloop: f64) -> f64 {
        let (shape, costs) = (self.setup.shape, &self.costs.hopper_epilogue);
        match shape.schedule {
            Schedule::PingPong => (costs.ping_pong_slowdown * epilogue - mainloop).max(0.0) / 2.0,
            Schedule::Cooperative if self.setup.route != Route::General => {
                epilogue - costs.cooperative_overlap * (costs.unrolled + costs.unrolled_sum * f64::from(shape.sums()))
            }
            Schedule::Cooperative | Schedule::Single => epilogue,
        }
    }

    fn epilogue(&self) -> f64 {
        let (Self { problem, setup, .. }, costs) = (self, &self.costs.hopper_epilogue);
        let (bias, matrix) =
            (one_if(problem.bias.is_some()), one_if(problem.reads_out() || problem.residual.is_some()));
        let storing = match setup.outlet {
            Some(16) => 0.0,
            Some(4) => costs.store_staged_4,
            Some(_) => costs.store_staged_2,
            None if problem.out.run(problem.n) > 1 => costs.store_direct_vector,
            None => costs.store_direct_scalar,
        };
        // The fixed part, that for each sum, and what is left of the latter with one warp to a scheduler.
        let (fixed, each, alone) = if setup.route == Route::General || !setup.shape.can_unroll() {
            let each = costs.general_sum + storing + costs.general_bias * bias + costs.general_matrix * matrix;
            (costs.general, each, costs.general_alone)
        } else {
            let each = costs.unrolled_sum + costs.unrolled_bias * bias + costs.unrolled_matrix * matrix;
            (costs.unrolled, each, costs.unrolled_alone)
        };
        let each = each
            + costs.scales * one_if(problem.scales_results())
            + costs.staging_4_bytes * one_if(setup.outlet.is_some() && problem.out.dtype.bytes() == 4)
            + costs.smooth_activation * one_if(problem.has_smooth_activation());
        let sums = f64::from(setup.shape.sums() * setup.shape.cols() / setup.shape.width);
        fixed + sums * each * if setup.shape.schedule == Schedule::Cooperative { 1.0 } else { alone }
    }

    /// Adding up a tile's pieces.
    fn reduction(&self) -> f64 {
        let (shape, costs) = (self.setup.shape, &self.costs.hopper_epilogue);
        let (pieces, bytes) = (f64::from(self.choice.pieces), f64::from(4 * shape.rows * shape.width));
        if self.setup.joins_in_cluster() {
            costs.cluster_reduction + bytes / costs.cluster_reduction_rate + costs.cluster_reduction_piece * pieces
        } else {
            let reading = (bytes / costs.global_reduction_read).max(costs.global_reduction_piece);
            let (levels, read) = self.choice.reduction(tree::fan_in(4 * shape.sums()));
            f64::from(levels) * (costs.global_reduction + bytes / costs.global_reduction_write)
                + f64::from(read) * reading
        }
    }
}
