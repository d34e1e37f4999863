//! The types of elements, as values.

/// The type of an element in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum DType {
    #[default]
    F16,
    BF16,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    Bool,
    E4M3,
    E5M2,
    /// Only the host knows complex numbers. To a kernel they are pairs of real ones.
    #[cfg(not(target_os = "cuda"))]
    C32,
    #[cfg(not(target_os = "cuda"))]
    C64,
}

impl DType {
    /// Every one that kernels know, in order.
    pub const ALL: [Self; 15] = {
        use DType::*;
        [F16, BF16, F32, F64, I8, U8, I16, U16, I32, U32, I64, U64, Bool, E4M3, E5M2]
    };

    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::E4M3 | Self::E5M2 => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
            #[cfg(not(target_os = "cuda"))]
            Self::C32 | Self::C64 => 2 * self.part().bytes(),
        }
    }

    /// The type of a complex number's parts. Any other type is its own.
    #[cfg(not(target_os = "cuda"))]
    pub const fn part(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            other => other,
        }
    }

    #[cfg(not(target_os = "cuda"))]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// The name that Rust gives it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::U64 => "u64",
            Self::Bool => "bool",
            Self::E4M3 => "e4m3",
            Self::E5M2 => "e5m2",
            #[cfg(not(target_os = "cuda"))]
            Self::C32 => "Complex<f32>",
            #[cfg(not(target_os = "cuda"))]
            Self::C64 => "Complex<f64>",
        }
    }
}

/// A kernel's `match` on a [`DType`] that it learns at run time. It must name every type, so a new one does not compile
/// until it has an arm or is among those that the host `never` passes.
///
/// The `else` arm is taken with no test. In a plain `match`, LLVM would test for its types, with more instructions.
#[cfg(target_os = "cuda")]
macro_rules! by_dtype {
    ($dtype:expr, { $($($own:ident)|+ => $arm:expr,)+ } else $($last:ident)|+ => $last_arm:expr, never $($never:ident)|+) => {{
        use $crate::abi::DType as Type;
        const _: fn(Type) = |($($(Type::$own)|+)|+ | $(Type::$last)|+ | $(Type::$never)|+)| {};
        match $dtype {
            $($(Type::$own)|+ => $arm,)+
            _ => $last_arm,
        }
    }};
}
#[cfg(target_os = "cuda")]
pub(crate) use by_dtype;
