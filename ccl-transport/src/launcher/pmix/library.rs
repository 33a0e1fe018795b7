//! The few calls of libpmix that pass an id. Their layouts have been the same since PMIx 2.1.

use crate::launcher::ancestors;
use ccl_core::{Error, Result};
use libloading::os::unix::{Library as Loaded, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};
use std::ffi::{CStr, c_char, c_int};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::{io, ptr};

const SONAME: &str = "libpmix.so.2";
/// Open MPI 4 may have PMIx built into a component, whose own components expect to see its symbols.
const LAUNCHERS_FILES: [(&str, c_int); 2] = [("libpmix.so", RTLD_LOCAL), ("mca_pmix_pmix3x.so", RTLD_GLOBAL)];

/// `PMIX_RANK_WILDCARD`, under which the facts of the whole job are kept.
pub const ALL_RANKS: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

/// `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Process {
    namespace: [c_char; 256],
    pub rank: u32,
}

impl Process {
    pub fn sibling(self, rank: u32) -> Self {
        Self { rank, ..self }
    }
}

/// `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    count: u32,
    text: *const c_char,
    widest: [usize; 3],
}

/// `pmix_info_t`.
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

/// Its calls may be made from any thread, and fail before [`init`](Self::init).
#[derive(Clone, Copy)]
pub struct Library {
    init: unsafe extern "C" fn(*mut Process, *mut Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// Prefers the copy that the program's MPI brought, since the two must share one session, and then the
    /// launcher's, since it is sure to suit the server. It is never unloaded.
    pub fn load() -> Result<Self> {
        // SAFETY: libpmix's initialisers have no preconditions.
        let open = |path: &Path, flags| unsafe { Loaded::open(Some(path), RTLD_NOW | flags) };
        let launchers =
            || LAUNCHERS_FILES.iter().find_map(|&(name, scope)| open(&ancestors::library(name)?, scope).ok());
        let loaded = open(SONAME.as_ref(), libc::RTLD_NOLOAD).ok().or_else(launchers);
        loaded.map_or_else(|| open(SONAME.as_ref(), RTLD_LOCAL), Ok).and_then(Self::bind).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            let remedy = "put its folder in LD_LIBRARY_PATH";
            Error::system("load libpmix, which the launcher needs", format_args!("{cause}; {remedy}"))
        })
    }

    fn bind(loaded: Loaded) -> Result<Self, libloading::Error> {
        let loaded = ManuallyDrop::new(loaded);
        // SAFETY: each field has the type that `pmix.h` declares, and the code stays mapped.
        unsafe {
            Ok(Self {
                init: *loaded.get("PMIx_Init")?,
                put: *loaded.get("PMIx_Put")?,
                commit: *loaded.get("PMIx_Commit")?,
                fence: *loaded.get("PMIx_Fence")?,
                get: *loaded.get("PMIx_Get")?,
                finalize: *loaded.get("PMIx_Finalize")?,
                error_string: *loaded.get("PMIx_Error_string")?,
            })
        }
    }

    /// Opens the session, or counts one more user of it, and returns this process.
    pub fn init(self) -> io::Result<Process> {
        let mut own = Process { namespace: [0; _], rank: 0 };
        // SAFETY: it writes one process.
        self.check("PMIx_Init", unsafe { (self.init)(&mut own, ptr::null_mut(), 0) }).map(|()| own)
    }

    pub fn finalize(self) {
        // SAFETY: the list is empty.
        unsafe { (self.finalize)(ptr::null(), 0) };
    }

    /// Makes a value visible to all ranks after the next fence.
    pub fn publish(self, key: &CStr, text: &CStr) -> io::Result<()> {
        let mut value = Value { kind: STRING, data: Data { text: text.as_ptr() } };
        // SAFETY: it copies the two strings.
        self.check("PMIx_Put", unsafe { (self.put)(GLOBAL_SCOPE, key.as_ptr(), &mut value) })?;
        // SAFETY: it takes no arguments.
        self.check("PMIx_Commit", unsafe { (self.commit)() })
    }

    /// Waits for all ranks of the job, and collects what they have published.
    pub fn fence(self) -> io::Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let mut info = Info { key: [0; _], flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } };
        info.key[..COLLECT.len()].copy_from_slice(COLLECT);
        // SAFETY: it reads one info, and no list of processes means the whole job.
        self.check("PMIx_Fence", unsafe { (self.fence)(ptr::null(), 0, &info, 1) })
    }

    pub fn get_count(self, owner: &Process, key: &CStr) -> io::Result<usize> {
        // SAFETY: this kind of value is in that field.
        Ok(unsafe { self.get(owner, key, UINT32)?.count } as usize)
    }

    pub fn get_text(self, owner: &Process, key: &CStr) -> io::Result<String> {
        // SAFETY: this kind of value is in that field.
        let pointer = unsafe { self.get(owner, key, STRING)?.text };
        if pointer.is_null() {
            return Ok(String::new());
        }
        // SAFETY: it is a C string from `malloc`, which the caller of `PMIx_Get` owns.
        unsafe {
            let text = CStr::from_ptr(pointer).to_string_lossy().into_owned();
            libc::free(pointer.cast_mut().cast());
            Ok(text)
        }
    }

    fn get(self, owner: &Process, key: &CStr, kind: u16) -> io::Result<Data> {
        let mut found = ptr::null_mut();
        // SAFETY: it reads the process and the key, and writes one pointer.
        self.check("PMIx_Get", unsafe { (self.get)(owner, key.as_ptr(), ptr::null(), 0, &mut found) })?;
        // SAFETY: it is null, or a value from `malloc` that the caller owns.
        let data = unsafe {
            let data = found.as_ref().filter(|value| value.kind == kind).map(|value| ptr::read(&value.data));
            libc::free(found.cast());
            data
        };
        data.ok_or_else(|| io::Error::other(format!("PMIx_Get: {key:?} has another type")))
    }

    fn check(self, call: &str, status: c_int) -> io::Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any number.
        let words = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(io::Error::other(format!("{call}: {}", words.to_string_lossy())))
    }
}
