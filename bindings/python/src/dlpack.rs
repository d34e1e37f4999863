//! Reads and makes the capsules of DLPack, the protocol by which array libraries lend each other memory.

use crate::operand::{DType, Operand, layout_from};
use ferrogemm::{bf16, f16};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::slice;

/// The names of capsules that nobody has consumed: before version 1, and since.
const PLAIN: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";
/// The name of a capsule that holds a [`Table`].
const EXCHANGE: &CStr = c"dlpack_exchange_api";

const CUDA: i32 = 2;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;

const READ_ONLY: u64 = 1;
const COPIED: u64 = 2;

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    /// Its kind and its number.
    device: [i32; 2],
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// Null for a packed, row-major tensor.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// `DLManagedTensorVersioned`, as major version 1 lays it out.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

/// The start of `DLPackExchangeAPI`, as major version 1 lays it out.
#[repr(C)]
struct Table {
    version: [u32; 2],
    older: *const c_void,
    /// The functions that pass ownership.
    owning: [*const c_void; 3],
    describe: Option<Describe>,
}

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int;

/// A library's function in C that describes one of its arrays. It is many times as fast as the array's attributes.
pub struct Exchange {
    describe: Describe,
    /// Python's classes of the arrays that it takes.
    classes: Vec<Py<PyAny>>,
}

impl Exchange {
    /// The function that the first of these related classes offers, if it does.
    pub fn of(py: Python, classes: Vec<Py<PyAny>>) -> Option<Self> {
        let capsule = classes.first()?.bind(py).getattr("__dlpack_c_exchange_api__").ok()?;
        let table = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(EXCHANGE)).ok()?;
        // SAFETY: every version's table starts with its number, which says that this is its layout.
        let describe = unsafe { (table.cast::<u32>().read() == 1).then(|| table.cast::<Table>().as_ref().describe) };
        Some(Self { describe: describe??, classes })
    }

    /// The GPU and the memory of a dense array of floats, whose class is just one of those.
    pub fn read(&self, array: &Bound<PyAny>) -> Option<(usize, Operand)> {
        self.classes.iter().find(|class| class.as_ptr() == array.get_type_ptr().cast())?;
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the array is of the function's library, and the GIL is held. The table lives as long as the process.
        if unsafe { (self.describe)(array.as_ptr(), tensor.as_mut_ptr()) } != 0 {
            drop(PyErr::take(array.py()));
            return None;
        }
        // SAFETY: the function has filled it in.
        let tensor = unsafe { tensor.assume_init() };
        let dtype = match (tensor.device[0], tensor.type_code, tensor.bits, tensor.lanes) {
            (CUDA, BFLOAT, 16, 1) => DType::of::<bf16>(),
            (CUDA, FLOAT, 16, 1) => DType::of::<f16>(),
            (CUDA, FLOAT, 32, 1) => DType::of::<f32>(),
            (CUDA, FLOAT, 64, 1) => DType::of::<f64>(),
            _ => return None,
        };
        // SAFETY: the lists are the array's own, and no Python code runs that could change it.
        let [shape, strides] = unsafe { tensor.lists() };
        let operand = Operand { address: tensor.address() as usize, dtype, layout: layout_from(shape?, strides?)? };
        Some((tensor.device[1].try_into().ok()?, operand))
    }
}

impl Tensor {
    fn address(&self) -> u64 {
        (self.data.expose_provenance() as u64).wrapping_add(self.byte_offset)
    }

    /// The sizes and the strides.
    ///
    /// # Safety
    /// Each list is null, or has an entry for each axis while the result lives.
    unsafe fn lists(&self) -> [Option<&[i64]>; 2] {
        let rank = usize::try_from(self.rank).ok();
        let list = |start: *const i64| {
            // SAFETY: a list that is not null has so many entries.
            rank.filter(|_| !start.is_null()).map(|rank| unsafe { slice::from_raw_parts(start, rank) })
        };
        [list(self.shape), list(self.strides)]
    }
}

/// An address, a type's code and bits, sizes, strides if there are any, and whether the array can be written there.
type Description = (u64, (u8, u32), Vec<i64>, Option<Vec<i64>>, bool);

/// Describes a capsule's tensor without consuming it, so the memory stays valid for as long as the capsule lives.
#[pyfunction]
pub fn describe_capsule(capsule: &Bound<PyCapsule>) -> PyResult<Description> {
    let (tensor, flags) = if let Ok(pointer) = capsule.pointer_checked(Some(VERSIONED)) {
        // SAFETY: every version's structure starts with its number.
        let major = unsafe { pointer.cast::<u32>().read() };
        if major != 1 {
            return Err(PyBufferError::new_err(format!("the array speaks DLPack {major}, and ferrogemm only 0 and 1")));
        }
        // SAFETY: the name and the version say that this is the structure, and the capsule keeps it alive.
        let versioned = unsafe { pointer.cast::<Versioned>().as_ref() };
        (&versioned.tensor, versioned.flags)
    } else {
        // SAFETY: the name says that this is the structure, and the capsule keeps it alive.
        (unsafe { &capsule.pointer_checked(Some(PLAIN))?.cast::<Managed>().as_ref().tensor }, 0)
    };
    usize::try_from(tensor.rank)?;
    // SAFETY: the capsule keeps its tensor's lists alive.
    let [shape, strides] = unsafe { tensor.lists() }.map(|list| list.map(<[i64]>::to_vec));
    Ok((
        tensor.address(),
        (tensor.type_code, u32::from(tensor.bits) * u32::from(tensor.lanes)),
        shape.unwrap_or_default(),
        strides,
        flags & (READ_ONLY | COPIED) == 0,
    ))
}

/// A tensor of ours, followed by what it points at.
#[repr(C)]
struct Exported {
    managed: Managed,
    /// Each axis's size, then each axis's stride.
    axes: Vec<i64>,
    owner: Py<PyAny>,
}

/// A capsule of the memory that `owner` keeps alive. `axes` has the sizes, then the strides.
#[pyfunction]
pub fn new_capsule<'py>(
    owner: Bound<'py, PyAny>,
    address: usize,
    device: [i32; 2],
    dtype: (u8, u8),
    axes: Vec<i64>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let (py, (shape, strides)) = (owner.py(), axes.split_at(axes.len() / 2));
    let tensor = Tensor {
        data: ptr::with_exposed_provenance_mut(address),
        device,
        rank: shape.len().try_into()?,
        type_code: dtype.0,
        bits: dtype.1,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let managed = Managed { tensor, context: ptr::null_mut(), deleter: Some(delete) };
    let exported = NonNull::from(Box::leak(Box::new(Exported { managed, axes, owner: owner.unbind() })));
    // SAFETY: the pointer stays valid until `delete`, which the consumer calls, or else the destructor.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, exported.cast(), PLAIN, Some(delete_unless_consumed)) }
}

/// A consumer may call this on any thread, with or without the GIL.
unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: this is the first field of a leaked `Exported`, and the protocol deletes it once.
    let exported = unsafe { Box::from_raw(managed.cast::<Exported>()) };
    Python::try_attach(|_| drop(exported));
}

/// A consumer renames the capsule, and takes over the duty to delete its tensor.
unsafe extern "C" fn delete_unless_consumed(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule with the GIL held. Under its first name it still owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, PLAIN.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, PLAIN.as_ptr()).cast());
        }
    }
}
