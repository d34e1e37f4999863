//! Compiles a crate of [`cuda_std`](https://docs.rs/cuda_std) kernels to PTX, with stable Rust and no CUDA toolkit.
//!
//! In a build script:
//!
//! ```no_run
//! # use ferrogemm_builder as cuda_builder;
//! cuda_builder::CudaBuilder::new("../kernels").build().unwrap();
//! ```
//!
//! Each kernel is then a module of its own, `$OUT_DIR/ptx/NAME.ptx`, and `$OUT_DIR/ptx.rs` lists them all.
//!
//! A nested cargo build, with `RUSTC_BOOTSTRAP` set, compiles the crate to unoptimised LLVM IR for rustc's NVPTX target.
//! The toolchain's own LLVM then cuts out each kernel, optimises it and generates its PTX.

mod codegen;
mod conda;
mod cuda_std;
mod entries;
mod error;
mod intrinsics;
mod lines;
mod llvm;
mod lower;
mod modules;
mod nested;
mod panics;
mod parameters;
mod runtime;
mod sysroot;
mod system;
mod toolchain;

#[doc(hidden)]
pub use conda::fetch_from_conda_forge;
pub use error::CudaBuilderError;

use entries::Entry;
use error::{Context, Result, error};
use lower::Program;
use modules::Modules;
use nested::{NestedBuild, Package};
use std::env;
use std::path::{Path, PathBuf};
use system::{folder, in_build_script, list, write};
use toolchain::Toolchain;

/// The settings for compiling one crate of kernels.
#[derive(Clone, Debug)]
#[must_use = "nothing is compiled until `build` is called"]
pub struct CudaBuilder {
    path: PathBuf,
    out_dir: Option<PathBuf>,
    copy_to: Option<PathBuf>,
    patterns: Vec<String>,
    line_info: bool,
}

