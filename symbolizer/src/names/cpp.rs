//! C++ names, without return types and parameter lists.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use super::Bounded;

/// Expression templates nest deeper than the demangler's own limit allows.
const MAX_DEPTH: u32 = 192;

pub fn demangle(name: &str) -> Option<String> {
    if !name.starts_with("_Z") {
        return None;
    }
    // No dot is part of a mangled name: what follows one marks a clone, such as one for a processor type.
    let mangled = name.split('.').next()?;
    // The demangler cannot parse some return types that gcc writes. It then leaves them, and has the name all the same.
    let limit = ParseOptions::default().recursion_limit(MAX_DEPTH);
    let (symbol, _) = Symbol::with_tail_and_options(mangled, &limit).ok()?;
    let options = DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    let mut text = Bounded::default();
    let complete = symbol.structured_demangle(&mut text, &options.recursion_limit(MAX_DEPTH)).is_ok();
    (complete || text.is_full()).then(|| without_parameters(&without_abi_tags(&concise(text.0))))
}

/// Shortens the standard library's template arguments to `<…>`. They are mostly allocators and traits, and would push
/// the function's own name out of any table. A program's own templates keep theirs, which tell its kernels apart.
pub fn concise(name: String) -> String {
    if !name.starts_with("std::") && !name.starts_with("__gnu_cxx::") {
        return name;
    }
    let mut kept = String::new();
    let mut depth = 0;
    for (at, letter) in name.char_indices() {
        let follows = |starts: &[&str]| starts.iter().any(|start| name[..at].ends_with(start));
        match letter {
            '<' if !follows(&["::operator", "::operator<"]) => {
                kept.push_str(if depth == 0 { "<…>" } else { "" });
                depth += 1;
            }
            '>' if depth > 0 && !follows(&["::operator", "::operator>", "::operator-", "::operator<="]) => depth -= 1,
            _ if depth == 0 => kept.push(letter),
            _ => {}
        }
    }
    kept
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
