//! Between a checkpoint's arrays and records. Weights are packed once, so these kernels are plain, not fast.
//!
//! A CTA takes a record. Its warp w has the k from 32·w, and each lane the 16 codes there that it will later decode.

use super::record::{Factors, fourth_word};
use crate::abi::weights::{Array, BLOCK, Code, Pack, Packed, STRIP, Scaling, Unpack, code_word_offset};
use crate::abi::{DType, Matrix};
use crate::number::{Bf16, F16, Number};
use crate::ptx::float::{fma_f32, to_f16};
use crate::ptx::memory::global;
use crate::ptx::{atomic, warp};
use cuda_std::thread;

/// A thread's place in a stack of matrices.
struct Share {
    record: u64,
    batch: [u32; 2],
    /// The record's first channel and first k.
    row: u32,
    k: u32,
    lane: u32,
    quarter: u32,
    bits: u32,
}

impl Share {
    #[inline(always)]
    fn new(Packed { address, packing, .. }: &Packed) -> Self {
        let (strip, block) =
            (thread::block_idx_x() / packing.blocks.max(1), thread::block_idx_x() % packing.blocks.max(1));
        let (matrix, own) = (strip / packing.strips.max(1), strip % packing.strips.max(1));
        Self {
            record: address + packing.offset(strip, block),
            batch: [matrix, 0],
            row: own * STRIP,
            k: block * BLOCK,
            lane: warp::lane(),
            quarter: thread::thread_idx_x() / 32,
            bits: packing.code.bits(),
        }
    }

    /// The channel and the k of code `index`, within the record. Four codes make a word of bytes.
    #[inline(always)]
    fn position(&self, index: u32) -> (u32, u32) {
        (self.lane / 4 * 2 + index % 2, self.quarter * 32 + index / 4 * 8 + self.lane % 4 * 2 + index / 2 % 2)
    }

    /// One of the thread's `bits / 2` stored words.
    #[inline(always)]
    fn word(&self, index: u32) -> *mut u32 {
        let word = self.quarter % 2 * (self.bits / 2) + index;
        global(self.record + u64::from(code_word_offset(self.bits, self.quarter / 2, word, self.lane)))
    }

    /// The place that lies `offset` bytes into the record's scales.
    #[inline(always)]
    fn scales<T>(&self, offset: u32) -> *mut T {
        global(self.record + u64::from(STRIP * BLOCK / 8 * self.bits + offset))
    }
}

/// Turing has no instruction for this.
#[inline(always)]
fn to_bf16(value: f32) -> u16 {
    Bf16::<false>::round(value).0
}

/// Reads an element of f16, bf16 or f32.
///
/// # Safety
/// It is inside the array.
#[inline(always)]
pub(super) unsafe fn read(array: &Array, batch: [u32; 2], row: u32, col: u32) -> f32 {
    let address = array.matrix.at(batch, row, col);
    // SAFETY: the element is live, and has the array's type.
    unsafe {
        crate::abi::by_dtype!(array.dtype, {
            F16 => global::<F16>(address).read().widen(),
            BF16 => global::<Bf16>(address).read().widen(),
        } else F32 => global::<f32>(address).read(),
        never F64 | I8 | U8 | I16 | U16 | I32 | U32 | I64 | U64 | Bool | E4M3 | E5M2)
    }
}

