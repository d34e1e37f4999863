use std::process::Command;

#[test]
#[ignore = "needs a GPU: cudarc cannot use the emulator"]
fn buffers_and_streams_pass_both_ways() {
    let output = Command::new(env!("CARGO_BIN_EXE_cudarc-example")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), 3, "{output:?}");
}
