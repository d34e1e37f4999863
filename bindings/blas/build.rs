//! Names the shared library, and keeps it loaded: its threads and the GPU's context outlive any `dlclose`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libferrogemm_blas.so,-z,nodelete");
}
