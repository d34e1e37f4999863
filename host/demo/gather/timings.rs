//! The file that `gemm-demo gather` writes and `cargo xtask fit` reads. Both compile this module.
//!
//! It is text, with tabs between fields. The first line has the GPU's name, and its limits. Each other line has the suite
//! that a workload comes from, the workload, and `TAG=IN_MODEL/REPEATED`, in nanoseconds, for each plan that was timed.
//! A lone number stands for both.

use super::workload::{Action, Memory, Workload};
use ferrogemm::internal::{Limits, Modelled, abi::Arch};
use ferrogemm::{Attention, Element, Float, Gemm, Multiplies, ViewMut};
use std::{fmt, str::FromStr};

/// The suite of the random workloads, which alone are fitted to.
pub const DRAWN: &str = "drawn";

/// The GPU on which the plans were made and timed.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub name: String,
    pub limits: Limits,
    pub scratch_limit: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub suite: String,
    pub workload: Workload,
    /// With each timed plan's [`tag`].
    pub times: Vec<(u32, Times)>,
}

/// The seconds of one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    /// Behind a foreign kernel, on cold weights.
    pub in_model: f64,
    /// Behind the same call.
    pub repeated: f64,
}

/// A short name for a plan among those of its workload: 28 bits of the FNV-1a hash of its key.
pub fn tag(plan: &Modelled) -> u32 {
    plan.key().bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)) >> 4
}

impl Device {
    /// The plans that the planner chooses among, fastest first by its own costs.
    pub fn plans(&self, workload: &Workload) -> ferrogemm::Result<Vec<Modelled>> {
        // SAFETY: listing plans queues nothing.
        let mut plans = unsafe { workload.act(Memory::NOWHERE, self) }?;
        plans.retain(|plan| !workload.has("portable") || plan.kernel().arch != Arch::Sm90a);
        Ok(plans)
    }

    /// Its whole numbers, in the order of the file.
    fn counts(&mut self) -> impl Iterator<Item = &mut u32> {
        let limits = &mut self.limits;
        let single = [
            &mut limits.arch,
            &mut limits.multiprocessors,
            &mut limits.shared_bytes_per_block,
            &mut limits.shared_bytes_per_multiprocessor,
            &mut limits.reserved_shared_bytes_per_block,
            &mut limits.threads_per_multiprocessor,
            &mut limits.blocks_per_multiprocessor,
            &mut limits.registers_per_multiprocessor,
        ];
        single.into_iter().chain(&mut limits.resident_clusters)
    }
}

impl Action for &Device {
    type Output = Vec<Modelled>;

    fn product<A: Multiplies<A>, O: Element>(self, gemm: Gemm<A>, out: ViewMut<O>) -> ferrogemm::Result<Self::Output> {
        Modelled::products(&gemm, &out, &self.limits, self.scratch_limit)
    }

    fn attention<T: Float>(self, attention: Attention<T>, out: ViewMut<T>) -> ferrogemm::Result<Self::Output> {
        Modelled::attentions(&attention, &out, &self.limits, self.scratch_limit)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Limits { clock_hz, memory_bytes_per_second, l2_bytes, .. } = self.limits;
        write!(f, "{}\t{clock_hz}\t{memory_bytes_per_second}\t{l2_bytes}\t{}", self.name, self.scratch_limit)?;
        self.clone().counts().try_for_each(|count| write!(f, "\t{count}"))
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let mut fields = line.split('\t');
        let mut device =
            Self { name: fields.next().unwrap_or_default().into(), limits: Limits::h100(), scratch_limit: 0 };
        let mut next = || fields.next().and_then(|field| field.parse::<f64>().ok()).ok_or("this is not a GPU's limits");
        (device.limits.clock_hz, device.limits.memory_bytes_per_second) = (next()?, next()?);
        (device.limits.l2_bytes, device.scratch_limit) = (next()? as u64, next()? as usize);
        for count in device.counts() {
            *count = next()? as u32;
        }
        Ok(Self { limits: device.limits.named(&device.name), ..device })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\t{}", self.suite, self.workload)?;
        self.times.iter().try_for_each(|(tag, Times { in_model, repeated })| {
            write!(f, "\t{tag:x}={:.0}", in_model * 1e9)?;
            if repeated == in_model { Ok(()) } else { write!(f, "/{:.0}", repeated * 1e9) }
        })
    }
}

impl FromStr for Row {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let mut fields = line.split('\t');
        let (suite, workload) = (fields.next().unwrap_or_default().into(), fields.next().unwrap_or_default().parse()?);
        let time = |field: &str| {
            let (tag, nanoseconds) = field.split_once('=')?;
            let (in_model, repeated) = nanoseconds.split_once('/').unwrap_or((nanoseconds, nanoseconds));
            let seconds = |text: &str| Some(text.parse::<std::num::NonZeroU64>().ok()?.get() as f64 / 1e9);
            let times = Times { in_model: seconds(in_model)?, repeated: seconds(repeated)? };
            Some((u32::from_str_radix(tag, 16).ok()?, times))
        };
        let times = fields.map(|field| time(field).ok_or_else(|| format!("`{field}` is not a plan's time")));
        Ok(Self { suite, workload, times: times.collect::<Result<_, _>>()? })
    }
}
