//! `-o` and `-f`: what is refused before any work, and how files are written.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use clap::Parser;
use modelly_spy::cli::view::{OutputArgs, Prepared, Recorder, ViewArgs};
use nix::sys::stat::Mode;

use super::{FOUR, MadeRun, Place};

#[derive(Parser)]
struct RecorderArgs {
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
}

/// `@` in `arguments` stands for the place.
fn prepare(place: &Place, arguments: &str, recorder: Recorder) -> anyhow::Result<Prepared> {
    let arguments = format!("record {}", arguments.replace('@', place.path("").to_str().unwrap()));
    let args = RecorderArgs::parse_from(arguments.split_whitespace());
    args.output.prepare(&args.view, Recorder { program: "model.py", ..recorder })
}

fn record(prepared: Prepared, folded: &str) {
    let mut batch = MadeRun::of(folded).batches.remove(0);
    batch.finished = true;
    prepared.open().unwrap().write(&batch).unwrap();
    prepared.render().unwrap();
}

#[test]
fn bad_outputs_are_refused_and_nothing_is_written() {
    let place = Place::with_run(MadeRun::of(FOUR));
    place.put("in.folded", FOUR);
    place.put("old.mspy", place.bytes("in.mspy"));
    symlink("in.folded", place.path("link.folded")).unwrap();
    for (options, status, words) in [
        ("-o none/out.svg", 1, "there is no folder none"),
        ("-o out.png", 2, "implies no format"),
        ("-o old.mspy", 1, "--force"),
        ("-o in.mspy --force", 1, "is an input"),
        ("in.folded -o link.folded", 1, "is an input"),
        ("-o ./first.txt", 2, "named twice"),
        ("-o new.mspy --focus a", 2, "written whole"),
        ("-o out.svg -f json", 2, "other than json"),
        ("missing.mspy", 1, "cannot read missing.mspy"),
    ] {
        place.fails(&format!("report in.mspy {options} -o first.txt"), status, words);
        assert!(!place.path("first.txt").exists(), "{options}");
    }
    place.fails("report in.mspy -f json -o old.mspy", 1, "--force");
    place.fails("report in.mspy -f json -o .", 1, "it is a folder");
    assert_eq!(place.bytes("old.mspy"), place.bytes("in.mspy"));
}

#[test]
fn a_read_only_folder_is_refused() {
    let place = Place::with_folded(FOUR);
    std::fs::create_dir(place.path("locked")).unwrap();
    std::fs::set_permissions(place.path("locked"), Permissions::from_mode(0o555)).unwrap();
    // The checkout may be closed to an ordinary user.
    std::fs::copy(env!("CARGO_BIN_EXE_modelly-spy"), place.path("spy")).unwrap();
    let mut command = std::process::Command::new(place.path("spy"));
    command.current_dir(place.path("")).args(["report", "in.folded", "-o", "locked/out.svg"]);
    let message = String::from_utf8(support::ordinary_user(&mut command).output().unwrap().stderr).unwrap();
    assert!(message.contains("no file can be made in locked: permission denied"), "{message}");
}

#[test]
fn nothing_to_show_is_said() {
    let place = Place::with_run(MadeRun::new(100));
    place.put("empty.folded", "\n");
    std::fs::create_dir(place.path("folder")).unwrap();
    place.fails("report in.mspy", 1, "the profile is empty");
    place.fails("report empty.folded -o out.svg", 1, "the profile is empty");
    place.fails("report folder", 1, "no recordings");
}

