//! The thread that receives the ranks' logs, sets their iteration breakpoints and keeps their rings empty.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::kill;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, sockopt};
use nix::unistd::{Pid, geteuid};
use perf_event::events::Breakpoint;

use super::Update;
use super::layout::{SOCKET_VARIABLE, STEPS_VARIABLE, TRACE_VARIABLE};
use super::log::{Damaged, Reader};
use crate::now;

/// How often the rings are emptied. They hold several times as much of the fastest calls.
const DRAIN_EVERY_MS: u8 = 100;

/// Gives the address, in a process, of the function that is called once an iteration, if it has one.
pub type Markers = Box<dyn FnMut(u32) -> Option<u64> + Send>;

/// What to collect.
pub struct Settings {
    /// Keep each call as well as counting it.
    pub trace: bool,
    /// The value of [`STEPS_VARIABLE`].
    pub steps: String,
    /// Who the job runs as, if not this user.
    pub user: Option<u32>,
    /// Finds the iteration function.
    pub markers: Markers,
}

#[derive(Default)]
struct Logs {
    live: Vec<Reader>,
    opened: u32,
    /// The last updates of ranks that have ended.
    closed: Vec<Update>,
    notices: Vec<String>,
}

/// Collects the logs of every rank that is started with [`Self::environment`].
pub struct Collector {
    environment: Vec<(&'static str, OsString)>,
    logs: Arc<Mutex<Logs>>,
    /// Closing this ends the thread.
    running: Option<(UnixStream, JoinHandle<()>)>,
}

impl Collector {
    /// Starts listening, for ranks that will load the shim at `shim`.
    pub fn start(shim: &Path, settings: Settings) -> io::Result<Self> {
        let name = format!("modelly-spy-{}-{:032x}", std::process::id(), fastrand::u128(..));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;

        // A library that is preloaded already stays first, as sanitizers demand.
        let mut preload = std::env::var_os("LD_PRELOAD").filter(|list| !list.is_empty()).unwrap_or_default();
        preload.push(if preload.is_empty() { "" } else { ":" });
        preload.push(shim);
        let mut environment =
            vec![("LD_PRELOAD", preload), (SOCKET_VARIABLE, name.into()), (STEPS_VARIABLE, settings.steps.into())];
        environment.extend(settings.trace.then(|| (TRACE_VARIABLE, "1".into())));

        let logs = Arc::<Mutex<Logs>>::default();
        let (stop, stopped) = UnixStream::pair()?;
        let users = [geteuid().as_raw(), settings.user.unwrap_or(geteuid().as_raw())];
        let mut server = Server { listener, users, markers: settings.markers, logs: logs.clone() };
        let thread = thread::Builder::new().name("mpi".into()).spawn(move || server.run(&stopped))?;
        Ok(Self { environment, logs, running: Some((stop, thread)) })
    }

    /// The variables to give the job.
    pub fn environment(&self) -> &[(&'static str, OsString)] {
        &self.environment
    }

    /// What the ranks have done since the last time, and anything that the user should be told.
    pub fn take(&self) -> (Vec<Update>, Vec<String>) {
        let mut logs = lock(&self.logs);
        logs.visit(|reader| reader.read(now()));
        let mut updates = std::mem::take(&mut logs.closed);
        updates.extend(logs.live.iter_mut().filter_map(Reader::take));
        (updates, std::mem::take(&mut logs.notices))
    }

    /// Accepts the ranks that are still waiting to be, and no more after them.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.stop();
    }
}

fn lock(logs: &Mutex<Logs>) -> MutexGuard<'_, Logs> {
    logs.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Logs {
    /// Calls `read` on each log. One whose rank has ended is read for the last time instead.
    fn visit(&mut self, read: impl Fn(&mut Reader) -> Result<(), Damaged>) {
        self.live.retain_mut(|reader| {
            let identity = reader.identity();
            let ended = reader.has_ended() || kill(Pid::from_raw(identity.pid as i32), None) == Err(nix::Error::ESRCH);
            let result = if ended { reader.read(now()) } else { read(reader) };
            if result.is_err() {
                self.notices.push(format!("rank {} overwrote its MPI log; its later calls are missing", identity.rank));
            } else if ended {
                self.closed.extend(reader.take());
            }
            result.is_ok() && !ended
        });
    }
}

struct Server {
    listener: UnixListener,
    users: [u32; 2],
    markers: Markers,
    logs: Arc<Mutex<Logs>>,
}

impl Server {
    fn run(&mut self, stopped: &UnixStream) {
        loop {
            let mut waiting = [self.listener.as_fd(), stopped.as_fd()].map(|end| PollFd::new(end, PollFlags::POLLIN));
            let _ = poll(&mut waiting, DRAIN_EVERY_MS);
            let last = waiting[1].any() == Some(true);
            while let Ok((rank, _)) = self.listener.accept() {
                if let Err(cause) = self.greet(&rank) {
                    lock(&self.logs).notices.push(cause.to_string());
                }
            }
            if last {
                return;
            }
            lock(&self.logs).visit(Reader::drain);
        }
    }

    /// Takes a rank's log. The rank waits in `MPI_Init` for its breakpoint, or until the socket is closed.
    fn greet(&mut self, rank: &UnixStream) -> io::Result<()> {
        let peer = socket::getsockopt(rank, sockopt::PeerCredentials)?;
        if !self.users.contains(&peer.uid()) {
            return Ok(());
        }
        let pid = peer.pid() as u32;
        let refused = || io::Error::other("a rank could not share its MPI log; see `ulimit -f` and `ulimit -v`");
        let file = receive_file(rank).ok_or_else(refused)?;
        let mut logs = lock(&self.logs);
        let reader = Reader::open(&file, logs.opened, pid).map_err(|Damaged| refused())?;
        logs.opened += 1;
        logs.live.push(reader);
        drop(logs);
        let Some(address) = (self.markers)(pid) else { return Ok(()) };
        send_breakpoint(rank, pid, address).map_err(|cause| {
            io::Error::other(format!(
                "iterations are not counted, for want of a hardware breakpoint ({cause}); \
                 it takes kernel.perf_event_paranoid of 2 or less, or call MPI_Pcontrol(1) once an iteration"
            ))
        })
    }
}

fn receive_file(rank: &UnixStream) -> Option<File> {
    rank.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
    let (mut byte, mut control) = ([0], nix::cmsg_space!(i32));
    let mut parts = [IoSliceMut::new(&mut byte)];
    let message = socket::recvmsg::<()>(rank.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC);
    let Some(ControlMessageOwned::ScmRights(descriptors)) = message.ok()?.cmsgs().ok()?.next() else { return None };
    // SAFETY: the kernel has just made these descriptors for this process.
    let mut files: Vec<_> =
        descriptors.into_iter().map(|descriptor| unsafe { File::from_raw_fd(descriptor) }).collect();
    files.pop()
}

/// Each hit in the rank's main thread adds an empty sample to the event's ring, whose head the shim can then read
/// without a system call.
fn send_breakpoint(rank: &UnixStream, pid: u32, address: u64) -> io::Result<()> {
    let mut builder = perf_event::Builder::new().kind(Breakpoint::execute(address)).observe_pid(pid as i32);
    let attributes = builder.attrs_mut();
    attributes.__bindgen_anon_1.sample_period = 1;
    (attributes.sample_type, attributes.read_format) = (0, 0);
    attributes.set_disabled(0);
    let event = builder.build()?;
    let rights = [ControlMessage::ScmRights(&[event.as_raw_fd()])];
    socket::sendmsg::<()>(rank.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}
