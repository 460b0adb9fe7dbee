//! `top`: a live view of a profile. It only ever reads recordings; a live target is sampled into one of its own.

mod app;
mod draw;
mod keys;
pub mod live;
mod save;
mod screen;
mod sheet;
mod stacks;
mod tabs;
mod tally;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::time::{ClockId, clock_gettime};

pub use screen::keyboard;
pub use tally::{Choice, Tally};

use crate::record::signals::Signals;
use crate::report::formats::{Render, TABLES};
use crate::report::{Report, Style};
use app::App;
use keys::Then;
use screen::{Screen, Waited};

/// How soon a signal, a change of size or the first samples are noticed.
const PATIENCE: Duration = Duration::from_millis(200);

/// What is shown, and how often.
pub struct Top<'a> {
    /// The samples.
    pub tally: Tally,
    /// How tables and saved files are drawn.
    pub style: Style,
    /// The time between updates, if the user gave one.
    pub interval: Option<Duration>,
    /// The signals that end it.
    pub signals: &'a Signals,
}

fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

impl Top<'_> {
    /// Runs the view on the terminal until the user quits. `output` is what a launched command prints.
    pub fn browse(self, keyboard: OwnedFd, output: Option<File>) -> Result<()> {
        let mut app = App::new(self.tally, self.style, output);
        let mut screen = Screen::new(keyboard, self.signals.continued.clone())?;
        let (mut due, mut stale, mut was_live) = (Instant::now(), true, app.tally.is_live());
        while self.signals.endings.is_empty() {
            let (began, updating) = (own_cpu_time(), Instant::now() >= due);
            if updating && (app.tally.catch_up()? || app.tally.is_live() != was_live || app.tab() == tabs::Tab::Output)
            {
                app.refresh();
                (stale, was_live) = (true, app.tally.is_live());
            }
            if screen.take()? | std::mem::take(&mut stale) {
                screen.draw(|frame| draw::draw(&mut app, frame))?;
            }
            if updating {
                // A very large profile is updated less often, which keeps the view under 1% of a core.
                let paced = ((own_cpu_time() - began) * 150).clamp(Duration::from_secs(1), Duration::from_secs(5));
                let usual = if app.tally.profile.ticks() == 0 && app.tally.is_own() { PATIENCE } else { paced };
                due = Instant::now() + self.interval.unwrap_or(usual);
            }
            let Waited::Keys(keys) = screen.wait(PATIENCE.min(due.saturating_duration_since(Instant::now())))? else {
                break;
            };
            for key in keys {
                stale = true;
                match app.press(key) {
                    Then::Nothing => {}
                    Then::Quit => return Ok(()),
                    Then::Suspend => screen.suspend()?,
                    Then::Redraw => screen.wipe()?,
                    Then::Work(doing, job) => {
                        app.message = Some(format!("{doing}…"));
                        screen.draw(|frame| draw::draw(&mut app, frame))?;
                        app.message = None;
                        job(&mut app)?;
                        app.refresh();
                    }
                }
            }
        }
        Ok(())
    }

    /// Prints the tables at intervals, until sampling ends or nobody reads them.
    pub fn print(mut self, out: &mut dyn Write) -> Result<()> {
        let Render::Stream(write_tables) = TABLES.render else { unreachable!("the tables are text") };
        let interval = self.interval.unwrap_or(Duration::from_secs(2));
        let (mut due, mut gap) = (Instant::now() + if self.tally.is_own() { interval } else { Duration::ZERO }, "");
        let (mut fresh, mut signalled) = (true, None);
        loop {
            fresh |= self.tally.catch_up()?;
            // The last batch may have come just now, and a daemon ends one file a moment before it begins the next.
            let seems_over = !self.tally.is_live();
            fresh |= seems_over && self.tally.scan()?;
            // A signal stops our own sampling, whose last samples then follow.
            signalled = signalled.or_else(|| (!self.signals.endings.is_empty()).then(Instant::now));
            let stopped = signalled.is_some_and(|at| !self.tally.is_own() || at.elapsed() > Duration::from_secs(5));
            let over = stopped || (seems_over && !self.tally.is_live());
            if fresh && (over || Instant::now() >= due) {
                let mut text = gap.as_bytes().to_vec();
                write_tables(&Report::new(&self.tally.profile, self.style.clone(), &[]), &mut text)?;
                match out.write_all(&text).and_then(|()| out.flush()) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                    written => written.context("cannot print the tables")?,
                }
                (due, gap, fresh) = (Instant::now() + interval, "\n", false);
            }
            if over {
                return Ok(());
            }
            std::thread::sleep(PATIENCE.min(interval));
        }
    }
}