impl CudaBuilder {
    /// Compiles the crate whose `Cargo.toml` is in the folder `path`.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().to_owned(), out_dir: None, copy_to: None, patterns: Vec::new(), line_info: true }
    }

    /// Writes `ptx/` and `ptx.rs` in `folder`. The default is a build script's `OUT_DIR`, and elsewhere the crate's
    /// target folder.
    pub fn out_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.out_dir = Some(folder.as_ref().to_owned());
        self
    }

    /// Writes all kernels to `file` as one module instead, for the newest architecture that any of them names.
    pub fn copy_to(mut self, file: impl AsRef<Path>) -> Self {
        self.copy_to = Some(file.as_ref().to_owned());
        self
    }

    /// Leaves out the kernels whose names contain none of `patterns`. With no patterns, all are kept. A `^` stands
    /// for the start of a name.
    pub fn only(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.patterns = patterns.into_iter().map(Into::into).collect();
        self
    }

    /// Whether the PTX says which line of the crate each instruction came from, and what each panic's message is. The
    /// emulator shows both in a fault. The default is `true`.
    pub fn generate_line_info(mut self, generate: bool) -> Self {
        self.line_info = generate;
        self
    }

    /// Compiles the kernels, and returns the folder of PTX files, or the file given to [`copy_to`](Self::copy_to).
    ///
    /// Beside the folder, `ptx.rs` defines `PTX: &[(&str, &str)]`: each kernel's name and module, sorted by name.
    /// A build script is run again when a file of the crate changes. Under `DOCS_RS` nothing is compiled, and the
    /// output holds no kernel.
    ///
    /// # Errors
    /// If the crate does not compile, with rustc's messages; if a kernel calls a function that the GPU lacks; or if
    /// the toolchain or the standard library's source is missing and cannot be fetched.
    pub fn build(self) -> std::result::Result<PathBuf, CudaBuilderError> {
        if in_build_script() {
            println!("cargo::rerun-if-env-changed=DOCS_RS");
            if env::var_os("DOCS_RS").is_some() {
                return self.write(&script_out_dir().unwrap_or_default(), &[], &[]);
            }
        }
        let toolchain = Toolchain::find()?;
        let package = Package::find(&toolchain, &self.path)?;
        let (root, cache) = work_folders(&package)?;
        // Held to the end, so that a second build waits for these modules rather than generating them too.
        let nested = NestedBuild::prepare(&toolchain, &package, &root, &cache, self.line_info)?;
        let bitcode = nested.compile(&self.patterns)?;
        if in_build_script() {
            for path in nested.inputs()?.iter().filter(|path| !path.starts_with(&cache)) {
                println!("cargo::rerun-if-changed={}", path.display());
            }
        }

        llvm::start(&toolchain.llvm()?, &codegen::OPTIONS)?;
        let program = Program::new(&bitcode, self.line_info.then(|| package.sources(&root)))?;
        let matches = |name: String| self.patterns.iter().any(|pattern| name.contains(pattern));
        let wanted = |entry: &&Entry| self.patterns.is_empty() || matches(format!("^{}", entry.name));
        let kernels: Vec<&Entry> = program.entries.iter().filter(wanted).collect();
        let groups: Vec<&[&Entry]> = kernels.chunks(if self.copy_to.is_some() { usize::MAX } else { 1 }).collect();
        let modules = Modules::open(&cache, &toolchain.version)?.generate(&program, &groups)?;
        self.write(&script_out_dir().unwrap_or(package.target_dir.clone()), &kernels, &modules)
    }

    /// Runs clippy on the crate as it is compiled for the GPU, and fails on any warning.
    #[doc(hidden)]
    pub fn clippy(self) -> std::result::Result<(), CudaBuilderError> {
        let toolchain = Toolchain::find()?;
        let package = Package::find(&toolchain, &self.path)?;
        let (root, cache) = work_folders(&package)?;
        NestedBuild::prepare(&toolchain, &package, &root, &cache, false)?.clippy()
    }

    fn write(&self, default_out_dir: &Path, kernels: &[&Entry], modules: &[String]) -> Result<PathBuf> {
        if let Some(file) = &self.copy_to {
            write(file, &modules.concat())?;
            return Ok(file.clone());
        }
        let out_dir = self.out_dir.as_deref().unwrap_or(default_out_dir);
        let ptx = folder(&out_dir.join("ptx"))?;
        let mut stale = list(&ptx)?;
        let mut index = String::from("/// Each kernel's name and PTX module, sorted by name.\n");
        index += "pub static PTX: &[(&str, &str)] = &[\n";
        for (Entry { name, .. }, module) in kernels.iter().zip(modules) {
            let path = ptx.join(format!("{name}.ptx"));
            write(&path, module)?;
            stale.retain(|other| *other != path);
            index += &format!("    (\"{name}\", include_str!(\"ptx/{name}.ptx\")),\n");
        }
        for path in stale.iter().filter(|path| path.extension().is_some_and(|extension| extension == "ptx")) {
            std::fs::remove_file(path).context(format_args!("remove {}", path.display()))?;
        }
        write(&out_dir.join("ptx.rs"), &(index + "];\n"))?;
        Ok(ptx)
    }
}

fn script_out_dir() -> Option<PathBuf> {
    env::var_os("OUT_DIR").filter(|_| in_build_script()).map(PathBuf::from)
}

/// The folder in which every profile does its nested build, and in it the one whose entries are named by content.
fn work_folders(package: &Package) -> Result<(PathBuf, PathBuf)> {
    let target_dir = match script_out_dir() {
        // That is TARGET_DIR/[TRIPLE/]PROFILE/build/PACKAGE/out.
        Some(out_dir) => {
            let cross = |folder: &&Path| env::var_os("TARGET").is_some_and(|triple| folder.ends_with(triple));
            let above_profile = out_dir.ancestors().skip(4).find(|folder| !cross(folder));
            above_profile.ok_or_else(|| error(format!("{} is in no target folder", out_dir.display())))?.to_owned()
        }
        None => package.target_dir.clone(),
    };
    Ok((folder(&target_dir.join("nvptx"))?, folder(&target_dir.join("nvptx/cache"))?))
}
