use crate::Folder;
use serde_json::{Value, json};

fn rows(folder: &Folder, arguments: &str) -> Vec<Value> {
    let run = folder.run(&format!("bench {arguments} --json")).succeeds();
    assert!(run.stderr.lines().next().unwrap().contains("emulator"), "{run:#?}");
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!((&report["gpu"], &report["peer"]), (&json!("emulator"), &Value::Null));
    report["rows"].as_array().unwrap().clone()
}

#[test]
fn custom_shapes_are_checked_but_the_emulator_gives_no_times() {
    let folder = Folder::new();
    folder.write("shapes.csv", "\u{feff}Our layers;;\r\n;;\r\nM;N;K;Batch;B_T\r\n33;17;9;;\r\n\r\n8;16;24;3;1\r\n");
    let rows = rows(&folder, "custom --shapes shapes.csv --dtype f16 --plot plot.svg");
    let names: Vec<_> = rows.iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["f16 33x17x9 NN", "f16 8x16x24 NT batch 3"]);
    for row in &rows {
        assert_eq!(
            ["correct", "seconds", "peer_seconds"].map(|key| &row[key]),
            [&json!(true), &json!(null), &json!(null)]
        );
        assert!(row["kernel"].is_string(), "{row}");
    }
    assert!(std::fs::read_to_string(folder.path("plot.svg")).unwrap().starts_with("<svg"));
}

#[test]
fn rows_too_large_to_emulate_are_not_called_correct() {
    let rows = rows(&Folder::new(), "square portable");
    assert_eq!(rows.len(), 24 + 8);
    assert!(rows.iter().all(|row| row["correct"].is_null() && row["skipped"].is_string()));
}

#[test]
fn every_format_has_a_suite_and_only_speed_rows_are_in_its_mean() {
    let rows = rows(&Folder::new(), "f32 split tf32 f64 fp8 int8 grouped");
    for (suite, counts) in [
        ("f32", [12, 0]),
        ("split", [8, 16]),
        ("tf32", [12, 0]),
        ("f64", [12, 0]),
        ("fp8", [12, 2]),
        ("int8", [3, 0]),
        ("grouped", [72, 0]),
    ] {
        let count = |in_mean| rows.iter().filter(|row| row["suite"] == suite && row["in_mean"] == in_mean).count();
        assert_eq!([true, false].map(count), counts, "{suite}");
    }
    let mut eight_bit = rows.iter().filter(|row| row["dtype"] == "fp8" || row["dtype"] == "int8");
    assert!(eight_bit.all(|row| row["a"] == "row-major" && row["b"] == "column-major"));
}

#[test]
fn a_filter_with_commas_needs_all_its_parts() {
    let rows = rows(&Folder::new(), "fp8 --filter 4096x,fast --filter blocks,column");
    let names: Vec<_> = rows.iter().map(|row| row["name"].as_str().unwrap()).collect();
    let fast = |scales| format!("fp8 4096x4096x4096 NT fast {scales}");
    assert_eq!(names, [&fast("per-tensor"), &fast("per-row"), "fp8 4096x7168x16384 NT accurate blocks column-major"]);
}

#[test]
fn custom_shapes_take_every_format_and_split_gives_its_error() {
    let folder = Folder::new();
    folder.write("shapes.csv", "m,n,k,b_t\n40,24,160,1\n");
    let row = |options: &str| rows(&folder, &format!("custom --shapes shapes.csv --variants=2 {options}")).remove(0);
    for options in ["--dtype f32 --precision tf32", "--dtype fp8", "--dtype fp8 --precision fast", "--dtype int8"] {
        assert_eq!(row(options)["correct"], true, "{options}");
    }
    let split = row("--dtype f32 --precision split");
    assert!((1e-9..1e-6).contains(&split["relative_error"].as_f64().unwrap()), "{split}");
}

