//! A user's own kernels, from PTX.

mod signature;
mod tensor_map;

use crate::call::Launch;
use crate::driver::types::Handle;
use crate::driver::{Checked, NOT_FOUND, check, sys};
use crate::kernels::{allow_shared_bytes, c_string, find_function, load_foreign};
use crate::order::Access;
use crate::resource::{Kind, Resource, Tracked};
use crate::view::Operand;
use crate::{Element, Error, Gpu, Layout, Result, Stream, View, ViewMut};
use cust::function::FunctionAttribute;
use signature::Signature;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

/// Compiled PTX, from [`Gpu::load_ptx`]. It is unloaded once it, its functions and the graphs that launch them are
/// dropped, which waits for their queued work.
pub struct Module {
    resource: Arc<Resource>,
    signatures: Vec<Signature>,
}

/// One kernel of a [`Module`].
pub struct Function {
    function: cust::function::Function<'static>,
    module: Arc<Resource>,
    signature: Signature,
}

/// A launch of a [`Function`], built an argument at a time, in the order of the kernel's parameters.
///
/// ```
/// # let ptx = ".version 7.0 .target sm_75 .address_size 64
/// #     .visible .entry scale(.param .f32 a, .param .u64 x) {
/// #         .reg .b32 %r; .reg .b64 %rd<2>; .reg .f32 %f<2>;
/// #         ld.param.f32 %f0, [a]; ld.param.u64 %rd0, [x]; mov.u32 %r, %tid.x;
/// #         mul.wide.u32 %rd1, %r, 4; add.s64 %rd0, %rd0, %rd1;
/// #         ld.global.f32 %f1, [%rd0]; mul.f32 %f1, %f1, %f0; st.global.f32 [%rd0], %f1; ret;
/// #     }";
/// let gpu = ferrogemm::Gpu::emulated()?;
/// let stream = gpu.stream()?;
/// let mut x = stream.upload(&[1.0f32, 2.0, 3.0])?;
/// let scale = gpu.load_ptx(ptx)?.function("scale")?;
/// let launch = scale.launch([1], [3]).arg(&2.0f32).view_mut(x.view_mut([3])?);
/// // SAFETY: each thread of `scale(a: f32, x: *mut f32)` touches the element of its own index, and no other.
/// unsafe { launch.run(&stream) }?;
/// assert_eq!(stream.download(&x)?, [2.0, 4.0, 6.0]);
/// # Ok::<(), ferrogemm::Error>(())
/// ```
#[must_use = "nothing is queued until `run`"]
pub struct KernelLaunch<'a> {
    function: &'a Function,
    launch: Launch,
    block: [u32; 3],
    arguments: Vec<Argument<'a>>,
}

enum Argument<'a> {
    Value {
        pointer: *const c_void,
        bytes: usize,
        type_name: &'static str,
    },
    /// Passed as the address of its first element.
    View(Operand<'a>, Access),
    /// Passed as the map that the driver encodes.
    TensorMap(tensor_map::Mapped<'a>),
}

impl Gpu {
    /// Compiles PTX text for this GPU. An error carries the compiler's message.
    pub fn load_ptx(&self, ptx: &str) -> Result<Module> {
        let _entered = self.context().enter()?;
        let module = load_foreign(ptx, self.context())?;
        Ok(Module { resource: Tracked::share(self, 0, Kind::Module(module)), signatures: signature::parse(ptx) })
    }
}

impl Module {
    /// The kernel with this name. It may be given as much dynamic shared memory as the GPU has.
    pub fn function(&self, name: &str) -> Result<Function> {
        let _entered = self.resource.context().enter()?;
        // SAFETY: the result holds the module.
        let function = unsafe { find_function(self.loaded(), name) }?;
        let fixed = function.get_attribute(FunctionAttribute::SharedMemorySizeBytes).checked()? as u32;
        allow_shared_bytes(&function, self.resource.gpu.limits().shared_bytes_per_block.saturating_sub(fixed))?;
        let signature =
            self.signatures.iter().find(|signature| signature.kernel() == name).cloned().ok_or_else(|| {
                Error::Unsupported(format!("`{name}` has a parameter that is neither a number nor an array of numbers"))
            })?;
        Ok(Function { function, module: self.resource.clone(), signature })
    }

    /// Copies `values` to the start of the module's `.const` or `.global` variable `name`, after the launches queued so
    /// far on any stream. This waits for the stream.
    pub fn write_variable<T: Element>(&mut self, stream: &Stream, name: &str, values: &[T]) -> Result<()> {
        let entered = self.resource.context().enter()?;
        let (mut address, mut bytes, symbol) = (0, 0, c_string("name", name)?);
        // `cust`'s form wants the size as a type, and panics if that is wrong.
        // SAFETY: the module's one field is its handle. The driver writes an address and a size.
        let found = check(unsafe {
            const { assert!(size_of::<cust::module::Module>() == size_of::<Handle>()) };
            sys::cuModuleGetGlobal_v2(
                &mut address,
                &mut bytes,
                std::mem::transmute_copy(self.loaded()),
                symbol.as_ptr(),
            )
        });
        drop(entered);
        if let Err(Error::Driver { code: NOT_FOUND, .. }) = found {
            return Err(Error::invalid("name", format!("is {name:?}, but the module has no such variable")));
        }
        found?;
        if size_of_val(values) > bytes {
            return Err(Error::invalid("values", format!("has {} bytes, and `{name}` {bytes}", size_of_val(values))));
        }
        let layout = Layout::packed([values.len()]);
        stream.write(
            values,
            ViewMut::new(Operand {
                dtype: T::DTYPE,
                address,
                layout,
                resource: Some(&self.resource),
                is_conjugated: false,
            })?,
        )
    }

    fn loaded(&self) -> &cust::module::Module {
        match &self.resource.kind {
            Kind::Module(module) => module,
            _ => unreachable!("`load_ptx` made this resource"),
        }
    }
}

impl Function {
    /// Starts a launch of `grid` blocks of `block` threads, each with one to three sides.
    pub fn launch<const GRID: usize, const BLOCK: usize>(
        &self,
        grid: [u32; GRID],
        block: [u32; BLOCK],
    ) -> KernelLaunch<'_> {
        const { assert!(matches!((GRID, BLOCK), (1..=3, 1..=3)), "a grid and a block have one to three sides") };
        let sides = |sides: &[u32]| std::array::from_fn(|axis| sides.get(axis).copied().unwrap_or(1));
        KernelLaunch { function: self, launch: Launch::new(sides(&grid)), block: sides(&block), arguments: Vec::new() }
    }

    /// How many blocks of this size, with this much dynamic shared memory, fit on one SM.
    pub fn resident_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let _entered = self.module.context().enter()?;
        self.function.max_active_blocks_per_multiprocessor(threads.into(), shared_bytes as usize).checked()
    }
}

