//! Debug information that is not in the binary.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use support::need;
use symbolizer::{Options, Origin, Source, Symbols};

use crate::common::{Stacks, Workshop, source};

const SEPARATE: &str = "objcopy --only-keep-debug app app.debug; strip app; objcopy --add-gnu-debuglink=app.debug app";

fn stacks_with_debug_dir(workshop: &Workshop, name: &str) -> Stacks {
    let options = Options { debug_dirs: vec![workshop.path("given")], ..Options::default() };
    Stacks::of(&mut Symbols::open(&source(&workshop.path(name)), &options), &workshop.path(name))
}

/// The stacks of `/bin/app` for a target whose root is the folder `root`.
fn stacks_in_root(workshop: &Workshop) -> Stacks {
    let root = File::options().read(true).custom_flags(nix::libc::O_PATH).open(workshop.path("root")).unwrap();
    let path = workshop.path("root/bin/app");
    let source = Source { path: "/bin/app".into(), root: Some(Arc::new(root)), ..source(&path) };
    Stacks::of(&mut Symbols::open(&source, &Options::default()), &path)
}

#[test]
fn a_debug_link_is_followed_only_to_the_same_build() {
    let workshop = need!(Workshop::with(&["gcc", "objcopy", "strip"]));
    for id in ["sha1", "none"] {
        let build = format!("gcc -g -Wl,--build-id={id} plain.c second.c");
        workshop.run(&format!("rm -rf .debug given; {build} -O2 -o app; {SEPARATE}"));
        workshop.stacks("app").assert_whole_app(id);
        let mut symbols = workshop.open("app");
        assert_eq!(symbols.coverage().dwarf, Some(Origin::DebugFile(workshop.path("app.debug"))));
        assert!(symbols.address_of("scaled").is_some());

        workshop.run(&format!("mkdir .debug given; mv app.debug .debug; {build} -O1 -o app.debug"));
        workshop.stacks("app").assert_whole_app("past a stale file");

        workshop.run("mv .debug/app.debug given");
        stacks_with_debug_dir(&workshop, "app").assert_whole_app("in a given folder");
        let stacks = workshop.stacks("app");
        stacks.assert_warns("app.debug is from another build");
        assert!(stacks.names().iter().all(|name| name.is_empty() || name.ends_with("@plt")), "{stacks:?}");
    }
}

#[test]
fn a_given_folder_may_hold_a_build_id_tree_or_an_unstripped_copy() {
    let workshop = need!(Workshop::with_app(&["strip"]));
    let by_id = workshop.build_id_path("app");
    workshop.run(&format!("install -D app given/{by_id}; strip app"));
    stacks_with_debug_dir(&workshop, "app").assert_whole_app("by build id");
    workshop.run(&format!("mv given/{by_id} given/app"));
    stacks_with_debug_dir(&workshop, "app").assert_whole_app("by name");
}

#[test]
fn paths_are_the_targets_own_and_lead_to_regular_files_only() {
    let workshop = need!(Workshop::with_app(&["objcopy", "strip"]));
    let by_id = format!("root/usr/lib/debug/{}", workshop.build_id_path("app"));
    workshop.run(&format!("{SEPARATE}; install -D app root/bin/app; mkdir -p $(dirname {by_id}) root/bin/.debug"));
    workshop.run(&format!("ln -s $PWD/app.debug {by_id}; mkfifo root/bin/app.debug; mkdir root/bin/.debug/app.debug"));
    assert!(!stacks_in_root(&workshop).names().contains("advance"), "a link led out of the root");

    workshop.run("install -D app.debug root$PWD/app.debug; rm app.debug");
    stacks_in_root(&workshop).assert_whole_app("by an absolute link");
    workshop.run(&format!("install -D root$PWD/app.debug root/usr/lib/debug/bin/app.debug; rm {by_id}"));
    stacks_in_root(&workshop).assert_whole_app("by the binary's path");
}

#[test]
fn dwz_files_are_followed() {
    let workshop = need!(Workshop::with_app(&["dwz", "objcopy", "strip"]));
    for flags in ["-r", "-M /usr/lib/debug/.dwz/common", "-r --dwarf-5"] {
        workshop.run("rm -rf given; gcc -O2 -g plain.c second.c -o app; gcc -O1 -g plain.c second.c -o other");
        workshop.run(&format!("mkdir -p given/.dwz; dwz -m given/.dwz/common {flags} app other; {SEPARATE}"));
        stacks_with_debug_dir(&workshop, "app").assert_whole_app(flags);
        workshop.run("rm -r given");
        let stacks = workshop.stacks("app");
        stacks.assert_warns("dwz file");
        stacks.assert_names(flags, &["advance", "relax"]);
    }
}

#[test]
fn mini_debug_info_names_static_functions() {
    let workshop = need!(Workshop::with(&["gcc", "objcopy", "strip", "xz"]));
    workshop.run(
        "gcc -O2 -rdynamic plain.c second.c -o app
         objcopy --only-keep-debug app mini; objcopy -S -w -K 'scaled*' mini; xz mini
         strip app; objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    workshop.stacks("app").assert_names("MiniDebugInfo", &["scaled", "relax"]);
    assert_eq!(workshop.open("app").coverage().symbols, Some(Origin::MiniDebugInfo));
}

#[test]
fn split_dwarf_is_read_from_objects_or_a_package() {
    let workshop = need!(Workshop::with(&["gcc", "clang", "dwp", "llvm-dwp"]));
    for (compiler, packer) in [
        ("gcc -gdwarf-4", Some("dwp")),
        ("gcc -gdwarf-5", None),
        ("clang -gdwarf-4", Some("llvm-dwp")),
        ("clang -gdwarf-5", Some("llvm-dwp")),
    ] {
        let compile = format!("{compiler} -gsplit-dwarf -c plain.c second.c");
        workshop
            .run(&format!("rm -rf given bin; mkdir given bin; {compile} -O2; {compiler} plain.o second.o -o bin/app"));
        workshop.stacks("bin/app").assert_whole_app(compiler);

        workshop.run("mv *.dwo given");
        stacks_with_debug_dir(&workshop, "bin/app").assert_whole_app(compiler);

        workshop.run(&format!("{compile} -O1 -Dmiddle=renamed"));
        let mut stacks = workshop.stacks("bin/app");
        stacks.assert_warns(".dwo is missing or from another build");
        stacks.warning = None;
        stacks.assert_has("lines remain", &[("scaled", "plain.c", "scaled")]);

        if let Some(packer) = packer {
            workshop.run(&format!("{packer} given/*.dwo -o bin/app.dwp"));
            workshop.stacks("bin/app").assert_whole_app(packer);
        }
    }
}
