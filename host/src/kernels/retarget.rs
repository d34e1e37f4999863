//! Lets one portable module use Hopper's instructions where it can.
//!
//! A kernel writes such an instruction as the comment `// sm_90: INSTRUCTION;`. Older GPUs skip it.
//!
//! The build script and `xtask` include this file, so that what they assemble is what the driver would be given.

use std::borrow::Cow;

const MARK: &str = "// sm_90: ";

/// The first PTX version with the target `sm_90`.
const HOPPER_VERSION: (u32, u32) = (7, 8);

/// The module as a GPU of `arch` should load it. Line numbers do not change.
pub(super) fn for_arch(ptx: &str, arch: u32) -> Cow<'_, str> {
    if arch < 90 || !ptx.contains(MARK) {
        return ptx.into();
    }
    ptx.lines().flat_map(|line| [for_hopper(line), "\n"]).collect::<String>().into()
}

fn for_hopper(line: &str) -> &str {
    let text = line.trim();
    let version = |text: &str| {
        let (major, minor) = text.strip_prefix(".version")?.trim().split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    let target = |text: &str| text.strip_prefix(".target")?.trim().strip_prefix("sm_")?.parse::<u32>().ok();
    match text.strip_prefix(MARK) {
        Some(instruction) => instruction,
        None if version(text).is_some_and(|version| version < HOPPER_VERSION) => ".version 7.8",
        None if target(text).is_some_and(|target| target < 90) => ".target sm_90",
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::for_arch;

    const PORTABLE: &str = ".version 7.0\n.target sm_80\n\t// sm_90: griddepcontrol.wait;\n\tret; // sm_90: no\n";

    #[test]
    fn hopper_and_later_get_the_instructions() {
        for arch in [90, 120] {
            assert_eq!(
                for_arch(PORTABLE, arch),
                ".version 7.8\n.target sm_90\ngriddepcontrol.wait;\n\tret; // sm_90: no\n"
            );
        }
    }

    #[test]
    fn nothing_is_lowered() {
        let module = for_arch(".version 8.0\n.target sm_90a\n// sm_90: ret;\n", 90);
        assert_eq!(module, ".version 8.0\n.target sm_90a\nret;\n");
    }

    #[test]
    fn older_gpus_and_unmarked_modules_are_left_alone() {
        assert_eq!(for_arch(PORTABLE, 89), PORTABLE);
        assert_eq!(for_arch(".version 7.0\n.target sm_80\n", 90), ".version 7.0\n.target sm_80\n");
    }
}