#[test]
fn a_file_is_replaced_in_one_step_and_a_link_stays() {
    let place = Place::with_folded("a 1\n");
    place.put("real", "old");
    std::fs::set_permissions(place.path("real"), Permissions::from_mode(0o640)).unwrap();
    symlink("real", place.path("out.folded")).unwrap();
    let reading = std::fs::File::open(place.path("real")).unwrap();
    place.ok("report in.folded -o out.folded");
    assert_eq!(std::io::read_to_string(reading).unwrap(), "old");
    assert_eq!(place.bytes("real"), b"a 1\n");
    assert_eq!(place.path("real").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn streams_are_written_as_they_are() {
    let place = Place::with_folded("a 1\n");
    assert_eq!(place.ok("report in.folded -f folded -o /dev/stdout"), "a 1\n");
    assert_eq!(place.ok("report in.folded -f folded -o out.svg -o -"), "a 1\n");
    nix::unistd::mkfifo(&place.path("pipe.folded"), Mode::S_IRWXU).unwrap();
    let mut child = place.command("report in.folded -o pipe.folded").spawn().unwrap();
    assert_eq!(place.bytes("pipe.folded"), b"a 1\n");
    assert!(child.wait().unwrap().success());
    place.fails("report in.folded -f folded -o /dev/full -o after.txt", 1, "No space left");
    assert!(place.path("after.txt").exists());
}

#[test]
fn a_reader_that_goes_away_is_no_failure() {
    let place =
        Place::with_folded(&String::from_iter((0..9000).map(|index| format!("main;function_number_{index} 1\n"))));
    for format in ["folded", "json", "flamegraph"] {
        let mut command = place.command(&format!("report in.folded -f {format} -o -"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{format}: {output:?}");
    }
}

#[test]
fn a_recorder_renders_what_report_does() {
    let place = Place::new();
    let names = ["x.svg", "x.txt", "x.json", "x.pb.gz", "x.profile.json.gz", "x.speedscope.json", "x.dot"];
    let outputs = |prefix: &str| names.map(|name| format!("-o {prefix}{name}")).join(" ");
    record(prepare(&place, &format!("-o @in.mspy {}", outputs("@")), Recorder::default()).unwrap(), FOUR);
    for name in names {
        place.ok(&format!("report in.mspy -o again.{name}"));
        assert!(place.bytes(name) == place.bytes(&format!("again.{name}")), "{name}");
    }
}

#[test]
fn a_recorder_adds_replaces_or_refuses() {
    let place = Place::with_run(MadeRun::of("a 1"));
    let append = Recorder { append: true, ..Recorder::default() };
    assert!(prepare(&place, "-o @in.mspy", Recorder::default()).is_err_and(|it| it.to_string().contains("--append")));
    assert!(prepare(&place, "-o @x.svg", append).is_err_and(|it| it.to_string().contains("-o FILE.mspy")));
    record(prepare(&place, "-o @in.mspy", append).unwrap(), "b 2");
    // Until the target is attached, --force has replaced nothing.
    let forced = prepare(&place, "-o @in.mspy --force", Recorder::default()).unwrap();
    assert_eq!(place.stacks("in.mspy"), ["a 1", "b 2"]);
    record(forced, "c 3");
    assert_eq!(place.stacks("in.mspy"), ["c 3"]);
}

#[test]
fn a_temporary_recording_is_kept_only_if_rendering_fails() {
    let place = Place::new();
    let prepared = prepare(&place, "-o @x.svg", Recorder::default()).unwrap();
    let path = prepared.recording().to_owned();
    record(prepared, "");
    assert!(!path.exists() && place.path("x.svg").exists());

    let prepared = prepare(&place, "-f folded -o /dev/full", Recorder::default()).unwrap();
    let path = prepared.recording().to_owned();
    prepared.open().unwrap().write(&MadeRun::of(FOUR).batches[0]).unwrap();
    assert!(prepared.render().is_err());
    std::fs::remove_file(path).unwrap();
}

#[test]
fn ranks_given_one_output_get_a_file_each() {
    let place = Place::new();
    for rank in [0, 1] {
        for output in ["-o @job", "-o @run.mspy"] {
            record(prepare(&place, output, Recorder { rank: Some(rank), ..Recorder::default() }).unwrap(), "a 1");
        }
    }
    let names = |folder: &str| Vec::from_iter(place.path(folder).read_dir().unwrap().map(|it| it.unwrap().file_name()));
    for (folder, start) in [("job", "model-20"), ("", "run-")] {
        let is_rank = |name: &str| name.starts_with(start) && name.ends_with("-rank1.mspy");
        assert!(names(folder).iter().any(|name| is_rank(name.to_str().unwrap())), "{:?}", names(folder));
    }
    assert_eq!(place.stacks("."), ["a 4"]);
}
