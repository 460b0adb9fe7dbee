//! What `--listen` serves: `/metrics`, `/debug/pprof/profile`, and a page for each run.

use std::fmt::Write;
use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use crossbeam_channel::bounded;

use super::http::{self, Request, Response};
use super::store::{Folder, RunFiles};
use super::token::Token;
use super::worker::Order;
use super::{Shared, log, metrics};
use crate::profile::{Feed, Filter, Profile, View, Who};
use crate::recording::Reader;
use crate::recording::name::plain;
use crate::report::formats::{Format, Render};
use crate::report::{Report, Style};

const HTML: &str = "text/html; charset=utf-8";
const LONGEST_PROFILE_S: u64 = 600;
const MOST_AT_ONCE: usize = 16;
/// How many runs the front page lists.
const MOST_LISTED: usize = 2000;
/// How long a sample takes from its tick to the worker.
const ON_ITS_WAY: Duration = Duration::from_millis(250);

type Answer = Result<Response, Response>;

/// Starts to answer requests, on threads that last as long as the process.
pub fn start(address: SocketAddr, shared: Arc<Shared>) -> Result<()> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let token = Token::load(shared.settings.token_file.as_deref(), &shared.store.host)?;
    log(&format!("listening on http://{}; the token is in {}", listener.local_addr()?, token.path.display()));
    if !address.ip().is_loopback() {
        log("other hosts can reach that address, and the token and the profiles travel unencrypted");
    }
    let (take_a_seat, leave_a_seat) = bounded(MOST_AT_ONCE);
    let answer = move |request: &Request| {
        if !token.admits(&request.authorization) {
            return Response::error(
                "401 Unauthorized",
                "send the daemon's token: as a bearer token, or as the password",
            );
        } else if take_a_seat.try_send(()).is_err() {
            return Response::error("503 Service Unavailable", format!("{MOST_AT_ONCE} requests are under way"));
        }
        let answer = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| route(request, &shared)));
        let _ = leave_a_seat.try_recv();
        answer.unwrap_or_else(|_| Err(failure("see the daemon's log"))).unwrap_or_else(|refusal| refusal)
    };
    std::thread::Builder::new().name("listener".into()).spawn(move || http::serve(&listener, answer))?;
    Ok(())
}

fn failure(message: impl std::fmt::Display) -> Response {
    Response::error("500 Internal Server Error", format!("{message:#}"))
}

fn route(request: &Request, shared: &Shared) -> Answer {
    if request.method != "GET" {
        return Err(Response::error("405 Method Not Allowed", "only GET is served"));
    }
    match (request.path.as_str(), request.path.strip_prefix("/runs/")) {
        ("/metrics", _) => Ok(Response::ok("text/plain; version=0.0.4; charset=utf-8", metrics::page(shared))),
        ("/debug/pprof/profile", _) => pprof(request, shared),
        ("/", _) => Ok(Response::ok(HTML, front_page(shared))),
        (_, Some(run)) => run_page(run, request, shared),
        _ => Err(Response::error("404 Not Found", "there are /, /metrics, /debug/pprof/profile and /runs/USER/RUN")),
    }
}

/// The whole number that the request gives for `key`.
fn number(request: &Request, key: &str, most: u64) -> Result<Option<u64>, Response> {
    let parse = |(_, text): &(String, String)| {
        let refusal = || Response::error("400 Bad Request", format!("{key} must be a whole number from 1 to {most}"));
        text.parse().ok().filter(|number| (1..=most).contains(number)).ok_or_else(refusal)
    };
    request.query.iter().find(|pair| pair.0 == key).map(parse).transpose()
}

