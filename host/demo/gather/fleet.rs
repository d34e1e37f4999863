//! Plans the suites for GPUs that are not here, from their published figures.

use super::suites;
use super::timings::Device;
use ferrogemm::internal::{COSTS, Limits, Modelled};

/// The name, the architecture, SMs, the boost clock in MHz, bandwidth in GB/s, L2 in MiB, an SM's shared memory in KiB,
/// its threads and its blocks, and the dense TFLOP/s of f16 with sums in f32.
const CARDS: [(&str, [u32; 9]); 6] = [
    ("Tesla T4", [75, 40, 1590, 320, 4, 64, 1024, 16, 65]),
    ("NVIDIA A100-SXM4-80GB", [80, 108, 1410, 2039, 40, 164, 2048, 32, 312]),
    ("NVIDIA GeForce RTX 3090", [86, 82, 1695, 936, 6, 100, 1536, 16, 71]),
    ("NVIDIA GeForce RTX 4090", [89, 128, 2520, 1008, 72, 100, 1536, 24, 165]),
    ("NVIDIA GeForce RTX 5090", [120, 170, 2407, 1792, 96, 100, 1536, 24, 210]),
    ("NVIDIA B200", [100, 148, 1965, 8000, 126, 228, 2048, 32, 2250]),
];

/// Each card, with its peak FLOP/s.
fn cards() -> impl Iterator<Item = (Device, f64)> {
    CARDS.into_iter().map(|(name, [arch, sms, megahertz, bandwidth, l2, shared, threads, blocks, teraflops])| {
        let reserved = if arch >= 80 { 1 << 10 } else { 0 };
        let limits = Limits {
            arch,
            multiprocessors: sms,
            clock_hz: f64::from(megahertz) * 1e6,
            memory_bytes_per_second: f64::from(bandwidth) * 1e9,
            l2_bytes: u64::from(l2) << 20,
            shared_bytes_per_multiprocessor: shared << 10,
            shared_bytes_per_block: (shared << 10) - reserved,
            reserved_shared_bytes_per_block: reserved,
            threads_per_multiprocessor: threads,
            blocks_per_multiprocessor: blocks,
            resident_clusters: [0, sms, 0, 0, 0, 0, 0, 0, 0],
            ..Limits::h100()
        };
        (
            Device { name: name.into(), limits: limits.named(name), scratch_limit: 256 << 20 },
            f64::from(teraflops) * 1e12,
        )
    })
}

#[test]
fn tiles_fit_and_fill_each_card_and_no_plan_beats_its_peaks() {
    let rows: Vec<_> =
        suites::workloads().into_iter().filter(|(suite, _)| suite == "llm" || suite == "deepbench").collect();
    assert_eq!(rows.len(), 120 + 248);
    let mut faults = Vec::new();
    for ((device, peak), (_, workload)) in cards().flat_map(|card| rows.iter().map(move |row| (card.clone(), row))) {
        let (limits, plan) = (&device.limits, device.plans(workload).unwrap().swap_remove(0));
        let Modelled::Product(product) = &plan else { unreachable!("these suites have only products") };
        let [m, n, k] = ["m", "n", "k"].map(|word| workload.get(word) as f64);
        let (bytes, sms) = (2.0 * (m * k + k * n), f64::from(limits.multiprocessors));
        let from_memory = if bytes > limits.l2_bytes as f64 { bytes / limits.memory_bytes_per_second } else { 0.0 };
        let least = from_memory.max(2.0 * m * n * k / peak);
        let (ctas, shared_bytes) = product.launch();
        // Half of the SMs can keep memory busy. Arithmetic needs them all, in most of their turns.
        let ctas = f64::from(ctas);
        let fills = match bytes / limits.memory_bytes_per_second > 2.0 * m * n * k / peak {
            true => ctas >= sms / 2.0,
            false => ctas / (sms * (ctas / sms).ceil()) >= 0.7 || product.is_cut() && ctas >= sms,
        };
        let rules = [
            ("does not run", limits.runs(plan.kernel().arch)),
            ("does not fit", shared_bytes <= limits.shared_bytes_per_block),
            ("leaves SMs idle", least < 20e-6 || fills),
            ("is modelled above the peak", plan.seconds(limits, &COSTS) >= 0.95 * least),
        ];
        let broken = rules.into_iter().filter(|(_, holds)| !holds);
        faults.extend(broken.map(|(fault, _)| format!("{}, {workload}: {} {fault}", device.name, product.label)));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_large_product_is_modelled_near_the_peak_where_mma_sync_can_reach_it() {
    for (device, peak) in cards().filter(|(device, _)| [80, 86, 89, 120].contains(&device.limits.arch)) {
        let plan = device.plans(&"gemm f16 m=8192 n=8192 k=8192 b_t".parse().unwrap()).unwrap().swap_remove(0);
        let share = 2.0 * 8192f64.powi(3) / plan.seconds(&device.limits, &COSTS) / peak;
        assert!((0.6..=1.03).contains(&share), "{}: {share}", device.name);
    }
}
