//! Bad input is refused by name.

use crate::harness::{Case, Outcome, cases};
use crate::ops::assert_refuses;
use ferrogemm::{Attention, Buffer, Element, Gpu, Layout, View, bf16, f16};

pub const Q: [usize; 4] = [2, 4, 3, 8];
pub const KV: [usize; 4] = [2, 2, 5, 8];

pub fn cases() -> Vec<Case> {
    cases![wrong_sizes, sizes_past_the_limits, wrong_options, wrong_types]
}

/// One element, repeated to fill any sizes.
pub fn filled<'a, T: Element>(one: &'a Buffer<T>, sizes: &[usize]) -> View<'a, T> {
    one.view(Layout::strided(sizes, vec![0; sizes.len()])).expect("every index names the one element")
}

/// Requires the sizes of Q, K, V and the output to be refused, for the argument `name`.
fn refuses(gpu: &Gpu, name: &str, [q, k, v, out]: [&[usize]; 4]) -> Outcome {
    let stream = gpu.stream()?;
    let (one, mut room) = (stream.zeros::<f16>(1)?, stream.zeros(out.iter().product())?);
    let attention = Attention::new(filled(&one, q), filled(&one, k), filled(&one, v));
    assert_refuses(attention.run(&stream, room.view_mut(out)?), name);
    Ok(())
}

fn wrong_sizes(gpu: &Gpu) -> Outcome {
    refuses(gpu, "q", [&[4, 3, 8], &KV, &KV, &Q])?;
    refuses(gpu, "k", [&Q, &[1, 2, 2, 5, 8], &KV, &Q])?;
    refuses(gpu, "k", [&Q, &[2, 2, 5, 7], &KV, &Q])?;
    refuses(gpu, "k", [&Q, &[1, 2, 5, 8], &[1, 2, 5, 8], &Q])?;
    refuses(gpu, "k", [&Q, &[2, 3, 5, 8], &[2, 3, 5, 8], &Q])?;
    refuses(gpu, "k", [&Q, &[2, 0, 5, 8], &[2, 0, 5, 8], &Q])?;
    refuses(gpu, "v", [&Q, &KV, &[2, 2, 6, 8], &Q])?;
    refuses(gpu, "v", [&Q, &KV, &[2, 4, 5, 8], &Q])?;
    refuses(gpu, "out", [&Q, &KV, &[2, 2, 5, 9], &Q])
}

fn sizes_past_the_limits(gpu: &Gpu) -> Outcome {
    let (wide, long, many) = (&[1, 1, 1, 257], &[1, 1, (1 << 30) + 1, 1], &[1 << 16, 1 << 15, 1, 0]);
    refuses(gpu, "q", [wide, wide, &[1; 4], &[1; 4]])?;
    refuses(gpu, "v", [&[1; 4], &[1; 4], wide, wide])?;
    refuses(gpu, "k", [&[1; 4], long, long, &[1; 4]])?;
    refuses(gpu, "q", [long, &[1; 4], &[1, 1, 1, 0], &[1, 1, long[2], 0]])?;
    refuses(gpu, "q", [many, many, many, many])
}

fn wrong_options(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (one, flag, integer) = (stream.zeros::<f16>(1)?, stream.zeros::<bool>(1)?, stream.zeros::<i32>(1)?);
    let (mut out, mut lse) = (stream.zeros(192)?, stream.zeros(24)?);
    let attention = Attention::new(filled(&one, &Q), filled(&one, &KV), filled(&one, &KV));
    let (seed, starts, one_batch) = (stream.zeros::<i64>(1)?, filled(&integer, &[3]), filled(&one, &[1, 4, 3, 8]));
    let packed = Attention::new(one_batch, one_batch, one_batch).packed(starts, starts);
    for (name, wrong) in [
        ("softcap", attention.softcap(0.0)),
        ("softcap", attention.softcap(f64::NAN)),
        ("softcap", attention.softcap(1e-50)),
        ("sinks", attention.sinks(filled(&one, &[2]))),
        ("dropout", attention.dropout(1.5, filled(&seed, &[1]))),
        ("dropout", attention.dropout(f64::NAN, filled(&seed, &[1]))),
        ("seed", attention.dropout(0.5, filled(&seed, &[2]))),
        ("q", attention.packed(starts, starts)),
        ("packed", packed.packed(starts, filled(&integer, &[2]))),
        ("packed", packed.packed(filled(&integer, &[0]), filled(&integer, &[0]))),
        ("mask", packed.mask(filled(&flag, &[1]))),
        ("key_lengths", packed.key_lengths(filled(&integer, &[1]))),
        ("scale", attention.scale(f64::NAN)),
        ("scale", attention.scale(-1e39)),
        ("mask", attention.mask(filled(&flag, &[5, 3]))),
        ("mask", attention.mask(filled(&flag, &[1, 2, 4, 3, 5]))),
        ("bias", attention.bias(filled(&one, &[2, 2, 3, 5]))),
        ("key_lengths", attention.key_lengths(filled(&integer, &[3]))),
        ("pages", attention.pages(filled(&integer, &[2]))),
        ("pages", attention.pages(filled(&integer, &[3, 1]))),
        ("pages", attention.pages(filled(&integer, &[2, 1 << 61]))),
    ] {
        assert_refuses(wrong.run(&stream, out.view_mut(Q)?), name);
    }
    assert_refuses(attention.run_with_lse(&stream, out.view_mut(Q)?, lse.view_mut([2, 3, 4])?), "lse");
    Ok(())
}

fn wrong_types(gpu: &Gpu) -> Outcome {
    let stream = gpu.stream()?;
    let (half, other, double) = (stream.zeros::<f16>(1)?, stream.zeros::<bf16>(1)?, stream.zeros::<f64>(1)?);
    let (half, double) = (filled(&half, &Q), filled(&double, &Q));
    assert_refuses(Attention::new(double, double, double).run(&stream, stream.zeros(192)?.view_mut(Q)?), "q");
    let biased = Attention::new(half, half, half).bias(filled(&other, &[1]));
    assert_refuses(biased.run(&stream, stream.zeros(192)?.view_mut(Q)?), "bias");
    Ok(())
}
