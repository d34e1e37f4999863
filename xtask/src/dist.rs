//! What is handed to users who do not build from source: the wheel, and an archive with the programs.

use crate::check_ptx::{as_loaded, in_parallel};
use crate::ptxas::Ptxas;
use crate::{Module, Result, build_only, execute, output, root, target_dir};
use ferrogemm_kernels::abi;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tinyjson::JsonValue;

const MATURIN: &str = "maturin>=1.9,<2";

/// Writes both to `target/dist/`, and if asked the suite, with the same machine code.
pub fn run(with_suite: bool) -> Result<()> {
    let target = target_dir()?;
    let folder = new_folder(target.join("dist"))?;
    // This goes first, so that a missing Python is reported before minutes of compiling.
    let maturin = find_maturin(&target.join("maturin"))?;
    let cubins = assemble_ahead(&target)?;
    archive(&target, &cubins, &folder)?;
    let mut wheel = Command::new(maturin);
    wheel.args(["build", "--release", "--locked", "--out"]).arg(&folder).env("CARGO_TARGET_DIR", &target);
    execute(wheel.env("FERROGEMM_CUBINS", &cubins).current_dir(root().join("bindings/python")))?;
    if with_suite {
        suite(&target, &cubins, &folder)?;
    }
    for entry in fs::read_dir(&folder)? {
        let path = entry?.path();
        println!("{:>5.1} MB  {}", fs::metadata(&path)?.len() as f64 / 1e6, path.display());
    }
    Ok(())
}

/// The driver takes over a second to compile a large kernel, which a user's first product would wait for. So the tuned
/// kernels also go along as Hopper's machine code. This returns a folder of it, for the library's build script.
fn assemble_ahead(target: &Path) -> Result<PathBuf> {
    let folder = new_folder(target.join("cubins"))?;
    let Ok(ptxas) = Ptxas::find(&target.join("nvptx/cache")).inspect_err(|error| {
        eprintln!("warning: the driver will have to compile every kernel, as {error}");
    }) else {
        return Ok(folder);
    };
    let is_tuned = |module: &Module| abi::kernels().any(|kernel| kernel.name == module.name && kernel.tuned);
    let modules: Vec<_> = build_only(&[])?.into_iter().filter(is_tuned).collect();
    let assemble = |module: &Module| {
        let arch = if module.target() == "sm_90a" { "sm_90a" } else { "sm_90" };
        let ptx = as_loaded(&module.text, arch);
        (ptxas.cubin(&ptx, arch), ptx)
    };
    for (module, (cubin, ptx)) in modules.iter().zip(in_parallel(&modules, assemble)) {
        fs::copy(cubin?, folder.join(&module.name).with_extension("cubin"))?;
        fs::write(folder.join(&module.name).with_extension("ptx"), ptx)?;
    }
    Ok(folder)
}

/// Makes an empty folder, in place of any that is there.
pub fn new_folder(path: PathBuf) -> Result<PathBuf> {
    if path.exists() {
        fs::remove_dir_all(&path)?;
    }
    fs::create_dir_all(&path)?;
    Ok(path)
}

fn archive(target: &Path, cubins: &Path, folder: &Path) -> Result<()> {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--release", "--locked", "--package=ferrogemm", "--package=ferrogemm-blas"]);
    // With the wheel's kernels, one receipt serves both.
    build.arg("--features=ferrogemm/kernels-all");
    execute(build.env("CARGO_TARGET_DIR", target).env("FERROGEMM_CUBINS", cubins).current_dir(root()))?;

    let name = format!("ferrogemm-{}-{}-linux", env!("CARGO_PKG_VERSION"), env::consts::ARCH);
    for (from, to) in [
        (target.join("release/gemm-demo"), "bin/gemm-demo"),
        (target.join("release/libferrogemm_blas.so"), "lib/libferrogemm_blas.so"),
        (root().join("bindings/blas/include/ferrogemm_blas.h"), "include/ferrogemm_blas.h"),
        (root().join("docs/gemm-demo.md"), "doc/gemm-demo.md"),
        (root().join("docs/bindings.md"), "doc/bindings.md"),
        (root().join("host/demo/bench/shapes/README.md"), "doc/shapes.md"),
        (root().join("LICENSE-APACHE"), "LICENSE-APACHE"),
        (root().join("LICENSE-MIT"), "LICENSE-MIT"),
    ] {
        let to = folder.join(&name).join(to);
        to.parent().map(fs::create_dir_all).transpose()?;
        fs::copy(&from, to).map_err(|error| format!("{}: {error}", from.display()))?;
    }
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--owner=0", "--group=0", &format!("--file={name}.tar.gz"), &name]);
    execute(tar.current_dir(folder))?;
    Ok(fs::remove_dir_all(folder.join(name))?)
}

fn suite(target: &Path, cubins: &Path, folder: &Path) -> Result<()> {
    let mut build = Command::new(env!("CARGO"));
    // With the archive's packages, the library has the same features, and need not be built again.
    build.args(["build", "--release", "--locked", "--package=ferrogemm", "--package=ferrogemm-blas"]);
    build.args(["--package=ferrogemm-tests", "--test=suite", "--message-format=json-render-diagnostics"]);
    let messages = output(build.env("CARGO_TARGET_DIR", target).env("FERROGEMM_CUBINS", cubins).current_dir(root()))?;
    let program = |line: &str| {
        let path: String = line.parse::<JsonValue>().ok()?.get::<HashMap<_, _>>()?.get("executable")?.get().cloned()?;
        Path::new(&path).file_name()?.to_str()?.starts_with("suite-").then_some(path)
    };
    fs::copy(messages.lines().find_map(program).ok_or("cargo built no suite")?, folder.join("suite"))?;
    Ok(())
}

/// The maturin on the path, or else one from PyPI in a virtual environment at `prefix`.
fn find_maturin(prefix: &Path) -> Result<PathBuf> {
    let installed = prefix.join("bin/maturin");
    let works =
        |program: &PathBuf| Command::new(program).arg("--version").output().is_ok_and(|run| run.status.success());
    if let Some(program) = ["maturin".into(), installed.clone()].into_iter().find(works) {
        return Ok(program);
    }
    eprintln!("fetching {MATURIN} from PyPI into {}", prefix.display());
    execute(Command::new("python3").args(["-m", "venv"]).arg(prefix))
        .and_then(|()| execute(Command::new(prefix.join("bin/pip")).args(["install", "--quiet", MATURIN])))
        .map_err(|error| format!("the wheel needs maturin, or a python3 that can install it: {error}"))?;
    Ok(installed)
}
