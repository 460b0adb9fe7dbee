//! The secret that every request must carry.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use subtle::ConstantTimeEq;

use super::store::Folder;

/// Its name in the host's folder. No user's folder can have it.
const NAME: &str = ".token";
const SHORTEST: usize = 16;
const LONGEST: usize = 1024;

/// The secret, and where it is kept.
pub struct Token {
    text: String,
    pub path: PathBuf,
}

impl Token {
    /// The one in `file`, or else the one in the host's folder, which is made the first time.
    pub fn load(file: Option<&Path>, host: &Folder) -> Result<Self> {
        let path = file.map_or_else(|| host.path.join(NAME), Path::to_owned);
        let read = || {
            let opened = file.map_or_else(|| own(host), File::open)?;
            ensure!(opened.metadata()?.mode() & 0o006 == 0, "every user has access to it; `chmod o-rw` it");
            let text = io::read_to_string(opened.take(2 * LONGEST as u64))?;
            let text = text.trim_start_matches('\u{feff}').trim();
            let is_fit = (SHORTEST..=LONGEST).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_graphic());
            ensure!(is_fit, "it must be one word of {SHORTEST} to {LONGEST} ASCII characters");
            Ok(text.to_owned())
        };
        Ok(Self { text: read().with_context(|| format!("cannot use the token in {}", path.display()))?, path })
    }

    /// Whether an `Authorization` header has it: as a bearer token, or as the password of any user name.
    pub fn admits(&self, header: &str) -> bool {
        let (scheme, rest) = header.trim().split_once(' ').unwrap_or_default();
        let password = || {
            let pair = STANDARD.decode(rest.trim()).ok()?;
            Some(pair[pair.iter().position(|byte| *byte == b':')? + 1..].to_vec())
        };
        let offered = match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(rest.trim().into()),
            "basic" => password(),
            _ => None,
        };
        offered.is_some_and(|offered| offered.ct_eq(self.text.as_bytes()).into())
    }
}

fn own(host: &Folder) -> io::Result<File> {
    match host.read(NAME) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        // A full disk or a power cut came while it was being made.
        Ok(file) if file.metadata()?.len() == 0 => host.remove(NAME)?,
        found => return found,
    }
    let (mut random, mut file) = ([0; 24], host.create(NAME)?);
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    file.write_all(format!("{}\n", URL_SAFE_NO_PAD.encode(random)).as_bytes())?;
    file.sync_all()?;
    host.read(NAME)
}
