//! What needs no model. `test_llama.py` holds the generated text to `transformers`.

use std::process::Command;

#[test]
fn errors_take_one_line() {
    let not_a_model = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (arguments, reason) in [
        (&["--bench"][..], "needs a GPU"),
        (&["--model", "./absent", "--prompt", "a"], "no such file"),
        (&["--model", not_a_model, "--prompt", "a"], "GGUF"),
        (&["--model", env!("CARGO_MANIFEST_DIR"), "--prompt", "a"], "config.json"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
        let output = command.args(arguments).env("FERROGEMM_DEVICE", "emulator").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.lines().count() == 1 && message.contains(reason),
            "{output:?}"
        );
    }
}
