//! Headless Chromium, driven through its debugging protocol on a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe \
                     --window-size=1280,900";

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Option<Self> {
        let (chromium, profile) = (support::tool("chromium")?, TempDir::new().unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]).arg(chromium);
        command.args(FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
        command.args(geteuid().is_root().then_some("--no-sandbox")).arg("about:blank").env("TMPDIR", profile.path());
        let mut child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, answers, session: None, calls: 0, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        Some(browser)
    }

    /// Makes one call. An error in the page, or a request for anything but a file, fails the test.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            assert!(self.answers.read_until(0, &mut bytes).unwrap() > 0, "the browser has gone");
            let mut answer: Value = serde_json::from_slice(&bytes[..bytes.len() - 1]).unwrap();
            let url = answer["params"]["request"]["url"].as_str().unwrap_or("file:");
            let failed = answer["method"] == "Runtime.exceptionThrown" || answer["params"]["entry"]["level"] == "error";
            assert!(!failed && (url.starts_with("file:") || url.starts_with("data:")), "{answer}");
            if answer["id"] == self.calls {
                return answer["result"].take();
            }
        }
    }

    /// Opens a report and waits until it is drawn.
    #[track_caller]
    pub fn open(&mut self, path: &Path) {
        let url = format!("file://{}", path.display());
        self.call("Page.navigate", json!({"url": url}));
        let expression = format!("location.href === {url:?} && document.body?.dataset.state === 'ready'");
        let is_drawn = || self.call("Runtime.evaluate", json!({"expression": expression}))["result"]["value"] == true;
        support::wait_until("the page is drawn", is_drawn);
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let mut result = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(result["exceptionDetails"].is_null() && result["result"].is_object(), "{expression}: {result}");
        result["result"]["value"].take()
    }

    /// The text of each visible element that `selector` finds, with one space for each run of white space.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({selector:?})].filter(it => it.getClientRects().length)");
        let text = "(it.innerText ?? [...it.children].map(part => part.textContent).join(' '))";
        serde_json::from_value(self.eval(&format!(r"{all}.map(it => {text}.replace(/\s+/g, ' ').trim())"))).unwrap()
    }

    /// Scrolls to an element, and gives the point at these shares of its width and height.
    #[track_caller]
    fn point(&mut self, selector: &str, (across, down): (f64, f64)) -> Value {
        self.eval(&format!(
            "{{ const it = document.querySelector({selector:?}); it.scrollIntoView({{block: 'center'}});
                const box = it.getBoundingClientRect();
                ({{x: box.x + {across} * box.width, y: box.y + {down} * box.height}}) }}"
        ))
    }

    /// Presses the mouse button at one point of an element, and lets go at another.
    #[track_caller]
    pub fn drag(&mut self, selector: &str, from: (f64, f64), to: (f64, f64)) {
        let (from, to) = (self.point(selector, from), self.point(selector, to));
        for (kind, at) in [("mousePressed", &from), ("mouseMoved", &to), ("mouseReleased", &to)] {
            let event = json!({"type": kind, "x": at["x"], "y": at["y"], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.drag(selector, (0.5, 0.5), (0.5, 0.5));
    }

    /// The tip that shows with the mouse at a point of an element.
    #[track_caller]
    pub fn hover(&mut self, selector: &str, at: (f64, f64)) -> String {
        let at = self.point(selector, at);
        // Scrolling hides the tip, and is reported with the next frame.
        let frames = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))";
        self.call("Runtime.evaluate", json!({"expression": frames, "awaitPromise": true}));
        self.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": at["x"], "y": at["y"]}));
        self.texts("#tip").concat()
    }

    #[track_caller]
    pub fn type_into(&mut self, selector: &str, text: &str) {
        self.click(selector);
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}
