//! Compiles `kernels` to PTX, which the library embeds in compressed form.

mod kernel_sets;
#[path = "src/kernels/retarget.rs"]
mod retarget;

use cuda_builder::CudaBuilder;
use std::collections::BTreeMap;
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// A build script is not optimised. DEFLATE's usual level, 6, would take three times as long, to save a twelfth. In a dev
/// build time matters more than size, and 0 only copies.
fn compression_level() -> u8 {
    if env::var("PROFILE").is_ok_and(|profile| profile == "debug") { 0 } else { 3 }
}

fn main() -> Result<(), Box<dyn Error>> {
    let ptx = CudaBuilder::new("../kernels").generate_line_info(false).only(kernel_sets::wanted()).build()?;

    println!("cargo::rerun-if-env-changed=FERROGEMM_CUBINS");
    let cubins = env::var_os("FERROGEMM_CUBINS").map(PathBuf::from);
    cubins.iter().for_each(|folder| println!("cargo::rerun-if-changed={}", folder.display()));

    let (out_dir, mut rows) = (PathBuf::from(env::var("OUT_DIR")?), Vec::new());
    let mut machine_code = BTreeMap::new();
    let compressed = out_dir.join("compressed");
    fs::create_dir_all(&compressed)?;
    for entry in fs::read_dir(ptx)? {
        let path = entry?.path();
        let Some(name) = path.file_name().and_then(|file| file.to_str()?.strip_suffix(".ptx")) else { continue };
        let text = fs::read_to_string(&path)?;
        let embed = |extension, bytes: &[u8]| {
            let file = compressed.join(name).with_extension(extension);
            let written = fs::write(&file, miniz_oxide::deflate::compress_to_vec(bytes, compression_level()));
            written.map(|()| format!("include_bytes!({file:?})"))
        };
        let cubin = match cubins.as_deref().map(|folder| assembled(folder, name, &text)).transpose()?.flatten() {
            Some(cubin) => {
                let embedded = embed("cubin", &cubin)?;
                machine_code.insert(name.to_owned(), cubin);
                format!("Some({embedded})")
            }
            None => "None".to_owned(),
        };
        let ptx = embed("ptx", text.as_bytes())?;
        // A quote sorts before any character of a name, so rows sort as their names do.
        rows.push(format!("    Embedded {{ name: {name:?}, ptx: {ptx}, cubin: {cubin} }},\n"));
    }
    rows.sort();
    let mut digest = DefaultHasher::new();
    machine_code.hash(&mut digest);
    fs::write(out_dir.join("stamp"), format!("ferrogemm machine code {:016x}", digest.finish()))?;
    Ok(fs::write(out_dir.join("embedded.rs"), format!("&[\n{}]\n", rows.concat()))?)
}

/// `cargo xtask dist` assembles some kernels ahead. Each `NAME.cubin` lies beside the `NAME.ptx` that it came from, and is
/// embedded only if that is just what the loader would hand to the driver: without its `sm_90` lines, a kernel that is
/// launched early would not wait for the one ahead.
fn assembled(folder: &Path, name: &str, ptx: &str) -> io::Result<Option<Vec<u8>>> {
    let source = folder.join(name).with_extension("ptx");
    let is_current = fs::read_to_string(&source).is_ok_and(|source| source == retarget::for_arch(ptx, 90));
    is_current.then(|| fs::read(source.with_extension("cubin"))).transpose()
}
