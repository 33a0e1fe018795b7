//! Running `ccl` so that every wait has a deadline.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub const CCL: &str = env!("CARGO_BIN_EXE_ccl");
const DEADLINE: Duration = Duration::from_secs(60);

/// `ccl` with these arguments, which are split at spaces, and with no settings.
pub fn ccl(arguments: &str) -> Command {
    let mut command = Command::new(CCL);
    command
        .args(arguments.split_whitespace())
        .env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `ccl run` with these options, of a shell script.
pub fn script(options: &str, script: &str) -> Command {
    let mut command = ccl(&format!("run {options} -- bash -c"));
    command.arg(script);
    command
}

pub fn finish(command: &mut Command) -> Ended {
    Running::start(command).finish()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The letter that `ps` shows, or `None` once the process has ended.
pub fn state(pid: impl std::fmt::Display) -> Option<char> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    status.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

pub struct Running {
    pub child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    deadline: Instant,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: Vec<String>,
    pub stderr: Vec<String>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (lines_of(child.stdout.take()), lines_of(child.stderr.take()));
        Self { child, stdout, stderr, deadline: Instant::now() + DEADLINE }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// The next lines of output, sorted, since ranks print in any order.
    pub fn lines(&self, count: usize) -> Vec<String> {
        let mut lines =
            Vec::from_iter((0..count).map(|_| self.next(&self.stdout).expect("the output ended")));
        lines.sort();
        lines
    }

    /// Waits for the command, and for every process that has its output open.
    pub fn finish(mut self) -> Ended {
        let rest = |lines| Vec::from_iter(std::iter::from_fn(|| self.next(lines)));
        let (stdout, stderr) = (rest(&self.stdout), rest(&self.stderr));
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        Ended { code: self.child.wait().unwrap().code(), stdout, stderr }
    }

    fn next(&self, lines: &Receiver<String>) -> Option<String> {
        let line = lines.recv_timeout(self.deadline.saturating_duration_since(Instant::now()));
        assert!(line != Err(RecvTimeoutError::Timeout) && Instant::now() < self.deadline, "timed out");
        line.ok()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Ended {
    /// The output of a command that must have succeeded in silence.
    #[track_caller]
    pub fn success(self) -> Vec<String> {
        assert!(self.code == Some(0) && self.stderr.is_empty(), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn sorted_success(self) -> Vec<String> {
        let mut lines = self.success();
        lines.sort();
        lines
    }

    /// Asserts the exit code, and that exactly one line of standard error has all of `words`.
    #[track_caller]
    pub fn assert_failure(&self, code: i32, words: &[&str]) {
        let reports = self.stderr.iter().filter(|line| words.iter().all(|word| line.contains(word)));
        assert_eq!((self.code, reports.count()), (Some(code), 1), "{words:?} in {self:#?}");
    }
}

fn lines_of(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = channel();
    if let Some(pipe) = pipe {
        thread::spawn(move || {
            BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
    }
    receiver
}
