//! Reads a checkpoint's bit fields on the GPU. A format only has to say where each value lies in a row.

use crate::call::Launch;
use crate::ops::Region;
use crate::view::Operand;
use crate::{Buffer, Element, Error, Layout, Result, Stream, View};
use ferrogemm_kernels::abi::import::{IMPORT, Import, Pick, THREADS};
use std::slice;

/// Each thread fetches its pick once for this many rows.
const ROWS_PER_CTA: usize = 32;
/// The most CTAs along a grid's y and z.
const MOST_CTAS: usize = 65535;
/// The most rows, and the most bytes in one.
const LONGEST_SIDE: usize = 1 << 24;

/// Where a value of up to 8 bits lies in a little-endian row: in one field, or in a low and a high one.
#[derive(Clone, Copy)]
pub struct Bits {
    /// Each field's first bit, and its width. None crosses from one byte to the next.
    fields: [(usize, usize); 2],
    flip: u8,
}

impl Bits {
    /// The `width` bits of a byte from bit `shift` up. A shift of 8 or more moves on to later bytes.
    pub fn at(byte: usize, shift: usize, width: usize) -> Self {
        Self { fields: [(8 * byte + shift, width), (0, 0)], flip: 0 }
    }

    pub fn byte(byte: usize) -> Self {
        Self::at(byte, 0, 8)
    }

    /// These bits, with those of `high` above them.
    pub fn below(self, high: Self) -> Self {
        Self { fields: [self.fields[0], high.fields[0]], ..self }
    }

    pub fn flip(self, flip: u8) -> Self {
        Self { flip, ..self }
    }

    /// The same bits of a block that starts so many bytes into the row.
    pub fn after(self, bytes: usize) -> Self {
        Self { fields: self.fields.map(|(first, width)| (first + 8 * bytes, width)), ..self }
    }
}

/// A checkpoint's tensor, as rows of bits.
pub struct Rows<'a> {
    operand: Operand<'a>,
    /// How many axes count the rows: 1, or 2 if the first is of experts. The others run along a row.
    outer: usize,
}

impl<'a> Rows<'a> {
    /// The last `inner` axes of the tensor `name` make up a row.
    pub fn new<T: Element>(name: &'static str, view: &'a View<T>, inner: usize) -> Result<Self> {
        let (sizes, outer) = (view.sizes(), view.sizes().len().saturating_sub(inner));
        let rule = if !(1..=2).contains(&outer) {
            format!("it needs {} axes, or {} with the experts' first", inner + 1, inner + 2)
        } else if sizes.contains(&0) {
            "none may be 0".into()
        } else if sizes[outer - 1].max(bytes::<T>(&sizes[outer..])) > LONGEST_SIDE || sizes[0] > MOST_CTAS && outer == 2
        {
            format!("the limits are {MOST_CTAS} experts, 2^24 rows, and 2^24 bytes in a row")
        } else {
            return Ok(Self { operand: view.operand(), outer });
        };
        Err(Error::invalid(name, format!("has the sizes {sizes:?}; {rule}")))
    }

    /// The sizes that count the rows, and then `columns`.
    pub fn sizes_with(&self, columns: usize) -> Vec<usize> {
        [&self.operand.layout.sizes()[..self.outer], &[columns]].concat()
    }

    /// Takes `columns` values from each row. `place` is asked for each byte of those, in turn.
    pub fn unpack<T: Element>(
        &self,
        stream: &Stream,
        columns: usize,
        place: impl Fn(usize) -> Bits,
    ) -> Result<Array<T>> {
        let (sizes, source) = (self.sizes_with(columns), Region::of(&self.operand));
        let mut array = Array { buffer: stream.zeros(bytes::<u8>(&sizes))?, layout: Layout::packed(&sizes) };
        let picks: Vec<_> = (0..columns * size_of::<T>()).map(|byte| self.pick(place(byte))).collect();
        // SAFETY: a pick is integers with no padding.
        let table =
            stream.upload(unsafe { slice::from_raw_parts(picks.as_ptr().cast::<u8>(), size_of_val(&*picks)) })?;
        let (table, target) = (table.view([table.len()])?, array.buffer.view_mut(array.layout)?);
        let (table, target) = (table.operand(), target.operand());

        let (experts, rows) = (if self.outer == 2 { sizes[0] } else { 1 }, sizes[self.outer - 1]);
        let params = Import {
            source: source.address,
            stride_bytes: [source.stride_bytes(0), source.stride_bytes(self.outer - 1)],
            picks: table.address,
            target: target.address,
            rows: rows as u32,
            columns: picks.len() as u32,
        };
        let grid =
            [params.columns.div_ceil(THREADS), rows.div_ceil(ROWS_PER_CTA).min(MOST_CTAS) as u32, experts as u32];
        let mut call = stream.begin()?;
        [&self.operand, &table].into_iter().try_for_each(|input| call.reads(input))?;
        call.writes(&target)?;
        call.launch(&IMPORT, Launch::new(grid), &params)?;
        drop(call);
        Ok(array)
    }

    fn pick(&self, bits: Bits) -> Pick {
        let source = Region::of(&self.operand);
        let offset = |byte: usize| {
            let (mut element, mut offset) = (byte / source.dtype.bytes(), (byte % source.dtype.bytes()) as i64);
            for axis in (self.outer..source.sizes.len()).rev() {
                offset += (element % source.sizes[axis]) as i64 * source.stride_bytes(axis);
                element /= source.sizes[axis];
            }
            offset
        };
        Pick {
            offsets: bits.fields.map(|(first, _)| offset(first / 8)),
            shifts: bits.fields.map(|(first, _)| (first % 8) as u8),
            widths: bits.fields.map(|(_, width)| width as u8),
            flip: bits.flip.into(),
        }
    }
}

/// It saturates, as a view that repeats its elements may have any sizes.
fn bytes<T>(sizes: &[usize]) -> usize {
    sizes.iter().fold(size_of::<T>(), |bytes, &size| bytes.saturating_mul(size))
}

/// A buffer that knows its sizes.
pub struct Array<T: Element> {
    buffer: Buffer<T>,
    layout: Layout,
}

impl<T: Element> Array<T> {
    /// Changes each element of a small tensor, on the host.
    pub fn mapping<S: Element>(stream: &Stream, from: View<S>, change: impl Fn(S) -> Result<T>) -> Result<Self> {
        let mut copy = stream.zeros(from.layout().len())?;
        stream.copy(from, copy.view_mut(from.sizes())?)?;
        let changed: Vec<_> = stream.download(&copy)?.into_iter().map(change).collect::<Result<_>>()?;
        Ok(Self { buffer: stream.upload(&changed)?, layout: Layout::packed(from.sizes()) })
    }

    pub fn view(&self) -> Result<View<'_, T>> {
        self.buffer.view(self.layout)
    }
}
