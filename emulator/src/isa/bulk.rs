//! `cp.async.bulk`: the tensor memory accelerator's copies of boxes and of plain runs of bytes, and its sums.

use super::{Decoded, Instruction, refuse, step};
use crate::Fault;
use crate::check::{Access, CHUNK, Kind};
use crate::fault::require;
use crate::float::{Format, Rounding};
use crate::lanes::each;
use crate::lower::Arg;
use crate::machine::{Address, Context, Place};
use crate::program::Reg;
use crate::tensor_map::{MAX_RANK, TensorMap, swizzle};
use crate::types::{RANK_SHIFT, Space, Type};

/// The side of a copy that is not the issuing block's shared memory.
enum Far {
    Tensor { map: Address, coordinates: Vec<Reg> },
    Run { start: Address, bytes: Reg },
}

/// Each 16 bytes of the shared side in order, as a global address and how many of the bytes lie in the tensor.
struct Pieces {
    pieces: Vec<(u64, u32)>,
    swizzle_bytes: u32,
    alignment: u32,
    rounds_to_tf32: bool,
}

impl Pieces {
    fn bytes(&self) -> u32 {
        self.pieces.len() as u32 * CHUNK
    }

    /// Where each piece lies in a checked range of shared memory.
    fn places(&self, context: &Context, lane: u32, start: u32) -> Result<Vec<Place>, Fault> {
        if !start.is_multiple_of(self.alignment) {
            return Err(context.misaligned(lane, start.into(), self.alignment));
        }
        let whole = context.place(lane, start, self.bytes())?;
        let addresses = (whole.address..whole.address + whole.bytes).step_by(CHUNK as usize);
        Ok(addresses
            .map(|address| Place { address: swizzle(address, self.swizzle_bytes), bytes: CHUNK, ..whole })
            .collect())
    }
}

impl Far {
    fn tensor(i: &mut Instruction, rank: usize) -> Result<Self, Fault> {
        let (map, [Arg::List(coordinates)]) = i.address_and_rest(Space::Generic)? else {
            return refuse("takes a tensor map and coordinates");
        };
        require!(coordinates.len() == rank, InvalidPtx, "takes {rank} coordinates");
        Ok(Self::Tensor {
            map,
            coordinates: coordinates.iter().map(|arg| i.as_source(arg, Type::U32)).collect::<Result<_, _>>()?,
        })
    }

    fn pieces(&self, context: &mut Context, lane: usize, stores: bool) -> Result<Pieces, Fault> {
        match self {
            Self::Run { start, bytes } => {
                let (start, bytes) =
                    (context.addresses(*start, 1 << lane)?[lane], context.control(*bytes, 1 << lane, "a size")?[lane]);
                if !start.is_multiple_of(CHUNK.into()) {
                    return Err(context.misaligned(1 << lane, start, CHUNK));
                }
                require!(
                    bytes.is_multiple_of(CHUNK) && bytes < 1 << RANK_SHIFT,
                    IllegalInstruction,
                    "a bulk copy of {bytes} bytes; it must be a multiple of 16 that fits shared memory"
                );
                let pieces =
                    (0..bytes.into()).step_by(CHUNK as usize).map(|offset| (start.wrapping_add(offset), CHUNK));
                Ok(Pieces { pieces: pieces.collect(), swizzle_bytes: CHUNK, alignment: CHUNK, rounds_to_tf32: false })
            }
            Self::Tensor { map, coordinates } => {
                let map = read_map(context, lane, *map)?;
                let mut corner = [0; MAX_RANK];
                for (start, &coordinate) in corner.iter_mut().zip(coordinates) {
                    *start = (context.control(coordinate, 1 << lane, "a coordinate")?[lane] as i32).into();
                }
                require!(
                    !stores || corner.iter().all(|&start| start >= 0),
                    IllegalInstruction,
                    "a tensor store starts at the negative coordinates {corner:?}"
                );
                Ok(Pieces {
                    pieces: map.pieces(&corner[..coordinates.len()])?,
                    swizzle_bytes: map.swizzle_bytes,
                    alignment: 128,
                    rounds_to_tf32: map.rounds_to_tf32,
                })
            }
        }
    }
}

