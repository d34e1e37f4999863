use crate::Folder;
use ferrogemm::{Complex, f16};
use std::fs;

/// A file as `numpy.save` writes it.
fn npy(descr: &str, fortran_order: bool, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    with_header(&format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}"), data)
}

fn with_header(text: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = format!("{text:117}\n");
    let start = [b"\x93NUMPY\x01\x00".as_slice(), &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat();
    start.into_iter().chain(data).collect()
}

pub fn f32_file(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("<f4", false, shape, values.iter().flat_map(|value| value.to_le_bytes()))
}

fn f64_file(shape: &str, values: &[f64]) -> Vec<u8> {
    npy("<f8", false, shape, values.iter().flat_map(|value| value.to_le_bytes()))
}

const ONE_TO_SIX: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

/// The shape and values of the product, which must have been written as `T`.
fn product<T: npyz::Deserialize>(a: Vec<u8>, b: Vec<u8>, options: &str) -> (Vec<u64>, Vec<T>) {
    let folder = Folder::new();
    folder.write("a.npy", a);
    folder.write("b.npy", b);
    let run = folder.run(&format!("multiply a.npy b.npy -o c.npy {options}")).succeeds();
    assert!(run.first_line().contains("emulator"), "{run:#?}");
    let file = npyz::NpyFile::new(fs::File::open(folder.path("c.npy")).unwrap()).unwrap();
    assert_eq!(file.order(), npyz::Order::C);
    (file.shape().to_vec(), file.into_vec().unwrap())
}

#[test]
fn either_order_and_either_byte_order_give_the_wider_type() {
    let columns_first = [1.0f64, 4.0, 2.0, 5.0, 3.0, 6.0].into_iter().flat_map(f64::to_be_bytes);
    let got = product::<f64>(npy(">f8", true, "(2, 3)", columns_first), f32_file("(3, 2)", &ONE_TO_SIX), "");
    assert_eq!(got, (vec![2, 2], vec![22.0, 28.0, 49.0, 64.0]));
}

#[test]
fn one_complex_operand_makes_the_product_complex() {
    let z = || npy("<c8", false, "(3,)", ONE_TO_SIX.into_iter().flat_map(f32::to_le_bytes));
    assert_eq!(product::<Complex<f32>>(z(), z(), "").1, [Complex::new(-21.0, 88.0)]);
    let real = f64_file("(2, 3)", &[1.0, 0.0, 0.0, 0.0, 1.0, -2.0]);
    assert_eq!(product::<Complex<f64>>(real, z(), "").1, [Complex::new(1.0, 2.0), Complex::new(-7.0, -8.0)]);
}

#[test]
fn vectors_lose_their_dimension() {
    let (vector, of) = (|| f32_file("(3,)", &[1.0, 0.0, -2.0]), |shape| f32_file(shape, &ONE_TO_SIX));
    assert_eq!(product::<f32>(of("(2, 3)"), vector(), ""), (vec![2], vec![-5.0, -8.0]));
    assert_eq!(product::<f32>(vector(), of("(3, 2)"), ""), (vec![2], vec![-9.0, -10.0]));
    assert_eq!(product::<f32>(vector(), vector(), ""), (vec![], vec![5.0]));
}

#[test]
fn batches_broadcast() {
    let got = product::<f32>(f32_file("(3, 1, 1, 2)", &ONE_TO_SIX), f32_file("(2, 2, 1)", &[1.0, 1.0, 0.0, -1.0]), "");
    assert_eq!(got, (vec![3, 2, 1, 1], vec![3.0, -2.0, 7.0, -4.0, 11.0, -6.0]));
}

#[test]
fn empty_operands_give_zeros_or_nothing() {
    assert_eq!(product::<f32>(f32_file("(2, 0)", &[]), f32_file("(0, 1)", &[]), ""), (vec![2, 1], vec![0.0; 2]));
    assert_eq!(product::<f32>(f32_file("(0, 3)", &[]), f32_file("(3, 2)", &ONE_TO_SIX), ""), (vec![0, 2], vec![]));
}

#[test]
fn integers_take_the_type_asked_for_and_bf16_is_written_as_f32() {
    let a = || npy("<i8", false, "(1, 2)", [257i64, -3].into_iter().flat_map(i64::to_le_bytes));
    let b = || npy("|u1", false, "(2, 1)", [1, 2]);
    assert_eq!(product::<f16>(a(), b(), "--dtype f16").1, [f16::from_f32(251.0)]);
    // bf16 has no 257.
    assert_eq!(product::<f32>(a(), b(), "--dtype bf16").1, [250.0]);
}

#[test]
fn operands_are_rounded_to_the_nearest_even_when_a_hair_from_a_tie() {
    for (dtype, step) in [("bf16", 2f64.powi(-7)), ("f16", 2f64.powi(-10))] {
        let (tie, hair) = (1.0 + step / 2.0, 2f64.powi(-40));
        let values = [tie, tie + hair, -tie - hair, tie + step, tie + step - hair];
        let (a, one) =
            (npy("<f8", false, "(5, 1)", values.into_iter().flat_map(f64::to_le_bytes)), f32_file("(1,)", &[1.0]));
        let got: Vec<f64> = match dtype {
            "f16" => product::<f16>(a, one, "--dtype f16").1.into_iter().map(f64::from).collect(),
            _ => product::<f32>(a, one, "--dtype bf16").1.into_iter().map(f64::from).collect(),
        };
        assert_eq!(got, [1.0, 1.0 + step, -1.0 - step, 1.0 + 2.0 * step, 1.0 + step], "{dtype}");
    }
}

#[test]
fn each_precision_keeps_its_bound_and_is_for_f32_alone() {
    let (side, k) = (40, 160);
    let a: Vec<_> = (0..side * k).map(|index| 1.0 + (index % 97) as f32 / 97.0).collect();
    let [rows, columns] = [format!("({side}, {k})"), format!("({k}, {side})")].map(|shape| f32_file(&shape, &a));
    let want: f64 = (0..k).map(|step| f64::from(a[step]) * f64::from(a[step * side])).sum();
    for (precision, bound) in [("full", 1e-6), ("split", 1e-6), ("tf32", 2e-3)] {
        let got = product::<f32>(rows.clone(), columns.clone(), &format!("--precision {precision}")).1[0];
        assert!((f64::from(got) / want - 1.0).abs() < bound, "{precision}: {got}, not {want}");
    }

    let folder = Folder::new();
    folder.write("a.npy", f32_file("(1, 1)", &[3.0]));
    folder.run("multiply a.npy a.npy -o c.npy --dtype f64 --precision split").is_refused("split is for f32");
    folder.run("multiply a.npy a.npy -o c.npy --precision fast").is_refused("possible values: full, split, tf32");
    folder.run("multiply a.npy a.npy -o c.npy --dtype fp8").is_refused("possible values: f16, bf16, f32, f64");
}

#[test]
fn nan_reaches_only_its_own_row() {
    let (_, got) = product::<f32>(f32_file("(2, 1)", &[f32::NAN, 2.0]), f32_file("(1, 1)", &[3.0]), "");
    assert!(got[0].is_nan() && got[1] == 6.0, "{got:?}");
}

#[test]
fn bad_files_are_refused_by_their_cause_and_the_old_output_stays() {
    let good = f32_file("(2, 3)", &ONE_TO_SIX);
    let nested = format!("{}{}", "(".repeat(50), ",)".repeat(50));
    let files = [
        (Vec::new(), "", "is empty"),
        (b"1,2,3\n4,5,6\n".to_vec(), "", "not a NumPy .npy file"),
        (b"PK\x03\x04....".to_vec(), "", ".npz archive"),
        (good[..40].to_vec(), "", "truncated"),
        (good[..good.len() - 1].to_vec(), "", "truncated"),
        ([good.as_slice(), &[0]].concat(), "", "too long"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "", "header of 4294967295 bytes"),
        (f32_file("(1000000000, 3)", &ONE_TO_SIX), "", "truncated"),
        (f32_file("(4294967296, 4294967296, 3)", &[]), "", "too large"),
        (f32_file("(4294967296L, 4294967296L, 3L)", &[]), "", "too large"),
        (f32_file("(0x100000000, 0x100000000, 3)", &[]), "", "damaged header"),
        (b"\x93NUMPY\x04\x00....".to_vec(), "", "version 4.0"),
        (b"\x1f\x8b\x08".to_vec(), "", "gunzip"),
        (f32_file("(-2, 3)", &ONE_TO_SIX), "", "negative"),
        (f32_file(&nested, &[]), "", "damaged header"),
        (f32_file("()", &[1.0]), "", "0 dimensions"),
        (f32_file("(3, 2)", &ONE_TO_SIX), "", "inner sizes are 2 and 3"),
        (f32_file("(3, 1, 3)", &[0.0; 9]), "", "batch sizes 3 and 2"),
        (npy("<c32", false, "(1, 3)", [0; 96]), "", "'<c32'"),
        (npy("<c8", false, "(1, 3)", [0; 24]), "--dtype f16", "no parts in f16"),
        (npy("|O", false, "(1, 3)", [0; 24]), "", "'|O'"),
        (npy("|O8", false, "(1L, 3L)", [0; 24]), "", "'|O'"),
        (npy("<i4", false, "(1, 3)", [0; 12]), "", "--dtype"),
        (f32_file("(1, 3)", &[1.0, 1e6, 1.0]), "--dtype f16", "too large for f16"),
        (f32_file("(1, 3)", &[1e-10, -2e-10, 0.0]), "--dtype f16", "too small for f16"),
        (f32_file("(2, 3)", &[1.0, 1.0, 1.0, 1e-7, 1e-7, 1e-7]), "--dtype f16", "too small for f16"),
        (f64_file("(1, 3)", &[1e-50; 3]), "--dtype f32", "too small for f32"),
        (f64_file("(1, 3)", &[1e-40; 3]), "--dtype bf16", "too small for bf16"),
    ];
    let folder = Folder::new();
    folder.write("b.npy", f32_file("(2, 3, 1)", &ONE_TO_SIX));
    folder.write("c.npy", "earlier");
    for (file, options, cause) in files {
        folder.write("a.npy", file);
        let run = folder.run(&format!("multiply a.npy b.npy -o c.npy {options}"));
        run.is_refused(cause);
        run.is_refused("a.npy");
        assert_eq!(fs::read(folder.path("c.npy")).unwrap(), b"earlier");
        assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 3);
    }
}

