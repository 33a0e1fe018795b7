//! The `CCL_*` settings, parsed.

use crate::{Algorithm, Collective, Error, NetworkSettings, Result, WorkSettings};
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use strum::{Display, EnumString};

/// How much the library reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum LogLevel {
    /// Failures of a communicator.
    Error,
    /// Also long waits.
    #[default]
    Warn,
    /// Also each communicator's set-up.
    Info,
    /// Also each schedule, when it is first used.
    Debug,
    /// The same as `Debug`.
    Trace,
}

/// The user's choice of algorithm for a range of sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Override {
    /// The collective that it applies to.
    pub collective: Collective,
    /// The sizes that it applies to: the call's count times the size of an element.
    pub bytes: RangeInclusive<usize>,
    /// What to run.
    pub algorithm: Algorithm,
}

/// All that a user can set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// `CCL_LOG_LEVEL`.
    pub log_level: LogLevel,
    /// `CCL_LOG_FILE`: a file to append to, in place of standard error.
    pub log_file: Option<PathBuf>,
    /// `CCL_TIMEOUT`: how long a call, or joining, may wait without progress before it fails.
    pub timeout: Option<Duration>,
    /// `CCL_SINGLE_COPY`: the size from which a receiver reads a block straight from its sender's memory. With
    /// `None` the library decides.
    pub single_copy_from: Option<usize>,
    /// `CCL_ALLREDUCE` and its kin. Where two overlap, the later wins.
    pub overrides: Vec<Override>,
    /// `CCL_ATL_*`, `CCL_KVS_*`, `CCL_MNIC*` and `CCL_SECRET`.
    pub network: NetworkSettings,
    /// `CCL_WORKER_*`, `CCL_PRIORITY`, `CCL_FUSION`, `CCL_BF16` and `CCL_FP16`.
    pub work: WorkSettings,
    /// `CCL_TRACE`: the folder for trace files.
    pub trace: Option<PathBuf>,
    /// `CCL_TRACE_SIZE`: the most bytes in one process's trace file. With `None` the library decides.
    pub trace_bytes: Option<usize>,
    /// The `CCL_*` names that were given and mean nothing here.
    pub ignored: Vec<String>,
}

impl Settings {
    /// Reads settings from names and values, such as a process's environment. An empty value sets nothing.
    ///
    /// ```
    /// let settings = ccl_core::Settings::parse([("CCL_TIMEOUT", " 2.5 ")])?;
    /// assert_eq!(settings.timeout, Some(std::time::Duration::from_millis(2500)));
    /// # Ok::<(), ccl_core::Error>(())
    /// ```
    pub fn parse(variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in variables {
            let (name, value) = (name.as_ref(), value.as_ref().trim());
            if name.starts_with("CCL_") && !value.is_empty() {
                settings.set(name, value).map_err(|wanted| {
                    Error::argument(format_args!("{name} is {value:?}: expected {wanted}"))
                })?;
            }
        }
        settings.ignored.sort();
        Ok(settings)
    }

    /// On failure, returns a description of the good values.
    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let suffix = &name["CCL_".len()..];
        match suffix {
            "LOG_LEVEL" => self.log_level = value.parse().or(Err("error, warn, info, debug or trace"))?,
            "LOG_FILE" => self.log_file = Some(value.into()),
            "TRACE" => self.trace = Some(value.into()),
            "TRACE_SIZE" => {
                let bytes = parse_size::Config::new().with_binary().parse_size(value).ok();
                let bytes = bytes.filter(|bytes| (64 << 10..=16 << 30).contains(bytes));
                self.trace_bytes = Some(bytes.ok_or("a size from 64K to 16G")? as usize);
            }
            "TIMEOUT" => self.timeout = Some(seconds(value).ok_or("a number of seconds above 0")?),
            "SINGLE_COPY" => {
                self.single_copy_from = match &*value.to_lowercase() {
                    "auto" => None,
                    "off" => Some(usize::MAX),
                    bytes => Some(
                        bytes.parse::<NonZero<_>>().or(Err("auto, off or a number of bytes above 0"))?.get(),
                    ),
                }
            }
            "UNIQUE_ID" => {}                 // The launcher's, and read when joining.
            "ROOT" | "MPI_LIBRARY_PATH" => {} // Read when MPI is loaded.
            _ if self.network.set(suffix, value)? || self.work.set(suffix, value)? => {}
            _ => match if suffix == "BCAST" { Ok(Collective::Broadcast) } else { suffix.parse() } {
                Ok(collective) => {
                    for part in value.to_lowercase().split(';').filter(|part| !part.trim().is_empty()) {
                        self.overrides.push(Override::parse(collective, part)?);
                    }
                }
                Err(_) => self.ignored.push(name.into()),
            },
        }
        Ok(())
    }
}