/// Writes one record. Past the edges of the matrix, codes and scales are zero.
///
/// # Safety
/// `p` describes live memory, and the launch has a CTA for each record.
#[inline(always)]
pub unsafe fn pack(p: &Pack) {
    let (me, mut bytes, mut bad) = (Share::new(&p.to), [0; 4], 0);
    for index in 0..16 {
        let (row, k) = me.position(index);
        if me.row + row < p.to.n && me.k + k < p.to.k {
            // SAFETY: the code is inside its matrix.
            let code = u32::from(unsafe { global::<u8>(p.codes.at(me.batch, me.row + row, me.k + k)).read() });
            if code >> p.code.bits() != 0 || (p.code == Code::Fp8 && code & 0x7f == 0x7f) {
                bad = code;
            }
            bytes[index as usize / 4] |= code << (index % 4 * 8);
        }
    }
    let [a, b, c, d] = bytes;
    let nibbles = |bytes: u32| (bytes | bytes >> 4) & 0x00ff_00ff;
    let top = |shift: u32| d << shift & 0xc0c0_c0c0;
    let words = match me.bits {
        4 => [nibbles(a) | nibbles(b) << 8, nibbles(c) | nibbles(d) << 8, 0, 0],
        6 => [a | top(6), b | top(4), c | top(2), 0],
        _ => bytes,
    };
    // SAFETY: the words are this thread's, and the findings are only accessed atomically.
    unsafe {
        for index in 0..4 {
            if index < me.bits / 2 {
                me.word(index).write(words[index as usize]);
            }
        }
        let reach = warp::combine(pack_scales(p, &me), 32, f32::max);
        if reach > 0.0 && me.lane == 0 {
            atomic::raise(p.findings, reach.to_bits());
        }
        if bad != 0 {
            atomic::raise(p.findings + 4, bad);
        }
    }
}

/// Writes the factors of one channel and one group, if the record has that many. Returns their reach.
///
/// # Safety
/// As for [`pack`].
#[inline(always)]
unsafe fn pack_scales(p: &Pack, me: &Share) -> f32 {
    let (packing, channel, group) = (&p.to.packing, thread::thread_idx_x() % STRIP, thread::thread_idx_x() / STRIP);
    if group << packing.group_log >= BLOCK {
        return 0.0;
    }
    let (row, k) = (me.row + channel, me.k + (group << packing.group_log));
    let (is_inside, col) = (row < p.to.n && k < p.to.k, p.group.divide(k).0);
    // SAFETY: only elements inside arrays that exist are read, and each thread writes an entry of its own.
    unsafe {
        let number =
            |array: &Array| if is_inside && array.matrix.address != 0 { read(array, me.batch, row, col) } else { 0.0 };
        let byte = |matrix: &Matrix, col: u32, absent: u32| match is_inside && matrix.address != 0 {
            true => global::<u8>(matrix.at(me.batch, row, col)).read(),
            false => absent as u8,
        };
        let (scale, offset, zero) = (number(&p.scales), number(&p.offsets), byte(&p.zeros, col, p.code.middle()));
        let sub_col = p.sub_group.divide(k).0;
        let (sub_scale, sub_offset) = (byte(&p.sub_scales, sub_col, 1), byte(&p.sub_offsets, sub_col, 1));
        let (whole_scale, whole_offset) = (scale * f32::from(sub_scale as i8), offset * f32::from(sub_offset as i8));
        match packing.scaling {
            Scaling::Word if p.code.float().is_some() => me.scales::<f32>(group * 64 + channel * 4).write(scale),
            Scaling::Word => {
                me.scales::<u32>(group * 64 + channel * 4).write(scale.to_bits() & !0xff | u32::from(zero))
            }
            Scaling::Half => {
                let half = if p.code.float().is_some() { to_bf16(scale) } else { to_f16(scale) };
                me.scales::<u16>(channel / 2 * 16 + group * 4 + channel % 2 * 2).write(half);
            }
            Scaling::TwoLevel => {
                let halves = u32::from(to_f16(scale)) | u32::from(to_f16(offset)) << 16;
                if group == 0 {
                    me.scales::<u32>(channel * 4).write(if me.bits == 4 { halves } else { scale.to_bits() });
                }
                me.scales::<u8>(64 + channel * 8 + group).write(sub_scale ^ 0x80);
                if me.bits == 4 {
                    me.scales::<u8>(68 + channel * 8 + group).write(sub_offset ^ 0x80);
                }
            }
            Scaling::Pair => {
                let second = if packing.offset_mask != 0 { whole_offset.to_bits() } else { zero.into() };
                me.scales::<[u32; 2]>(group * 128 + channel * 8).write([whole_scale.to_bits(), second]);
            }
        }
        let finite = |value: f32| if value.is_finite() { value.abs() } else { 0.0 };
        finite(whole_scale).max(finite(whole_offset) * Pack::REACH)
    }
}