#[test]
fn a_huge_product_of_tiny_files_is_refused() {
    let folder = Folder::new();
    folder.write("a.npy", f32_file("(100000000, 0)", &[]));
    folder.write("b.npy", f32_file("(0, 100000000)", &[]));
    folder.run("multiply a.npy b.npy -o c.npy").is_refused("too large");
    assert!(!folder.path("c.npy").exists());
}

#[test]
fn old_and_odd_headers_read_as_numpy_reads_them() {
    let data = || ONE_TO_SIX.iter().flat_map(|value| value.to_le_bytes());
    let mut files = [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }",
        "{u'descr': u'<f4', u'fortran_order': False, u'shape': (2, 3)}",
        " {\"shape\":(2,3,),\n \"fortran_order\":False,\t\"descr\":\"=f4\"}\r",
        "{'descr': 'f4', 'fortran_order': False, 'shape': (2, 3)}",
    ]
    .map(|header| with_header(header, data()))
    .to_vec();
    let plain = f32_file("(2, 3)", &ONE_TO_SIX);
    files.extend([2, 3].map(|version| [&plain[..6], &[version, 0], &plain[8..10], &[0, 0], &plain[10..]].concat()));
    for file in files {
        assert_eq!(product::<f32>(file, f32_file("(3,)", &[1.0, 0.0, -2.0]), ""), (vec![2], vec![-5.0, -8.0]));
    }
}

