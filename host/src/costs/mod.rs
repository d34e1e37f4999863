//! The numbers in the planners' models. Each has a name and a unit, and `cargo xtask fit` refits them all.

mod ranker;
mod table;

pub use ranker::{FEATURES, RANKER, Ranker, WIDTHS};
pub use table::{COSTS, Costs};

use crate::limits::Limits;

/// What a cost is counted in. Clocks and rates for each SM make a model follow a GPU's clock and number of SMs, and
/// shares make it follow its bandwidth and the size of its L2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Of an SM.
    Clocks,
    /// For what does not depend on the SMs' clock, such as a launch.
    Microseconds,
    /// Of one thread.
    Instructions,
    /// Of memory.
    Bytes,
    /// For each SM.
    BytesPerClock,
    /// For each SM.
    MultiplyAddsPerClock,
    /// A part of a whole, from 0 to 1.
    Share,
    /// A multiple of another quantity, which its description names.
    Factor,
    /// A number of things, which its description names.
    Count,
}

/// One field of a [`Costs`].
#[derive(Debug)]
pub struct Cost<'a> {
    /// The part of `Costs` that holds it.
    pub part: &'static str,
    /// Its name there.
    pub name: &'static str,
    /// What it is counted in.
    pub unit: Unit,
    /// It is always positive.
    pub value: &'a mut f64,
}

/// A GPU as the models see it.
#[derive(Clone, Copy)]
pub(crate) struct Machine<'a> {
    pub limits: &'a Limits,
    pub costs: &'a Costs,
}

impl<'a> Machine<'a> {
    /// With the costs that the library plans by.
    pub fn of(limits: &'a Limits) -> Self {
        Self { limits, costs: &COSTS }
    }
}

/// What some work costs a CTA, in clocks.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// How long it takes on an SM that has nothing else to do.
    pub latency: f64,
    /// How long it occupies the SM's busiest unit, and so delays the other CTAs there.
    pub busy: f64,
}

/// Defines `Costs`, a struct for each of its parts, and their values.
macro_rules! costs {
    ($(#[doc = $about:literal] $part:ident: $Part:ident {
        $($(#[doc = $doc:literal])+ $name:ident: $unit:ident = $value:expr,)+
    })+) => {
        /// Every number in the planners' models.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Costs {
            $(#[doc = $about] pub $part: $Part,)+
        }

        $(
            #[doc = $about]
            #[derive(Clone, Debug, PartialEq)]
            pub struct $Part {
                $($(#[doc = $doc])+ pub $name: f64,)+
            }
        )+

        /// The costs that the library plans by.
        pub static COSTS: Costs = Costs { $($part: $Part { $($name: $value,)+ },)+ };

        impl Costs {
            /// All of them, in the order of their source file.
            pub fn fields(&mut self) -> Vec<super::Cost<'_>> {
                vec![$($(super::Cost {
                    part: stringify!($part),
                    name: stringify!($name),
                    unit: super::Unit::$unit,
                    value: &mut self.$part.$name,
                },)+)+]
            }
        }
    };
}
use costs;
