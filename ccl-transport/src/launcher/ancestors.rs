//! What `/proc` shows of the processes that led to this one.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs, iter};

/// The parent, its parent and so on, as far as they can be seen.
pub fn ancestors() -> impl Iterator<Item = u32> {
    // Process ids are reused, so a walk that isn't atomic could meet a cycle.
    const MOST: usize = 64;
    let parent = |process: &str| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    iter::successors(parent("self"), move |process: &u32| parent(&process.to_string())).take(MOST)
}

/// How many ancestors in a row started with this process's values of these variables.
pub fn generations_with(names: &[&str]) -> usize {
    let entry = |name: &&str| Some([name.as_bytes(), b"=", env::var_os(name)?.as_bytes()].concat());
    let entries: Vec<_> = names.iter().filter_map(entry).collect();
    let has_all = |environment: &Vec<u8>| {
        entries.iter().all(|entry| environment.split(|&byte| byte == 0).any(|other| other == entry))
    };
    ancestors().map_while(|process| fs::read(format!("/proc/{process}/environ")).ok().filter(has_all)).count()
}

/// The file with a name that starts so, in the nearest ancestor that has mapped one.
pub fn library(prefix: &str) -> Option<PathBuf> {
    ancestors().find_map(|process| {
        let maps = fs::read(format!("/proc/{process}/maps")).ok()?;
        String::from_utf8_lossy(&maps).lines().find_map(|line| {
            let path = PathBuf::from(&line[line.find('/')?..]);
            path.file_name()?.to_str()?.starts_with(prefix).then_some(path)
        })
    })
}