/// A setting that is on or off. A failure describes the good values.
pub(crate) fn switch(text: &str) -> Result<bool, &'static str> {
    match &*text.to_lowercase() {
        "0" | "off" | "no" | "false" => Ok(false),
        "1" | "on" | "yes" | "true" => Ok(true),
        _ => Err("0 or 1"),
    }
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|time| !time.is_zero())
}

impl Override {
    fn parse(collective: Collective, text: &str) -> Result<Self, String> {
        let (name, range) = text.split_once(':').unwrap_or((text, "0-max"));
        let algorithm = Algorithm::named(name.trim(), collective).ok_or_else(|| {
            let names: Vec<_> = Algorithm::of(collective).iter().map(Algorithm::to_string).collect();
            format!("{}, or one of oneCCL's algorithm names", names.join(", "))
        })?;
        let bound =
            |text: &str| if text.trim() == "max" { Some(usize::MAX) } else { text.trim().parse().ok() };
        let bytes = range
            .split_once('-')
            .and_then(|(from, to)| Some(bound(from)?..=bound(to)?))
            .filter(|bytes| !bytes.is_empty())
            .ok_or("rising ranges of bytes, as in tree:0-8192;blockwise:8193-max")?;
        Ok(Self { collective, bytes, algorithm })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_ignore_case_spaces_and_line_ends() {
        let settings = Settings::parse([
            ("CCL_LOG_LEVEL", " Info\r\n"),
            ("CCL_ALLREDUCE", "Recursive_Doubling : 0 - 8192; RING:8193-MAX;"),
            ("CCL_BCAST", "double_tree"),
            ("CCL_TIMEOUT", ""),
            ("CCL_ZE_CACHE", "1"),
            ("PATH", "/bin"),
        ])
        .unwrap();
        assert_eq!((settings.log_level, settings.timeout), (LogLevel::Info, None));
        assert_eq!(settings.ignored, ["CCL_ZE_CACHE"]);
        let found: Vec<_> =
            settings.overrides.into_iter().map(|o| (o.collective, o.bytes, o.algorithm)).collect();
        let expected = [
            (Collective::Allreduce, 0..=8192, Algorithm::RecursiveDoubling),
            (Collective::Allreduce, 8193..=usize::MAX, Algorithm::Ring),
            (Collective::Broadcast, 0..=usize::MAX, Algorithm::DoubleTree),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_bad_value_names_the_setting_and_the_good_values() {
        for (name, value, good) in [
            ("CCL_LOG_LEVEL", "loud", "error, warn"),
            ("CCL_TIMEOUT", "-1", "seconds"),
            ("CCL_TIMEOUT", "nan", "seconds"),
            ("CCL_TIMEOUT", "0", "seconds"),
            ("CCL_TRACE_SIZE", "64", "64K to 16G"),
            ("CCL_SINGLE_COPY", "0", "auto, off"),
            ("CCL_WORKER_COUNT", "0", "1 to 255"),
            ("CCL_WORKER_AFFINITY", "3-1", "auto"),
            ("CCL_WORKER_AFFINITY", ",", "auto"),
            ("CCL_PRIORITY", "fifo", "none, direct or lifo"),
            ("CCL_FUSION", "2", "0 or 1"),
            ("CCL_BF16", "f16c", "avx512bf"),
            ("CCL_FP16", "avx512bf", "avx512fp16"),
            ("CCL_ALLREDUCE", "fastest", "blockwise, recursive_doubling, tree"),
            ("CCL_REDUCE", "tree:9-3", "ranges of bytes"),
        ] {
            let message = Settings::parse([(name, value)]).unwrap_err().to_string();
            assert!(message.contains(name) && message.contains(good), "{message}");
        }
    }
}