/// Writes the weights of one record.
///
/// # Safety
/// `p` describes live memory, and the launch has a CTA for each record.
#[inline(always)]
pub unsafe fn unpack(p: &Unpack) {
    let (me, code) = (Share::new(&p.from), p.from.packing.code);
    // SAFETY: the record has these words.
    let [a, b, c, d] = [0, 1, 2, 3].map(|index| if index < me.bits / 2 { unsafe { me.word(index).read() } } else { 0 });
    let spread = |nibbles: u32| (nibbles & 0x000f_000f) | (nibbles << 4 & 0x0f00_0f00);
    let bytes = match me.bits {
        4 => [spread(a), spread(a >> 8), spread(b), spread(b >> 8)],
        6 => [a & 0x3f3f_3f3f, b & 0x3f3f_3f3f, c & 0x3f3f_3f3f, fourth_word([a, b, c])],
        _ => [a, b, c, d],
    };
    let [mut low, high] = [0, 2].map(|i| u64::from(bytes[i]) | u64::from(bytes[i + 1]) << 32);
    for index in 0..crate::ptx::float::hidden(16) {
        let ((channel, k), bits) = (me.position(index), low as u32 & 0xff);
        low = if index == 7 { high } else { low >> 8 };
        if me.row + channel >= p.from.n || me.k + k >= p.from.k {
            continue;
        }
        // SAFETY: the record has this group, the order is a permutation, and the element is this thread's alone.
        unsafe {
            let Factors { scale, zero, offset } = unpack_scales(&p.from, &me, channel, k >> p.from.packing.group_log);
            let weight = fma_f32(value(code, bits, zero & 0xff), scale, offset);
            let col = if p.order == 0 { me.k + k } else { global::<u32>(p.order).add((me.k + k) as usize).read() };
            let to = p.to.matrix.at(me.batch, me.row + channel, col);
            match p.to.dtype == DType::F32 {
                true => global::<f32>(to).write(weight),
                false => {
                    global::<u16>(to).write(if p.to.dtype == DType::F16 { to_f16(weight) } else { to_bf16(weight) })
                }
            }
        }
    }
}

/// The number that `bits` stand for, before it is scaled.
#[inline(always)]
fn value(code: Code, bits: u32, zero: u32) -> f32 {
    let Some((bias, fraction)) = code.float() else { return bits as f32 - zero as f32 };
    let sign = 1 << (code.bits() - 1);
    let magnitude = f32::from_bits((bits & (sign - 1)) << (23 - fraction)) * f32::from_bits((254 - bias) << 23);
    if bits & sign != 0 { -magnitude } else { magnitude }
}

/// # Safety
/// The record is live, and has this group.
#[inline(always)]
unsafe fn unpack_scales(Packed { packing, .. }: &Packed, me: &Share, channel: u32, group: u32) -> Factors {
    // SAFETY: each scaling has its entries at these places.
    unsafe {
        let word = |offset: u32| me.scales::<u32>(offset).read();
        match packing.scaling {
            Scaling::Word => Factors::of_word(word(group * 64 + channel * 4), packing.code.float().is_some()),
            Scaling::Half => Factors::of_half(
                word(channel / 2 * 16 + group * 4) >> (channel % 2 * 16) & 0xffff,
                packing.code.middle(),
            ),
            Scaling::TwoLevel => Factors::of_two_levels(
                word(channel * 4),
                [word(64 + channel * 8), word(68 + channel * 8)],
                group,
                me.bits,
            ),
            Scaling::Pair => {
                let entry = group * 128 + channel * 8;
                Factors::of_pair(word(entry), word(entry + 4), packing.offset_mask)
            }
        }
    }
}
