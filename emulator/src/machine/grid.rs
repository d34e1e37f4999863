//! Runs a grid's clusters over the host's cores.

use super::cluster::{Resident, point};
use super::history::Watch;
use super::output::Output;
use crate::check::{History, Releases, lock};
use crate::fault::require;
use crate::heap::{HEAP_BYTES, Heap};
use crate::launch::volume;
use crate::memory::Map;
use crate::module::Variables;
use crate::program::Program;
use crate::{Counters, Device, Fault, Kernel, Launch};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::thread;

/// After this many rounds in which no warp changes anything, a cluster is stuck.
const IDLE_ROUNDS: u32 = 1 << 14;
/// A launch with fewer warps times instructions than this is not worth a thread.
const SMALL_LAUNCH: u64 = 4096;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// All that a launch's clusters have in common.
pub(crate) struct Grid<'a> {
    pub device: &'a Device,
    pub program: &'a Program,
    pub variables: &'a Variables,
    pub launch: &'a Launch,
    pub parameters: &'a [u8],
    pub map: &'a Map,
    pub watch: &'a Watch,
    pub history: History,
    pub releases: Releases,
    pub heap: Mutex<Heap>,
    heap_start: Option<u64>,
    pub output: Mutex<Output>,
}

impl Grid<'_> {
    /// Clusters along each axis.
    pub fn clusters(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.launch.grid[axis] / self.launch.cluster[axis])
    }

    pub fn in_heap(&self, address: u64) -> bool {
        self.heap_start.is_some_and(|start| (start..start + HEAP_BYTES).contains(&address))
    }

    /// The index of a cluster's block.
    pub fn block(&self, cluster: u64, rank: u32) -> [u32; 3] {
        let (origin, within) = (point(cluster, self.clusters()), point(rank.into(), self.launch.cluster));
        std::array::from_fn(|axis| origin[axis] * self.launch.cluster[axis] + within[axis])
    }
}

pub(crate) fn run(
    device: &Device,
    kernel: &Kernel,
    launch: &Launch,
    parameters: &[u8],
    heap: &mut Heap,
    printed: &mut Vec<u8>,
) -> Result<Counters, Fault> {
    let Kernel { program, variables } = kernel;
    let needed = program.parameters.last().map_or(0, |(offset, bytes)| offset + bytes);
    require!(
        parameters.len() >= needed,
        InvalidValue,
        "`{}` takes {needed} bytes of parameters, and was given {}",
        program.name,
        parameters.len()
    );
    if program.uses_heap && heap.start.is_none() {
        heap.start = Some(device.allocate(HEAP_BYTES)?);
    }
    let map = &device.memory().map.clone();
    let (parameters, watch) = (&parameters[..needed], &Watch::new(map));
    loop {
        let grid = Grid {
            device,
            program,
            variables,
            launch,
            parameters,
            map,
            watch,
            history: History::new(),
            releases: Releases::default(),
            heap: Mutex::new(heap.clone()),
            heap_start: heap.start,
            output: Mutex::default(),
        };
        let result = if launch.cooperative { run_cooperative(&grid) } else { run_independent(&grid) };
        if !grid.undo() {
            *heap = std::mem::take(&mut lock(&grid.heap));
            printed.extend(lock(&grid.output).take());
            return result;
        }
    }
}

/// Gives all clusters turns on one thread.
fn run_cooperative(grid: &Grid) -> Result<Counters, Fault> {
    let mut residents: Vec<_> = (0..volume(grid.clusters())).map(|index| Resident::new(grid, index)).collect();
    let mut idle = 0;
    while let Some(unfinished) = residents.iter().position(|resident| !resident.finished()) {
        if idle == IDLE_ROUNDS {
            return Err(residents[unfinished].deadlock(grid));
        }
        idle += 1;
        for resident in &mut residents {
            if resident.round(grid)? {
                idle = 0;
            }
        }
    }
    let mut total = Counters::default();
    residents.iter().for_each(|resident| total += resident.cluster.counters);
    Ok(total)
}

