//! Every cost, with its unit and its value. `cargo xtask fit` rewrites the values, and leaves the rest as it is.
//!
//! A row, here, is a run of an operand along its contiguous axis. A latency is how long work takes on an idle SM, and a
//! busy time how long it delays the SM's other CTAs.

super::costs! {
    /// The steps that go before a product.
    steps: Steps {
        /// A copy of an operand, beyond its bytes.
        repack_launch: Microseconds = 2.0,
        /// What a copy reaches of memory's nominal bandwidth.
        repack_efficiency: Share = 0.8,
        /// What a kernel loses by starting only once the one ahead has ended.
        unoverlapped_launch: Microseconds = 1.0,
        /// Splitting f32, for each k, if both operands are K-major.
        split_k_major: Clocks = 2.376,
        /// The same, if either is not.
        split_mn_major: Clocks = 6.93,
    }

    /// The Hopper GEMM's main loop.
    hopper_mainloop: HopperMainloop {
        /// What a busy GPU keeps of its peak clock.
        sustained_clock: Share = 0.889,
        /// What the TMA takes to ask for a row that is aligned to 128 bytes.
        request_aligned_128: Clocks = 1.83,
        /// The same, for 32 bytes.
        request_aligned_32: Clocks = 3.07,
        /// The same, for 16 bytes.
        request_aligned_16: Clocks = 5.1,
        /// What it takes to fill a row with zeros.
        zero_fill: Clocks = 5.53,
        /// What a K-major row takes to land in shared memory, whichever CTA asked for it.
        landing_k_major: Clocks = 1.65,
        /// The same, for an MN-major row of a tile that is one box wide.
        landing_mn_major_narrow: Clocks = 2.16,
        /// The same, for one that has its neighbour in the next box.
        landing_mn_major_wide: Clocks = 1.3,
        /// How much longer an MN-major row takes to land if it is multicast.
        landing_multicast: Factor = 0.07,
        /// How much longer a row takes to land once both SMs that share a path to L2 are busy.
        landing_shared_path: Factor = 0.111,
        /// How soon that is so, for each CTA an SM beyond a half.
        shared_path_onset: Factor = 7.6,
        /// A producer warp's time for a stage.
        producer_stage: Clocks = 188.0,
        /// What each box adds to that.
        producer_box: Clocks = 46.8,
        /// From the release of a stage until it is full again, from L2.
        refill: Clocks = 1610.0,
        /// What that takes longer from memory.
        refill_from_memory: Clocks = 656.0,
        /// No k-block is faster.
        least_k_block: Clocks = 210.0,
        /// What a stage's release takes, for each warp of a cluster that multicasts.
        remote_release: Clocks = 7.0,
        /// What a k-block takes the consumers beyond the tensor cores' time.
        k_block_overhead: Clocks = 34.6,
        /// The tensor cores' time for a k-block of split f32, against that for f16.
        split_effort: Factor = 1.5,
        /// Promoting a k-block's sums.
        promotion: Clocks = 110.0,
        /// What each of a thread's sums adds to that.
        promotion_sum: Clocks = 2.0,
        /// How much the busiest SM is slowed, with a CTA for each SM, if two can land on one.
        crowding: Factor = 0.377,
        /// The consumers' time in a cluster of four or eight, against that in a smaller one.
        cluster_of_four: Factor = 1.03,
        /// The wait between tiles, for each other CTA of a multicast.
        multicast_wait: Clocks = 86.1,
        /// Filling the first stage, against the time to feed one.
        first_stage: Factor = 0.583,
        /// What each further producer warp adds to that.
        first_stage_producer: Factor = 0.301,
    }

    /// The Hopper GEMM's epilogue, and its reduction of split-K. The unrolled epilogue is the fast one.
    hopper_epilogue: HopperEpilogue {
        /// An unrolled epilogue, apart from its sums.
        unrolled: Clocks = 534.0,
        /// Each of a thread's sums there.
        unrolled_sum: Clocks = 27.1,
        /// What a bias adds to each.
        unrolled_bias: Clocks = 5.36,
        /// What a residual or the old output adds to each.
        unrolled_matrix: Clocks = 13.3,
        /// What is left of each with one warp to a scheduler.
        unrolled_alone: Share = 0.441,
        /// The general epilogue, apart from its sums.
        general: Clocks = 688.0,
        /// Each of a thread's sums there.
        general_sum: Clocks = 60.2,
        /// What a bias adds to each.
        general_bias: Clocks = 10.7,
        /// What a residual or the old output adds to each.
        general_matrix: Clocks = 54.1,
        /// What is left of each with one warp to a scheduler.
        general_alone: Share = 0.567,
        /// What a sum takes more if it is staged, and then stored in runs of 4 bytes.
        store_staged_4: Clocks = 10.0,
        /// The same, in runs of 2 bytes.
        store_staged_2: Clocks = 11.2,
        /// The same, if it goes from registers with its neighbour.
        store_direct_vector: Clocks = 10.3,
        /// The same, if it goes from registers alone.
        store_direct_scalar: Clocks = 24.1,
        /// What staging 4-byte results adds to each sum.
        staging_4_bytes: Clocks = 27.1,
        /// What scales add to each sum.
        scales: Clocks = 18.0,
        /// What GELU or SiLU adds to each sum.
        smooth_activation: Clocks = 30.1,
        /// A ping-pong epilogue beside the other consumer's main loop, against one alone.
        ping_pong_slowdown: Factor = 1.93,
        /// How much of a plain cooperative epilogue hides behind the next tile.
        cooperative_overlap: Share = 0.195,
        /// A reduction within a cluster.
        cluster_reduction: Clocks = 357.0,
        /// What each piece adds to that.
        cluster_reduction_piece: Clocks = 38.8,
        /// How fast it moves a tile's sums.
        cluster_reduction_rate: BytesPerClock = 22.5,
        /// A reduction through global memory.
        global_reduction: Clocks = 2790.0,
        /// How fast it writes a piece's sums.
        global_reduction_write: BytesPerClock = 21.8,
        /// How fast it reads each piece back.
        global_reduction_read: BytesPerClock = 78.1,
        /// No piece is read back faster.
        global_reduction_piece: Clocks = 115.0,
    }

    /// The Hopper GEMM's demands on the whole GPU: its launch, power, L2 and memory.
    hopper_gpu: HopperGpu {
        /// From the end of one kernel to the start of the next one's work.
        launch: Microseconds = 0.579,
        /// What a CTA on every SM adds to that.
        launch_fill: Microseconds = 0.319,
        /// What a cluster for split-K adds.
        launch_split_k_cluster: Microseconds = 0.0854,
        /// What a multicast between two CTAs adds.
        launch_cluster_of_two: Microseconds = 0.192,
        /// What a multicast among four or eight adds.
        launch_cluster_of_four: Microseconds = 0.28,
        /// The delay of the next kernel's CTAs, once over half of the SMs are busy.
        late_start: Microseconds = 0.209,
        /// What that grows by, against the kernel's own time.
        late_start_growth: Factor = 0.186,
        /// The kernel's time at which it stops growing.
        late_start_saturation: Microseconds = 6.13,
        /// The CTAs for each SM at which it does not grow at all.
        late_start_fill: Count = 1.2,
        /// How much longer loading takes if only some SMs get a second CTA.
        uneven_fill: Factor = 0.201,
        /// How much slower a grouped product is with A multicast, for each further row of tiles in a group.
        grouped_multicast: Factor = 0.06,
        /// The time that a multiplication's energy takes at the power limit, against the tensor cores' own.
        power_math: Factor = 1.11,
        /// What reading A adds to that, as so many more columns of a tile.
        power_tile_columns: Count = 10.0,
        /// What multiplying a tile's padding costs of that.
        power_padding: Share = 0.766,
        /// The time that the energy of a byte from L2 takes.
        power_byte: Clocks = 0.0026,
        /// What a long kernel gains before the power limit has its full effect.
        power_grace: Clocks = 12000.0,
        /// The length of a kernel that gains half of that.
        power_onset: Clocks = 70000.0,
        /// How fast L2 delivers.
        l2_rate: BytesPerClock = 3870.0 / 132.0,
        /// L2 serves neighbouring SMs that ask for a row together with one read. The most reads of an aligned row.
        l2_most_reads_aligned: Count = 6.68,
        /// The same, of any other.
        l2_most_reads_unaligned: Count = 13.1,
        /// How much more a read costs if it is multicast.
        l2_multicast: Factor = 0.0997,
        /// How much more it costs for each step down in alignment, from 128 bytes to 32 and to 16.
        l2_misaligned_read: Factor = 0.114,
        /// What a request costs for an MN-major row under 128 bytes, which all CTAs ask for at once.
        l2_short_row: Bytes = 283.0,
        /// A write, against a read.
        l2_write: Factor = 1.18,
        /// How much more it costs for each step down in alignment.
        l2_misaligned_write: Factor = 0.364,
        /// A problem that fills no more of L2 than this stays there from call to call.
        l2_capacity: Share = 0.43,
        /// The least of a thin product's bytes that come from memory. Its large operand is often a layer's weights.
        thin_misses: Share = 0.3,
        /// What these kernels reach of memory's nominal bandwidth.
        memory_efficiency: Share = 0.922,
        /// How much slower memory is for each step down in the larger operand's alignment.
        memory_misaligned: Factor = 0.0496,
        /// The same, if a CTA reads only 128 bytes of each of its rows.
        memory_narrow: Factor = 0.0277,
        /// The same, if next to no SM is busy.
        memory_idle_sms: Factor = 0.0973,
        /// The same, for groups whose A is not multicast.
        memory_grouped: Factor = 0.03,
    }

    /// What the portable GEMM families share: a CTA for each tile, in waves.
    waves: Waves {
        /// From the end of one kernel to the start of the next one's work.
        launch: Microseconds = 0.63,
        /// Starting a CTA, which the GPU does one at a time.
        cta_start: Clocks = 2.2,
        /// How much of the idle part of a last wave is paid for. CTAs drift out of step, so it is not all.
        partial_wave: Share = 0.5,
        /// What a bias, a residual or the old output adds to each result.
        epilogue_term: Instructions = 4.0,
        /// What GELU or SiLU adds to each result.
        smooth_activation: Instructions = 12.0,
        /// How fast L2 delivers.
        l2_read: BytesPerClock = 22.2,
        /// How fast it takes results.
        l2_write: BytesPerClock = 8.8,
        /// What an unaligned run drags in of its neighbours.
        l2_unaligned_run: Bytes = 74.0,
        /// A problem that fills no more of L2 than this stays there from call to call.
        l2_capacity: Share = 0.7,
        /// What these kernels reach of memory's nominal bandwidth.
        memory_efficiency: Share = 0.88,
        /// What memory wastes on a run of 128 bytes or less.
        memory_short_run: Bytes = 7.0,
        /// The least time of a k-block that comes from memory, even with others in flight.
        memory_k_block: Clocks = 420.0,
        /// The reduction of split-K: storing a piece's sums, and counting it in.
        reduction: Clocks = 1670.0,
        /// Each round of reading sums back.
        reduction_round: Clocks = 420.0,
        /// How fast they move.
        reduction_rate: BytesPerClock = 110.0,
    }

    /// The `mma.sync` GEMM.
    mma: Mma {
        /// The tensor cores on f16, in a GPU for data centres. Others have a share of that.
        f16_data_centre: MultiplyAddsPerClock = 1050.0,
        /// On f64, in a GPU for data centres.
        f64_data_centre: MultiplyAddsPerClock = 62.0,
        /// On f64 in any other, which is no faster than its few CUDA cores for f64.
        f64_consumer: MultiplyAddsPerClock = 1.0,
        /// The time of split f32, against that of f16.
        split_effort: Factor = 3.0,
        /// The same, of tf32.
        tf32_effort: Factor = 2.0,
        /// The same, of fp8 in a GPU for data centres, which widens it to f16 first.
        widened_fp8_effort: Factor = 2.0,
        /// The same, of int8, and of fp8 in any other.
        eight_bit_effort: Factor = 0.5,
        /// How fast `cp.async` fills shared memory.
        copy_rate: BytesPerClock = 100.0,
        /// No aligned row is copied faster.
        aligned_row: Clocks = 1.2,
        /// Copying 16 aligned bytes.
        aligned_chunk: Instructions = 6.0,
        /// What an unaligned row takes beyond its bytes.
        unaligned_row: Clocks = 2.0,
        /// Copying 16 bytes of one, and moving them into place.
        unaligned_chunk: Instructions = 40.0,
        /// How long that occupies shared memory.
        unaligned_chunk_busy: Clocks = 0.5,
        /// The wait, in each k-block, while they are moved.
        unaligned_latency: Clocks = 125.0,
        /// Loading 16 elements one at a time.
        scalar_loads: Instructions = 120.0,
        /// How long each of them occupies L1.
        scalar_load_busy: Clocks = 1.0,
        /// A thread's wait for 16 bytes that it loads so.
        scalar_chunk_latency: Clocks = 600.0,
        /// A k-block, apart from its loads and multiplications.
        k_block: Instructions = 35.0,
        /// Its barrier.
        k_block_latency: Clocks = 87.0,
        /// What each of its instructions adds to that.
        instruction_latency: Clocks = 1.75,
        /// A warp's read of 512 bytes of fragments.
        fragment_read: Clocks = 6.3,
        /// A lone CTA's multiplications against the tensor cores' time, in a large tile that is full.
        steady_math: Factor = 0.8,
        /// The same, in any other.
        unsteady_math: Factor = 1.1,
        /// Storing a result, if warps have split k among them.
        store_reduced: Instructions = 3.5,
        /// The same, if the output's rows are not contiguous.
        store_strided: Instructions = 73.0,
        /// The same, for operands of other than 16 bits.
        store_other_format: Instructions = 20.0,
        /// The same, an element at a time.
        store_scalar: Instructions = 11.4,
        /// The same, in vectors.
        store_vector: Instructions = 9.6,
        /// The same, in vectors of 16 bytes and with no epilogue.
        store_plain: Instructions = 5.0,
        /// Starting a tile and finishing it.
        tile_latency: Clocks = 1250.0,
        /// What each of its results adds to that.
        result_latency: Clocks = 0.012,
        /// What each instruction of a thread's epilogue adds to that.
        epilogue_latency: Clocks = 0.25,
        /// The wait for a residual or the old output, for each of a thread's results. It loads only a few at a time.
        term_latency: Clocks = 167.0,
        /// Starting a tile and finishing it, for each warp.
        tile_busy: Clocks = 146.0,
        /// What each instruction of its epilogue adds to that.
        epilogue_busy: Clocks = 0.41,
    }

    /// L2 and memory, as the next two families use them.
    levels: Levels {
        /// How fast L2 delivers.
        l2_read: BytesPerClock = 131.0,
        /// How fast it takes results.
        l2_write: BytesPerClock = 13.7,
        /// A problem that fills no more of L2 than this stays there from call to call.
        l2_capacity: Share = 0.451,
        /// With this much more, none of it does.
        l2_overflow: Factor = 0.372,
        /// What reads reach of memory's nominal bandwidth.
        memory_read: Share = 0.821,
        /// What memory wastes on each run of an operand.
        memory_short_run: Bytes = 8.4,
    }

    /// The GEMM on Hopper's f64 tensor cores. A factor is an element of A or B that a thread reads from shared memory.
    dmma: Dmma {
        /// The tensor cores.
        rate: MultiplyAddsPerClock = 126.0,
        /// A k-block, apart from its copies and factors.
        k_block: Instructions = 32.1,
        /// The same, with the TMA.
        tma_k_block: Instructions = 16.5,
        /// A copy with `cp.async`.
        copy: Instructions = 11.5,
        /// An f32 factor, which is widened.
        factor_f32: Instructions = 1.75,
        /// An f64 factor.
        factor_f64: Instructions = 2.08,
        /// The same, with the TMA.
        tma_factor: Instructions = 0.75,
        /// How much those delay the tensor cores, against their own time.
        issue_delay: Factor = 0.526,
        /// How long a warp's read of a factor holds up the copies.
        read: Clocks = 0.481,
        /// How long a warp's copy of vectors occupies L1.
        vector_copy: Clocks = 4.23,
        /// The same, of elements.
        element_copy: Clocks = 1.77,
        /// What each cache line of an aligned row adds to that.
        aligned_row: Clocks = 1.96,
        /// The same, of any other.
        unaligned_row: Clocks = 2.53,
        /// What the TMA takes for a row that is aligned to 128 bytes.
        tma_row: Clocks = 1.44,
        /// The same, for 32 bytes.
        tma_row_32: Clocks = 2.08,
        /// The same, for 16 bytes.
        tma_row_16: Clocks = 3.43,
        /// What L2 takes for each CTA that reads the same rows past L1.
        shared_line: Clocks = 9.2,
        /// What the TMA's producer takes for a box.
        tma_box: Clocks = 93.7,
        /// From the release of a stage until it is full again, from L2.
        refill: Clocks = 1350.0,
        /// What that takes longer from memory.
        refill_from_memory: Clocks = 184.0,
        /// A k-block's barrier, without the TMA.
        k_block_latency: Clocks = 180.0,
        /// What each of its instructions adds to that.
        instruction_latency: Clocks = 0.966,
        /// What a lone CTA's multiplications add, against the tensor cores' time.
        lone_math: Factor = 1.29,
        /// The same, with the TMA and one warp to a scheduler.
        tma_lone_math: Factor = 1.5,
        /// How much CTAs that share an SM wait for each other, if their latency and their busy time are alike.
        queueing: Factor = 0.21,
        /// The wait for each byte of output, if no other CTA of the SM multiplies meanwhile.
        exposed_store: Clocks = 0.0531,
        /// Starting a tile and finishing it, apart from its sums.
        tile: Instructions = 189.0,
        /// Staging a sum.
        staged_sum: Instructions = 6.17,
        /// Storing a result.
        store: Instructions = 2.52,
        /// The same, if no two are adjacent.
        store_strided: Instructions = 70.0,
        /// What a bias, a residual or the old output adds to that.
        term: Instructions = 12.2,
        /// The wait for a tile's start and end.
        tile_latency: Clocks = 476.0,
        /// The same, with the TMA.
        tma_tile_latency: Clocks = 709.0,
        /// What each instruction of a thread's epilogue adds to that.
        epilogue_latency: Clocks = 3.85,
        /// Starting a CTA, which the GPU does one at a time.
        cta_start: Clocks = 1.9,
        /// Each level of split-K's tree.
        reduction: Clocks = 1220.0,
        /// Each round of reading sums back.
        reduction_round: Clocks = 656.0,
        /// What a thread reads in a round.
        reduction_bytes: Bytes = 129.0,
        /// How fast an SM's pieces are stored.
        reduction_rate: BytesPerClock = 17.7,
    }

    /// The GEMM whose threads work by themselves. A round is the steps along k that a thread has in flight together.
    tiny: Tiny {
        /// Finding a tile's place, and finishing it.
        tile: Instructions = 88.9,
        /// A round, apart from its steps.
        round: Instructions = 10.4,
        /// A step, apart from its rows.
        step: Instructions = 6.27,
        /// Each row of a step.
        product: Instructions = 4.67,
        /// The same, for 16-bit operands.
        narrow_product: Instructions = 7.58,
        /// Each halving of the lanes that share a sum.
        shuffle: Instructions = 6.79,
        /// Storing a result.
        result: Instructions = 29.0,
        /// What a bias, a residual or the old output adds to that.
        term: Instructions = 8.67,
        /// L1's time for each cache line of a load.
        load_line: Clocks = 0.616,
        /// Its time for each sector of a store.
        store_sector: Clocks = 0.507,
        /// What each of its cache lines adds to that.
        store_line: Clocks = 1.83,
        /// The sectors that come from L2, against those that a CTA needs.
        fetched: Factor = 5.0,
        /// What a sector that is written costs L2, against a tiled kernel's.
        written: Factor = 0.399,
        /// The wait for a tile's start and end.
        tile_latency: Clocks = 29.0,
        /// What each of its instructions adds to that.
        instruction_latency: Clocks = 0.483,
        /// What L1 adds, against its own time.
        l1_latency: Factor = 6.05,
        /// The wait for a round from L2.
        l2_latency: Clocks = 500.0,
        /// What that takes longer from memory.
        memory_latency: Clocks = 147.0,
        /// The CTAs that hide each other's waits, against those that are sure to fit in an SM.
        occupancy: Factor = 0.553,
        /// Starting a CTA, which the GPU does one at a time.
        cta_start: Clocks = 1.91,
    }

    /// The matrix-vector GEMM.
    gemv: Gemv {
        /// An element of A that is loaded in a vector.
        vector_element: Instructions = 0.9,
        /// What each column adds to that.
        vector_column: Instructions = 3.4,
        /// An element of A that is loaded alone.
        scalar_element: Instructions = 7.2,
        /// What each column adds to that.
        scalar_column: Instructions = 4.9,
        /// L1's time for a run of adjacent elements of A.
        l1_request_a: Clocks = 0.28,
        /// Its time for a cache line of B.
        l1_request_b: Clocks = 1.1,
        /// How fast it delivers.
        l1_rate: BytesPerClock = 61.0,
        /// What L2 wastes on an aligned run.
        l2_run: Bytes = 36.0,
        /// A thread's wait for a batch of loads.
        batch_latency: Clocks = 320.0,
        /// What each of a k-block's instructions adds to that.
        instruction_latency: Clocks = 0.95,
        /// What L1 adds to that, against its own time.
        l1_latency: Factor = 0.82,
        /// Starting a tile and finishing it.
        tile_latency: Clocks = 680.0,
        /// What each shuffle of a thread's sums adds to that.
        shuffle_latency: Clocks = 6.4,
        /// Starting a tile and finishing it, for each warp.
        tile_busy: Clocks = 40.0,
        /// What each shuffle adds to that.
        shuffle_busy: Clocks = 0.8,
    }

    /// The GEMM on CUDA cores.
    simt: Simt {
        /// Loading an element in a vector.
        vector_load: Instructions = 11.3,
        /// Loading one alone.
        scalar_load: Instructions = 17.8,
        /// Reading 16 bytes of shared memory.
        shared_read: Instructions = 5.09,
        /// Storing a result in a vector.
        store_vector: Instructions = 15.3,
        /// Storing one alone.
        store_scalar: Instructions = 31.6,
        /// The same, if the output's rows are not contiguous.
        store_strided: Instructions = 210.0,
        /// Starting a tile and finishing it, apart from the epilogue.
        tile: Instructions = 504.0,
        /// The wait for that.
        tile_latency: Clocks = 1900.0,
        /// What each instruction of a thread's epilogue adds to the wait.
        epilogue_latency: Clocks = 0.796,
        /// The wait for a residual or the old output, for each of a thread's rows.
        term_latency: Clocks = 976.0,
        /// A k-block's loads and barrier.
        k_block_latency: Clocks = 214.0,
        /// What each of its instructions adds to that.
        instruction_latency: Clocks = 0.922,
    }

    /// Attention on Hopper's `wgmma`. A mask in memory costs every kernel alike, and is left out.
    hopper_attention: HopperAttention {
        /// From the end of one kernel to the first result of the next.
        launch: Microseconds = 1.6,
        /// Setting a CTA up, filling its pipeline, and storing its last tile.
        cta: Clocks = 3190.0,
        /// A tile of queries, beyond its steps.
        tile: Clocks = 1130.0,
        /// No tile is faster: its queries set out only once the last tile's scores are done.
        least_tile: Clocks = 4200.0,
        /// A step of keys, beyond its scores.
        step: Clocks = 110.0,
        /// A score's two products, for each element of the head size.
        score_product: Clocks = 0.00108,
        /// A score's softmax.
        score_softmax: Clocks = 0.0305,
        /// What two consumers lose at head size 64, where they cannot hide each other's softmax.
        exposed_softmax: Factor = 1.15,
        /// The launch of the kernel that joins the pieces of tiles.
        join_launch: Microseconds = 2.5,
        /// How fast an SM gets its partial results written and read again.
        partial_rate: BytesPerClock = 9.0,
    }

    /// Attention on `mma.sync` and on CUDA cores.
    tiled_attention: TiledAttention {
        /// From the end of one kernel to the first result of the next.
        launch: Microseconds = 2.01,
        /// Starting a tile and storing its results.
        tile_latency: Clocks = 3750.0,
        /// The same as busy time, for each of its rows.
        row_busy: Clocks = 24.0,
        /// A step of keys on CUDA cores, for each column of K and of V.
        plain_column_latency: Clocks = 65.5,
        /// The same, as busy time.
        plain_column_busy: Clocks = 27.9,
        /// Its softmax, as so many more columns.
        plain_softmax_columns: Count = 35.3,
        /// The scores of `mma.sync`, counting one multiply-add for each element of the head size.
        mma_rate: MultiplyAddsPerClock = 490.0,
        /// Their softmax, as so many more elements.
        mma_softmax_columns: Count = 61.8,
        /// The latency of both, against their busy time.
        mma_latency: Factor = 1.51,
        /// How fast aligned keys and values reach shared memory.
        aligned_copy_rate: BytesPerClock = 25.7,
        /// The same, for any others.
        unaligned_copy_rate: BytesPerClock = 2.1,
        /// The latency of those copies, against their busy time.
        copy_latency: Factor = 1.77,
        /// What a stream of reads reaches of memory's nominal bandwidth.
        memory_efficiency: Share = 0.826,
        /// How much of the lesser of the SMs' and memory's times is not hidden behind the greater.
        exposed: Share = 0.158,
        /// With lengths on the device: how much of the room for keys is taken to be in use.
        ragged_fill: Share = 0.515,
        /// The launch of the kernel that merges the pieces of split keys.
        merge_launch: Microseconds = 2.56,
        /// What it spends on each piece of a row.
        merge_piece: Clocks = 42.5,
        /// What it spends on starting each row's CTA.
        merge_row: Clocks = 2.74,
    }
}
