//! Assembles every kernel for the GPUs that may run it, and holds the tuned ones to staying in registers.

use crate::ptxas::{Ptxas, Usage};
use crate::{Module, Result, retarget};
use ferrogemm_kernels::abi;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Where a portable kernel is assembled, besides its own architecture.
const LATER: [u32; 6] = [80, 86, 89, 90, 100, 120];

pub fn run(modules: &[Module]) -> Result<()> {
    let target_dir = modules.first().and_then(|module| module.path.ancestors().nth(2)).ok_or("there is no kernel")?;
    let ptxas = Ptxas::find(&target_dir.join("nvptx/cache"))?;
    let jobs: Vec<(&Module, String)> = modules
        .iter()
        .flat_map(|module| architectures(module.target()).into_iter().map(move |a| (module, a)))
        .collect();
    let results = in_parallel(&jobs, |(module, arch)| ptxas.assemble(&as_loaded(&module.text, arch), arch));

    let width = modules.iter().map(|module| module.name.len()).max().unwrap_or(0);
    println!("{:width$}  static shared  dynamic shared  registers (+ bytes of local memory)", "kernel");
    let mut failures = refusals_of_old_releases(modules, &target_dir.join("nvptx/cache"))?;
    for module in modules {
        let name = &module.name;
        let Some(kernel) = abi::kernels().find(|kernel| kernel.name == name) else {
            failures.push(format!("{name} is not in the table of kernels"));
            continue;
        };
        failures.extend(faults_in_text(&module.text, kernel.tuned).map(|fault| format!("{name} {fault}")));
        let (mut static_shared, mut registers) = (0, String::new());
        for ((_, arch), result) in jobs.iter().zip(&results).filter(|((other, _), _)| other.name == *name) {
            match result {
                Ok(usage) => {
                    static_shared = static_shared.max(usage.static_shared_bytes);
                    let local = if usage.local_bytes > 0 { format!("+{}", usage.local_bytes) } else { String::new() };
                    registers += &format!("  {arch} {:>3}{local}", usage.registers);
                    failures
                        .extend(fault(usage).filter(|_| kernel.tuned).map(|fault| format!("{name} on {arch} {fault}")));
                }
                Err(report) => failures.push(format!("{name} does not assemble for {arch}:\n    {report}")),
            }
        }
        println!("{name:width$}  {static_shared:>13}  {:>14}{registers}", kernel.shared_bytes);
    }
    if !failures.is_empty() {
        return Err(format!("there are {} faults:\n  {}", failures.len(), failures.join("\n  ")).into());
    }
    println!("{} kernels assemble, and no tuned one leaves its registers or traps", modules.len());
    Ok(())
}

/// The oldest CUDA whose driver is said to run a module for `target`, as in the library's `first_cuda`.
fn oldest_release(target: &str) -> &'static str {
    match target {
        "sm_89" => "12.4",
        "sm_90" | "sm_90a" => "12.1",
        _ => "12.0",
    }
}

/// Assembles each module once with the ptxas of its oldest release. That is for Hopper, where all its lines are enabled.
fn refusals_of_old_releases(modules: &[Module], cache: &Path) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    for release in modules.iter().map(|module| oldest_release(module.target())).collect::<BTreeSet<_>>() {
        let ptxas = Ptxas::of_release(release, cache)?;
        let modules: Vec<_> = modules.iter().filter(|module| oldest_release(module.target()) == release).collect();
        let refusals = in_parallel(&modules, |module| {
            let arch = if module.target() == "sm_90a" { "sm_90a" } else { "sm_90" };
            let report = ptxas.assemble(&as_loaded(&module.text, arch), arch).err()?;
            Some(format!("{} does not assemble with CUDA {release}:\n    {report}", module.name))
        });
        failures.extend(refusals.into_iter().flatten());
    }
    Ok(failures)
}

/// What is wrong with a module, whatever ptxas makes of it.
fn faults_in_text(ptx: &str, tuned: bool) -> impl Iterator<Item = &'static str> {
    let has = |test: fn(&str) -> bool| ptx.split([' ', '\t', '\n', ';', '{']).any(test);
    let is_hinted_copy = |word: &str| word.starts_with("cp.async.c") && word.contains(".L2::cache_hint");
    let faults = [
        (tuned && ptx.contains(".local"), "uses local memory: an array is indexed by a value that is not constant"),
        (tuned && has(|word| word == "trap"), "can trap: something in it may panic, such as an index or an assert"),
        // ptxas 12.2 to 13.3 get it wrong for sm_90 and later, if the shared address has a uniform part.
        (has(is_hinted_copy), "has a `cp.async` with an L2 cache hint, which ptxas can miscompile: drop the hint"),
    ];
    faults.into_iter().filter_map(|(found, fault)| found.then_some(fault))
}

