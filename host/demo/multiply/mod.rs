//! `gemm-demo multiply`: NumPy's `a @ b`, from file to file.

mod header;
mod npy;
mod parts;
mod range;
mod shapes;

use crate::{
    atomic_file,
    failure::{Failure, Result},
    number::{Dtype, Precision, one_of},
    session::Session,
    table,
};
use ferrogemm::{Complex, Float, Gemm, bf16, f16};
use ferrogemm_oracle::{Arithmetic, Expected, Product, Sample};
use npy::{Array, describe};
use parts::Parts;
use range::{Peak, Rounded};
use shapes::Shapes;
use std::{fs, path::PathBuf};

/// How many elements of the product are compared with an f64 reference.
const SAMPLES: usize = 64;
/// Above this the emulator takes long enough to deserve a word.
const SLOW_EMULATED_FLOPS: f64 = 4e9;

#[derive(clap::Args)]
pub struct Arguments {
    /// The left operand: a vector, a matrix or a batch of matrices
    #[arg(value_name = "A.npy")]
    a: PathBuf,
    /// The right operand
    #[arg(value_name = "B.npy")]
    b: PathBuf,
    /// Where to write the product
    #[arg(short, long, value_name = "C.npy")]
    output: PathBuf,
    /// The type to multiply in, or that of a complex number's parts; a bf16 product is written as f32 [default: the wider of the files' types]
    #[arg(long, value_parser = Dtype::floats())]
    dtype: Option<Dtype>,
    /// The arithmetic for f32
    #[arg(long, default_value = "full", value_parser = one_of(&[Precision::Full, Precision::Split, Precision::Tf32]))]
    precision: Precision,
}

/// A product whose shapes and type are settled.
struct Job<'a> {
    files: [Array; 2],
    shapes: Shapes,
    dtype: Dtype,
    precision: Precision,
    output: &'a std::path::Path,
}

pub fn run(arguments: &Arguments, emulate: bool) -> Result<()> {
    [&arguments.a, &arguments.b]
        .iter()
        .try_for_each(|input| atomic_file::check_spares(input, Some(&arguments.output)))?;
    let files = [Array::open(&arguments.a)?, Array::open(&arguments.b)?];
    let shapes = Shapes::new(&files[0], &files[1])?;
    let dtype = arguments.dtype.map_or_else(|| wider_dtype(&files), Ok)?;
    arguments.precision.check_suits(dtype)?;
    atomic_file::check_writable(&arguments.output)?;

    let (job, session) = (
        Job { files, shapes, dtype, precision: arguments.precision, output: &arguments.output },
        Session::open(emulate)?,
    );
    if let Some(file) = job.files.iter().find(|file| file.parts() == 2) {
        return match dtype {
            Dtype::F32 => job.run::<Complex<f32>, Complex<f32>>(&session, dtype),
            Dtype::F64 => job.run::<Complex<f64>, Complex<f64>>(&session, dtype),
            _ => Err(Failure::in_file(&file.path, format!("is complex, and has no parts in {dtype}; use f32 or f64"))),
        };
    }
    match dtype {
        Dtype::F16 => job.run::<f16, f16>(&session, Dtype::F16),
        // NumPy has no bf16, so the sums are written as they are.
        Dtype::Bf16 => job.run::<bf16, f32>(&session, Dtype::F32),
        Dtype::F32 => job.run::<f32, f32>(&session, Dtype::F32),
        Dtype::F64 => job.run::<f64, f64>(&session, Dtype::F64),
        Dtype::Fp8 | Dtype::Int8 => Err(Failure::Input(format!("{dtype} needs scales, which files do not have"))),
    }
}

fn wider_dtype(files: &[Array; 2]) -> Result<Dtype> {
    let cause = "holds integers; say which type to multiply in with --dtype f16, bf16, f32 or f64";
    let [a, b] = files.each_ref().map(|file| file.dtype().ok_or_else(|| Failure::in_file(&file.path, cause)));
    Ok(std::cmp::max_by_key(a?, b?, |dtype| dtype.bytes()))
}

