//! The process's trace file, and each thread's writer. A forked child touches neither of its parent's.

use crate::log::Log;
use ccl_core::{LogLevel, Settings};
use ccl_profiling::record::{Process, TraceFile, Writer};
use ccl_transport::PerProcess;
use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, OnceLock};

/// Room for 1.4 million calls.
const USUAL_BYTES: usize = 64 << 20;

static OWN: PerProcess<Own> = PerProcess::new();
/// Whether this process or one that it was forked from has been traced.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Own {
    /// The folder that was first asked for, and the file unless it could not be made.
    opened: OnceLock<(PathBuf, Option<TraceFile>)>,
    has_read_environment: OnceLock<()>,
    has_warned_of_folder: AtomicBool,
}

#[inline(always)]
fn current() -> Option<&'static TraceFile> {
    OWN.get().opened.get()?.1.as_ref()
}

/// The process's file, if these settings ask for one and it can be made.
pub fn open(settings: &Settings, log: &Arc<Log>) -> Option<&'static TraceFile> {
    let (own, wanted) = (OWN.get(), settings.trace.as_ref()?);
    let (folder, file) = own.opened.get_or_init(|| {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the function may run on any thread, and the C library runs it before it would unload it.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(close) });
        HAS_BEGUN.store(true, Relaxed);
        let for_later = log.clone();
        let warn = Box::new(move |line| for_later.write(LogLevel::Warn, line));
        let file =
            TraceFile::create(wanted, settings.trace_bytes.unwrap_or(USUAL_BYTES), &Process::current(), warn);
        let complain = |error: &_| {
            log.write(LogLevel::Warn, format_args!("cannot write a trace in {wanted:?}: {error}"))
        };
        (wanted.clone(), file.inspect_err(complain).ok())
    });
    if folder != wanted && !own.has_warned_of_folder.swap(true, Relaxed) {
        log.write(
            LogLevel::Warn,
            format_args!("a process has one trace, so it stays in {folder:?}, not in {wanted:?}"),
        );
    }
    file.as_ref()
}

extern "C" fn close() {
    current().into_iter().for_each(TraceFile::close);
}

/// A range may come before joining, so it opens the file if need be. But not in a traced process's children, since a data
/// loader may fork thousands.
#[inline]
pub fn for_ranges() -> Option<&'static TraceFile> {
    OWN.get().has_read_environment.get_or_init(|| {
        // Joining will report what is wrong with the settings.
        if let Some(settings) = crate::settings_from_env().ok().filter(|_| !HAS_BEGUN.load(Relaxed))
            && settings.trace.is_some()
            && let Ok(log) =
                Log::open(&settings, std::env::var("RANK").ok().and_then(|it| it.parse().ok()).unwrap_or(0))
        {
            open(&settings, &Arc::new(log));
        }
    });
    current()
}

struct Slot(Option<Writer<'static>>);

impl Drop for Slot {
    fn drop(&mut self) {
        if self.0.as_ref().is_some_and(|writer| !is_current(writer.file())) {
            std::mem::forget(self.0.take());
        }
    }
}

#[inline(always)]
fn is_current(file: &TraceFile) -> bool {
    current().is_some_and(|current| std::ptr::eq(current, file))
}

/// Writes as this thread, unless the file is a parent's.
#[inline(always)]
pub fn write<T>(file: &'static TraceFile, write: impl FnOnce(&mut Writer<'static>) -> T) -> Option<T> {
    thread_local!(static SLOT: RefCell<Slot> = const { RefCell::new(Slot(None)) });
    #[cold]
    fn renew<'a>(slot: &'a mut Slot, file: &'static TraceFile) -> &'a mut Writer<'static> {
        *slot = Slot(None);
        slot.0.insert(Writer::new(file))
    }
    /// Exit handlers and destructors may make calls after the thread's writer has gone.
    #[cold]
    fn write_late<T>(file: &'static TraceFile, write: impl FnOnce(&mut Writer<'static>) -> T) -> Option<T> {
        is_current(file).then(|| write(&mut Writer::new(file)))
    }
    let mut write = Some(write);
    let with_slot = |slot: &RefCell<Slot>| {
        let slot = &mut *slot.try_borrow_mut().ok().filter(|_| is_current(file))?;
        Some(write.take()?(match &mut slot.0 {
            Some(writer) if std::ptr::eq(writer.file(), file) => writer,
            _ => renew(slot, file),
        }))
    };
    SLOT.try_with(with_slot).unwrap_or_else(|_| write_late(file, write?))
}