/// Why a tuned kernel would fail with this usage.
fn fault(usage: &Usage) -> Option<String> {
    match usage {
        Usage { spilled_bytes: bytes @ 1.., .. } => Some(format!("spills {bytes} bytes")),
        Usage { local_bytes: bytes @ 1.., .. } => Some(format!("uses {bytes} bytes of local memory")),
        Usage { slowdowns, .. } => slowdowns.first().map(|message| format!("is slowed: {message}")),
    }
}

/// The number in a name such as `sm_80`. There is none for `sm_90a`, which runs on nothing later.
fn portable_number(arch: &str) -> Option<u32> {
    arch.strip_prefix("sm_")?.parse().ok()
}

fn architectures(own: &str) -> Vec<String> {
    let later = LATER.iter().filter(|&&later| portable_number(own).is_some_and(|own| own < later));
    [own.to_owned()].into_iter().chain(later.map(|number| format!("sm_{number}"))).collect()
}

/// The module as the library hands it to the driver on that architecture.
pub fn as_loaded(ptx: &str, arch: &str) -> String {
    retarget::for_arch(ptx, portable_number(arch.trim_end_matches('a')).unwrap_or(0)).into_owned()
}

pub fn in_parallel<T: Sync, R: Send + Sync>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let results: Vec<OnceLock<R>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for index in indices.take_while(|&index| index < items.len()) {
                    results[index].get_or_init(|| work(&items[index]));
                }
            });
        }
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_portable_kernels_are_checked_on_later_gpus() {
        assert_eq!(architectures("sm_90a"), ["sm_90a"]);
        assert_eq!(architectures("sm_75"), ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]);
        assert_eq!(architectures("sm_89"), ["sm_89", "sm_90", "sm_100", "sm_120"]);
    }

    #[test]
    fn hopper_lines_are_enabled_from_sm_90() {
        let ptx = ".target sm_75\n\t// sm_90: griddepcontrol.wait;\n";
        assert_eq!(as_loaded(ptx, "sm_86"), ptx);
        assert_eq!(as_loaded(ptx, "sm_100"), ".target sm_90\ngriddepcontrol.wait;\n");
        let hopper = ptx.replace("sm_75", "sm_90a");
        assert_eq!(as_loaded(&hopper, "sm_90a"), ".target sm_90a\ngriddepcontrol.wait;\n");
    }

    #[test]
    fn a_trap_is_a_fault_in_a_tuned_kernel_and_a_hinted_copy_in_any() {
        let faults = |ptx| [true, false].map(|tuned| faults_in_text(ptx, tuned).count());
        assert_eq!(faults("\ttrap;\n"), [1, 0]);
        assert_eq!(faults("\t@%p1 trap;\n"), [1, 0]);
        assert_eq!(faults("{ cp.async.cg.shared.global.L2::cache_hint.L2::128B [%r1], [%rd1], 16, %rd2; }"), [1, 1]);
        assert_eq!(faults("\tcp.async.ca.shared.global.L2::cache_hint [%r1], [%rd1], 4, %rd2;"), [1, 1]);
        assert_eq!(faults(".entry bootstrap\n\tcp.async.cg.shared.global.L2::128B [%r1], [%rd1], 16;"), [0, 0]);
        assert_eq!(faults("\tcp.async.bulk.tensor.4d.shared::cluster.global.L2::cache_hint [%r1];"), [0, 0]);
    }

    #[test]
    fn spills_local_memory_and_slowdowns_are_faults() {
        let clean =
            || Usage { registers: 32, static_shared_bytes: 0, local_bytes: 0, spilled_bytes: 0, slowdowns: vec![] };
        assert_eq!(fault(&clean()), None);
        assert!(fault(&Usage { spilled_bytes: 4, ..clean() }).is_some());
        assert!(fault(&Usage { local_bytes: 16, ..clean() }).is_some());
        assert!(fault(&Usage { slowdowns: vec!["(C7510)".into()], ..clean() }).is_some());
    }
}
