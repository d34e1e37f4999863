//! Writing costs, and the ranker's weights, into their source files.

use crate::Result;
use ferrogemm::internal::{COSTS, Costs};

/// Each cost that has changed, to three significant digits.
pub fn rounded(mut costs: Costs) -> Costs {
    for (cost, old) in costs.fields().into_iter().zip(COSTS.clone().fields()) {
        if cost.value != old.value {
            *cost.value = format!("{:.2e}", cost.value).parse().expect("a float reads back");
        }
    }
    costs
}

/// The `source` of the `old` costs, with the values of the `new`.
pub fn rewritten(source: &str, old: &Costs, new: &Costs) -> Result<String> {
    let (mut done, mut rest) = (String::new(), source);
    for (old, new) in old.clone().fields().into_iter().zip(new.clone().fields()) {
        let head = format!(" {}: {:?} = ", new.name, new.unit);
        let missing = || format!("the source of the costs has no `{}` in `{}`", head.trim(), new.part);
        let (before, after) = rest.split_once(&head).ok_or_else(missing)?;
        let (value, after) = after.split_once(',').ok_or_else(missing)?;
        let value = if old.value == new.value { value.to_owned() } else { format!("{:?}", new.value) };
        done += &format!("{before}{head}{value},");
        rest = after;
    }
    Ok(done + rest)
}

/// The source of the ranker's weights.
pub fn array(weights: &[f32]) -> String {
    let line = |weights: &[f32]| weights.iter().map(|weight| format!("{weight:.4},")).collect::<String>() + "\n";
    format!("// Written by `cargo xtask fit`.\n[\n{}]\n", weights.chunks(14).map(line).collect::<String>())
}
