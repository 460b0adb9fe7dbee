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
    (complete || text.0.len() > MAX_NAME).then(|| without_parameters(&without_abi_tags(&text.0)))
}

fn without_abi_tags(name: &str) -> String {
    let mut pieces = name.split("[abi:");
    let first = pieces.next().into_iter();
    first.chain(pieces.map(|piece| piece.split_once(']').map_or("", |(_, rest)| rest))).collect()
}

/// The demangler leaves in the parameters of lambdas, and of the functions that they and local classes are in.
fn without_parameters(name: &str) -> String {
    let mut kept = String::with_capacity(name.len());
    let mut opened = Vec::new();
    let mut rest = name;
    while let Some(letter) = rest.chars().next() {
        rest = &rest[letter.len_utf8()..];
        kept.push(letter);
        if letter == '(' {
            opened.push(kept.len() - 1);
        } else if let Some(start) = opened.pop_if(|_| letter == ')') {
            let after = without_qualifiers(rest, str::strip_prefix);
            let is_name = kept[..start].ends_with("operator") || &kept[start..] == "(anonymous namespace)";
            if !is_name && (after.starts_with("::") || after.starts_with('#')) {
                kept.truncate(start);
                rest = after;
            }
        }
    }
    without_qualifiers(&kept, str::strip_suffix).to_owned()
}

fn without_qualifiers<'a>(mut text: &'a str, strip: fn(&'a str, &'static str) -> Option<&'a str>) -> &'a str {
    while let Some(less) = [" const", " volatile", " &&", " &"].iter().find_map(|word| strip(text, word)) {
        text = less;
    }
    text
}
