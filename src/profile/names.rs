//! Names as views show them: short paths, and text that a terminal or a parser takes for nothing else.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// Longer names are cut, and end in `…`.
pub const MAX_NAME_BYTES: usize = 4096;

/// `text` with control characters spelled out as escapes, and no longer than [`MAX_NAME_BYTES`].
pub fn inert(text: &str) -> Cow<'_, str> {
    // Line separators, the marks that reverse the direction of text, and the two code points that XML forbids.
    let active = |c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if text.len() <= MAX_NAME_BYTES && !text.contains(active) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::new();
    for c in text.chars() {
        if shown.len() + 16 > MAX_NAME_BYTES {
            shown.push('…');
            break;
        }
        if active(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// The last component of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What a process runs: a Python interpreter's script or module, else the kernel's `name` for it.
pub fn program<'a>(name: &'a str, command: &'a [String]) -> &'a str {
    let mut arguments = command.iter().map(String::as_str);
    if !arguments.next().is_some_and(|first| base_name(first).starts_with("python")) {
        return name;
    }
    while let Some(argument) = arguments.next() {
        match argument {
            "-c" | "-" => break,
            "-X" | "-W" => drop(arguments.next()),
            _ if argument.starts_with('-') => {}
            _ => return base_name(argument.trim_end_matches('/')),
        }
    }
    name
}

/// The path of an installed or standard Python module below the folder that it is imported from.
pub fn installed_path(path: &str) -> Option<&str> {
    static ROOT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^.*/(?:(?:site|dist)-packages|lib(?:64)?/python3\.[0-9]+t?)/").expect("the pattern is valid")
    });
    ROOT.find(path).map(|root| &path[root.end()..])
}

/// A Python file's path from its outermost package on, as a recorder stores it. `root` is the target's `/`.
pub fn package_path<'a>(root: &Path, path: &'a str) -> &'a str {
    installed_path(path).unwrap_or_else(|| {
        let is_package = |end: usize| root.join(path[..end].trim_start_matches('/')).join("__init__.py").is_file();
        let outside = path.rmatch_indices('/').find(|&(end, _)| !path.starts_with('/') || !is_package(end));
        outside.map_or(path, |(end, _)| &path[end + 1..])
    })
}

/// `short`, which ends `path`, with one more of its folders in front.
pub(super) fn lengthen<'a>(path: &'a str, short: &str) -> &'a str {
    let folders = path.strip_suffix(short).unwrap_or("").trim_end_matches('/');
    folders.rfind('/').map_or(path, |slash| &path[slash + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installed_modules_lose_their_environment() {
        assert_eq!(installed_path("/v/lib/python3.13/site-packages/numpy/a.py"), Some("numpy/a.py"));
        assert_eq!(installed_path("/usr/lib/python3/dist-packages/mesa/agent.py"), Some("mesa/agent.py"));
        assert_eq!(installed_path("/v/lib/python3.14t/json/decoder.py"), Some("json/decoder.py"));
        assert_eq!(installed_path("/home/me/model.py"), None);
    }

    #[test]
    fn a_file_keeps_the_folders_that_are_packages() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("work/wolf_sheep")).unwrap();
        std::fs::write(root.path().join("work/wolf_sheep/__init__.py"), "").unwrap();
        assert_eq!(package_path(root.path(), "/work/wolf_sheep/agents.py"), "wolf_sheep/agents.py");
        assert_eq!(package_path(root.path(), "/work/model.py"), "model.py");
        assert_eq!(package_path(root.path(), "<string>"), "<string>");
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(inert("a\nb\x1b[31m\u{202e}é"), r"a\nb\u{1b}[31m\u{202e}é");
        let long = "é".repeat(MAX_NAME_BYTES);
        assert!(inert(&long).len() <= MAX_NAME_BYTES && inert(&long).ends_with('…'));
    }
}