#[test]
fn a_pipe_is_held_to_its_header_as_a_file_is() {
    let folder = Folder::new();
    folder.write("a.npy", f32_file("(1, 1)", &[3.0]));
    let run = |source: &str| folder.shell(&format!("{source} | demo multiply /dev/stdin a.npy -o c.npy"));
    run("cat a.npy a.npy").is_refused("too long");
    run("head -c 130 a.npy").is_refused("truncated");
    run("cat a.npy").succeeds();
}

#[test]
fn a_product_outside_its_type_is_refused() {
    let folder = Folder::new();
    for (a, b, dtype, cause) in [
        ([1.0, 1.0, 300.0, 300.0], [1.0, 300.0, 1.0, 300.0], "f16", "product is too large for f16"),
        ([f64::NAN, 1.0, 1e30, 1.0], [1e30; 4], "f32", "product is too large for f32"),
        ([1e200; 4], [1e200, 1.0, -1e200, 1.0], "f64", "product is too large for f64"),
        ([1.0, 1.0, 1e-4, 1e-4], [1e-4; 4], "f16", "product is too small for f16"),
        ([1e-30; 4], [1.0, 1e-30, 1.0, 1e-30], "bf16", "product is too small for bf16"),
        ([1e-200; 4], [1e-200; 4], "f64", "product is too small for f64"),
        ([1.0, 0.0, 0.0, 1.0], [1e-10, 1e-10, 1.0, 1.0], "f16", "product is too small for f16"),
        ([1.0; 4], [1.0, 1e-10, 1.0, 1e-10], "f16", "b.npy: holds 1e-10, which is too small for f16"),
    ] {
        folder.write("a.npy", f64_file("(2, 2)", &a));
        folder.write("b.npy", f64_file("(2, 2)", &b));
        folder.run(&format!("multiply a.npy b.npy -o c.npy --dtype {dtype}")).is_refused(cause);
        assert!(!folder.path("c.npy").exists());
    }
}

#[test]
fn stray_small_values_zeros_and_cancellation_are_no_underflow() {
    let in_f16 = |a, b| product::<f16>(a, b, "--dtype f16").1.into_iter().map(f32::from).collect::<Vec<_>>();
    let ones = || f32_file("(2,)", &[1.0; 2]);
    assert_eq!(in_f16(f32_file("(2, 2)", &[0.0, 0.0, 1.0, -1.0]), ones()), [0.0; 2]);
    // In Fortran order, each row of each matrix has one value that counts.
    let values = [1e-10f32, 2.0, 3.0, 1e-10, 1.0, 1e-10, 1e-10, 4.0].into_iter().flat_map(f32::to_le_bytes);
    assert_eq!(in_f16(npy("<f4", true, "(2, 2, 2)", values), ones()), [1.0, 3.0, 2.0, 4.0]);
}
