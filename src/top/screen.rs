//! The terminal: taking it over, reading keys, and giving it back as it was.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, Signal, killpg, signal};
use nix::sys::termios::{_POSIX_VDISABLE, LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, KeyEvent};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::layout::Size;
use ratatui::{Frame, Terminal};
use signal_hook::consts::SIGQUIT;

/// Whether the terminal is ours. A panic on any thread must be able to give it back.
static TAKEN: AtomicBool = AtomicBool::new(false);

/// The terminal's keyboard, if standard output is a terminal that can be drawn on.
pub fn keyboard() -> Option<OwnedFd> {
    if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return None;
    }
    match io::stdin().is_terminal() {
        true => io::stdin().as_fd().try_clone_to_owned().ok(),
        false => File::open("/dev/tty").ok().map(OwnedFd::from),
    }
}

/// What came of waiting.
pub enum Waited {
    /// Perhaps none.
    Keys(Vec<KeyEvent>),
    /// The terminal has hung up, or we are told to quit.
    Over,
}

/// The terminal, which is given back when this is dropped.
pub struct Screen {
    /// Its own `drop` prints an error, and so panics, on a terminal that has hung up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    keyboard: OwnedFd,
    size: Size,
    continued: Arc<AtomicBool>,
    quit: Arc<AtomicBool>,
}

fn give_back() {
    if TAKEN.swap(false, SeqCst) {
        // Nothing can be done about a terminal that is gone.
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

impl Screen {
    /// The terminal that [`keyboard`] found. `continued` is set whenever this process is.
    pub fn new(keyboard: OwnedFd, continued: Arc<AtomicBool>) -> Result<Self> {
        let quit = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(SIGQUIT, quit.clone())?;
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            print_panic(panic);
        }));
        let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(BufWriter::new(io::stdout())))?);
        Ok(Self { terminal, keyboard, size: Size::ZERO, continued, quit })
    }

    /// Takes the terminal if it is not ours and we are in the foreground. Says whether it now needs drawing.
    pub fn take(&mut self) -> Result<bool> {
        // A shell has had the terminal while we were stopped.
        if self.continued.swap(false, SeqCst) {
            give_back();
        }
        if TAKEN.load(SeqCst) {
            let resized = self.terminal.size().is_ok_and(|size| size != self.size);
            return if resized { self.wipe().map(|()| true) } else { Ok(false) };
        }
        if tcgetpgrp(&self.keyboard).is_ok_and(|group| group != getpgrp()) {
            return Ok(false);
        }
        terminal::enable_raw_mode()?;
        TAKEN.store(true, SeqCst);
        // Ctrl-C stays a signal, which reaches a launched command as it would without us. Ctrl-Z is a key.
        let mut modes = tcgetattr(&self.keyboard)?;
        modes.local_flags |= LocalFlags::ISIG;
        modes.control_chars[SpecialCharacterIndices::VSUSP as usize] = _POSIX_VDISABLE;
        tcsetattr(&self.keyboard, SetArg::TCSANOW, &modes)?;
        execute!(io::stdout(), terminal::EnterAlternateScreen)?;
        // crossterm holds back keys that come together with a change of size, so the handler that it installs goes.
        event::poll(Duration::ZERO)?;
        // SAFETY: the default is to ignore the signal, and runs none of our code.
        unsafe { signal(Signal::SIGWINCH, SigHandler::SigDfl) }?;
        self.wipe()?;
        Ok(true)
    }

    /// Has the next drawing start from a blank screen.
    pub fn wipe(&mut self) -> Result<()> {
        self.size = self.terminal.size()?;
        Ok(self.terminal.resize(self.size.into())?)
    }

    /// Draws, unless we are in the background.
    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> Result<()> {
        if TAKEN.load(SeqCst) {
            self.terminal.draw(render)?;
        }
        Ok(())
    }

    /// Does what Ctrl-Z would have done, with the terminal given back first.
    pub fn suspend(&mut self) -> Result<()> {
        give_back();
        killpg(getpgrp(), Signal::SIGTSTP)?;
        // Another thread takes the signal, unless we were started with it ignored.
        let sent = Instant::now();
        while !self.continued.load(SeqCst) && sent.elapsed() < Duration::from_secs(3) {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Waits for a key, for at most `patience`.
    pub fn wait(&mut self, patience: Duration) -> Result<Waited> {
        // crossterm would spin for ever on a terminal that has hung up, so the waiting is done here.
        let wanted = if TAKEN.load(SeqCst) { PollFlags::POLLIN } else { PollFlags::empty() };
        let mut watched = [PollFd::new(self.keyboard.as_fd(), wanted)];
        let ready = poll(&mut watched, PollTimeout::try_from(patience)?).is_ok();
        let gone = PollFlags::POLLHUP | PollFlags::POLLERR | PollFlags::POLLNVAL;
        if self.quit.load(SeqCst) || (ready && watched[0].revents().is_some_and(|seen| seen.intersects(gone))) {
            return Ok(Waited::Over);
        }
        let mut keys = Vec::new();
        while TAKEN.load(SeqCst) && !self.continued.load(SeqCst) && event::poll(Duration::ZERO)? {
            keys.extend(event::read()?.as_key_press_event());
        }
        // It also leaves the end of a long paste unread until the next key.
        if keys.is_empty() && watched[0].any() == Some(true) {
            std::thread::sleep(patience / 10);
        }
        Ok(Waited::Keys(keys))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}