fn read_map(context: &mut Context, lane: usize, address: Address) -> Result<TensorMap, Fault> {
    let (address, mut bytes) = (context.addresses(address, 1 << lane)?[lane], [0; 128]);
    if !address.is_multiple_of(64) {
        return Err(context.misaligned(1 << lane, address, 64));
    }
    let space = Space::of(address);
    let offset = address - space.window();
    match space {
        Space::Global => {
            let read = context.stamp(Kind::BulkLoad, 0);
            for (piece, address) in bytes.chunks_mut(CHUNK as usize).zip((address..).step_by(CHUNK as usize)) {
                context.read_global(read, 1 << lane, address, piece)?;
            }
        }
        Space::Const => context.grid.device.read(context.grid.variables.start + offset, &mut bytes)?,
        Space::Param => {
            let start = context.within(1 << lane, offset, bytes.len(), context.grid.parameters.len(), "parameters")?;
            bytes.copy_from_slice(&context.grid.parameters[start..][..128]);
        }
        _ => context.forbid(1 << lane, "a tensor map must be in parameter, constant or global memory")?,
    }
    TensorMap::decode(&bytes)
}

fn each_lane(execute: impl Fn(&mut Context, usize) -> Result<(), Fault> + Send + Sync + 'static) -> Decoded {
    step(move |context, lanes| {
        each(lanes).try_for_each(|lane| execute(context, lane).map_err(|fault| context.locate(1 << lane, fault)))
    })
}

pub(super) fn decode(i: &mut Instruction) -> Decoded {
    i.needs(90)?;
    i.one_of(&["async"])?;
    let adds = i.flag("reduce");
    if adds {
        i.one_of(&["add"])?;
        i.one_of(&["f32"])?;
    }
    if let Some(name) = i.choice(&["commit_group", "wait_group"]) {
        i.ignore(&["read"]);
        let pending = (name == "wait_group").then(|| i.immediate()).transpose()?;
        return step(move |context, lanes| {
            let copies = &mut context.warp.order.own.bulk_copies;
            match pending {
                Some(pending) => copies.wait(lanes, pending as u32),
                None => copies.commit(lanes),
            }
            Ok(())
        });
    }
    i.ignore_cache_hints();
    i.ignore(&["tile", "tensor"]);
    let rank = i.take(|word| word.strip_suffix('d')?.parse().ok().filter(|rank| (1..=MAX_RANK).contains(rank)));
    let run = |i: &mut Instruction, start| Ok::<_, Fault>(Far::Run { start, bytes: i.source(Type::U32)? });
    let far = |i: &mut Instruction| match rank {
        Some(rank) => Far::tensor(i, rank),
        None => i.address(Space::Global).and_then(|start| run(i, start)),
    };
    if i.flag("prefetch") {
        i.ignore(&["L2", "global"]);
        let from = far(i)?;
        return each_lane(move |context, lane| from.pieces(context, lane, false).map(drop));
    }
    match (i.space(), i.space()) {
        (Space::Shared, space @ (Space::Global | Space::Shared)) if !adds => {
            i.one_of(&["mbarrier::complete_tx::bytes"])?;
            let (to, from, signal) = (i.address(Space::Shared)?, far(i)?, i.address(Space::Shared)?);
            let blocks = i.flag("multicast::cluster").then(|| i.source(Type::Unsigned(16))).transpose()?;
            each_lane(move |context, lane| {
                let pieces = from.pieces(context, lane, false)?;
                let (to, signal) = (
                    context.addresses(to, 1 << lane)?[lane] as u32,
                    context.addresses(signal, 1 << lane)?[lane] as u32,
                );
                let data = match space {
                    Space::Global => fetch(context, 1 << lane, &pieces, blocks.is_none().then_some(signal))?,
                    _ => fetch_shared(context, 1 << lane, &pieces, signal)?,
                };
                let Some(blocks) = blocks else { return deliver(context, 1 << lane, &pieces, &data, to, signal) };
                each(context.control(blocks, 1 << lane, "a multicast's mask")?[lane] & 0xffff).try_for_each(|rank| {
                    let [to, signal] =
                        [to, signal].map(|address| (address % (1 << RANK_SHIFT)) | ((rank as u32 + 1) << RANK_SHIFT));
                    deliver(context, 1 << lane, &pieces, &data, to, signal)
                })
            })
        }
        (Space::Global, Space::Shared) => {
            i.one_of(&["bulk_group"])?;
            let (to, from) = match rank {
                Some(rank) => (Far::tensor(i, rank)?, i.address(Space::Shared)?),
                None => {
                    let (start, from) = (i.address(Space::Global)?, i.address(Space::Shared)?);
                    (run(i, start)?, from)
                }
            };
            each_lane(move |context, lane| {
                let (pieces, from) = (to.pieces(context, lane, true)?, context.addresses(from, 1 << lane)?[lane]);
                store(context, 1 << lane, &pieces, from as u32, adds)
            })
        }
        _ => refuse("is not modelled between these spaces"),
    }
}

