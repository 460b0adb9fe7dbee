//! Finding a binary's debug files. None is believed until it is known to come from the same build.

pub mod debuginfod;
mod root;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::elf::Elf;
use crate::error::Warning;
use crate::{Image, Options, Origin, Source};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// A path, under the target's root or under ours.
#[derive(Clone)]
struct Location {
    root: Option<Arc<File>>,
    path: PathBuf,
}

impl Location {
    fn ours(path: impl Into<PathBuf>) -> Self {
        Self { root: None, path: path.into() }
    }

    fn join(&self, path: impl AsRef<Path>) -> Self {
        Self { root: self.root.clone(), path: self.path.join(path) }
    }

    fn folder(&self) -> Self {
        Self { root: self.root.clone(), path: self.path.parent().unwrap_or(Path::new("/")).into() }
    }
}

/// An ELF file and where it was found.
pub struct Found {
    pub elf: Elf,
    pub origin: Origin,
    /// With links followed, since the paths in it are relative to where it really is.
    location: Location,
}

pub struct Search {
    binary: Location,
    options: Options,
    pub warning: Warning,
}

impl Search {
    pub fn new(source: &Source, options: &Options) -> Self {
        let binary = Location { root: source.root.clone(), path: source.path.clone() };
        Self { binary, options: options.clone(), warning: Warning::default() }
    }

    /// The folders that the user named.
    fn given_dirs(&self) -> impl Iterator<Item = Location> {
        self.options.debug_dirs.iter().map(Location::ours)
    }

    /// The tops of trees of debug files. Ours may have those that a container left out.
    fn debug_dirs(&self) -> impl Iterator<Item = Location> {
        let ours = self.binary.root.is_some().then(|| Location::ours(SYSTEM_DEBUG_DIR));
        self.given_dirs().chain([self.binary.join(SYSTEM_DEBUG_DIR)]).chain(ours)
    }

    fn by_build_id(&self, id: &[u8]) -> impl Iterator<Item = Location> {
        let name = format!(".build-id/{}/{}.debug", hex(&id[..id.len().min(1)]), hex(&id[id.len().min(1)..]));
        self.debug_dirs().map(move |folder| folder.join(&name))
    }

    /// The file at `location`, if there is one. One that is there but cannot be read is worth a warning.
    fn open(&self, location: Location) -> Option<Found> {
        let file = root::open(location.root.as_deref(), &location.path).ok()?;
        let path = root::real_path(location.root.as_deref(), &file).unwrap_or(location.path);
        let elf = Elf::parse(Image::File(Arc::new(file)))
            .map_err(|error| self.warning.raise(format_args!("{}: {error}", path.display())))
            .ok()?;
        Some(Found { elf, origin: Origin::DebugFile(path.clone()), location: Location { path, ..location } })
    }

    /// The file that `binary`'s DWARF or symbols were moved to.
    pub fn debug_file(&self, binary: &Elf) -> Option<Found> {
        let link = binary.debug_link();
        let mut places: Vec<_> = binary.build_id.iter().flat_map(|id| self.by_build_id(id)).collect();
        let folder = self.binary.folder();
        if let Some(name) = link.as_ref().and_then(|(name, _)| Path::new(name).file_name()) {
            let mirrored = folder.path.strip_prefix("/").unwrap_or(&folder.path);
            places.extend(self.given_dirs().map(|given| given.join(name)));
            places.extend([folder.join(name), folder.join(".debug").join(name)]);
            places.extend(self.debug_dirs().map(|top| top.join(mirrored).join(name)));
        }
        // An unstripped copy, or a debug file that no link was added for.
        if let Some(name) = self.binary.path.file_name().filter(|_| binary.build_id.is_some()) {
            let names = [name.into(), with_suffix(name.as_ref(), ".debug")];
            places.extend(self.given_dirs().flat_map(|given| names.each_ref().map(|name| given.join(name))));
        }

        let is_same_build = |debug: &Elf| match (&binary.build_id, &debug.build_id) {
            (Some(wanted), Some(found)) => wanted == found,
            _ => link.as_ref().is_some_and(|(_, wanted)| debug.checksum().is_ok_and(|found| found == *wanted)),
        };
        let (mut symbols_only, mut stale) = (None, None);
        for found in places.into_iter().filter_map(|place| self.open(place)) {
            if !is_same_build(&found.elf) {
                stale.get_or_insert(found.location.path);
            } else if found.elf.has_dwarf() {
                return Some(found);
            } else if found.elf.has_symtab() {
                symbols_only.get_or_insert(found);
            }
        }
        let found = binary.build_id.as_ref().and_then(|id| self.download(id)).or(symbols_only);
        if let (None, Some(stale)) = (&found, stale) {
            self.warning.raise(format_args!("the debug file {} is from another build", stale.display()));
        }
        found
    }

    /// The dwz file that `elf` shares with others. `elf` is that of `debug_file`, or else the binary itself.
    pub fn supplement(&self, elf: &Elf, debug_file: Option<&Found>) -> Option<Elf> {
        let (path, id) = elf.supplement_link()?;
        let mut places = vec![debug_file.map_or(&self.binary, |found| &found.location).folder().join(&path)];
        places.extend(self.by_build_id(&id));
        let in_tree = Path::new(&path).strip_prefix(SYSTEM_DEBUG_DIR).ok();
        for name in in_tree.into_iter().chain(Path::new(&path).file_name().map(Path::new)) {
            places.extend(self.debug_dirs().map(|top| top.join(name)));
        }
        let identity = |elf: &Elf| elf.build_id.clone().or_else(|| Some(elf.standard_supplement_link()?.1));
        let mut candidates = places.into_iter().filter_map(|place| self.open(place));
        let found = candidates.find(|found| identity(&found.elf).as_ref() == Some(&id)).or_else(|| self.download(&id));
        if found.is_none() {
            self.warning.raise(format_args!("its dwz file {path} is missing or from another build"));
        }
        found.map(|found| found.elf)
    }

    /// The files that may be the binary's package of split DWARF.
    pub fn packages(&self) -> impl Iterator<Item = Elf> {
        let beside = Location { path: with_suffix(&self.binary.path, ".dwp"), ..self.binary.clone() };
        self.here_or_in_given_dirs(vec![beside])
    }

    /// The files that may be the `.dwo` file `name`, which the compiler wrote from `build_folder`.
    pub fn split_objects(&self, build_folder: &Path, name: &Path) -> impl Iterator<Item = Elf> {
        let folder = self.binary.folder();
        let beside = folder.join(name.file_name().unwrap_or_default());
        self.here_or_in_given_dirs(vec![folder.join(build_folder).join(name), folder.join(name), beside])
    }

    fn here_or_in_given_dirs(&self, mut places: Vec<Location>) -> impl Iterator<Item = Elf> {
        let name = places[0].path.file_name().unwrap_or_default().to_owned();
        places.extend(self.given_dirs().map(|given| given.join(&name)));
        places.into_iter().filter_map(|place| self.open(place)).map(|found| found.elf)
    }

    fn download(&self, id: &[u8]) -> Option<Found> {
        let (elf, cached) = debuginfod::fetch(&self.options, id, &self.warning)?;
        Some(Found { elf, origin: Origin::Debuginfod, location: Location::ours(cached.unwrap_or_default()) })
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
