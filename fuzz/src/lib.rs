//! What the targets that go from a file to an output share.

use std::io::sink;

use modelly_spy::profile::{Input, Profile, View};
use modelly_spy::report::formats::{FORMATS, Render};
use modelly_spy::report::{Report, Style};

/// Does what `report` does with a file, in a format that its length picks. That may fail, but it may not panic.
pub fn report(bytes: &[u8]) {
    let (folder, format) = (tempfile::tempdir().unwrap(), &FORMATS[bytes.len() % FORMATS.len()]);
    std::fs::write(folder.path().join("in"), bytes).unwrap();
    let Ok(inputs) = Input::find(&[folder.path().join("in")]) else { return };
    let Ok(profile) = Profile::read(&inputs, View { timelines: format.timelines, ..View::default() }) else { return };
    let report = Report::new(&profile, Style { no_source: true, ..Style::default() }, &inputs);
    let _ = match format.render {
        Render::Stream(write) => write(&report, &mut sink()),
        Render::Files(write) => write(&report, &folder.path().join("out")),
        Render::Recording => Ok(()),
    };
}
