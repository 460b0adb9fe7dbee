//! From the names that compilers write to the names that programmers wrote.

mod cpp;
mod fortran;

use std::fmt::{self, Write};

pub use cpp::concise;
use rustc_hash::FxHashMap;

/// Longer names are cut.
const MAX_NAME: usize = 2000;
/// A few bytes of mangled name can stand for gigabytes of text.
const MAX_DEMANGLED: usize = 32 << 10;
const MAX_MEMO: usize = 1 << 20;

/// What an OpenMP region is called when the compiler does not say whose it is.
pub const ORPHAN_REGION: &str = "omp region";

/// What compilers append, after a dot, to a copy or a piece of a function.
const CLONES: [&str; 16] = [
    "cold",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "localalias",
    "clone",
    "llvm",
    "__uniq",
    "specialized",
    "argprom",
    "argelim",
    "simdclone",
    "warm",
    "org",
    "__part",
];

/// Text that refuses to grow past [`MAX_DEMANGLED`], which stops the demangler that writes it.
#[derive(Default)]
struct Bounded(String);

impl Bounded {
    fn is_full(&self) -> bool {
        self.0.len() > MAX_DEMANGLED
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.is_full() {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

/// Remembers readable names. Demangling is slow, and every unit inlines the same library functions.
#[derive(Default)]
pub struct Memo {
    known: FxHashMap<String, String>,
    bytes: usize,
}

impl Memo {
    pub fn readable(&mut self, raw: &str) -> String {
        if let Some(name) = self.known.get(raw) {
            return name.clone();
        }
        if self.bytes > MAX_MEMO {
            *self = Self::default();
        }
        let name = readable(raw);
        self.bytes += raw.len() + name.len() + size_of::<(String, String)>();
        self.known.insert(raw.to_owned(), name.clone());
        name
    }
}

/// The readable form of a symbol or linkage name.
pub fn readable(raw: &str) -> String {
    let raw = without_version(raw);
    let name = match region(raw) {
        Some(("", _)) => ORPHAN_REGION.to_owned(),
        Some((parent, _)) => region_in(&function(parent), raw),
        None => function(raw),
    };
    shortened(name)
}

/// The readable name of the region `raw`, given that of the function it is in.
pub fn region_in(parent: &str, raw: &str) -> String {
    format!("{parent} [{ORPHAN_REGION}{}]", region(raw).unwrap_or_default().1)
}

pub fn shortened(mut name: String) -> String {
    if name.len() > MAX_NAME {
        name.truncate((0..=MAX_NAME).rfind(|&end| name.is_char_boundary(end)).unwrap_or(0));
        name.push('…');
    }
    name
}

/// `memcpy@@GLIBC_2.14` is `memcpy`.
pub fn without_version(raw: &str) -> &str {
    raw.split_once('@').map(|(name, _)| name).filter(|name| !name.is_empty()).unwrap_or(raw)
}

/// Whether `raw` is a C++ or Rust name.
pub fn is_mangled(raw: &str) -> bool {
    raw.starts_with("_Z") || raw.starts_with("_R")
}

/// Whether `raw` names the body of an OpenMP construct.
pub fn is_region(raw: &str) -> bool {
    region(raw).is_some()
}

/// The same question, of a readable name.
pub fn is_readable_region(name: &str) -> bool {
    name.contains(ORPHAN_REGION)
}

/// The function that an OpenMP region was cut out of, and the region's number, if any, after a space.
fn region(raw: &str) -> Option<(&str, String)> {
    let (parent, rest) =
        ["._omp_fn", ".omp_outlined", ".omp_task_entry", "..omp_par"].iter().find_map(|mark| raw.split_once(mark))?;
    let mut parts = rest.split('.').filter(|part| !part.is_empty());
    // clang wraps a region in a second function, and numbers both from one counter.
    let number = parts.next().filter(|part| is_number(part));
    Some((parent, number.map(|number| format!(" {number}")).unwrap_or_default()))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `raw` without the suffixes of clones. Other dots stay: they are part of Go's and Rust's names.
pub fn without_clone_suffix(raw: &str) -> &str {
    let mut name = raw;
    while let Some((rest, last)) = name.rsplit_once('.').filter(|(rest, _)| !rest.is_empty() && !rest.ends_with('.')) {
        if !is_number(last) && !CLONES.contains(&last) {
            break;
        }
        name = rest;
    }
    name
}

fn function(raw: &str) -> String {
    let name = without_clone_suffix(raw);
    // Rust's older scheme is valid C++ too, so it goes first.
    let demangled = rust(name).or_else(|| cpp::demangle(name)).or_else(|| fortran::demangle(name));
    // glibc calls its own functions by hidden aliases.
    demangled.unwrap_or_else(|| name.strip_prefix("__GI_").unwrap_or(name).to_owned())
}

fn rust(name: &str) -> Option<String> {
    let hashed = name.rsplit_once("17h").is_some_and(|(_, hash)| hash.find('E') == Some(16));
    if !(name.starts_with("_R") || name.starts_with("_ZN") && hashed) {
        return None;
    }
    let mut text = Bounded::default();
    // An error only says that the name was cut.
    let _ = write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?);
    Some(text.0)
}

/// Ranks the names of one function; the lowest is the one that people know it by.
pub fn obscurity(raw: &str, local: bool) -> impl Ord + use<> {
    let name = without_version(raw);
    let underscores = if is_mangled(name) { 0 } else { name.len() - name.trim_start_matches('_').len() };
    // MPI's profiling interface gives every function a second name, and Fortran's bindings an upper-case one.
    let shouted = !name.bytes().any(|byte| byte.is_ascii_lowercase());
    (underscores, is_retired(raw), local, shouted, name.len())
}

/// Whether `raw` is a version that is kept only for old programs.
pub fn is_retired(raw: &str) -> bool {
    raw.contains('@') && !raw.contains("@@")
}

#[cfg(test)]
mod tests;
