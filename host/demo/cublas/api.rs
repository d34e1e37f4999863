//! The functions and constants that we use of cuBLAS and cuBLASLt, found at run time.

use libloading::Library;
use std::{
    env,
    ffi::c_void,
    path::{Path, PathBuf},
};

/// Any of cuBLAS's opaque objects.
pub type Handle = *mut c_void;
/// An address on the device.
type Address = u64;
type Scalar = *const c_void;
/// An array on the host, with a number for each group.
type Each = *const i32;

/// `cublasGemmGroupedBatchedEx`, which came with version 12.5. Its operands are device arrays of addresses.
pub type GroupedGemm = unsafe extern "C" fn(
    Handle,
    Each,
    Each,
    Each,
    Each,
    Each,
    Scalar,
    Address,
    i32,
    Each,
    Address,
    i32,
    Each,
    Scalar,
    Address,
    i32,
    Each,
    i32,
    Each,
    i32,
) -> i32;

pub const REAL_F32: i32 = 0;
pub const REAL_F64: i32 = 1;
pub const REAL_F16: i32 = 2;
pub const REAL_I8: i32 = 3;
pub const COMPLEX_F32: i32 = 4;
pub const COMPLEX_F64: i32 = 5;
pub const REAL_I32: i32 = 10;
pub const REAL_BF16: i32 = 14;
pub const REAL_E4M3: i32 = 28;
pub const COMPUTE_F32: i32 = 68;
pub const COMPUTE_F64: i32 = 70;
pub const COMPUTE_I32: i32 = 72;
pub const COMPUTE_TF32: i32 = 77;
pub const DEFAULT_ALGORITHM: i32 = -1;
pub const MATH_NO_REDUCED_PRECISION_REDUCTION: i32 = 16;

pub const MATMUL_TRANSPOSE_A: i32 = 3;
pub const MATMUL_TRANSPOSE_B: i32 = 4;
pub const MATMUL_EPILOGUE: i32 = 7;
pub const MATMUL_BIAS_POINTER: i32 = 8;
pub const MATMUL_SCALE_POINTERS: [i32; 2] = [17, 18];
pub const MATMUL_FAST_ACCUMULATION: i32 = 25;
pub const MATMUL_SCALE_MODES: [i32; 2] = [31, 32];
pub const SCALE_OUTER_VECTOR: i32 = 3;
pub const LAYOUT_BATCH_COUNT: i32 = 5;
pub const LAYOUT_BATCH_STRIDE: i32 = 6;
pub const PREFERENCE_WORKSPACE_BYTES: i32 = 1;
pub const PREFERENCE_REDUCTION_SCHEMES: i32 = 3;
pub const REDUCE_IN_COMPUTE_TYPE: u32 = 2;
pub const EPILOGUE_NONE: u32 = 1;
pub const EPILOGUE_RELU: u32 = 2;
pub const EPILOGUE_BIAS: u32 = 4;
pub const EPILOGUE_GELU_TANH: u32 = 32;

/// `cublasLtMatmulHeuristicResult_t`
#[derive(Default)]
#[repr(C)]
pub struct Heuristic {
    pub algorithm: [u64; 8],
    workspace_bytes: usize,
    status: i32,
    waves: f32,
    reserved: [i32; 4],
}

macro_rules! api {
    ($($library:ident: { $($name:ident($($argument:ty),*);)* })*) => {
        /// Every function returns a status, which is 0 for success.
        #[allow(non_snake_case)]
        pub struct Api {
            $($(pub $name: unsafe extern "C" fn($($argument),*) -> i32,)*)*
            pub grouped: Option<GroupedGemm>,
        }

        impl Api {
            /// # Safety
            /// The libraries are NVIDIA's.
            unsafe fn bind($($library: Library,)* grouped: Option<GroupedGemm>) -> Option<Self> {
                // Unloading is left to the process's exit, which keeps the functions valid.
                $(let $library = std::mem::ManuallyDrop::new($library);)*
                // SAFETY: these are the signatures in NVIDIA's headers, the same in versions 12 and 13.
                unsafe { Some(Self { $($($name: *$library.get(stringify!($name).as_bytes()).ok()?,)*)* grouped }) }
            }
        }
    };
}

api! {
    driver: {
        cuStreamGetCtx(Handle, &mut Handle);
        cuCtxSetCurrent(Handle);
    }
    lt: {
        cublasLtMatmulDescCreate(&mut Handle, i32, i32);
        cublasLtMatmulDescSetAttribute(Handle, i32, *const c_void, usize);
        cublasLtMatmulDescDestroy(Handle);
        cublasLtMatrixLayoutCreate(&mut Handle, i32, u64, u64, i64);
        cublasLtMatrixLayoutSetAttribute(Handle, i32, *const c_void, usize);
        cublasLtMatrixLayoutDestroy(Handle);
        cublasLtMatmulPreferenceCreate(&mut Handle);
        cublasLtMatmulPreferenceSetAttribute(Handle, i32, *const c_void, usize);
        cublasLtMatmulPreferenceDestroy(Handle);
        cublasLtMatmulAlgoGetHeuristic(
            Handle, Handle, Handle, Handle, Handle, Handle, Handle, i32, &mut Heuristic, &mut i32
        );
        cublasLtMatmul(
            Handle, Handle, Scalar, Address, Handle, Address, Handle, Scalar, Address, Handle, Address, Handle,
            &[u64; 8], Address, usize, Handle
        );
    }
    blas: {
        cublasCreate_v2(&mut Handle);
        cublasDestroy_v2(Handle);
        cublasGetVersion_v2(Handle, &mut i32);
        cublasSetMathMode(Handle, i32);
        cublasSetStream_v2(Handle, Handle);
        cublasSetWorkspace_v2(Handle, Address, usize);
        cublasGemmEx(
            Handle, i32, i32, i32, i32, i32, Scalar, Address, i32, i32, Address, i32, i32, Scalar, Address, i32, i32,
            i32, i32
        );
        cublasGemmStridedBatchedEx(
            Handle, i32, i32, i32, i32, i32, Scalar, Address, i32, i32, i64, Address, i32, i32, i64, Scalar, Address,
            i32, i32, i64, i32, i32, i32
        );
    }
}

impl Api {
    /// Looks on the system's library path, then in the CUDA toolkit's usual places.
    pub fn find() -> Option<Self> {
        let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from);
        let toolkits = toolkits.chain(["/usr/local/cuda".into(), "/opt/cuda".into()]);
        let mut folders = [PathBuf::new()].into_iter().chain(toolkits.map(|toolkit| toolkit.join("lib64")));
        folders.find_map(|folder| [13, 12].into_iter().find_map(|version| Self::open(&folder, version)))
    }

    fn open(folder: &Path, version: u32) -> Option<Self> {
        // SAFETY: libraries of these names are NVIDIA's, whose initialisers are sound to run, and `GroupedGemm` is
        // the signature in its header.
        unsafe {
            let open = |name: &str| Library::new(folder.join(format!("lib{name}.so.{version}"))).ok();
            let (driver, lt, blas) = (Library::new("libcuda.so.1").ok()?, open("cublasLt")?, open("cublas")?);
            let grouped = blas.get(b"cublasGemmGroupedBatchedEx").ok().map(|function| *function);
            Self::bind(driver, lt, blas, grouped)
        }
    }
}
