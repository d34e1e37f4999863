//! Loaded PTX.

use crate::fault::require;
use crate::float_mode::DefaultFloatMode;
use crate::isa::Target;
use crate::launch::volume;
use crate::lower::{Arg, Symbols, function_addresses, lower, place};
use crate::program::Program;
use crate::syntax::{self, Operand, Unit, Variable};
use crate::types::{Space, Type};
use crate::{Device, Fault, FaultKind};
use std::sync::Arc;

/// A decoded PTX module. Dropping it and its kernels frees its variables.
pub struct Module {
    kernels: Vec<Kernel>,
    variables: Arc<Variables>,
}

/// One entry point of a [`Module`]. Cheap to clone.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) program: Arc<Program>,
    pub(crate) variables: Arc<Variables>,
}

/// A module's `.global` and `.const` variables, which share one allocation.
pub(crate) struct Variables {
    device: Device,
    /// Where the allocation starts, and with it the constant space; 0 if there is none.
    pub start: u64,
    pub bytes: u64,
    places: Vec<(String, u64, usize)>,
}

impl Module {
    /// Decodes PTX, and allocates its variables on `device`.
    pub fn load(device: &Device, ptx: &str) -> Result<Self, Fault> {
        let _mode = DefaultFloatMode::enter();
        let unit = syntax::parse(ptx)?;
        let target = Target::named(unit.target)?;
        let arch = device.config().arch();
        require!(target.runs_on(arch), UnsupportedTarget, "PTX for {} cannot run on sm_{arch}", unit.target);
        let (variables, symbols) = Variables::allocate(device, &unit)?;
        let (variables, text) = (Arc::new(variables), Arc::from(ptx));
        let kernels = unit.functions.iter().filter(|function| function.is_entry).map(|entry| {
            let program = Arc::new(lower(&text, &unit, &symbols, target, entry)?);
            Ok(Kernel { program, variables: variables.clone() })
        });
        Ok(Self { kernels: kernels.collect::<Result<_, Fault>>()?, variables })
    }

    /// The entry point of this name.
    pub fn kernel(&self, name: &str) -> Option<Kernel> {
        self.kernels.iter().find(|kernel| kernel.name() == name).cloned()
    }

    /// The address and size of a `.global` or `.const` variable.
    pub fn global(&self, name: &str) -> Option<(u64, usize)> {
        let Variables { start, places, .. } = &*self.variables;
        places.iter().find(|place| place.0 == name).map(|place| (start + place.1, place.2))
    }
}

impl Variables {
    fn allocate<'a>(device: &Device, unit: &Unit<'a>) -> Result<(Self, Symbols<'a>), Fault> {
        let declared = unit.variables.iter().filter(|variable| matches!(variable.space, Space::Global | Space::Const));
        let mut bytes = 0;
        let placed: Vec<_> = declared.map(|variable| (variable, place(&mut bytes, variable))).collect();
        let start = if bytes == 0 { 0 } else { device.allocate(bytes)? };
        let places = placed.iter().map(|(variable, at)| (variable.name.to_owned(), *at, variable.bytes as usize));
        let variables = Self { device: device.clone(), start, bytes, places: places.collect() };
        device.fill(start, &[0], bytes)?;
        let mut symbols = function_addresses(unit);
        for &(variable, offset) in &placed {
            let address = if variable.space == Space::Global { start + offset } else { offset };
            symbols.insert(variable.name, Arg::Symbol(variable.space, address));
        }
        for (variable, offset) in placed {
            device.write(start + offset, &initial_bytes(variable, &symbols)?)?;
        }
        Ok((variables, symbols))
    }
}

fn initial_bytes(variable: &Variable, symbols: &Symbols) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    for value in &variable.initial {
        let Some(bits) = initial_bits(value, variable.element, symbols) else {
            let message = format!("the initial value of `{}` is not a list of numbers and addresses", variable.name);
            return Err(Fault::new(FaultKind::InvalidPtx, message));
        };
        bytes.extend(&bits.to_le_bytes()[..variable.element.bytes() as usize]);
    }
    Ok(bytes)
}

fn initial_bits(value: &Operand, kind: Type, symbols: &Symbols) -> Option<u64> {
    Some(match *value {
        Operand::Bits(bits) => bits,
        Operand::Real(value) if kind == Type::F32 => (value as f32).to_bits().into(),
        Operand::Real(value) => value.to_bits(),
        Operand::Masked(mask, ref address) => {
            (initial_bits(address, kind, symbols)? & mask).unbounded_shr(mask.trailing_zeros())
        }
        Operand::Name(name, offset) | Operand::Generic(name, offset) => match *symbols.get(name)? {
            Arg::Symbol(space, address) if matches!(value, Operand::Generic(..)) => space.window() + address,
            Arg::Symbol(_, address) | Arg::Function(address) => address,
            _ => return None,
        }
        .wrapping_add_signed(offset),
        _ => return None,
    })
}

impl Drop for Variables {
    fn drop(&mut self) {
        // This fails only where nothing was allocated, or the caller freed it.
        let _ = self.device.free(self.start);
    }
}

impl Kernel {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.program.name
    }

    /// The offset and size of each parameter.
    pub fn parameter_layout(&self) -> &[(usize, usize)] {
        &self.program.parameters
    }

    /// The shared memory that it declares.
    pub fn static_shared_bytes(&self) -> u32 {
        self.program.static_shared_bytes
    }

    /// The most threads that a block may have.
    pub fn max_threads(&self) -> u32 {
        let bounds = self.program.bounds;
        bounds.block.or(bounds.max_block).map_or(1024, |sides| volume(sides).min(1024) as u32)
    }
}
