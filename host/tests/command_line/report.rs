//! `gemm-demo report`.

use crate::Folder;
use serde_json::Value;

#[test]
fn a_report_checks_each_family_and_says_nothing_about_its_owner() {
    let folder = Folder::new();
    folder.run_with("report mine.json", &[("USER", "someone"), ("HOSTNAME", "somewhere")]).succeeds();
    let text = std::fs::read_to_string(folder.path("mine.json")).unwrap();
    for private in ["someone", "somewhere", "mine.json", "GPU-", "/"] {
        assert!(!text.contains(private), "{private} is in {text}");
    }
    let report: Value = serde_json::from_str(&text).unwrap();
    let keys: Vec<_> = report.as_object().unwrap().keys().collect();
    assert_eq!(keys, ["architecture", "cuda", "error", "gpu", "peer", "rows", "suites", "timings", "version"]);
    let rows = report["rows"].as_array().unwrap();
    assert!(rows.iter().all(|row| row["correct"] != false && row["seconds"].is_null()), "{text}");
    for family in ["hopper_", "mma_", "dmma_", "gemv_", "tiny_", "simt_", "flash_", "attention_"] {
        let is_checked =
            |row: &Value| row["correct"] == true && row["kernel"].as_str().is_some_and(|it| it.starts_with(family));
        assert!(rows.iter().any(is_checked), "{family} is not in {text}");
    }
    assert_eq!(report["timings"].as_array().unwrap().len(), 4);

    folder.run("report absent/mine.json").is_refused("absent");
}
