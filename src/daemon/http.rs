//! As much HTTP as collectors need: one `GET` a connection.
//!
//! Any user of the host can connect, so a request's size, its time and the number of connections are all bounded.
//! The small server crates bound none of them.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::lock;

const MOST_HEAD_BYTES: usize = 16 << 10;
/// Beyond this many connections that have yet to make their request, the oldest is closed.
const MOST_WAITING: usize = 64;
const TIME_TO_ASK: Duration = Duration::from_secs(10);
const TIME_TO_TAKE: Duration = Duration::from_secs(30);

/// What was asked.
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub authorization: String,
}

/// The answer.
pub struct Response {
    /// The code and its phrase.
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl Response {
    pub fn ok(content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { status: "200 OK", content_type, body: body.into() }
    }

    pub fn error(status: &'static str, message: impl std::fmt::Display) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{message}\n").into() }
    }

    fn send(&self, mut stream: &TcpStream) -> io::Result<()> {
        let Self { status, content_type, body } = self;
        let particular = match &status[..3] {
            "401" => "WWW-Authenticate: Basic realm=\"modelly-spy\"\r\n",
            "405" => "Allow: GET\r\n",
            _ => "",
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n{particular}\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.set_write_timeout(Some(TIME_TO_TAKE))?;
        stream.write_all(head.as_bytes())?;
        stream.write_all(body)
    }
}

fn receive(mut stream: &TcpStream) -> Result<Request, Response> {
    let (deadline, mut bytes, mut length) = (Instant::now() + TIME_TO_ASK, vec![0; MOST_HEAD_BYTES], 0);
    while length < bytes.len() {
        let left = deadline.saturating_duration_since(Instant::now());
        length += match stream.set_read_timeout(Some(left)).and_then(|()| stream.read(&mut bytes[length..])) {
            Ok(read @ 1..) => read,
            _ => return Err(Response::error("408 Request Timeout", "the request did not come whole")),
        };
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut head = httparse::Request::new(&mut headers);
        let parsed = head.parse(&bytes[..length]).map_err(|error| Response::error("400 Bad Request", error))?;
        if parsed.is_complete() {
            let target = head.path.unwrap_or_default();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let pairs = query.split_terminator('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
            let authorization = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("authorization"));
            return Ok(Request {
                method: head.method.unwrap_or_default().into(),
                path: path.into(),
                query: pairs.map(|(key, value)| (key.into(), value.into())).collect(),
                authorization: authorization.map(|it| String::from_utf8_lossy(it.value).into()).unwrap_or_default(),
            });
        }
    }
    Err(Response::error("431 Request Header Fields Too Large", "a request may take 16 KiB"))
}

/// Answers each connection on a thread of its own, for ever.
pub fn serve(listener: &TcpListener, answer: impl Fn(&Request) -> Response + Sync) {
    let waiting = Mutex::new(VecDeque::<Arc<TcpStream>>::new());
    let converse = |stream: Arc<TcpStream>| {
        let request = receive(&stream);
        lock(&waiting).retain(|other| !Arc::ptr_eq(other, &stream));
        let _ = request.map_or_else(|refusal| refusal, |request| answer(&request)).send(&stream);
        let _ = stream.shutdown(Shutdown::Write);
    };
    std::thread::scope(|scope| {
        for stream in listener.incoming() {
            let Ok(stream) = stream.map(Arc::new) else {
                // Out of descriptors, most likely, which trying again at once would not cure.
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            let mut queue = lock(&waiting);
            queue.push_back(stream.clone());
            if queue.len() > MOST_WAITING {
                queue.pop_front().into_iter().for_each(|oldest| drop(oldest.shutdown(Shutdown::Both)));
            }
            drop(queue);
            let _ = std::thread::Builder::new().name("request".into()).spawn_scoped(scope, || converse(stream));
        }
    });
}
