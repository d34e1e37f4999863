//! Compiles `kernels` to PTX, which the library embeds.

#[path = "src/kernels/retarget.rs"]
mod retarget;

use cuda_builder::CudaBuilder;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // While working on a few kernels, `FERROGEMM_KERNELS=part,part` leaves out those whose names have no such part.
    println!("cargo::rerun-if-env-changed=FERROGEMM_KERNELS");
    let wanted = env::var("FERROGEMM_KERNELS").unwrap_or_default();
    let parts = wanted.split(',').map(str::trim).filter(|part| !part.is_empty());
    let ptx = CudaBuilder::new("../kernels").only(parts).build()?;

    println!("cargo::rerun-if-env-changed=FERROGEMM_CUBINS");
    let rows = env::var_os("FERROGEMM_CUBINS").map(|folder| cubin_rows(folder.as_ref(), &ptx)).transpose()?;
    let table = format!("pub static CUBINS: &[(&str, &[u8])] = &[\n{}];\n", rows.unwrap_or_default());
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("cubins.rs"), table)?)
}

/// `cargo xtask dist` assembles some kernels ahead. Each `NAME.cubin` lies beside the `NAME.ptx` that it came from, and is
/// embedded only if that is just what the loader would hand to the driver: without its `sm_90` lines, a kernel that is
/// launched early would not wait for the one ahead.
fn cubin_rows(folder: &Path, own_ptx: &Path) -> std::io::Result<String> {
    println!("cargo::rerun-if-changed={}", folder.display());
    let mut rows = Vec::new();
    for entry in fs::read_dir(own_ptx)? {
        let (own, source) = entry.map(|entry| (entry.path(), folder.join(entry.file_name())))?;
        if let Some(name) = source.file_stem()
            && fs::read_to_string(&source).ok().as_deref() == Some(&retarget::for_arch(&fs::read_to_string(own)?, 90))
        {
            rows.push(format!("    ({name:?}, include_bytes!({:?})),\n", source.with_extension("cubin")));
        }
    }
    rows.sort();
    Ok(rows.concat())
}
