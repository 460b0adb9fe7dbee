//! C++ names, without return types and parameter lists.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use super::{Bounded, MAX_NAME};

/// Expression templates nest deeper than the demangler's own limit allows.
const MAX_DEPTH: u32 = 192;

pub fn demangle(name: &str) -> Option<String> {
    if !name.starts_with("_Z") {
        return None;
    }
    // No dot is part of a mangled name: what follows one marks a clone, such as one for a processor type.
    let mangled = name.split('.').next()?;
    let symbol = Symbol::new_with_options(mangled, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
    let options = DemangleOptions::new().no_params().no_return_type().recursion_limit(MAX_DEPTH);
    let mut text = Bounded::default();
    let complete = symbol.structured_demangle(&mut text, &options).is_ok();
    (complete || text.0.len() > MAX_NAME).then(|| without_abi_tags(&text.0))
}

fn without_abi_tags(name: &str) -> String {
    let mut pieces = name.split("[abi:");
    let first = pieces.next().into_iter();
    first.chain(pieces.map(|piece| piece.split_once(']').map_or("", |(_, rest)| rest))).collect()
}
