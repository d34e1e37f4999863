//! Finds NVIDIA's assembler, runs it, and reads its report.

use crate::Result;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PACKAGE: &str = "cuda-nvcc-tools=13.0";

pub struct Ptxas {
    program: PathBuf,
    version: Vec<u8>,
    /// Holds the report on each module that has assembled, and its machine code, under a hash of its text.
    reports: PathBuf,
}

/// What a kernel uses, once assembled.
#[derive(Debug, PartialEq)]
pub struct Usage {
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub local_bytes: u32,
    pub spilled_bytes: u32,
    /// The C75xx messages, by which ptxas says that it has undone an optimisation, as when it serialises `wgmma`.
    pub slowdowns: Vec<String>,
}

impl Ptxas {
    /// Takes the ptxas on the path or in a toolkit, if it knows every architecture that we check, or else fetches one.
    pub fn find(cache: &Path) -> Result<Self> {
        let prefix = cache.join("cuda-nvcc-tools");
        let toolkits = ["CUDA_PATH", "CUDA_HOME"].into_iter().filter_map(env::var_os).map(PathBuf::from);
        let folders = toolkits.chain(["/usr/local/cuda".into(), prefix.clone()]);
        let candidates: Vec<PathBuf> =
            ["ptxas".into()].into_iter().chain(folders.map(|f| f.join("bin/ptxas"))).collect();
        let prints = |program: &Path, flag| Command::new(program).arg(flag).output().map(|output| output.stdout);
        let suits = |program: &&PathBuf| {
            prints(program, "--help").is_ok_and(|help| String::from_utf8_lossy(&help).contains("sm_120"))
        };
        if !candidates.iter().any(|program| suits(&program)) {
            eprintln!("fetching {PACKAGE} from conda-forge into {}", prefix.display());
            ferrogemm_builder::fetch_from_conda_forge(PACKAGE, &prefix);
        }
        let program = candidates.iter().find(suits).ok_or(
            "there is no ptxas of CUDA 12.8 or later, and none could be fetched: put ptxas, micromamba or conda on the path",
        )?;
        Self::at(program, cache)
    }

    /// That of one release of CUDA, such as `12.0`, which is fetched on first use.
    pub fn of_release(release: &str, cache: &Path) -> Result<Self> {
        let prefix = cache.join(format!("cuda-nvcc-tools-{release}"));
        let (program, package) = (prefix.join("bin/ptxas"), format!("cuda-nvcc-tools={release}"));
        if !program.exists() {
            eprintln!("fetching {package} from conda-forge into {}", prefix.display());
            ferrogemm_builder::fetch_from_conda_forge(&package, &prefix)
                .ok_or(format!("{package} could not be fetched: put micromamba or conda on the path"))?;
        }
        Self::at(&program, cache)
    }

    fn at(program: &Path, cache: &Path) -> Result<Self> {
        let reports = cache.join("ptxas-reports");
        fs::create_dir_all(&reports)?;
        Ok(Self { version: Command::new(program).arg("--version").output()?.stdout, program: program.into(), reports })
    }

    /// The file with a module's machine code.
    pub fn cubin(&self, ptx: &str, arch: &str) -> Result<PathBuf> {
        self.assemble(ptx, arch)?;
        Ok(self.report_path(ptx, arch).with_extension("cubin"))
    }

    fn report_path(&self, ptx: &str, arch: &str) -> PathBuf {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&self.version, arch, ptx));
        self.reports.join(format!("{hash:016x}"))
    }

    pub fn assemble(&self, ptx: &str, arch: &str) -> Result<Usage> {
        let saved = self.report_path(ptx, arch);
        let known = fs::read_to_string(&saved).ok().and_then(|report| Usage::parse(&report));
        if let Some(usage) = known.filter(|_| saved.with_extension("cubin").exists()) {
            return Ok(usage);
        }
        let scratch = saved.with_extension(format!("{}.ptx", std::process::id()));
        fs::write(&scratch, ptx)?;
        let cubin = scratch.with_extension("cubin");
        let output =
            Command::new(&self.program).args(["-v", "-arch", arch, "-o"]).arg(&cubin).arg(&scratch).output()?;
        let report = String::from_utf8_lossy(&output.stderr).replace(&*scratch.to_string_lossy(), "module");
        let Some(usage) = Usage::parse(&report).filter(|_| output.status.success()) else {
            fs::remove_file(scratch)?;
            return Err(report.lines().take(8).collect::<Vec<_>>().join("\n    ").into());
        };
        fs::rename(cubin, saved.with_extension("cubin"))?;
        fs::write(&scratch, report)?;
        fs::rename(scratch, saved)?;
        Ok(usage)
    }
}

impl Usage {
    fn parse(report: &str) -> Option<Self> {
        // A report has a figure for the kernel, and one for each function that it calls.
        let most = |unit: &str| {
            let number_before = |(at, _)| report[..at].split_whitespace().next_back()?.parse::<u32>().ok();
            report.match_indices(unit).filter_map(number_before).max()
        };
        Some(Self {
            registers: most("registers")?,
            static_shared_bytes: most("bytes smem").unwrap_or(0),
            local_bytes: most("bytes stack frame")?,
            spilled_bytes: most("bytes spill stores")?,
            slowdowns: report.lines().filter(|line| line.contains("(C75")).map(str::to_owned).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Usage;

    #[test]
    fn reads_a_report() {
        let slowdown =
            "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized";
        let report = format!(
            "{slowdown}\n    32 bytes stack frame, 36 bytes spill stores, 40 bytes spill loads\n\
             ptxas info    : Used 128 registers, used 1 barriers, 32 bytes cumulative stack size, 33792 bytes smem\n"
        );
        let slowdowns = vec![slowdown.to_owned()];
        let usage = Usage { registers: 128, static_shared_bytes: 33792, local_bytes: 32, spilled_bytes: 36, slowdowns };
        assert_eq!(Usage::parse(&report), Some(usage));
    }

    #[test]
    fn a_report_without_figures_is_not_a_clean_one() {
        assert_eq!(Usage::parse("ptxas info    : 0 bytes gmem\n"), None);
    }
}