/// The bytes of a piece, and the mask of the undefined ones.
type Data = Vec<([u8; CHUNK as usize], u16)>;

/// The read is over when the mbarrier at `signal` says so. A multicast has several, so its read is not recorded.
fn fetch(context: &mut Context, lane: u32, pieces: &Pieces, signal: Option<u32>) -> Result<Data, Fault> {
    let read = match signal {
        Some(signal) => context.find_mbarrier(lane, signal).map(|place| context.completion(Kind::BulkLoad, place))?,
        None => context.stamp(Kind::BulkLoad, 0),
    };
    let mut data = vec![([0; CHUNK as usize], 0); pieces.pieces.len()];
    for (&(address, bytes), (piece, _)) in pieces.pieces.iter().zip(&mut data) {
        match bytes {
            0 => {}
            CHUNK => context.read_global(read, lane, address, piece)?,
            _ => context.read_global(read, lane, address, &mut piece[..bytes as usize])?,
        }
        if pieces.rounds_to_tf32 {
            for word in piece.as_chunks_mut().0 {
                let value = f32::from_le_bytes(*word).into();
                *word = ((Format::of(Type::Tf32).encode(value, Rounding::Nearest) as u32) << 13).to_le_bytes();
            }
        }
        context.cluster.counters.tma_load_bytes += u64::from(bytes);
    }
    Ok(data)
}

/// Reads the source of a copy between two blocks. The read is over when the target's mbarrier says so.
fn fetch_shared(context: &mut Context, lane: u32, pieces: &Pieces, signal: u32) -> Result<Data, Fault> {
    let signal = context.find_mbarrier(lane, signal)?;
    let access = context.completion(Kind::BulkRead, signal);
    context.owe(context.warp.rank, access);
    let read = |&(address, _): &(u64, u32)| {
        let (place, mut piece) = (context.place(lane, address as u32, CHUNK)?, [0; CHUNK as usize]);
        piece.copy_from_slice(context.bytes(place));
        Ok((piece, context.touch(place, access, lane)?))
    };
    pieces.pieces.iter().map(read).collect()
}

fn deliver(context: &mut Context, lane: u32, pieces: &Pieces, data: &Data, to: u32, signal: u32) -> Result<(), Fault> {
    let (places, signal) = (pieces.places(context, lane, to)?, context.find_mbarrier(lane, signal)?);
    let access = context.completion(Kind::BulkWrite, signal);
    for (place, (piece, undefined)) in places.into_iter().zip(data) {
        require!(place.rank == signal.rank, IllegalInstruction, "the mbarrier must be in the block written to");
        let place = Place { bytes: CHUNK, ..place };
        context.touch(place, access, lane)?;
        context.bytes(place).copy_from_slice(piece);
        context.define(place, *undefined);
    }
    context.mbarrier(signal).0.count(0, -i64::from(pieces.bytes()))
}

/// One that `adds` counts as a plain write, so two in no fixed order are a race: their sum could differ from run to
/// run.
fn store(context: &mut Context, lane: u32, pieces: &Pieces, from: u32, adds: bool) -> Result<(), Fault> {
    let (actor, time) = context.warp.order.own.bulk_copies.issue(&mut context.cluster.actors);
    let access = Access { actor, time, ..context.stamp(Kind::BulkRead, lane) };
    context.owe(context.warp.rank, access);
    context.cluster.progress = true;
    for (place, &(address, bytes)) in pieces.places(context, lane, from)?.into_iter().zip(&pieces.pieces) {
        if bytes == 0 {
            continue;
        }
        let place = Place { bytes, ..place };
        if context.touch(place, access, lane)? != 0 {
            return Err(context.undefined(lane, "a result stored to global memory"));
        }
        let content = &mut [0; CHUNK as usize][..bytes as usize];
        content.copy_from_slice(context.bytes(place));
        if adds {
            let before = &mut [0; CHUNK as usize][..bytes as usize];
            context.read_global(context.stamp(Kind::BulkLoad, 0), lane, address, before)?;
            for (sum, term) in content.as_chunks_mut().0.iter_mut().zip(before.as_chunks().0) {
                *sum = (f32::from_le_bytes(*sum) + f32::from_le_bytes(*term)).to_le_bytes();
            }
        }
        context.store_in_bulk(access, address, content)?;
        context.cluster.counters.tma_store_bytes += u64::from(bytes);
    }
    Ok(())
}