/// What the workers of one launch share.
struct Team {
    next: AtomicU64,
    failed: AtomicBool,
    standing: Mutex<Standing>,
    changed: Condvar,
}

#[derive(Default)]
struct Standing {
    /// Workers that have not finished, and those of them that have been stuck throughout this epoch.
    workers: usize,
    stuck: usize,
    /// Counts the times that a cluster has ended, or has stuck after doing something. Either may free another.
    epoch: u64,
}

impl Standing {
    fn next_epoch(&mut self) {
        (self.epoch, self.stuck) = (self.epoch + 1, 0);
    }
}

/// Gives each worker a cluster at a time, in order. Of several faults, that of the first cluster is reported.
fn run_independent(grid: &Grid) -> Result<Counters, Fault> {
    let warps = volume(grid.launch.grid).saturating_mul(volume(grid.launch.block).div_ceil(32));
    let small = warps.saturating_mul(grid.program.ops.len() as u64) < SMALL_LAUNCH;
    let workers = if small { 1 } else { volume(grid.clusters()).min(*CORES as u64) };
    let team = Team { next: 0.into(), failed: false.into(), standing: Mutex::default(), changed: Condvar::new() };
    let mut results = thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..workers).filter_map(|_| thread::Builder::new().spawn_scoped(scope, || team.work(grid)).ok()).collect();
        let mut results = vec![team.work(grid)];
        results
            .extend(helpers.into_iter().map(|helper| helper.join().unwrap_or_else(|e| std::panic::resume_unwind(e))));
        results
    });
    results.sort_by_key(|result| result.as_ref().err().map(|(index, _)| *index));
    let mut total = Counters::default();
    for result in results {
        total += result.map_err(|(_, fault)| fault)?;
    }
    Ok(total)
}

impl Team {
    fn work(&self, grid: &Grid) -> Result<Counters, (u64, Fault)> {
        self.change(|standing| standing.workers += 1);
        let mut total = Counters::default();
        let result = loop {
            let index = if self.failed.load(SeqCst) { u64::MAX } else { self.next.fetch_add(1, SeqCst) };
            if index >= volume(grid.clusters()) {
                break Ok(total);
            }
            match self.finish(grid, Resident::new(grid, index)) {
                Ok(counters) => total += counters,
                Err(fault) => {
                    self.failed.store(true, SeqCst);
                    break Err((index, fault));
                }
            }
        };
        self.change(|standing| standing.workers -= 1);
        result
    }

    fn finish(&self, grid: &Grid, mut resident: Resident) -> Result<Counters, Fault> {
        let (mut idle, mut epoch, mut has_moved) = (0, 0, false);
        while !resident.finished() {
            if resident.round(grid)? {
                (idle, has_moved) = (0, true);
            } else if idle < IDLE_ROUNDS {
                idle += 1;
            } else if std::mem::take(&mut has_moved) {
                self.change(Standing::next_epoch);
            } else if resident.cluster.polls_global && self.others_may_help(&mut epoch) {
                idle = 0;
            } else {
                return Err(resident.deadlock(grid));
            }
        }
        self.change(Standing::next_epoch);
        Ok(resident.cluster.counters)
    }

    fn change(&self, change: impl FnOnce(&mut Standing)) {
        change(&mut lock(&self.standing));
        self.changed.notify_all();
    }

    /// For a cluster that spins on global memory: waits until another has done something and stopped, or all workers
    /// are stuck too.
    fn others_may_help(&self, seen: &mut u64) -> bool {
        self.change(|standing| standing.stuck += usize::from(standing.epoch == *seen));
        let waits = |standing: &mut Standing| standing.epoch == *seen && standing.stuck < standing.workers;
        let epoch = self.changed.wait_while(lock(&self.standing), waits).unwrap_or_else(PoisonError::into_inner).epoch;
        std::mem::replace(seen, epoch) != epoch
    }
}