#[test]
fn column_major_rotated_and_batched_rows_are_correct() {
    let filters = "--filter 64x1x1216 --filter 1x768x768 --filter 16x16x16";
    let rows = rows(&Folder::new(), &format!("deepbench llm batched {filters} --every 2"));
    let suites: Vec<_> = rows.iter().map(|row| row["suite"].as_str().unwrap()).collect();
    assert_eq!(suites, ["deepbench", "llm", "batched"]);
    assert!(rows.iter().all(|row| row["correct"] == true), "{rows:#?}");
    assert_eq!(rows[0]["out"], "column-major");
}

#[test]
fn variants_are_each_checked_and_the_choice_is_explained() {
    let folder = Folder::new();
    folder.write("shapes.csv", "m,n,k\n24,40,64\n");
    let row = &rows(&folder, "custom --shapes shapes.csv --variants=2 --explain")[0];
    let variants = row["variants"].as_array().unwrap();
    assert_eq!((variants.len(), &variants[0]["label"]), (2, &row["kernel"]));
    assert!(variants.iter().all(|variant| variant["correct"] == true && variant["seconds"].is_null()), "{row}");
    assert!(!row["explanation"].as_str().unwrap().is_empty());
}

#[test]
fn the_seed_is_printed_and_decides_the_shapes() {
    let folder = Folder::new();
    let first_row = |seed: u32| folder.run(&format!("bench random --every 200 --seed {seed}")).succeeds().stdout;
    let text = first_row(1);
    assert!(text.contains("random (--seed 1)"), "{text}");
    assert_eq!(first_row(1), text);
    assert_ne!(first_row(2).replace("--seed 2", "--seed 1"), text);
}

#[test]
fn a_sweep_checks_products_that_are_added_to_the_output() {
    let rows = rows(&Folder::new(), "sweep --seed 1 --rows 600 --in-model --filter bf16,small,beta");
    assert!(rows.iter().any(|row| row["correct"] == true), "{rows:#?}");
    assert!(rows.iter().all(|row| row["correct"] != false && row["name"].as_str().unwrap().ends_with("beta")));
}

#[test]
fn bad_input_is_refused_before_anything_is_printed() {
    let folder = Folder::new();
    folder.write("bad.csv", "m,n,k\n8,8,8\n8,many,8\n");
    for (arguments, cause) in [
        ("custom --shapes bad.csv", "bad.csv: line 3: n is \"many\""),
        ("custom --shapes absent.csv", "absent.csv: No such file"),
        ("custom", "needs --shapes"),
        ("square --shapes bad.csv", "for the custom suite"),
        ("custom --shapes bad.csv --precision tf32", "--precision tf32 is for f32"),
        ("squares", "possible values"),
        ("square --every 0", "--every"),
        ("square --filter 123", "no row's name contains"),
        ("square --plot absent/plot.svg", "folder does not exist"),
    ] {
        let run = folder.run(&format!("bench {arguments} --json"));
        run.is_refused(cause);
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn the_memory_bound_suites_are_checked_at_a_small_size() {
    let folder = Folder::new();
    for (suites, count) in [("ops ops-extra", 7 + 23), ("host", 3)] {
        let rows = rows(&folder, suites);
        assert_eq!(rows.len(), count);
        assert!(rows.iter().all(|row| row["correct"] == true && row["seconds"].is_null()), "{rows:#?}");
    }
    folder.run("bench ops square").is_refused("different peers");
}

#[test]
fn transfers_are_checked_but_the_emulator_gives_no_speeds() {
    let stdout = Folder::new().run("transfers").succeeds().stdout;
    let is_checked = |kind| stdout.lines().any(|line| line.starts_with(kind) && line.ends_with("ok"));
    assert!(["pageable", "pinned", "registered", "mapped", "managed"].into_iter().all(is_checked), "{stdout}");
    assert!(!stdout.contains("GB/s"), "{stdout}");
}

#[test]
fn the_quantized_suite_runs_or_names_the_feature_that_it_needs() {
    let folder = Folder::new();
    if !ferrogemm::internal::has_weights_kernels() {
        return folder.run("bench quantized").is_refused("--features kernels-weights");
    }
    let rows = rows(&folder, "quantized --filter 1x32x256");
    assert_eq!(rows.len(), 5);
    assert!(rows.iter().all(|row| row["correct"] == json!(true)), "{rows:?}");
}
