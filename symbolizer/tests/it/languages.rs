//! Each compiler, linker and form of DWARF.

use std::fs;

use support::need;
use symbolizer::{Image, Options, Origin, Source, Symbols};

use crate::common::{Stacks, Workshop, marked, source};

#[test]
fn c_has_inlined_calls_and_lines_however_it_is_built() {
    let workshop = need!(Workshop::with(&["gcc", "clang", "ld.lld", "mold", "ld.gold"]));
    for compiler in [
        "gcc -gdwarf-4",
        "gcc -gdwarf-5 -no-pie",
        "gcc -g -gdwarf64",
        "gcc -g -flto",
        "gcc -g -gz=zlib",
        "gcc -g -Wl,--compress-debug-sections=zlib-gnu",
        "gcc -g -Wl,--compress-debug-sections=zstd",
        "gcc -g -fuse-ld=gold",
        "gcc -g -fuse-ld=mold",
        "gcc -g -fcf-protection -Wl,-z,ibtplt",
        "gcc -g -Wl,-z,now",
        "clang -gdwarf-4",
        "clang -gdwarf-5 -fuse-ld=lld",
        "clang -g -flto -fuse-ld=lld",
    ] {
        workshop.run(&format!("{compiler} -O2 plain.c second.c -o app"));
        let stacks = workshop.stacks("app");
        stacks.assert_whole_app(compiler);
        stacks.assert_names(compiler, &["strlen@plt", "abort@plt"]);
    }
}

#[test]
fn a_static_binary_names_its_stubs_and_its_copy_of_libc() {
    let workshop = need!(Workshop::with(&["gcc"]));
    workshop.run("gcc -O2 -g -static plain.c second.c -o app");
    let stacks = workshop.stacks("app");
    stacks.assert_whole_app("static");
    stacks.assert_names("static", &["strlen@plt", "malloc", "free"]);
}

#[test]
fn code_that_the_linker_dropped_names_nothing() {
    let workshop = need!(Workshop::with(&["gcc", "clang", "ld.lld"]));
    for compiler in ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang -g -fuse-ld=lld"] {
        workshop.run(&format!(
            "{compiler} -O2 -DUNUSED_CODE -ffunction-sections -Wl,--gc-sections second.c plain.c -o app"
        ));
        let stacks = workshop.stacks("app");
        stacks.assert_whole_app(compiler);
        let names = stacks.names();
        let wrong = |name: &&String| name.contains("never_called") || name.starts_with("_start >");
        assert_eq!(names.iter().find(wrong), None, "{compiler}");
    }
}

#[test]
fn symbols_alone_name_clones_and_aliases_but_never_a_neighbour() {
    let workshop = need!(Workshop::with(&["gcc", "nm", "strip"]));
    let listed = workshop.run("gcc -O2 -rdynamic plain.c second.c -o app; strip app -o stripped; nm app");
    let address = |prefix: &str| {
        let line = listed.lines().find(|line| line[19..].starts_with(prefix)).expect(prefix);
        u64::from_str_radix(&line[..16], 16).unwrap()
    };
    let name = |symbols: &mut Symbols, address| symbols.resolve(address).pop().map(|frame| frame.name);

    let mut symbols = workshop.open("app");
    assert_eq!((symbols.coverage().symbols, symbols.coverage().dwarf), (Some(Origin::Binary), None));
    for (symbol, expected) in [("scaled.", "scaled"), ("relax.cold", "relax"), ("Padvance", "advance")] {
        assert_eq!(name(&mut symbols, address(symbol) + 1).as_deref(), Some(expected));
    }
    assert_eq!(name(&mut symbols, address("sizeless")).as_deref(), Some("sizeless"));
    assert_eq!(name(&mut symbols, address("sizeless") + 8), None);
    assert_eq!(name(&mut symbols, u64::MAX), None);
    assert_eq!(symbols.name(address("scaled.") + 1).as_deref(), Some("scaled"));
    assert_eq!(symbols.address_of("advance"), Some(address("Padvance")));
    assert_eq!(symbols.address_of("scaled"), Some(address("scaled.")));
    assert_eq!((symbols.address_of("sink"), symbols.address_of("abort")), (None, None));

    let mut stripped = workshop.open("stripped");
    assert_eq!(stripped.coverage().symbols, Some(Origin::Exports));
    assert_eq!(name(&mut stripped, address("relax") + 1).as_deref(), Some("relax"));
    assert_eq!(name(&mut stripped, address("scaled.") + 1), None);
    assert_eq!(stripped.address_of("relax"), Some(address("relax")));
    assert_eq!(stripped.take_warning(), None);
}

