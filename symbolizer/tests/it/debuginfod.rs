//! Downloads, from servers on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use support::{Target, need, wait_until};
use symbolizer::{Options, Origin, Symbols};

use crate::common::{Stacks, Workshop, source};

fn open(workshop: &Workshop, urls: &[&str], cache: Option<&str>) -> Symbols {
    let debuginfod_urls = urls.iter().map(|&url| url.to_owned()).collect();
    let options =
        Options { debuginfod_urls, debuginfod_cache: cache.map(|name| workshop.path(name)), debug_dirs: vec![] };
    Symbols::open(&source(&workshop.path("app")), &options)
}

/// A server that gives every request the same reply. Gives its URL and the first line of each request.
fn serve(reply: Vec<u8>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let _ = (sender.send(head[0].clone()), client.write_all(&reply));
        }
    });
    (url, requests)
}

fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

#[test]
fn a_real_server_gives_the_debug_file_and_its_dwz_file_once() {
    let workshop = need!(Workshop::with_app(&["debuginfod", "dwz", "strip", "ip"]));
    // The server listens on every interface, so it gets a network that has only loopback.
    // SAFETY: this changes nothing but the namespace of this test's own thread, and of what that starts.
    need!((unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0).then_some(()).or_else(|| support::skip("root")));
    workshop.run("ip link set lo up");
    workshop.run(
        "mkdir served; gcc -O1 -g plain.c second.c -o other; dwz -m served/common -M /nowhere/common app other
         cp app served; strip app",
    );
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut command = Command::new("debuginfod");
    command.args(["-p", &port, "-d", ":memory:", "-F"]).arg(workshop.path("served"));
    let server =
        Target::spawn(command.env_remove("DEBUGINFOD_URLS").env("HOME", workshop.path("")).stderr(Stdio::null()));
    let url = format!("http://127.0.0.1:{port}/");
    // Until it listens, a failure would mark it as unreachable. Then it needs a moment to index.
    wait_until("the server listens", || std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
    wait_until("the server has both files", || {
        let mut symbols = open(&workshop, &[&url], None);
        symbols.coverage().dwarf == Some(Origin::Debuginfod) && symbols.take_warning().is_none()
    });

    let stacks = || Stacks::of(&mut open(&workshop, &[&url], Some("cache")), &workshop.path("app"));
    stacks().assert_whole_app("downloaded");
    drop(server);
    stacks().assert_whole_app("cached");
}

#[test]
fn a_miss_or_a_dead_server_is_not_asked_again() {
    let workshop = need!(Workshop::with_app(&["strip"]));
    workshop.run("strip app");
    let id = workshop.open("app").coverage().build_id.unwrap();
    for (answer, cache, warns) in [(reply("404 Not Found", b""), Some("cache"), false), (Vec::new(), None, true)] {
        let (url, requests) = serve(answer);
        assert_eq!(open(&workshop, &[&url], cache).take_warning().is_some(), warns);
        assert_eq!(open(&workshop, &[&url], cache).take_warning(), None);
        assert_eq!(requests.try_iter().collect::<Vec<_>>(), [format!("GET /buildid/{id}/debuginfo HTTP/1.1")]);
    }
}

#[test]
fn https_is_spoken_and_a_failed_handshake_is_a_warning() {
    let workshop = need!(Workshop::with_app(&["strip"]));
    workshop.run("strip app");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let first_byte = thread::spawn(move || BufReader::new(listener.accept().unwrap().0).fill_buf().unwrap()[0]);
    assert!(open(&workshop, &[&url], None).take_warning().unwrap().contains("debuginfod server"));
    const TLS_HANDSHAKE: u8 = 22;
    assert_eq!(first_byte.join().unwrap(), TLS_HANDSHAKE);
}

#[test]
fn a_wrong_or_cut_download_is_not_believed_or_kept() {
    let workshop = need!(Workshop::with_app(&["strip"]));
    workshop.run("cp app right; strip app; gcc -O1 -g plain.c second.c -o wrong");
    let [right, wrong] = ["right", "wrong"].map(|name| reply("200 OK", &fs::read(workshop.path(name)).unwrap()));
    let [wrong, cut, right] = [wrong, right[..right.len() / 2].to_vec(), right].map(|reply| serve(reply).0);

    let mut symbols = open(&workshop, &[&wrong, &cut], Some("cache"));
    assert_eq!(symbols.coverage().dwarf, None);
    assert!(symbols.take_warning().unwrap().contains("sent another file"));
    assert_eq!(workshop.run("find cache -type f"), "");
    assert_eq!(open(&workshop, &[&wrong, &cut, &right], Some("cache")).coverage().dwarf, Some(Origin::Debuginfod));
}