fn unix_us(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// As Go's handler does, it waits for the seconds that it is asked for and gives the CPU time in them.
fn pprof(request: &Request, shared: &Shared) -> Answer {
    let length = Duration::from_secs(number(request, "seconds", LONGEST_PROFILE_S)?.unwrap_or(30));
    let pids = Vec::from_iter(number(request, "pid", i32::MAX as u64)?.map(|pid| pid as u32));
    let began = SystemTime::now();
    std::thread::sleep(length + ON_ITS_WAY);
    shared.ask(Order::Flush);
    let filter = Filter { period: Some(unix_us(began)..unix_us(began + length)), pids, ..Filter::default() };
    let mut reading = Reading::new("pprof", View { who: Who::Running, filter, ..View::default() });
    // A collector makes a series of each label's value, and a model has millions of steps.
    reading.keeps_steps = false;
    for folder in shared.store.host.children() {
        folder.runs().iter().for_each(|run| reading.add(&folder, run));
    }
    reading.render("application/octet-stream")
}

fn run_page(path: &str, request: &Request, shared: &Shared) -> Answer {
    let last = number(request, "seconds", u32::MAX.into())?.map(Duration::from_secs);
    let period = last.map(|last| unix_us(SystemTime::now()).saturating_sub(last.as_micros() as u64)..u64::MAX);
    shared.ask(Order::Flush);
    let (user, name) = path.split_once('/').unwrap_or_default();
    let folder = shared.store.host.children().into_iter().find(|folder| folder.name() == user);
    let run = folder.iter().flat_map(Folder::runs).find(|run| run.name.to_string() == name);
    let (folder, run) =
        folder.zip(run).ok_or_else(|| Response::error("404 Not Found", "no such run is kept; / lists them"))?;
    let mut reading = Reading::new("html", View { filter: Filter { period, ..Filter::default() }, ..View::default() });
    reading.add(&folder, &run);
    reading.render(HTML)
}

/// All that it shows is [`plain`], and so needs no escaping.
fn front_page(shared: &Shared) -> String {
    shared.ask(Order::Flush);
    let of_user = |folder: Folder| folder.runs().into_iter().map(move |run| (plain(&folder.name()), run));
    let mut runs = Vec::from_iter(shared.store.host.children().into_iter().flat_map(of_user));
    runs.sort_by_cached_key(|(_, run)| std::cmp::Reverse(run.sampled()[1]));
    let (host, count) = (plain(&shared.store.host.name()), runs.len());
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><title>{host}: modelly-spy</title>\
         <style>:root{{color-scheme:light dark;font-family:system-ui}}td,th{{padding:.2em .8em;text-align:left}}</style>\
         <h1>Runs on {host}</h1><p>The latest {} of {count}.</p>\
         <table><tr><th>Program<th>Pid<th>User<th>From<th>To<th>Size<th>",
        count.min(MOST_LISTED)
    );
    for (user, run) in runs.iter().take(MOST_LISTED) {
        let [from, to] = run.sampled().map(|time| time.strftime("%F %T UTC"));
        let (name, size) = (&run.name, ByteSize(run.bytes()).display().si());
        let _ = write!(
            page,
            "<tr><td><a href=\"runs/{user}/{name}\">{}</a><td>{}<td>{user}<td>{from}<td>{to}<td>{size}\
             <td><a href=\"runs/{user}/{name}?seconds=600\">last 10 minutes</a>",
            name.program, name.pid
        );
    }
    page + "</table></html>"
}

/// Recordings of the store on their way to one format. They are opened as their owners, which a path cannot be.
struct Reading {
    format: &'static Format,
    profile: Profile,
    keeps_steps: bool,
}

impl Reading {
    fn new(format: &'static str, view: View) -> Self {
        let format = Format::of(format);
        let profile = Profile::new(View { timelines: format.timelines, stacks_only: format.stacks_only, ..view });
        Self { format, profile, keeps_steps: true }
    }

    fn add(&mut self, folder: &Folder, run: &RunFiles) {
        let period = self.profile.view().filter.period.clone().unwrap_or(0..u64::MAX);
        // A file server's clock may be behind ours.
        let is_stale = |modified: SystemTime| unix_us(modified).saturating_add(60_000_000) < period.start;
        for file in run.files.iter().filter(|file| file.name.may_hold(&period) && !is_stale(file.modified)) {
            let name = file.name.to_string();
            if let Err(error) = self.add_file(folder, &name, period.clone()) {
                self.profile.notice(&format!("{name} is left out: {error:#}"));
            }
        }
    }

    fn add_file(&mut self, folder: &Folder, name: &str, period: Range<u64>) -> Result<()> {
        let (mut reader, mut feed) = (Reader::on(folder.read(name)?, name.as_ref())?, Feed::default());
        reader.only(period);
        while let Some(mut batch) = reader.next_batch()? {
            batch.samples.iter_mut().filter(|_| !self.keeps_steps).for_each(|sample| sample.step = None);
            self.profile.add(&mut feed, &batch)?;
        }
        self.profile.end(&mut feed);
        if reader.damage().bytes > 0 {
            reader.notices().iter().for_each(|notice| self.profile.notice(notice));
        }
        Ok(())
    }

    fn render(&self, content_type: &'static str) -> Answer {
        let write = || {
            let Render::Stream(write) = self.format.render else { bail!("the format is not one stream") };
            // The paths of source files are a target's to choose, and this thread may be root's.
            let (style, mut body) = (Style { no_source: true, ..Style::default() }, Vec::new());
            write(&Report::new(&self.profile, style, &[]), &mut body).map(|()| body)
        };
        write().map(|body| Response::ok(content_type, body)).map_err(failure)
    }
}
