//! The socket to Python. A message is a line of JSON, followed by as many native doubles as its `numbers` says.
//!
//! `profile` first sends its job. Python then sends `begin`, any `counts` and `end` for each run, and waits for an
//! answer to the first and the last.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, bounded};
use serde::{Deserialize, Serialize};

use crate::recording::counts::{Counts, Operation};

/// The most bytes of a line, and the most numbers after it.
const LONGEST: u64 = 1 << 26;

/// What Python says.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    /// A run is about to begin.
    Begin {
        /// Its model, if it has one.
        counts: Option<Counts>,
        /// Who runs it.
        caller: Caller,
    },
    /// Steps have ended.
    Counts {
        /// The operations that have been called for the first time.
        operations: Vec<Operation>,
        /// The steps, as `Counter.close_step` logs them.
        #[serde(skip)]
        numbers: Vec<f64>,
    },
    /// The run has ended.
    End,
}

/// What it takes to tell the user's code from the code around it.
#[derive(Deserialize)]
pub struct Caller {
    /// The thread that begins the run.
    pub thread: i32,
    /// The folder of our own package.
    pub package: String,
    /// In IPython, the name of each cell by the file that its code claims to be from.
    pub cells: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Envelope {
    numbers: u64,
    #[serde(flatten)]
    message: Message,
}

/// Our end of the socket. Once it is dropped, Python sends nothing more and runs on.
pub struct Channel {
    stream: UnixStream,
    /// What comes in, until Python hangs up.
    pub messages: Receiver<Result<Message>>,
}

impl Channel {
    /// Starts to read.
    pub fn new(stream: UnixStream) -> Result<Self> {
        let (mut reader, (sender, messages)) = (BufReader::new(stream.try_clone()?), bounded(256));
        let forward = move || while read(&mut reader).transpose().is_some_and(|it| sender.send(it).is_ok()) {};
        std::thread::Builder::new().name("channel".into()).spawn(forward)?;
        Ok(Self { stream, messages })
    }

    /// The socket that the Python package gives us as standard input.
    pub fn to_caller() -> Result<Self> {
        let stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        stream.local_addr().context("only the Python package can use --caller")?;
        Self::new(stream)
    }

    /// Sends a job, or `true` as an answer.
    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        (&self.stream).write_all(line.as_bytes()).context("Python has ended")
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

/// The next message. One that was cut short by the end of the process is none.
fn read(reader: &mut impl BufRead) -> Result<Option<Message>> {
    let mut line = Vec::new();
    if reader.take(LONGEST).read_until(b'\n', &mut line).is_err() || line.last() != Some(&b'\n') {
        return Ok(None);
    }
    let Envelope { numbers: count, mut message } =
        serde_json::from_slice(&line).context("the Python package is of another version than this command")?;
    ensure!(count <= LONGEST, "Python sent {count} numbers at once");
    let mut bytes = vec![0; count as usize * size_of::<f64>()];
    if reader.read_exact(&mut bytes).is_err() {
        return Ok(None);
    }
    if let Message::Counts { numbers, .. } = &mut message {
        *numbers = bytes.as_chunks().0.iter().copied().map(f64::from_ne_bytes).collect();
    }
    Ok(Some(message))
}
