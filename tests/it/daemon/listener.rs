//! `--listen`, with the programs that collect from it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde_json::Value;
use support::{Target, need, python, tool, tools_dir, wait_until};

use super::harness::{Daemon, flock, on_a_host, ranks};
use crate::sampling::harness::succeed;

/// Sends `request` to a server of the test's own, and gives the status and the body.
fn ask(address: &str, request: &str) -> (u32, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    stream.write_all(request.as_bytes()).unwrap();
    // A server that refuses a request before its end resets the connection after its answer.
    let _ = stream.read_to_end(&mut answer);
    let answer = String::from_utf8_lossy(&answer);
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

struct Client {
    address: String,
    token: String,
}

fn word_after(text: &str, start: &str, end: char) -> Option<String> {
    Some(text.split_once(start)?.1.split_once(end)?.0.to_owned())
}

impl Client {
    fn of(daemon: &Daemon) -> Self {
        let token = std::fs::read_to_string(daemon.store.join("alpha/.token")).unwrap().trim().to_owned();
        Self { address: word_after(&daemon.log(), "http://", ';').unwrap(), token }
    }

    fn get(&self, path: &str) -> (u32, String) {
        ask(&self.address, &format!("GET {path} HTTP/1.1\r\nAuthorization: Bearer {}\r\n\r\n", self.token))
    }

    /// Waits for a series with this name and label whose value passes `test`, and gives the value.
    #[track_caller]
    fn await_metric(&self, name: &str, label: &str, test: impl Fn(f64) -> bool) -> f64 {
        let (start, mut found) = (format!("modelly_spy_{name}{{"), None);
        wait_until(&format!("{name} is there with {label}"), || {
            std::thread::sleep(Duration::from_millis(50));
            let page = self.get("/metrics").1;
            let line = page.lines().find(|line| line.starts_with(&start) && line.contains(label));
            found = line.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).filter(|value| test(*value));
            found.is_some()
        });
        found.unwrap()
    }
}

#[test]
fn requests_need_the_token_and_bad_ones_cost_nothing() {
    on_a_host(|host| {
        let daemon = Daemon::start(&host.user, "--listen 0");
        let client = Client::of(&daemon);
        assert!(client.address.starts_with("127.0.0.1:"));
        assert_eq!(daemon.store.join("alpha/.token").metadata().unwrap().mode() & 0o777, 0o600);
        let _silent = Vec::from_iter((0..100).map(|_| TcpStream::connect(&client.address).unwrap()));
        for path in ["/", "/metrics", "/debug/pprof/profile", "/runs/a/b"] {
            for header in [String::new(), format!("Authorization: Bearer {}\r\n", &client.token[1..])] {
                assert_eq!(ask(&client.address, &format!("GET {path} HTTP/1.1\r\n{header}\r\n")).0, 401);
            }
        }
        assert_eq!(ask(&client.address, "\x16\x03\x01 hello\r\n\r\n").0, 400);
        assert_eq!(client.get(&"/a".repeat(10_000)).0, 431);
        for seconds in ["0", "-1", "soon", "601", ""] {
            let refusal = (400, "seconds must be a whole number from 1 to 600\n".into());
            assert_eq!(client.get(&format!("/debug/pprof/profile?seconds={seconds}")), refusal);
        }
        assert_eq!(client.get("/runs/../.token").0, 404);
        assert_eq!(client.get("/debug/pprof/profile?seconds=1").0, 200);
        assert!(client.get("/metrics").1.contains("\nmodelly_spy_samples_total 0\n"));
    });
}

#[test]
fn prometheus_pprof_and_a_browser_get_the_model() {
    let (python, go) = (need!(python("3.13")), need!(tool("go")));
    let prometheus = need!(tool(tools_dir().join("prometheus/bin/prometheus")));
    on_a_host(|host| {
        let (root, model) = (&host.root, flock(&host.user, &python, "modelly 2000 0.001"));
        let daemon = Daemon::start(root, "--listen 127.0.0.1:0");
        let client = Client::of(&daemon);
        let settings = format!(
            "scrape_configs: [{{job_name: spy, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}], \
             authorization: {{credentials_file: store/alpha/.token}}}}]",
            client.address
        );
        std::fs::write(root.path("prometheus.yml"), settings).unwrap();
        let log = std::fs::File::create(root.path("prometheus.log")).unwrap();
        let collector = Target::spawn(root.command(&prometheus).arg("--web.listen-address=127.0.0.1:0").stderr(log));

        client.await_metric("agents", "model=\"Flock\"", |agents| agents == 2000.0);
        client.await_metric("operation_seconds_total", "Bird.step (shuffle_do)", |seconds| seconds > 0.0);
        client.await_metric("steps_per_second", "user=\"nobody\"", |rate| rate > 0.0 && rate < 1000.0);
        let url = format!("http://any:{}@{}/debug/pprof/profile?seconds=2", client.token, client.address);
        let mut pprof = root.command(&go);
        let top = succeed(
            pprof.args(["tool", "pprof", "-top", &url]).env("PPROF_TMPDIR", root.folder.path()).output().unwrap(),
        );
        assert!(top.contains("Type: cpu") && top.contains("Bird.step"), "{top}");

        // By now it has rotated, and the counter has kept in step with the model.
        let value = |page: &str, name: &str| {
            word_after(page.split_once(&format!("\nmodelly_spy_{name}{{"))?.1, "} ", '\n')?.parse::<i64>().ok()
        };
        let behind = |page: &str| Some(value(page, "step")? - value(page, "steps_total")?);
        let mut seen = Vec::new();
        wait_until("some recordings have been read", || {
            std::thread::sleep(Duration::from_millis(400));
            seen.extend(behind(&client.get("/metrics").1));
            seen.len() == 4
        });
        assert!(seen.iter().all(|gap| *gap == seen[0]), "{seen:?}");

        let link = word_after(&client.get("/").1, "href=\"", '"').unwrap();
        assert!(link.ends_with(&format!("-{}-flock.py", host.pid(&model))), "{link}");
        let (status, html) = client.get(&format!("/{link}"));
        assert!(status == 200 && html.contains("<title>flock.py"), "{html:.600}");

        let server = procfs::process::Process::new(host.pid(&collector) as i32).unwrap();
        let is_its = |inode| {
            server
                .fd()
                .unwrap()
                .flatten()
                .any(|fd| matches!(fd.target, procfs::process::FDTarget::Socket(it) if it == inode))
        };
        let is_listening =
            |it: &procfs::net::TcpNetEntry| it.state == procfs::net::TcpState::Listen && is_its(it.inode);
        wait_until("Prometheus has the population", || {
            std::thread::sleep(Duration::from_millis(100));
            let Some(socket) = server.tcp().unwrap().into_iter().find(is_listening) else { return false };
            let answer =
                ask(&socket.local_address.to_string(), "GET /api/v1/query?query=modelly_spy_agents HTTP/1.0\r\n\r\n");
            serde_json::from_str::<Value>(&answer.1).is_ok_and(|it| it["data"]["result"][0]["value"][1] == "2000")
        });
    });
}

#[test]
fn each_rank_has_its_share_of_mpi() {
    let mpirun = need!(tool("mpirun.openmpi"));
    on_a_host(|host| {
        let _job = ranks(&host.user, &mpirun);
        let daemon = Daemon::start(&host.user, "--listen 0");
        Client::of(&daemon).await_metric("mpi_share", "rank=\"1\"", |share| share > 0.9 && share <= 1.0);
    });
}
