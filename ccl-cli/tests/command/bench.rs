use crate::harness::{CCL, Running, ccl, finish, script};
use serde_json::Value;
use std::fs::File;
use std::io::{Read, pipe};

const COLLECTIVES: &str = "allreduce reduce broadcast allgather allgatherv reduce_scatter reduce_scatterv \
                           alltoall alltoallv gather gatherv scatter scatterv sendrecv";

fn report(arguments: &str) -> Value {
    let lines = finish(&mut ccl(&format!("bench --json -n 1 -w 0 {arguments}"))).success();
    serde_json::from_str(&lines.concat()).unwrap()
}

fn rows(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

#[test]
fn every_collective_is_right_from_every_root() {
    for collective in COLLECTIVES.split(' ') {
        for options in ["--ranks 1", "--ranks 2 -m 3 --device shared", "--ranks 5 -d bf16"] {
            let report = report(&format!("{collective} {options} -r all -b 0 -e 1M -f 29 -c 2"));
            assert!(report["wrong"] == 0 && report["collective"] == collective, "{options}: {report}");
        }
    }
}

#[test]
fn every_type_and_operation_is_right() {
    for options in ["--ranks 3", "--ranks 2 -t 17"] {
        let report = report(&format!("{options} -d all -o all -b 1000 -e 1000"));
        assert_eq!(rows(&report).len(), ccl::DataType::ALL.len() * ccl::Op::ALL.len());
        assert_eq!(report["wrong"], 0, "{report}");
    }
}

#[test]
fn ranks_with_different_data_fail_the_check() {
    for collective in COLLECTIVES.split(' ') {
        let bench = format!("exec \"$0\" bench {collective} -b 1K -e 1K -n 1 --seed $RANK");
        let ended = finish(script("-n 2", &bench).arg(CCL));
        ended.assert_failure(1, &[collective, "wrong values"]);
        assert!(
            ended.stdout.iter().any(|line| line.starts_with("# Out of bounds") && line.ends_with("FAILED"))
        );
    }
}

#[test]
fn the_table_has_the_columns_of_nccl_tests() {
    let lines =
        finish(ccl("run -n 3 --").args([CCL, "bench", "reduce", "-b1K", "-e2K", "-r2", "-omax"])).success();
    let words = Vec::from_iter(lines.iter().map(|line| Vec::from_iter(line.split_whitespace())));
    let titles = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong";
    assert!(words.iter().any(|line| line.join(" ") == titles), "{lines:#?}");
    let rows = Vec::from_iter(words.iter().filter(|line| !line[0].starts_with('#')));
    assert_eq!(rows.len(), 2);
    assert_eq!(rows[1][..5], ["2048", "512", "float", "max", "2"]);
    assert_eq!((rows[1].len(), rows[1][8], rows[1][12]), (13, "0", "0"));
    assert_eq!(lines[lines.len() - 3], "# Out of bounds values : 0 OK");
    assert!(lines[lines.len() - 2].starts_with("# Avg bus bandwidth    : "));
}

#[test]
fn counts_and_bandwidths_follow_nccl_tests() {
    for (collective, count, bus_factor) in [
        ("all_reduce_perf", 1024, 1.5),
        ("all_gather", 256, 0.75),
        ("reducescatter", 256, 0.75),
        ("alltoall", 256, 0.75),
        ("gather", 256, 0.75),
        ("scatter", 256, 0.75),
        ("scatterv", 256, 0.625),
        ("broadcast", 1024, 1.0),
        ("reduce", 1024, 1.0),
        ("sendrecv", 1024, 1.0),
    ] {
        let report = report(&format!("{collective} --ranks 2 -t 2 -b 4K -e 4K -a 3 -n 300"));
        let row = &rows(&report)[0];
        assert!(
            row["size"] == 4096 && row["count"] == count && row["out_of_place"]["iters"] == 300,
            "{report}"
        );
        let [time, algbw, busbw] =
            ["time_us", "algbw", "busbw"].map(|key| row["out_of_place"][key].as_f64().unwrap());
        assert!((algbw * time - 4.096).abs() < 1e-9 && (busbw / algbw - bus_factor).abs() < 1e-9, "{report}");
    }
}

#[test]
fn sizes_follow_the_flags() {
    for (flags, expected) in [
        ("-e 40", &[8, 16, 32][..]),
        ("-b 1k -e 2K -i 512", &[1024, 1536, 2048]),
        ("--minbytes 1M --maxbytes 2M --stepfactor 1", &[1 << 20, 2 << 20]),
        ("-b 10 -e 99 -f 3 -i 1", &[8, 28, 88]),
        ("-e 4", &[4]),
        ("barrier -d all", &[0]),
    ] {
        let sizes = Vec::from_iter(rows(&report(flags)).iter().map(|row| row["size"].as_u64().unwrap()));
        assert_eq!(sizes, expected, "{flags}");
    }
}

#[test]
fn each_cycle_is_a_line_of_json_that_admits_what_was_not_checked() {
    let lines = finish(&mut ccl("bench --json -e 8 -n 1 -N 3 -c 0")).success();
    assert_eq!(lines.len(), 3);
    assert_eq!(serde_json::from_str::<Value>(&lines[2]).unwrap().get("wrong"), Some(&Value::Null));
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_a_full_disk_does_not() {
    for form in ["", "--json"] {
        let (mut reader, writer) = pipe().unwrap();
        let job = Running::start(ccl(&format!("bench -e 8 -n 1 -N 0 {form}")).stdout(writer));
        let head = std::thread::spawn(move || reader.read_exact(&mut [0; 2000]));
        job.finish().success();
        head.join().unwrap().unwrap();
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    finish(ccl("bench -e 8").stdout(full)).assert_failure(1, &["standard output"]);
}

#[test]
fn cuda_with_no_gpu_fails_once_and_says_why() {
    finish(ccl("bench --device cuda").env("CUDA_VISIBLE_DEVICES", ""))
        .assert_failure(1, &["--device cuda", "CUDA"]);
}

#[test]
fn bad_flags_are_named_once() {
    for (flags, code, name) in [
        ("allsort", 2, "allsort"),
        ("-d float8", 2, "--datatype"),
        ("-o xor", 2, "--op"),
        ("-b 1Q", 2, "--minbytes"),
        ("-n 0", 2, "--iters"),
        ("-f 0", 2, "--stepfactor"),
        ("-i 0", 1, "--stepbytes"),
        ("-b 2K -e 1K", 1, "--minbytes"),
        ("-e 9000000G", 1, "--maxbytes"),
        ("reduce -r 2", 1, "--root"),
        ("--device tpu", 2, "--device"),
        ("-t 4096", 1, "--nthreads"),
    ] {
        finish(&mut ccl(&format!("bench {flags}"))).assert_failure(code, &[name]);
    }
}
