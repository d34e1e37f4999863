//! Small hand-written kernels, for each instruction family, check and counter.

mod arithmetic;
mod calls;
mod checks;
mod control;
mod counters;
mod float_mode;
mod formats;
mod global_races;
mod hopper_checks;
mod loading;
mod rig;
mod tensor_cores;