#[test]
fn an_image_in_memory_reads_like_a_file_on_any_thread() {
    let workshop = need!(Workshop::with_app(&[]));
    let path = workshop.path("app");
    let image = Image::Bytes(fs::read(&path).unwrap().into());
    let mut symbols = Symbols::open(&Source { image, ..source(&path) }, &Options::default());
    std::thread::spawn(move || Stacks::of(&mut symbols, &path)).join().unwrap().assert_whole_app("in memory");
}

#[test]
fn cpp_names_are_qualified_and_regions_stand_apart() {
    let workshop = need!(Workshop::with(&["g++", "clang++"]));
    let at = |name, mark| (name, "classes.cpp", mark);
    for compiler in
        ["g++ -g", "g++ -gdwarf-4 -fdebug-types-section", "g++ -g -flto", "g++ -g -gsplit-dwarf", "clang++ -g"]
    {
        // A library needs no OpenMP runtime to link.
        workshop.run(&format!("{compiler} -O2 -fPIC -fopenmp -c classes.cpp; {compiler} -O2 -shared classes.o -o lib"));
        let stacks = workshop.stacks("lib");
        let pull = at("physics::(anonymous namespace)::Spring::pull", "pull");
        stacks.assert_has(compiler, &[at("physics::Pair::compute", "compute"), at("physics::damp<3>", "damp"), pull]);
        let lambda = "physics::Pair::total<long> > physics::Pair::total<long>::{lambda#1}::operator()";
        let regions = if compiler.starts_with("g++") {
            [0, 1].map(|number| format!("physics::Pair::spread [omp region {number}]"))
        } else {
            ["first", "second"].map(|which| format!("omp region at {}", marked("classes.cpp", which)))
        };
        let (first, second) =
            (format!("{} > physics::damp<5>", regions[0]), format!("{} > physics::damp<7>", regions[1]));
        stacks.assert_names(compiler, &[lambda, "physics::Pair::spread", &first, &second]);

        let mut symbols = workshop.open("lib");
        let start = symbols.address_of("_ZN7physics4Pair7computeEid").unwrap();
        assert_eq!(symbols.address_of("physics::Pair::compute"), Some(start));
        assert_eq!(symbols.resolve(start)[0].name, "physics::Pair::compute");
    }
}

#[test]
fn fortran_names_have_their_module_and_host() {
    let workshop = need!(Workshop::with(&["gfortran", "strip"]));
    workshop.run("gfortran -O2 -g -fopenmp modules.f90 -o app; strip -g app -o bare");
    let stacks = workshop.stacks("app");
    stacks.assert_has(
        "gfortran",
        &[("heat::diffuse", "modules.f90", "diffuse"), ("heat::diffuse::flux", "modules.f90", "flux")],
    );
    let regions = ["heat::sweep [omp region 0]", "furnace [omp region 0]"];
    stacks.assert_names("gfortran", &["furnace", "legacy", "heat::sweep", regions[0], regions[1]]);
    workshop.stacks("bare").assert_names("no DWARF", &["heat::diffuse", "legacy_", regions[0]]);
    assert!(workshop.open("bare").address_of("heat::diffuse").is_some());
}

#[test]
fn rust_names_have_no_hashes_in_either_scheme() {
    let workshop = need!(Workshop::with(&["rustc"]));
    for flags in ["", "-C symbol-mangling-version=v0", "-C split-debuginfo=packed", "-C split-debuginfo=unpacked"] {
        workshop.run(&format!("rm -f *.dw?; rustc -O -g -C prefer-dynamic {flags} traits.rs -o app"));
        let step = ("<traits::world::Sheep as traits::world::Agent>::step", "traits.rs", "step");
        workshop.stacks("app").assert_has(flags, &[step, ("traits::world::graze", "traits.rs", "graze")]);
    }
}
