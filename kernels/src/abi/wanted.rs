//! Sparing rustc the kernels that the builder is going to leave out.

/// Whether the builder keeps the kernel whose name, after a `^`, this is.
#[cfg(target_os = "cuda")]
pub const fn is_wanted(name: &str) -> bool {
    if let Some(patterns) = option_env!("CUDA_BUILDER_ONLY") { contains_any(name, patterns) } else { true }
}

#[cfg(target_os = "cuda")]
unsafe extern "C" {
    /// The body of the others. It is defined nowhere, so the builder refuses a kernel that calls it.
    pub safe fn kernel_was_left_out();
}

/// Whether `name` contains one of `patterns`, which commas part.
const fn contains_any(name: &str, patterns: &str) -> bool {
    let (name, patterns) = (name.as_bytes(), patterns.as_bytes());
    // The start of a pattern, and the place in the name at which it is tried.
    let (mut pattern, mut start) = (0, 0);
    loop {
        let mut matched = 0;
        while pattern + matched < patterns.len()
            && start + matched < name.len()
            && patterns[pattern + matched] == name[start + matched]
        {
            matched += 1;
        }
        if pattern + matched == patterns.len() || patterns[pattern + matched] == b',' {
            return true;
        }
        start += 1;
        if start >= name.len() {
            while patterns[pattern] != b',' {
                pattern += 1;
                if pattern == patterns.len() {
                    return false;
                }
            }
            (pattern, start) = (pattern + 1, 0);
        }
    }
}

#[cfg(test)]
#[test]
fn agrees_with_the_builder() {
    for patterns in ["", "f16", "bf16,ops_", "x,_64,y", "hopper_bf16_64x16", "hopper_bf16_64x160", "x,y"] {
        for name in ["hopper_bf16_64x16", "ops_copy", "simt_f32_32x32"] {
            assert_eq!(contains_any(name, patterns), patterns.split(',').any(|part| name.contains(part)));
        }
    }
}
