//! The Hopper GEMM kernels.

pub use ferrogemm_device::abi::hopper::*;

use crate::abi::Kernel;
use crate::abi::gemm::Format;

/// A row of the table.
#[derive(Debug)]
pub struct Variant {
    pub kernel: Kernel<Params>,
    pub shape: Shape,
}

/// The kernel with this name and constant shape.
macro_rules! variant {
    ($name:expr, $shape:ident, $format:ident, $schedule:ident, $mainloop:ident) => {{
        let kernel = $crate::abi::entry! {
            name: $name, arch: 901, threads: $shape.threads(), min_blocks: $shape.resident(),
            shared_bytes: $crate::abi::hopper::SHARED_BYTES, tuned: true, waits: true,
            |p: &$crate::abi::hopper::Params| {
                ferrogemm_device::hopper_config!(This: $shape, $format, $schedule, $mainloop);
                ferrogemm_device::gemm::hopper::gemm::<This>(p, &())
            }
        };
        $crate::abi::hopper::Variant { kernel, shape: $shape }
    }};
}
pub(super) use variant;

macro_rules! row {
    ($format:ident $name:literal, $schedule:ident $mainloop:ident $suffix:literal, $rows:literal x $width:literal, $options:expr) => {{
        const SHAPE: Shape = Shape { formats: [Format::$format; 2], rows: $rows, width: $width, ..$options };
        variant!(concat!("hopper_", $name, "_", $rows, "x", $width, $suffix), SHAPE, $format, $schedule, $mainloop)
    }};
}

/// Each row gives a schedule, a main loop, the end of the kernels' names, their tiles and the rest of their shape.
macro_rules! variants {
    (
        16 bits { $($schedule:ident $mainloop:ident $suffix:literal, $rows:literal x [$($width:literal),*], $options:expr;)* }
        $($format:ident $name:literal {
            $($own_schedule:ident $own_mainloop:ident $own_suffix:literal, $own_rows:literal x [$($own_width:literal),*], $own_options:expr;)*
        })*
    ) => {
        &[
            $($(
                row!(F16 "f16", $schedule $mainloop $suffix, $rows x $width, $options),
                row!(Bf16 "bf16", $schedule $mainloop $suffix, $rows x $width, $options),
            )*)*
            $($($(row!($format $name, $own_schedule $own_mainloop $own_suffix, $own_rows x $own_width, $own_options),)*)*)*
        ]
    };
}

const ONE: Shape = Shape::plain(Format::F16, Schedule::Single, 0, 0);
const TWO: Shape = Shape { schedule: Schedule::Cooperative, ..ONE };
const TURNS: Shape = Shape { schedule: Schedule::PingPong, ..ONE };

const fn gated(base: Shape) -> Shape {
    Shape { gated: true, ..base }
}

const fn groups(groups: Groups, base: Shape) -> Shape {
    Shape { groups, ..base }
}

/// With one scratch accumulator, `width` columns wide.
const fn in_turn(width: u32, base: Shape) -> Shape {
    Shape { promotion: Some(Promotion { width, sets: 1, a_in_registers: false, k_blocks: 1 }), ..base }
}

/// The same for two consumers, which read a into registers.
const fn from_registers(width: u32) -> Shape {
    Shape { promotion: Some(Promotion { width, sets: 1, a_in_registers: true, k_blocks: 1 }), ..TWO }
}

/// With two scratch accumulators.
const fn overlapped(width: u32, k_blocks: u32) -> Shape {
    Shape { promotion: Some(Promotion { width, sets: 2, a_in_registers: false, k_blocks }), ..TWO }
}

/// Many widths, because the number of waves decides most shapes.
pub static VARIANTS: &[Variant] = variants! {
    16 bits {
        Simple Plain "", 64 x [8, 16, 32, 48, 64, 80, 96, 112, 128, 192, 256], ONE;
        Cooperative Plain "", 128 x [16, 32, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256], TWO;
        PingPong Plain "_pingpong", 64 x [64, 128, 256], TURNS;
        PingPong Plain "_pingpong", 128 x [128, 160, 192], TURNS;
        Simple Plain "_gated", 64 x [128], gated(ONE);
        Cooperative Plain "_gated", 128 x [256], gated(TWO);
        Simple Plain "_grouped", 64 x [128], groups(Groups::Only, ONE);
        PingPong Plain "_grouped", 64 x [256], groups(Groups::Only, TURNS);
        Cooperative Plain "_grouped", 128 x [256], groups(Groups::Only, TWO);
    }
    Fp8 "fp8" {
        Cooperative Plain "_fast", 128 x [256], TWO;
        Cooperative Plain "_fast_grouped", 128 x [256], groups(Groups::Only, TWO);
        PingPong Plain "_fast_pingpong", 128 x [128], TURNS;
        Simple Promoting "", 64 x [16], in_turn(16, groups(Groups::Also, ONE));
        Simple Promoting "", 64 x [64], in_turn(64, groups(Groups::Also, ONE));
        Simple Promoting "", 64 x [128], in_turn(128, groups(Groups::Also, ONE));
        Cooperative Promoting "", 128 x [128], overlapped(128, 4);
        Simple Promoting "_grouped", 128 x [128], in_turn(128, groups(Groups::Only, TWO));
        Simple Promoting "", 128 x [256], in_turn(128, TWO);
        Simple Promoting "_grouped", 128 x [256], in_turn(128, groups(Groups::Only, TWO));
    }
    Int8 "int8" {
        Simple Plain "", 64 x [16, 64], groups(Groups::Also, ONE);
        Cooperative Plain "", 128 x [128], groups(Groups::Also, TWO);
        Cooperative Plain "", 128 x [256], TWO;
        PingPong Plain "_pingpong", 128 x [128], TURNS;
    }
    Tf32 "tf32" {
        Simple Plain "", 64 x [64], ONE;
        Cooperative Plain "", 128 x [128, 256], TWO;
    }
    Split "split" {
        Simple Promoting "", 128 x [128], in_turn(128, TWO);
        Simple Promoting "", 128 x [256], from_registers(128);
    }
};
