use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use object::{Object, ObjectSection};
use symbolizer::{Frame, Image, Options, Source, Symbols};
use tempfile::TempDir;

/// A folder with a copy of the fixtures' sources, to build in.
pub struct Workshop(TempDir);

impl Workshop {
    pub fn with(tools: &[&str]) -> Option<Self> {
        tools.iter().try_for_each(|tool| support::tool(tool).map(drop))?;
        let workshop = Self(tempfile::tempdir().unwrap());
        workshop.run(&format!("cp '{}'/* .", support::fixture("symbols").display()));
        Some(workshop)
    }

    /// Has `app` built from the C sources, with DWARF.
    pub fn with_app(tools: &[&str]) -> Option<Self> {
        support::tool("gcc")?;
        Self::with(tools).inspect(|workshop| drop(workshop.run("gcc -O2 -g plain.c second.c -o app")))
    }

    /// Runs a shell script, and gives its output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        // The tools would otherwise ask the developer's own debuginfod servers.
        let mut shell = Command::new("sh");
        let output = shell.args(["-ec", script]).current_dir(&self.0).env_remove("DEBUGINFOD_URLS").output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self, name: &str) -> Symbols {
        Symbols::open(&source(&self.path(name)), &Options::default())
    }

    /// `.build-id/ab/cdef.debug`, for the file `name`.
    pub fn build_id_path(&self, name: &str) -> String {
        let id = self.open(name).coverage().build_id.unwrap();
        format!(".build-id/{}/{}.debug", &id[..2], &id[2..])
    }

    /// Every distinct stack of inlined calls in the file `name`.
    pub fn stacks(&self, name: &str) -> Stacks {
        Stacks::of(&mut self.open(name), &self.path(name))
    }
}

pub fn source(path: &Path) -> Source {
    Source { image: Image::File(Arc::new(File::open(path).unwrap())), path: path.into(), root: None }
}

/// Every address of code in a file.
pub fn code_addresses(path: &Path) -> Vec<u64> {
    let bytes = fs::read(path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let code = file.sections().filter(|section| section.kind() == object::SectionKind::Text);
    code.flat_map(|section| section.address()..section.address() + section.size()).collect()
}

/// `FILE:LINE` of the line in a fixture that is marked `at: MARK`.
pub fn marked(file: &str, mark: &str) -> String {
    let text = fs::read_to_string(support::fixture("symbols").join(file)).unwrap();
    format!("{file}:{}", text.lines().position(|line| line.contains(&format!("at: {mark}"))).unwrap() + 1)
}

/// `FILE:LINE`, without folders.
pub fn place(frame: &Frame) -> String {
    let file = frame.file.as_deref().and_then(|file| file.rsplit('/').next()).unwrap_or("?");
    format!("{file}:{}", frame.line.unwrap_or(0))
}

/// Stacks as names and places, and the warning given while they were found.
#[derive(Debug, PartialEq)]
pub struct Stacks {
    all: BTreeSet<Vec<(String, String)>>,
    pub warning: Option<String>,
}

impl Stacks {
    pub fn of(symbols: &mut Symbols, path: &Path) -> Self {
        let describe = |frames: Vec<Frame>| frames.iter().map(|frame| (frame.name.clone(), place(frame))).collect();
        let all = code_addresses(path).into_iter().map(|address| describe(symbols.resolve(address))).collect();
        Self { all, warning: symbols.take_warning() }
    }

    /// The names of each stack, joined by ` > `.
    pub fn names(&self) -> BTreeSet<String> {
        let join = |stack: &Vec<(String, String)>| stack.iter().map(|frame| &*frame.0).collect::<Vec<_>>().join(" > ");
        self.all.iter().map(join).collect()
    }

    #[track_caller]
    pub fn assert_names(&self, what: &str, expected: &[&str]) {
        let names = self.names();
        for name in expected {
            assert!(names.contains(*name), "{what}: no {name} in {names:#?}");
        }
    }

    /// Asserts that some stack starts with these functions, each at its marked line, and that there was no warning.
    #[track_caller]
    pub fn assert_has(&self, what: &str, expected: &[(&str, &str, &str)]) {
        let expected: Vec<_> =
            expected.iter().map(|&(name, file, mark)| (name.to_owned(), marked(file, mark))).collect();
        assert!(self.all.iter().any(|stack| stack.starts_with(&expected)), "{what}: no {expected:?} in {self:?}");
        assert_eq!(self.warning, None, "{what}");
    }

    /// Asserts all that DWARF should tell of the C fixture.
    #[track_caller]
    pub fn assert_whole_app(&self, what: &str) {
        for (function, file) in [("advance", "plain.c"), ("relax", "second.c")] {
            let inlined = |name| (name, "plain.h", name);
            self.assert_has(what, &[(function, file, function), inlined("middle"), inlined("innermost")]);
        }
        self.assert_has(what, &[("scaled", "plain.c", "scaled")]);
    }

    #[track_caller]
    pub fn assert_warns(&self, text: &str) {
        assert!(self.warning.as_ref().is_some_and(|warning| warning.contains(text)), "{:?}", self.warning);
    }
}
