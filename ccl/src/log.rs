//! Lines for the user, on standard error or in `CCL_LOG_FILE`.

use ccl_core::{Error, LogLevel, Rank, Result, Settings};
use std::fmt::Display;
use std::fs::File;
use std::io::{Write, stderr};
use std::sync::Arc;

/// One rank's log. It is no global logger, because the program may have its own, or be written in C.
pub struct Log {
    level: LogLevel,
    file: Option<Arc<File>>,
    rank: Rank,
}

impl Log {
    pub fn open(settings: &Settings, rank: Rank) -> Result<Self> {
        let open = |path| {
            let failed = |error| Error::system(&format!("open CCL_LOG_FILE {path:?}"), error);
            File::options().append(true).create(true).open(path).map(Arc::new).map_err(failed)
        };
        Ok(Self { level: settings.log_level, file: settings.log_file.as_ref().map(open).transpose()?, rank })
    }

    /// The same log for a communicator in which this rank has another number.
    pub fn for_rank(&self, rank: Rank) -> Self {
        Self { level: self.level, file: self.file.clone(), rank }
    }

    pub fn write(&self, level: LogLevel, message: impl Display) {
        if level <= self.level {
            // One write, so that ranks' lines don't mix. A log that can't be written must not fail the job.
            let line = format!("ccl[{}] {level}: {message}\n", self.rank);
            _ = match self.file.as_deref() {
                Some(mut file) => file.write_all(line.as_bytes()),
                None => stderr().write_all(line.as_bytes()),
            };
        }
    }
}