impl Job<'_> {
    fn run<T: Parts, O>(mut self, session: &Session, written: Dtype) -> Result<()>
    where
        O: Parts + npyz::AutoSerialize,
    {
        self.check_room(session, written, T::COUNT as f64)?;
        let a = Rounded::<T::Part>::read(&mut self.files[0], &self.shapes.a, self.dtype, T::COUNT)?;
        let b = Rounded::<T::Part>::read(&mut self.files[1], &self.shapes.b, self.dtype, T::COUNT)?;
        let (shapes, stream) = (&self.shapes, &session.stream);
        if session.is_emulated() && 2.0 * shapes.out_elements() as f64 * shapes.k as f64 > SLOW_EMULATED_FLOPS {
            eprintln!("This product is large for the emulator, and may take minutes or more.");
        }

        let (device_a, device_b) = (stream.upload(&T::join(&a.values))?, stream.upload(&T::join(&b.values))?);
        let mut device_out = stream.zeros::<O>(shapes.out_elements())?;
        Gemm::new(device_a.view(shapes.a.layout())?, device_b.view(shapes.b.layout())?)
            .precision(self.precision.library())
            .run(stream, device_out.view_mut(&shapes.out[..])?)?;
        let product = stream.download(&device_out)?;

        check(shapes, self.precision.arithmetic(self.dtype), &a.values, &b.values, &product)?;
        range::check_product(shapes, [&a, &b], &product, self.dtype)?;
        let not_finite = product.iter().filter(|value| !value.peak().as_f64().is_finite()).count();
        if not_finite > 0 {
            eprintln!("{not_finite} elements are infinite or NaN, as the operands hold such values.");
        }
        npy::write(self.output, &shapes.result, &product)?;
        let [a, b, result] = [&self.files[0].shape, &self.files[1].shape, &shapes.result].map(|shape| describe(shape));
        let [dtype, written] = [self.dtype, written].map(|part| format!("{}{part}", ["", "complex "][T::COUNT - 1]));
        println!("Multiplied {a} by {b} in {dtype}. Wrote {result} of {written} to {}.", self.output.display());
        Ok(())
    }

    /// The operands and the product must fit on the device, and on the host too.
    fn check_room(&self, session: &Session, written: Dtype, parts: f64) -> Result<()> {
        let operands: f64 = self.files.iter().map(|file| file.elements() as f64 * self.dtype.bytes() as f64).sum();
        let needed = parts * (operands + self.shapes.out_elements() as f64 * written.bytes() as f64);
        // The checks keep a peak for each row and column, and one of each in f64. The emulator's memory is the host's.
        let Shapes { a, b, k, .. } = &self.shapes;
        let checks = (a.vectors() + b.vectors()) as f64 * size_of::<Peak>() as f64 + 16.0 * *k as f64;
        let on_host =
            checks + 2.0 * (parts - 1.0) * operands + if session.is_emulated() { 2.0 * needed } else { needed };
        let places = [("the device", needed, Some(session.memory_bytes()?)), ("the host", on_host, free_host_bytes())];
        for (place, needed, room) in places {
            if let Some(room) = room.filter(|&room| needed > room) {
                let (shape, [needed, room]) = (describe(&self.shapes.result), [needed, room].map(table::bytes));
                return Err(Failure::Input(format!(
                    "the operands and their product {shape} are too large: they need {needed} of memory, \
                     and {place} has room for {room}"
                )));
            }
        }
        Ok(())
    }
}

/// What the kernel says is available, within the limit of the process's container.
fn free_host_bytes() -> Option<f64> {
    let memory = fs::read_to_string("/proc/meminfo").ok()?;
    let available = memory.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"))?;
    let limit = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|limit| limit.trim().parse().ok());
    Some((available.trim().parse::<f64>().ok()? * 1024.0).min(limit.unwrap_or(f64::INFINITY)))
}

/// Compares the first, the last and some random elements with an f64 reference.
fn check<T: Float, O: Parts>(shapes: &Shapes, arithmetic: Arithmetic, a: &[T], b: &[T], product: &[O]) -> Result<()> {
    let Some(last) = product.len().checked_sub(1) else { return Ok(()) };
    let mut random = fastrand::Rng::with_seed(1);
    for offset in
        [0, last].into_iter().chain(std::iter::repeat_with(|| random.usize(..=last))).take(SAMPLES.min(last + 1))
    {
        let index = shapes.index_of(offset);
        // Each operand's offset at the first k, and the step to the next.
        let [(in_a, a_step), (in_b, b_step)] = [(&shapes.a, 1), (&shapes.b, 2)].map(|(operand, from_end)| {
            let mut first = index.clone();
            first[index.len() - from_end] = 0;
            (if shapes.k == 0 { 0 } else { operand.offset(&first) }, operand.k_stride())
        });
        // Each part of a complex result is a real sum of twice as many terms.
        for (part, parts, k) in (0..O::COUNT).map(|part| (part, O::COUNT, O::COUNT * shapes.k)) {
            let row = |[_, _, step]: [usize; 3]| a[(in_a + step / parts * a_step) * parts + step % parts].as_f64();
            let column = |[_, step, _]: [usize; 3]| {
                let value = b[(in_b + step / parts * b_step) * parts + (step + part) % parts].as_f64();
                if step % parts > part { -value } else { value }
            };
            let terms = (0..k).map(|step| row([step; 3]) * column([step; 3]));
            let (sum, mass) = terms.fold((0.0, 0.0), |(sum, mass), term| (sum + term, mass + term.abs()));
            let (expected, got) = (Expected::sum::<T>(sum, mass, k), product[offset].part(part));
            // The bound is for finite numbers. Where the operands hold others, or a sum may overflow, there is none.
            let largest_sum = if size_of::<T>() == 8 { f64::MAX } else { f32::MAX.into() };
            let bounded = mass < largest_sum / 2.0 && sum.abs() + expected.bound::<O::Part>() < largest::<O::Part>();
            let dot = Product { arithmetic, ..Product::new(k, &row, &column) };
            if bounded && dot.reference::<T>(Sample::all([1; 3])).check(|_| got).is_err() {
                return Err(Failure::Wrong(format!("the product is wrong at {index:?}: {}, not {sum}", got.as_f64())));
            }
        }
    }
    Ok(())
}

fn largest<T: Float>() -> f64 {
    T::max_value().as_f64()
}
