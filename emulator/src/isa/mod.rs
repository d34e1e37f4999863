//! The instruction set. Each file decodes a family of instructions into closures that execute them.

mod atomic;
mod barrier;
mod bits;
mod bulk;
mod collective;
mod compare;
mod compute;
mod convert;
mod copy;
mod fence;
mod floating;
mod instruction;
mod integer;
mod load_store;
mod matrix;
mod mbarrier;
mod mma;
mod tensor_core;
mod wgmma;
mod wmma;

use crate::machine::Context;
use crate::program::{Action, Flow, Predicate};
use crate::types::Type;
use crate::{Fault, FaultKind};
pub(crate) use instruction::Instruction;
use instruction::refuse;

/// A module's `.target`.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    arch: u32,
    /// Whether it has the suffix `a`, and so runs on that architecture alone.
    exact: bool,
}

impl Target {
    pub fn named(name: &str) -> Result<Self, Fault> {
        let arch = name.strip_prefix("sm_").and_then(|digits| digits.trim_end_matches('a').parse().ok());
        let unknown = || Fault::new(FaultKind::InvalidPtx, format!("`.target {name}` names no architecture"));
        Ok(Self { arch: arch.ok_or_else(unknown)?, exact: name.ends_with('a') })
    }

    pub fn runs_on(self, arch: u32) -> bool {
        arch == self.arch || arch > self.arch && !self.exact
    }
}

type Decoded = Result<Action, Fault>;

fn effect(execute: impl Fn(&mut Context, u32) -> Result<Flow, Fault> + Send + Sync + 'static) -> Decoded {
    Ok(Action::Effect(Box::new(execute)))
}

/// An instruction that never waits.
fn step(execute: impl Fn(&mut Context, u32) -> Result<(), Fault> + Send + Sync + 'static) -> Decoded {
    effect(move |context, lanes| execute(context, lanes).map(|()| Flow::Next))
}

/// A `.sync.aligned` instruction, which all 32 lanes execute together.
fn warp_wide(
    i: &mut Instruction,
    execute: impl Fn(&mut Context) -> Result<(), Fault> + Send + Sync + 'static,
) -> Decoded {
    i.ignore(&["sync", "aligned"]);
    effect(move |context, lanes| match context.converged_full(lanes)? {
        true => execute(context).map(|()| Flow::Next),
        false => Ok(Flow::Retry),
    })
}

/// An instruction that changes only how fast a GPU is.
fn nothing() -> Decoded {
    step(|_, _| Ok(()))
}

pub(crate) fn decode(mut instruction: Instruction) -> Result<(Option<Predicate>, Action), Fault> {
    let decoded = (instruction.guard()?, action(&mut instruction)?);
    instruction.finish()?;
    Ok(decoded)
}

fn action(i: &mut Instruction) -> Decoded {
    let name = i.name;
    match name {
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" => match i.kind()? {
            kind if kind.is_float() => floating::arithmetic(i, kind),
            kind => integer::arithmetic(i, kind),
        },
        "rem" | "addc" | "subc" | "madc" | "mul24" | "mad24" => i.kind().and_then(|kind| integer::arithmetic(i, kind)),
        "fma" | "rcp" | "sqrt" | "rsqrt" | "ex2" | "lg2" | "sin" | "cos" | "tanh" | "copysign" => {
            i.kind().and_then(|kind| floating::arithmetic(i, kind))
        }
        "dp4a" => integer::dot(i),
        "mov" => bits::copy(i),
        "and" | "or" | "xor" | "not" | "lop3" | "selp" => bits::logic(i),
        "shl" | "shr" | "shf" => bits::shift(i),
        "prmt" => bits::permute(i),
        "bfe" | "bfi" | "bfind" | "popc" | "clz" | "brev" | "szext" | "bmsk" => bits::field(i),
        "setp" => compare::set_predicate(i),
        "testp" => compare::classify(i),
        "cvt" if i.flag("pack") => convert::pack(i),
        "cvt" => convert::number(i),
        "cvta" | "isspacep" | "mapa" => convert::address(i),
        "ld" | "ldu" => load_store::load(i),
        "st" if i.flag("async") => mbarrier::store_async(i),
        "st" => load_store::store(i),
        "prefetch" | "prefetchu" | "createpolicy" => load_store::hint(i),
        "atom" | "red" => atomic::update(i),
        "fence" | "membar" => fence::decode(i),
        "griddepcontrol" => fence::grid_dependency(i),
        "bar" if i.flag("warp") => collective::synchronize(i),
        "barrier" if i.flag("cluster") => barrier::cluster(i),
        "bar" | "barrier" => barrier::named(i),
        "setmaxnreg" => barrier::set_registers(i),
        "shfl" => collective::shuffle(i),
        "vote" | "elect" | "redux" | "match" | "activemask" => collective::agree(i),
        "mbarrier" => mbarrier::decode(i),
        "cp" if i.flag("bulk") => bulk::decode(i),
        "cp" => copy::decode(i),
        "ldmatrix" | "stmatrix" | "movmatrix" => matrix::decode(i),
        "mma" => mma::decode(i),
        "wmma" => wmma::decode(i),
        "wgmma" => wgmma::decode(i),
        "bra" | "brx" | "ret" | "exit" | "trap" | "nanosleep" => control(i),
        _ => refuse("is an unknown instruction"),
    }
}

fn control(i: &mut Instruction) -> Decoded {
    i.ignore(&["uni", "idx", "u32"]);
    match i.name {
        "bra" => i.operand().and_then(|label| i.as_label(label)).map(Action::Branch),
        "brx" => {
            let index = i.source(Type::U32)?;
            Ok(Action::Switch(index, i.items()?.iter().map(|label| i.as_label(label)).collect::<Result<_, _>>()?))
        }
        "trap" => {
            step(|context, lanes| Err(context.fault(lanes, FaultKind::Trap, "the kernel panicked, or ran `trap`")))
        }
        "nanosleep" => i.source(Type::U32).and_then(|_| effect(|_, _| Ok(Flow::Yield))),
        _ => Ok(Action::Exit),
    }
}
