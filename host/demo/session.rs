//! The device that a command works on.

use crate::{
    cublas::Cublas,
    failure::{Failure, Result},
    foreign::Foreign,
};
use ferrogemm::{Error, Gpu, Stream};
use std::cell::OnceCell;

pub struct Session {
    /// First, so that it is dropped before the stream it uses.
    cublas: OnceCell<Option<Cublas>>,
    foreign: OnceCell<Foreign>,
    pub stream: Stream,
    pub gpu: Gpu,
    /// One line that says what does the work, and if that is the emulator, why.
    pub banner: String,
}

impl Session {
    /// Opens the device, and prints the banner.
    pub fn open(emulate: bool) -> Result<Self> {
        Self::open_quietly(emulate).inspect(|session| println!("{}", session.banner))
    }

    /// Opens the device that FERROGEMM_DEVICE names. With none named and no GPU, falls back to the emulator.
    pub fn open_quietly(emulate: bool) -> Result<Self> {
        let named = std::env::var_os("FERROGEMM_DEVICE").is_some_and(|name| !name.is_empty());
        let (gpu, reason) = match if emulate { Gpu::emulated() } else { Gpu::from_env() } {
            Ok(gpu) => (gpu, "as asked".to_owned()),
            Err(error @ Error::InvalidArgument { .. }) => return Err(Failure::Input(error.to_string())),
            Err(error) if emulate || named => return Err(error.into()),
            Err(error) => {
                let reason = match &error {
                    Error::NoDriver { .. } => "as there is no GPU: no NVIDIA driver was found".to_owned(),
                    other => format!("as there is no GPU to use ({other})"),
                };
                (Gpu::emulated().map_err(|_| error)?, reason)
            }
        };
        let banner = match gpu.is_emulated() {
            true => format!("Running in the CPU emulator, which checks results but times nothing, {reason}."),
            false => format!("Running on {}.", gpu.name()),
        };
        Ok(Self { cublas: OnceCell::new(), foreign: OnceCell::new(), stream: gpu.stream()?, gpu, banner })
    }

    pub fn is_emulated(&self) -> bool {
        self.gpu.is_emulated()
    }

    pub fn l2_bytes(&self) -> usize {
        ferrogemm::internal::limits(&self.gpu).l2_bytes as usize
    }

    /// The device's memory that is free, or that our pool holds.
    pub fn memory_bytes(&self) -> Result<f64> {
        let memory = self.gpu.memory()?;
        Ok((memory.free + memory.pooled) as f64)
    }

    /// The kernel that goes between calls, made and timed on first use.
    pub fn foreign(&self) -> Result<&Foreign> {
        match self.foreign.get() {
            Some(foreign) => Ok(foreign),
            None => Foreign::new(&self.stream).map(|foreign| self.foreign.get_or_init(|| foreign)),
        }
    }

    /// cuBLAS, started on first use, if this is a GPU and it is installed.
    pub fn cublas(&self) -> Option<&Cublas> {
        let load = || Cublas::load(&self.stream).inspect_err(|error| eprintln!("cuBLAS does not start: {error}"));
        self.cublas.get_or_init(|| if self.is_emulated() { None } else { load().ok().flatten() }).as_ref()
    }
}