impl<'a> KernelLaunch<'a> {
    /// Dynamic shared memory for each block. The default is none.
    pub fn shared_bytes(mut self, bytes: u32) -> Self {
        self.launch.shared_bytes = bytes;
        self
    }

    /// Groups blocks along x into clusters of this size, on compute capability 9.0 and later.
    pub fn cluster(mut self, blocks: u32) -> Self {
        self.launch.cluster = blocks;
        self
    }

    /// Makes all blocks resident at once, as a grid-wide barrier needs. The launch fails if they do not fit.
    pub fn cooperative(mut self, cooperative: bool) -> Self {
        self.launch.cooperative = cooperative;
        self
    }

    /// Passes a number, a tuple, an array or a struct by value. A slice's length is a `usize` after its view.
    pub fn arg<P: Copy>(mut self, value: &'a P) -> Self {
        let (pointer, bytes) = (std::ptr::from_ref(value).cast(), size_of::<P>());
        // A parameter of no size is left out of the PTX.
        if bytes > 0 {
            self.arguments.push(Argument::Value { pointer, bytes, type_name: std::any::type_name::<P>() });
        }
        self
    }

    /// Passes the address of a view's first element, and orders the launch as a read of it.
    pub fn view<T: Element>(self, view: View<'a, T>) -> Self {
        self.operand(view.operand(), Access::Read)
    }

    /// Passes the address of a view's first element, and orders the launch as a write of it.
    pub fn view_mut<T: Element>(self, view: ViewMut<'a, T>) -> Self {
        self.operand(view.operand(), Access::Write)
    }

    fn operand(mut self, operand: Operand<'a>, access: Access) -> Self {
        self.arguments.push(Argument::View(operand, access));
        self
    }

    /// Queues the kernel.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], which names the argument, if one is missing, is one too many, or has the wrong size
    /// or kind for its parameter, or is a view that no [tensor map](Self::tensor_map) can describe.
    ///
    /// # Safety
    /// Each argument is a valid value of its parameter's type, and means what the kernel takes it to. With this grid and
    /// block the kernel does not race, reads only memory that it was given, and writes only
    /// valid elements of its mutable views.
    pub unsafe fn run(mut self, stream: &Stream) -> Result<()> {
        self.function.signature.check(&self.arguments)?;
        let mut call = stream.begin()?;
        call.uses(&self.function.module, Access::Read)?;
        let mut parameters = Vec::with_capacity(self.arguments.len());
        for (index, argument) in self.arguments.iter_mut().enumerate() {
            parameters.push(match argument {
                Argument::TensorMap(mapped) => mapped.encode(&mut call, index)?,
                Argument::Value { pointer, .. } => pointer.cast_mut(),
                Argument::View(view, access) => {
                    view.check_stored()?;
                    view.resource.map_or(Ok(()), |resource| call.uses(resource, *access))?;
                    std::ptr::from_ref(&view.address).cast_mut().cast()
                }
            });
        }
        // SAFETY: the call keeps the context entered, and each parameter has a live argument of its size. The kernel
        // stays within those arguments, which is this function's condition.
        unsafe { self.launch.queue(call.queue(), &self.function.function, self.block, false, &parameters) }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").finish_non_exhaustive()
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").finish_non_exhaustive()
    }
}

impl fmt::Debug for KernelLaunch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelLaunch")
            .field("grid", &self.launch.grid)
            .field("block", &self.block)
            .finish_non_exhaustive()
    }
}
