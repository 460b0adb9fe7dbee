//! Fetching a debug file by build id, into the cache that gdb and other debuginfod clients share.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::{hex, root};
use crate::elf::Elf;
use crate::error::Warning;
use crate::{Image, Options};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A server may have to unpack a package before it answers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(180);
const MAX_DOWNLOAD: u64 = 8 << 30;
/// An empty file in the cache says that no server had the id. It is believed for this long.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

/// Servers that failed to answer. On a node without a network, each library would otherwise wait for them in turn.
static UNREACHABLE: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn urls_from_env() -> Vec<String> {
    let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // The list may also hold `ima:` settings, which are for other clients.
    urls.split_whitespace().filter(|url| !url.starts_with("ima:")).map(str::to_owned).collect()
}

pub fn cache_from_env() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let cache = variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))?;
    // Under `sudo -E` this is the user's folder, where root's files would get in their way.
    let owner = cache.ancestors().find_map(|folder| folder.metadata().ok()).map(|status| status.uid());
    (!nix::unistd::geteuid().is_root() || owner.is_none_or(|owner| owner == 0)).then_some(cache)
}

/// The debug file with this build id, and its place in the cache.
pub fn fetch(options: &Options, id: &[u8], warning: &Warning) -> Option<(Elf, Option<PathBuf>)> {
    if options.debuginfod_urls.is_empty() {
        return None;
    }
    let verified =
        |file| Elf::parse(Image::File(Arc::new(file))).ok().filter(|elf| elf.build_id.as_deref() == Some(id));
    let entry = options.debuginfod_cache.as_ref().map(|cache| cache.join(hex(id)).join("debuginfo"));
    if let Some(file) = entry.as_ref().and_then(|entry| root::open(None, entry).ok()) {
        if is_recent_miss(&file) {
            return None;
        }
        if let Some(elf) = verified(file) {
            return Some((elf, entry));
        }
    }

    let unreachable = || UNREACHABLE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut denials = 0;
    for server in options.debuginfod_urls.iter().filter(|server| !unreachable().contains(server)) {
        let problem = match download(server, id, entry.as_deref()) {
            Ok(download) => match download.as_file().try_clone().ok().and_then(verified) {
                Some(elf) => return Some((elf, entry.filter(|entry| download.persist(entry).is_ok()))),
                None => "it sent another file".to_owned(),
            },
            Err(ureq::Error::StatusCode(404)) => {
                denials += 1;
                continue;
            }
            Err(error @ ureq::Error::StatusCode(_)) => error.to_string(),
            Err(error) => {
                unreachable().push(server.clone());
                error.to_string()
            }
        };
        // What precedes an `@` is a password.
        let host = server.rsplit('@').next().unwrap_or(server);
        warning.raise(format_args!("the debuginfod server {host} failed: {problem}"));
    }
    if let Some(entry) = entry.filter(|_| denials == options.debuginfod_urls.len()) {
        // Without the note, the servers are only asked again.
        let _ = temporary_beside(&entry).map(|empty| empty.persist(&entry));
    }
    None
}

fn is_recent_miss(file: &File) -> bool {
    let is_recent = |status: &fs::Metadata| Some(status.modified().ok()?.elapsed().ok()? < MISS_LIFETIME);
    file.metadata().is_ok_and(|status| status.len() == 0 && is_recent(&status) == Some(true))
}

fn temporary_beside(entry: &Path) -> io::Result<NamedTempFile> {
    let folder = entry.parent().ok_or(io::ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    NamedTempFile::new_in(folder)
}

fn download(server: &str, id: &[u8], entry: Option<&Path>) -> Result<NamedTempFile, ureq::Error> {
    // This fails only when a provider is installed already.
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let scheme = if server.contains("://") { "" } else { "http://" };
    let response = ureq::get(format!("{scheme}{}/buildid/{}/debuginfo", server.trim_end_matches('/'), hex(id)))
        .config()
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_recv_response(Some(ANSWER_TIMEOUT))
        .timeout_recv_body(Some(DOWNLOAD_TIMEOUT))
        .build()
        .call()?;
    let mut file = entry.and_then(|entry| temporary_beside(entry).ok()).map_or_else(NamedTempFile::new, Ok)?;
    io::copy(&mut response.into_body().into_reader().take(MAX_DOWNLOAD), &mut file)?;
    Ok(file)
}
