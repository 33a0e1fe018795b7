//! Jobs here are this test program, started again as ranks that play a scene.

use crate::harness::{CCL, Running, ccl, finish, wait_until};
use ccl::{Communicator, Op, UniqueId};
use nix::sys::signal::{Signal, raise};
use serde_json::{Value, json};
use std::ffi::CString;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

fn idle() {
    thread::sleep(Duration::from_secs(120));
}

#[test]
#[ignore = "the other tests run it as a rank"]
fn rank() {
    let scene = env::var("SCENE").unwrap();
    if scene == "crowd" {
        Communicator::run_threads(200, |world| {
            if world.rank() == 77 {
                idle();
                Ok(())
            } else {
                world.barrier()
            }
        })
        .unwrap();
    }
    let world = Communicator::from_env().unwrap();
    let (rank, next) = (world.rank(), (world.rank() + 1) % world.size());
    let receive = |world: &Communicator, from| world.recv(&mut [0u8], from).unwrap();
    match (&*scene, rank) {
        ("healthy", _) => loop {
            thread::sleep(Duration::from_millis(20 * rank as u64));
            world.allreduce(&mut [1.0], Op::Max).unwrap();
        },
        ("chain", 0) => world.barrier().unwrap(),
        ("chain", 1) | ("cycle", _) => receive(&world, next),
        ("chain", _) => raise(Signal::SIGSTOP).unwrap(),
        ("two", _) => match (rank, world.split(Some(u32::from(rank > 0)), 0).unwrap().unwrap()) {
            (0, _) => receive(&world, 1),
            (1, pair) => pair.barrier().unwrap(),
            (_, _pair) => idle(),
        },
        ("shared", _) => {
            drop(world.split_shared(Some(0), 0).unwrap());
            let reversed = world.split_shared(Some(0), -(rank as i32)).unwrap().unwrap();
            drop(world);
            return if rank == 0 { idle() } else { reversed.barrier().unwrap() };
        }
        ("mismatch", _) => _ = world.allreduce(&mut vec![0u8; 1 + rank / 2], Op::Sum),
        ("ends", 0) => _ = world.recv(&mut [0u8], 1),
        ("ends", 1) => raise(Signal::SIGKILL).unwrap(),
        ("ends", _) => drop(world),
        _ => panic!("there is no scene {scene}"),
    }
    idle();
}

struct Job {
    ranks: Vec<Running>,
    /// Other tests' jobs run meanwhile, so each has a name of its own.
    program: String,
    _folder: tempfile::TempDir,
}

impl Job {
    fn start(scene: &str, processes: usize, size: usize) -> Self {
        let (id, folder) = (UniqueId::local().unwrap(), tempfile::tempdir().unwrap());
        let program = format!("\x1b[1m\n{:08x}", fastrand::u32(..));
        let path = folder.path().join(&program);
        std::os::unix::fs::symlink(env::current_exe().unwrap(), &path).unwrap();
        let start = |rank| {
            let mut command = Command::new(&path);
            command.args(["--ignored", "--exact", "status::rank"]).env_clear().env("SCENE", scene);
            Running::start(command.envs(ccl::launch_variables(&id, rank, size)).stdout(Stdio::null()))
        };
        Self { ranks: (0..processes).map(start).collect(), program, _folder: folder }
    }

    /// Its first communicator, once that is as `wanted`.
    fn await_status(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut own = Value::Null;
        wait_until("the job has the status", || {
            let report = report();
            let mut all = report["communicators"].as_array().unwrap().iter();
            own = all.find(|it| it["program"] == self.program).cloned().unwrap_or_default();
            !own.is_null() && wanted(&own)
        });
        own
    }

    /// The lines about its first communicator.
    fn text(&self) -> Vec<String> {
        let lines = finish(&mut ccl("status")).success();
        assert!(!lines.concat().contains('\x1b'));
        let name = self.program.escape_debug().to_string();
        lines
            .into_iter()
            .skip_while(|line| !line.contains(&name))
            .take_while(|line| !line.is_empty())
            .collect()
    }
}

fn report() -> Value {
    serde_json::from_str(&finish(&mut ccl("status --json")).success().concat()).unwrap()
}

fn states(status: &Value) -> Vec<&str> {
    status["ranks"].as_array().unwrap().iter().map(|rank| rank["state"].as_str().unwrap()).collect()
}

fn waits_long(status: &Value, rank: usize) -> bool {
    status["ranks"][rank]["waited_seconds"].as_f64() >= Some(1.0)
}

