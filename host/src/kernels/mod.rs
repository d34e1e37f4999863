//! The embedded kernels, each loaded when it is first used. The driver compiles those that were not assembled ahead.

mod embedded;
mod load;
mod retarget;
mod stack;

pub(crate) use embedded::{Embedded, STAMP};
pub(crate) use load::{allow_shared_bytes, c_string, find_function};

use crate::driver::types::{Handle, LaunchAttribute, LaunchConfig};
use crate::driver::{Checked, Context, Owned, check, lock, sys};
use crate::limits::Limits;
use crate::{Error, Result};
use cust::function::{Function, FunctionAttribute};
use cust::module::Module;
use ferrogemm_kernels::abi::{self, Entry};
use load::load_module;
use stack::reserve_stack;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// A kernel that is ready to launch.
pub(crate) struct Loaded {
    pub function: Function<'static>,
    /// Whether the driver took the embedded machine code, and so compiled nothing.
    pub is_assembled: bool,
    _module: Owned<Module>,
}

/// The name and PTX of a kernel with a user's epilogue. It is launched as one of the library's is, with a second parameter.
pub(crate) type Twin = &'static (&'static str, &'static str);

/// One kernel's place. It has a lock of its own, so that several kernels can be compiled at once.
type Slot = Arc<Mutex<Option<Arc<Loaded>>>>;

/// The kernels that one GPU has loaded, by name and by the address of their twin, or 0.
#[derive(Default)]
pub(crate) struct Kernels(Mutex<HashMap<(&'static str, usize), Slot>>);

impl Kernels {
    /// Loads a kernel or its twin, unless that has been done.
    pub fn load(
        &self,
        kernel: &'static Entry,
        twin: Option<Twin>,
        context: &Arc<Context>,
        limits: &Limits,
    ) -> Result<Arc<Loaded>> {
        let _entered = context.enter()?;
        let key = (kernel.name, twin.map_or(0, |twin| std::ptr::from_ref(twin).addr()));
        let slot = lock(&self.0).entry(key).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(loaded) = &*slot {
            return Ok(loaded.clone());
        }
        Ok(slot.insert(Arc::new(compile(kernel, twin, context, limits, kernel.shared_bytes)?)).clone())
    }

    /// Those of the library's that have been asked for.
    pub fn names(&self) -> Vec<&'static str> {
        lock(&self.0).keys().filter(|(_, twin)| *twin == 0).map(|&(name, _)| name).collect()
    }
}

/// The kernel may be given `shared_bytes`, or as much of that as the GPU has. The context is entered.
fn compile(
    kernel: &Entry,
    twin: Option<Twin>,
    context: &Arc<Context>,
    limits: &Limits,
    shared_bytes: u32,
) -> Result<Loaded> {
    let Entry { name, arch, .. } = *kernel;
    if !limits.runs(arch) {
        let subject = format!("the kernel `{name}`");
        let old_gpu = || Error::Unsupported(format!("{subject} needs {arch:?}, and this GPU is sm_{}", limits.arch));
        return Err(limits.old_driver(arch, &subject).unwrap_or_else(old_gpu));
    }
    let (name, (module, is_assembled)) = match twin {
        Some(&(name, ptx)) => (name, (load_foreign(&retarget::for_arch(ptx, limits.arch), context)?, false)),
        None => (name, load_embedded(name, context, limits)?),
    };
    // SAFETY: `Loaded` keeps the two together.
    let function = unsafe { find_function(&module, name) }?;
    if shared_bytes > 0 {
        let fixed = function.get_attribute(FunctionAttribute::SharedMemorySizeBytes).checked()? as u32;
        allow_shared_bytes(&function, shared_bytes.min(limits.shared_bytes_per_block - fixed))?;
    }
    Ok(Loaded { function, is_assembled, _module: Owned::new(context, module) })
}

/// Also returns whether the driver took its machine code.
fn load_embedded(name: &str, context: &Context, limits: &Limits) -> Result<(Module, bool)> {
    let left_out = || {
        let advice = "turn on ferrogemm's feature for it, such as `kernels-all`, and unset FERROGEMM_KERNELS";
        Error::Unsupported(format!("the kernel `{name}` is not in this build; {advice}"))
    };
    let embedded = Embedded::find(name).ok_or_else(left_out)?;
    let cubin = if context.is_emulated() { None } else { embedded.cubin() };
    // A driver refuses machine code for another GPU, or from a later CUDA than its own.
    Ok(match cubin.and_then(|cubin| Module::from_cubin(cubin, &[]).ok()) {
        Some(module) => (module, true),
        None => (load_module(&retarget::for_arch(&embedded.ptx(), limits.arch))?, false),
    })
}

/// Loads a module of a user's, which unlike ours may need a stack. The context is entered.
pub(crate) fn load_foreign(ptx: &str, context: &Context) -> Result<Module> {
    let module = load_module(ptx)?;
    // The emulator's stacks grow as needed.
    if context.is_emulated() { Ok(module) } else { reserve_stack(ptx).map(|()| module) }
}

/// Asks the driver how many clusters of each size can be resident with one block to an SM. The context is entered.
///
/// The question needs a kernel. Any will do, given enough shared memory to fill an SM, so it takes the shortest.
/// That kernel is returned too, as unloading it would wait for the GPU.
pub(crate) fn resident_clusters(context: &Arc<Context>, limits: &Limits) -> Result<([u32; 9], Loaded)> {
    let runnable = abi::kernels().filter(|kernel| limits.runs(kernel.arch));
    let sized = runnable.filter_map(|kernel| Some((kernel, Embedded::find(kernel.name)?.compressed_bytes())));
    let shortest = sized.min_by_key(|&(_, bytes)| bytes);
    let (kernel, _) = shortest.ok_or_else(|| Error::Unsupported("this build has no kernels".into()))?;
    let shared_bytes = limits.shared_bytes_per_multiprocessor / 2;
    let probe = compile(kernel, None, context, limits, shared_bytes)?;
    let mut clusters = limits.resident_clusters;
    for size in 2..clusters.len() as u32 {
        let attribute = LaunchAttribute::cluster(size);
        let config = LaunchConfig {
            grid: [size * limits.multiprocessors, 1, 1],
            block: [kernel.threads, 1, 1],
            shared_bytes,
            stream: Handle::default(),
            attributes: &attribute,
            attribute_count: 1,
        };
        let mut count = 0;
        // SAFETY: the function is loaded; the driver reads the configuration and writes one integer.
        check(unsafe {
            sys::cuOccupancyMaxActiveClusters(&mut count, Handle::from_pointer(probe.function.to_raw()), &config)
        })?;
        clusters[size as usize] = count as u32;
    }
    Ok((clusters, probe))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::first_cuda;

    /// From PTX 8.0 to 8.5, CUDA 12.x brought PTX 8.x.
    #[test]
    fn no_module_is_newer_than_the_driver_that_limits_asks_for() {
        for (kernel, ptx) in abi::kernels().filter_map(|kernel| Some((kernel, Embedded::find(kernel.name)?.ptx()))) {
            let (major, minor) = first_cuda(kernel.arch);
            assert!(major == 12 && minor <= 5 && ptx.contains(&format!(".version 8.{minor}\n")), "{}", kernel.name);
        }
    }
}
