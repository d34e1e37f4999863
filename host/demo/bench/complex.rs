//! The suite `complex`, against cuBLAS's complex product.

use super::{
    Arguments,
    report::{Outcome, Report, Row},
    suites::{LAYOUTS, Suite},
};
use crate::{
    failure::{Failure, Result},
    number::{Dtype, Number, Precision},
    pool::{Data, Pool},
    session::Session,
    timing::Contender,
};
use ferrogemm::{Complex, Float, Gemm, Layout, Scalar, Stream, View, ViewMut};
use ferrogemm_oracle::{Product, Sample};

/// A product of two square matrices.
struct Setting {
    /// Of the parts.
    dtype: Dtype,
    precision: Precision,
    side: usize,
    transposed: [bool; 2],
}

impl Setting {
    fn name(&self) -> String {
        let (side, [a, b]) = (self.side, self.transposed.map(|is_transposed| if is_transposed { 'T' } else { 'N' }));
        let split = if self.precision == Precision::Split { " split" } else { "" };
        format!("complex {} {side}x{side}x{side} {a}{b}{split}", self.dtype)
    }
}

pub fn run(arguments: &Arguments, emulate: bool) -> Result<()> {
    if arguments.suites != [Suite::Complex] {
        return Err(Failure::Input("run `complex` alone".into()));
    }
    let session = Session::open_quietly(emulate)?;
    let sides: &[usize] = if session.is_emulated() { &[24] } else { &[2048, 4096, 8192] };
    let kinds = [(Dtype::F32, Precision::Full), (Dtype::F64, Precision::Full), (Dtype::F32, Precision::Split)];
    let lists = kinds.map(|(dtype, precision)| {
        let settings = |&side| LAYOUTS.map(|transposed| Setting { dtype, precision, side, transposed });
        arguments.select(sides.iter().flat_map(settings).collect(), Setting::name)
    });
    if lists.iter().all(Vec::is_empty) {
        return Err(arguments.nothing_selected());
    }
    let mut report = Report::new(&session, arguments.json);
    report.say(&session.banner);
    let outcome =
        lists.iter().zip(["f32", "f64", "split"]).filter(|(list, _)| !list.is_empty()).try_for_each(|(list, kind)| {
            report.begin(&format!("complex {kind}"), "", list.len());
            let measure = if list[0].dtype == Dtype::F32 { measure::<f32> } else { measure::<f64> };
            list.iter().try_for_each(|setting| measure(arguments, &session, setting).map(|row| report.add(row)))
        });
    report.finish(arguments.plot.as_deref()).and(outcome)
}

fn measure<T: Float + Number>(arguments: &Arguments, session: &Session, setting: &Setting) -> Result<Row>
where
    Complex<T>: Scalar,
{
    let (stream, side, len) = (&session.stream, setting.side, setting.side.pow(2));
    let mut row = Row { name: setting.name(), flops: Some(8.0 * (side as f64).powi(3)), ..Row::default() };
    if (6 * len * size_of::<T>()) as f64 > 0.8 * session.memory_bytes()? {
        return Ok(Row { outcome: Outcome::Skipped("too large for this GPU's memory".into()), ..row });
    }
    let pool = Pool::<T>::new(stream, Data::Normal, 4 * len, 2 * len)?;
    let inputs = pool.inputs.view([4 * len])?.device_ptr(stream)?.cast::<Complex<T>>();
    let out = pool.output.borrow_mut().view_mut([2 * len])?.device_ptr(stream)?.cast::<Complex<T>>();
    let (square, operands) = (Layout::packed([side; 2]), [inputs, inputs.wrapping_add(len)]);
    let layouts = setting.transposed.map(|is_transposed| if is_transposed { square.t() } else { square });
    let ours = |stream: &Stream, _: usize| {
        // SAFETY: the pool holds two parts for each element, and outlives the work, which is all on one stream.
        let (a, b, out) = unsafe {
            (
                View::from_raw(operands[0], layouts[0])?,
                View::from_raw(operands[1], layouts[1])?,
                ViewMut::from_raw(out, square)?,
            )
        };
        Ok(Gemm::new(a, b).precision(setting.precision.library()).run(stream, out)?)
    };
    ours(stream, 0)?;

    // The reference is the real product of twice the width and depth.
    let part = |which: usize, row: usize, column: usize, part: usize| {
        let at = if setting.transposed[which] { column * side + row } else { row * side + column };
        pool.value(2 * (which * len + at) + part)
    };
    let a = |[_, row, step]: [usize; 3]| part(0, row, step / 2, step % 2);
    let b = |[_, step, column]: [usize; 3]| {
        part(1, step / 2, column / 2, (step + column) % 2) * if step % 2 > column % 2 { -1.0 } else { 1.0 }
    };
    let product = Product { random_signs: true, ..Product::new(2 * side, &a, &b) };
    let (reference, output) =
        (product.reference::<T>(Sample::quick([1, side, 2 * side], 2 * side)), pool.output.borrow());
    let got = |[_, row, column]: [usize; 3]| {
        let mut value = [T::nan()];
        let read =
            output.view(Layout::packed([1]).offset(row * 2 * side + column)).and_then(|at| stream.read(at, &mut value));
        read.map_or(T::nan(), |()| value[0])
    };
    if let Err(mismatch) = reference.check::<T>(got) {
        return Ok(Row { outcome: Outcome::Failed(mismatch.to_string()), ..row });
    }
    if session.is_emulated() {
        return Ok(row);
    }

    let addresses = [operands[0] as u64, operands[1] as u64, out as u64];
    let theirs = session.cublas().map(|cublas| {
        // SAFETY: the addresses are those of the three matrices, as above.
        move |stream: &Stream, _: usize| unsafe {
            cublas.complex(stream, setting.dtype, side, setting.transposed, addresses)
        }
    });
    theirs.iter().try_for_each(|theirs| theirs(stream, 0))?;
    let contenders: Vec<Contender> =
        [&ours as Contender].into_iter().chain(theirs.as_ref().map(|f| f as Contender)).collect();
    let method = arguments.method(Suite::Complex);
    let seconds = method.race(session, &contenders, 1, method.effort)?;
    (row.seconds, row.peers) = (Some(seconds[0]), seconds[1..].iter().map(|&peer| ("cublasGemmEx", peer)).collect());
    stream.synchronize()?;
    Ok(row)
}