#[track_caller]
fn assert_says(status: &Value, verdict: &str, words: &str) {
    assert!(
        status["verdict"] == verdict && status["summary"].as_str().unwrap().contains(words),
        "{status:#}"
    );
}

#[test]
fn a_healthy_job_has_no_culprit_and_goes_on() {
    let job = Job::start("healthy", 3, 3);
    let status = job.await_status(|it| it["ranks"][0]["calls_finished"].as_u64() > Some(40));
    assert_says(&status, "healthy", "Nobody");
    assert_eq!(status["culprits"], json!([]));
}

#[test]
fn the_end_of_a_chain_of_waits_is_blamed() {
    let job = Job::start("chain", 3, 3);
    let status = job.await_status(|it| waits_long(it, 0) && waits_long(it, 1));
    assert_eq!(states(&status), ["waiting", "waiting", "stopped"]);
    assert_eq!(status["culprits"], json!([{ "communicator": status["number"], "rank": 2 }]));
    let blame =
        format!("because of rank 2 (pid {}), which is stopped and has made no call yet.", job.ranks[2].pid());
    let text = job.text();
    assert!(
        text.len() == 5 && text[1].contains("is in call 1, barrier") && text[4].ends_with(&blame),
        "{text:#?}"
    );
}

#[test]
fn waits_are_followed_into_other_communicators() {
    let job = Job::start("two", 3, 3);
    let status = job.await_status(|it| it["summary"].as_str().unwrap().contains("rank 1 of communicator"));
    assert_says(&status, "held_up", &format!("(pid {}), which is running", job.ranks[2].pid()));
}

#[test]
fn a_child_that_shares_is_shown_in_its_own_numbers() {
    let job = Job::start("shared", 3, 3);
    let status = job.await_status(|it| (0..2).all(|rank| waits_long(it, rank)));
    assert_says(&status, "held_up", &format!("rank 2 (pid {}), which is running", job.ranks[0].pid()));
}

#[test]
fn a_cycle_is_a_deadlock() {
    let status = Job::start("cycle", 3, 3).await_status(|it| (0..3).all(|rank| waits_long(it, rank)));
    assert_says(
        &status,
        "deadlock",
        "rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0.",
    );
}

#[test]
fn a_mismatch_shows_both_sides() {
    let status = Job::start("mismatch", 3, 3).await_status(|it| states(it) == ["failed"; 3]);
    assert_says(&status, "mismatch", "but rank 2 called allreduce(count 2");
}

#[test]
fn ranks_fail_die_and_leave() {
    let status = Job::start("ends", 3, 3).await_status(|it| states(it) == ["failed", "dead", "left"]);
    assert_says(&status, "failed", "rank 1 (pid");
}

#[test]
fn the_absent_are_named() {
    let status = Job::start("healthy", 2, 5).await_status(|it| states(it) == ["joining"; 2]);
    assert_says(&status, "joining", "without ranks 2-4");
}

#[test]
fn a_stuck_crowd_takes_a_few_lines() {
    let job = Job::start("crowd", 1, 1);
    job.await_status(|it| (0..200).all(|rank| rank == 77 || waits_long(it, rank)));
    let text = job.text();
    assert!(text.len() <= 5 && text[1].starts_with("  rank 77 "), "{text:#?}");
    assert!(text[text.len() - 1].contains("because of rank 77 (pid"), "{text:#?}");
}

#[test]
fn files_of_other_versions_are_counted_and_broken_ones_skipped() {
    let make = |start: &[u8]| {
        let name = CString::new("ccl-rs").unwrap();
        let file = nix::sys::memfd::memfd_create(name.as_c_str(), nix::sys::memfd::MFdFlags::MFD_CLOEXEC);
        let mut file = fs::File::from(file.unwrap());
        file.write_all(start).unwrap();
        file
    };
    let ours = UniqueId::local().unwrap().to_bytes();
    let _files =
        [&b"ccl-rs\0\xff and more"[..], b"", &ours[..8], &[&ours[..8], &[0xff; 8]].concat()].map(make);
    assert_eq!(report()["of_other_versions"], 1);
}

#[test]
fn another_user_sees_nothing() {
    let job = Job::start("healthy", 2, 2);
    job.await_status(|_| true);
    // That user may be unable to reach the build.
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(CCL, folder.path().join("ccl")).unwrap();
    let as_root = if nix::unistd::geteuid().is_root() { "env" } else { "sudo" };
    let mut command = Command::new(as_root);
    command.args(["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]);
    command.arg(folder.path().join("ccl")).arg("status").stdout(Stdio::piped()).stderr(Stdio::piped());
    assert_eq!(finish(&mut command).success(), ["You have no job running on this host."]);
}
