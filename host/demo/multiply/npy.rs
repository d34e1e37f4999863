//! NumPy's .npy files. The header is read and judged first, so that a bad file costs no memory.

use super::header::{self, refuse, when_short};
use crate::{
    atomic_file,
    failure::{Failure, Result},
    number::Dtype,
};
use ferrogemm::{Complex, f16};
use npyz::{DType, NpyFile, NpyHeader, Order, TypeChar, WriterBuilder};
use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

const LONGEST_RANK: usize = 8;

type Take<'a> = dyn FnMut(Complex<f64>) -> Result<()> + 'a;

/// A file whose header has been read.
pub struct Array {
    pub path: PathBuf,
    pub shape: Vec<usize>,
    header: NpyHeader,
    kind: TypeChar,
    element_bytes: u64,
    reader: BufReader<File>,
}

impl Array {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read_header(path).map_err(|error| Failure::in_file(path, error))
    }

    fn read_header(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut reader = BufReader::new(file);
        let (header, header_bytes) = header::read(&mut reader)?;
        let (kind, element_bytes) = match header.dtype() {
            DType::Plain(plain) if is_supported(plain.type_char(), plain.size_field()) => {
                (plain.type_char(), plain.size_field())
            }
            other => {
                return Err(refuse(format!(
                    "holds {}, not real or complex floats of 16 to 64 bits, or integers",
                    other.descr()
                )));
            }
        };
        let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
        if !(1..=LONGEST_RANK).contains(&shape.len()) {
            return Err(refuse(format!("has {} dimensions; it needs from 1 to {LONGEST_RANK}", shape.len())));
        }

        // A pipe has no length, and is judged as it is read.
        let (needed, held) = (header.len() * element_bytes, metadata.len().saturating_sub(header_bytes));
        if metadata.is_file() && held != needed {
            let (fault, shape) = (if held < needed { "truncated" } else { "too long" }, describe(&shape));
            return Err(refuse(format!("is {fault}: shape {shape} needs {needed} bytes of data, and it holds {held}")));
        }
        Ok(Self { path: path.to_owned(), shape, header, kind, element_bytes, reader })
    }

    /// How many real numbers an element has.
    pub fn parts(&self) -> usize {
        if self.kind == TypeChar::Complex { 2 } else { 1 }
    }

    /// The type of those. `None` for integers and bools.
    pub fn dtype(&self) -> Option<Dtype> {
        let is_float = matches!(self.kind, TypeChar::Float | TypeChar::Complex);
        let is_this = |dtype: &Dtype| is_float && (dtype.bytes() * self.parts()) as u64 == self.element_bytes;
        [Dtype::F16, Dtype::F32, Dtype::F64].into_iter().find(is_this)
    }

    pub fn elements(&self) -> usize {
        self.header.len() as usize
    }

    /// In elements, for the values as [`Self::for_each`] gives them.
    pub fn strides(&self) -> Vec<usize> {
        self.header.strides().iter().map(|&stride| stride as usize).collect()
    }

    /// Gives `take` each value, in the file's own order.
    pub fn for_each(&mut self, take: &mut Take) -> Result<()> {
        match (self.kind, self.element_bytes) {
            (TypeChar::Float, 2) => self.widened(f16::to_f64, take),
            (TypeChar::Float, 4) => self.widened::<f32, _>(f64::from, take),
            (TypeChar::Float, _) => self.widened::<f64, _>(f64::from, take),
            (TypeChar::Complex, 8) => self.widened(|z: Complex<f32>| Complex::new(f64::from(z.re), z.im.into()), take),
            (TypeChar::Complex, _) => self.widened(|z: Complex<f64>| z, take),
            (TypeChar::Int, 1) => self.widened::<i8, _>(f64::from, take),
            (TypeChar::Int, 2) => self.widened::<i16, _>(f64::from, take),
            (TypeChar::Int, 4) => self.widened::<i32, _>(f64::from, take),
            (TypeChar::Int, _) => self.widened(|value: i64| value as f64, take),
            (TypeChar::Uint, 1) => self.widened::<u8, _>(f64::from, take),
            (TypeChar::Uint, 2) => self.widened::<u16, _>(f64::from, take),
            (TypeChar::Uint, 4) => self.widened::<u32, _>(f64::from, take),
            (TypeChar::Uint, _) => self.widened(|value: u64| value as f64, take),
            _ => self.widened::<bool, _>(f64::from, take),
        }
    }

    fn widened<S, W>(&mut self, widen: impl Fn(S) -> W, take: &mut Take) -> Result<()>
    where
        S: npyz::Deserialize,
        W: Into<Complex<f64>>,
    {
        let blame = |error| Failure::in_file(&self.path, when_short(error, "is truncated: its data ends early"));
        let file = NpyFile::with_header(self.header.clone(), &mut self.reader);
        for stored in file.data().map_err(|error| blame(io::Error::other(error)))? {
            take(widen(stored.map_err(blame)?).into())?;
        }
        match self.reader.fill_buf().map_err(blame)? {
            [] => Ok(()),
            _ => Err(blame(refuse("is too long: it goes on after its data"))),
        }
    }
}

fn is_supported(kind: TypeChar, bytes: u64) -> bool {
    matches!(
        (kind, bytes),
        (TypeChar::Float, 2 | 4 | 8)
            | (TypeChar::Complex, 8 | 16)
            | (TypeChar::Int | TypeChar::Uint | TypeChar::Bool, 1 | 2 | 4 | 8)
    )
}

/// A shape as Python prints it.
pub fn describe(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(ToString::to_string).collect();
    format!("({}{})", sizes.join(", "), if sizes.len() == 1 { "," } else { "" })
}

/// Writes row-major values.
pub fn write<T: npyz::AutoSerialize>(path: &Path, shape: &[usize], values: &[T]) -> Result<()> {
    let shape: Vec<_> = shape.iter().map(|&size| size as u64).collect();
    atomic_file::write(path, |file| {
        let options = npyz::WriteOptions::new().default_dtype().shape(&shape).order(Order::C);
        let mut writer = options.writer(file).begin_nd()?;
        values.iter().try_for_each(|value| writer.push(value))?;
        writer.finish()
    })
}
