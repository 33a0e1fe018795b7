use crate::harness::{CCL, Running, ccl, finish, script, state, wait_until};
use nix::sys::signal::{SigHandler, Signal, signal};
use serde_json::Value;
use std::collections::HashSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

#[test]
fn ranks_get_their_numbers_and_one_id_for_each_job() {
    let numbers = finish(&mut script("-n 3", "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE"));
    assert_eq!(numbers.sorted_success(), ["0/3 0/3", "1/3 1/3", "2/3 2/3"]);
    let [first, second] = [(); 2].map(|()| finish(&mut script("-n 2", "echo $CCL_UNIQUE_ID")).success());
    assert!(first[0] == first[1] && second[0] == second[1] && first != second);
}

#[test]
fn flags_after_the_program_are_its_own() {
    assert_eq!(finish(&mut ccl("run -n 1 printf %s, -n 2 --no-bind")).success(), ["-n,2,--no-bind,"]);
}

#[test]
fn only_rank_0_reads_standard_input() {
    let mut job = Running::start(script("-n 3", "echo $RANK:$(cat)").stdin(Stdio::piped()));
    assert_eq!(job.lines(2), ["1:", "2:"]);
    job.child.stdin.take().unwrap().write_all(b"hello").unwrap();
    assert_eq!(job.finish().success(), ["0:hello"]);
}

fn cpus_of_ranks(options: &str) -> Vec<Vec<usize>> {
    let text = finish(ccl(&format!("run {options} --")).args([CCL, "info", "--json"])).success().concat();
    let reports = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    reports.map(|report| serde_json::from_value(report.unwrap()["cpus"].take()).unwrap()).collect()
}

#[test]
fn ranks_are_bound_apart_only_where_there_are_enough_cpus() {
    let allowed = ccl::Host::detect().cpus;
    let ranks = allowed.len().min(2);
    let bound = cpus_of_ranks(&format!("-n {ranks}")).concat();
    assert!(bound.len() >= ranks && bound.iter().all(|cpu| allowed.contains(cpu)), "{bound:?}");
    assert_eq!(HashSet::<&usize>::from_iter(&bound).len(), bound.len(), "{bound:?}");
    assert_eq!(cpus_of_ranks("-n 2 --no-bind"), [&allowed[..]; 2]);
    let crowd = allowed.len() + 1;
    assert_eq!(cpus_of_ranks(&format!("-n {crowd}")), vec![allowed; crowd]);
}

#[test]
fn a_failure_is_reported_with_its_rank_pid_and_cause() {
    for (failure, code, cause) in
        [("exit 7", 7, "code 7"), ("kill -KILL $$", 137, "SIGKILL"), ("kill -40 $$", 168, "signal 40")]
    {
        let ranks = format!("if [ $RANK = 2 ]; then echo $$; {failure}; fi; exec sleep 100");
        let ended = finish(&mut script("-n 4", &ranks));
        ended.assert_failure(code, &["rank 2", &format!("pid {}", ended.stdout[0]), cause]);
        assert_eq!(ended.stderr.len(), 1, "{ended:?}");
    }
}

#[test]
fn the_first_failure_wins_even_if_the_launcher_sees_several_at_once() {
    let job = Running::start(&mut script("-n 3", "echo $RANK $$; exec sleep 100"));
    let pids = Vec::from_iter(job.lines(3).iter().map(|line| line[2..].parse().unwrap()));
    job.signal(Signal::SIGSTOP);
    wait_until("the launcher stops", || state(job.pid()) == Some('T'));
    for (rank, cause) in [(2, Signal::SIGUSR1), (0, Signal::SIGKILL), (1, Signal::SIGKILL)] {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pids[rank]), cause).unwrap();
        wait_until("the rank ends", || state(pids[rank]).is_none());
    }
    job.signal(Signal::SIGCONT);
    job.finish().assert_failure(128 + Signal::SIGUSR1 as i32, &["rank 2", "SIGUSR1"]);
}

#[test]
fn a_failure_ends_stubborn_ranks_and_all_children() {
    let ranks = "trap '' TERM; sleep 100 & trap 'echo asked' TERM; echo $!
                 if [ $RANK = 0 ]; then read; exit 3; fi; while :; do wait; done";
    let mut job = Running::start(script("-n 2 --grace 1", ranks).stdin(Stdio::piped()));
    let children = job.lines(2);
    drop(job.child.stdin.take());
    let ended = job.finish();
    ended.assert_failure(3, &["rank 0"]);
    assert_eq!(ended.stdout, ["asked"]);
    assert!(children.iter().all(|child| state(child).is_none()));
}

#[test]
fn a_rank_that_succeeds_early_stops_nobody() {
    let ended = finish(&mut script("-n 2", "[ $RANK = 0 ] || sleep 0.3; echo $RANK"));
    assert_eq!(ended.sorted_success(), ["0", "1"]);
}

#[test]
fn exit_codes_survive_a_parent_that_ignores_sigchld() {
    let mut command = script("-n 1", "exit 5");
    // SAFETY: ignoring a signal installs no handler, and is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(signal(Signal::SIGCHLD, SigHandler::SigIgn).map(drop)?)) };
    finish(&mut command).assert_failure(5, &["rank 0"]);
}

#[test]
fn bad_input_gives_one_error() {
    finish(&mut ccl("run -n 4 -- no-such-program")).assert_failure(127, &["no-such-program"]);
    finish(&mut ccl("run -n 4 -- /dev/null")).assert_failure(126, &["/dev/null"]);
    finish(&mut ccl("run -n 0 -- true")).assert_failure(2, &["'0'", "--ranks"]);
    for (name, value) in [("CCL_TIMEOUT", "soon"), ("CCL_LOG_FILE", "/dev/null/log")] {
        let ended = finish(script("-n 4", "echo started").env(name, value));
        ended.assert_failure(1, &[name, value]);
        assert!(ended.stdout.is_empty());
    }
}

#[test]
fn survivors_may_keep_going() {
    let run = |rest| {
        finish(&mut script("-n 3 --keep-going", &format!("((RANK)) || kill -9 $$; sleep 0.3; {rest}")))
    };
    let survived = run("echo $RANK");
    survived.assert_failure(0, &["rank 0", "SIGKILL"]);
    assert_eq!(survived.stdout.len(), 2);
    run("exit $((RANK == 2 ? 7 : 0))").assert_failure(7, &["rank 2", "code 7"]);
    run("kill -9 $$").assert_failure(137, &["rank 1", "SIGKILL"]);
}
