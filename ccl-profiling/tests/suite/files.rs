use crate::simulator::{Clock, MILLISECOND, Simulation, load};
use crate::{named, report, simulate, timeline};
use ccl_profiling::{Folder, Report};
use serde_json::json;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::tempdir;

/// Where the first chunk of calls starts, in a file with chunks of 4 KiB.
const CALLS: usize = 8192;

fn play(job: &mut Simulation, steps: usize) {
    for _ in 0..steps {
        job.work(|rank| (1 + 9 * u64::from(rank == 1)) * MILLISECOND);
        job.allreduce(0);
    }
}

/// A job of two ranks on two hosts, whose files have at most 64 KiB. Returns the files.
fn small_job(folder: &Path, steps: usize) -> Vec<PathBuf> {
    let mut job = Simulation::new(folder, 2, &[Clock::default(); 2], 64 << 10);
    play(&mut job, steps);
    job.read_clock(0, 1, 1000, 1000);
    let Simulation { ranks, .. } = &mut job;
    ranks.iter_mut().for_each(|rank| _ = rank.writer.start_range("open", rank.time));
    job.exit();
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

#[test]
fn a_full_file_keeps_the_latest_calls_and_counts_the_rest() {
    let folder = tempdir().unwrap();
    assert!(small_job(folder.path(), 5000).iter().all(|file| file.metadata().unwrap().len() <= 64 << 10));
    let trace = load(folder.path());
    let report = report(&trace);
    assert_eq!(report["calls"].as_u64().unwrap() + report["lost_events"].as_u64().unwrap(), 10_000);
    assert!(trace.caveats()[0].starts_with("Lost ") && report["stragglers"] == json!([1]), "{report}");
    assert_eq!(named(&timeline(&trace), "allreduce").filter(|it| it["args"]["sequence"] == 5000).count(), 2);
}

#[test]
fn jobs_in_one_folder_stay_apart() {
    let folder = simulate(3, &[Clock::default()], |job| play(job, 10));
    small_job(folder.path(), 20);
    let jobs = Folder::open(folder.path()).unwrap().jobs;
    let calls =
        Vec::from_iter(jobs.iter().map(|job| report(&job.load(&|_, _| ()).unwrap())["calls"].clone()));
    assert_eq!(calls, [30, 40]);
}

#[test]
fn a_missing_rank_and_foreign_files_are_stated() {
    let folder = tempdir().unwrap();
    let files = small_job(folder.path(), 20);
    let mut newer = fs::read(&files[1]).unwrap();
    newer[8] = 2;
    fs::write(&files[1], newer).unwrap();
    fs::write(folder.path().join("notes.txt"), "not ours").unwrap();
    fs::write(folder.path().join("other.ccltrace"), "not ours either").unwrap();
    let caveats = load(folder.path()).caveats().join("\n");
    for words in
        ["has version 2 of the format", "\"other.ccltrace\", which is not a trace", "no file of rank 1"]
    {
        assert!(caveats.contains(words) && !caveats.contains("notes.txt"), "{caveats}");
    }
    fs::remove_file(&files[0]).unwrap();
    assert!(Folder::open(folder.path()).err().unwrap().to_string().contains("holds no trace of a job"));
}

#[test]
fn of_copies_of_a_file_the_longest_counts() {
    let folder = tempdir().unwrap();
    let file = &small_job(folder.path(), 20)[1];
    fs::write(folder.path().join("a.ccltrace"), &fs::read(file).unwrap()[..CALLS]).unwrap();
    let trace = load(folder.path());
    assert_eq!(trace.caveats(), ["Left out \"a.ccltrace\", which is a copy of another file."]);
    assert_eq!(report(&trace)["calls"], 40);
}

#[test]
fn a_cut_file_gives_its_whole_records() {
    let folder = tempdir().unwrap();
    let file = &small_job(folder.path(), 20)[1];
    fs::File::options().write(true).open(file).unwrap().set_len(CALLS as u64 + 8 + 5 * 48 + 13).unwrap();
    let trace = load(folder.path());
    assert!(trace.caveats()[0].contains("cut short"), "{:?}", trace.caveats());
    assert_eq!(report(&trace)["calls"], 25);
}

#[test]
fn records_and_words_of_a_later_release_are_skipped() {
    let folder = tempdir().unwrap();
    let file = &small_job(folder.path(), 20)[1];
    let before = report(&load(folder.path()));
    let mut bytes = fs::read(file).unwrap();
    // The first call gets its four optional words and two unknown ones, and a record of an unknown kind follows it.
    bytes[CALLS + 8 + 2] += 6;
    let added = [0, 0, 0, 0, u64::MAX, u64::MAX, 1 << 16 | 999, u64::MAX];
    bytes.splice(CALLS + 56..CALLS + 56, added.iter().flat_map(|word| word.to_le_bytes()));
    fs::write(file, &bytes[..bytes.len() - size_of_val(&added)]).unwrap();
    assert_eq!(report(&load(folder.path())), before);
}

#[test]
fn no_damage_makes_a_reader_panic() {
    let folder = tempdir().unwrap();
    let files = small_job(folder.path(), 12);
    let (mut random, mut loaded) = (fastrand::Rng::with_seed(3), 0);
    for round in 0..1500 {
        let (file, whole) = (&files[round % 2], fs::read(&files[round % 2]).unwrap());
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..6) {
            let (start, length) = [(0, 40), (4096, 900), (CALLS, 680), (CALLS, 680)][random.usize(..4)];
            bytes[start + random.usize(..length)] =
                [random.u8(..), b'0' + random.u8(..10), 0xff][random.usize(..3)];
        }
        fs::write(file, bytes).unwrap();
        for job in Folder::open(folder.path()).unwrap().jobs {
            let trace = job.load(&|_, _| ()).unwrap();
            let report = Report::new(&trace, &|_, _| ());
            loaded +=
                usize::from(report.to_string().len() < report.page().len() && !timeline(&trace).is_empty());
        }
        fs::write(file, whole).unwrap();
    }
    assert!(loaded >= 1500);
}
