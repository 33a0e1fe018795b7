use crate::harness::{ccl, finish};

fn explain(arguments: &str) -> Vec<String> {
    finish(&mut ccl(&format!("explain {arguments}"))).success()
}

fn chosen(lines: &[String]) -> &str {
    lines.iter().find(|line| line.contains("µs  chosen")).unwrap().split(' ').next().unwrap()
}

#[test]
fn the_choice_follows_the_size_and_the_network() {
    for (arguments, expected) in [
        ("-b 8", "recursive_doubling"),
        ("-b 64M --transport rdma", "blockwise"),
        ("-b 1M", "blockwise"),
        ("-b 1M --latency 50000 --bandwidth 100", "recursive_doubling"),
        ("broadcast -b 8 --root 9", "tree"),
        ("allgather", "hierarchical"),
    ] {
        assert_eq!(
            chosen(&explain(&format!("{arguments} --hosts 512 --ranks-per-host 8"))),
            expected,
            "{arguments}"
        );
    }
}

#[test]
fn shows_the_steps_of_the_rank_asked_for() {
    let lines = explain("-b 8 -d bf16 --ranks-per-host 2,1 --rank 2");
    let steps = Vec::from_iter(
        lines.iter().skip_while(|line| !line.starts_with("Steps")).skip(1).map(|line| line.trim()),
    );
    let expected = [
        "1  copy   input[0] -> rank 0 (host 0)",
        "2  fold   input[0] -> scratch[0]",
        "3  finish rank 0 (host 0), scratch[0] -> output[0]",
    ];
    assert_eq!(steps, expected);
}

#[test]
fn honours_the_settings() {
    let lines = finish(ccl("explain --hosts 3").env("CCL_ALLREDUCE", "ring")).success();
    assert_eq!(chosen(&lines), "ring");
    assert!(lines.concat().contains("by CCL_ALLREDUCE") && lines.concat().contains("the default"));
}

#[test]
fn names_a_bad_argument() {
    for (arguments, code, word) in [
        ("--hosts 2 --rank 2", 1, "rank is 2"),
        ("reduce --root 1", 1, "root is 1"),
        ("--hosts 2 --ranks-per-host 8,8,3", 1, "lists 3"),
        ("--hosts 4096 --ranks-per-host 2", 1, "8192 ranks"),
        ("--ranks-per-host 8,0", 2, "--ranks-per-host"),
        ("--bandwidth nan", 2, "above 0"),
        ("--latency 1e300", 1, "--latency"),
    ] {
        finish(&mut ccl(&format!("explain {arguments}"))).assert_failure(code, &[word]);
    }
}
