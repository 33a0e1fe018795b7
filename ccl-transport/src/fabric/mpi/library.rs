//! An MPI library in this process, and the few calls that are the same in every ABI.

use ccl_core::{Error, Result};
use libloading::os::unix::{Library as Handle, RTLD_GLOBAL, RTLD_LAZY};
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fmt::{self, Display};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A family of MPI libraries that one plug-in serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    OpenMpi,
    Mpich,
}

/// Where a library is in its life.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Loaded,
    Running,
    Finalized,
}

type Question = unsafe extern "C" fn(answer: &mut c_int) -> c_int;
type Version = unsafe extern "C" fn(text: *mut c_char, length: &mut c_int) -> c_int;

/// It is never unloaded, which MPI libraries don't survive.
pub struct Library {
    handle: ManuallyDrop<Handle>,
    path: PathBuf,
    initialized: Question,
    finalized: Question,
    version: Version,
}

impl Library {
    /// Those in the process, whether their symbols are global or not.
    pub fn loaded() -> Vec<Self> {
        loaded_mpi_files().iter().filter_map(|path| Self::open(path, libc::RTLD_NOLOAD).ok()).collect()
    }

    /// Loads a file, or a name from the dynamic loader's path.
    pub fn load(path: &Path) -> Result<Self, String> {
        Self::open(path, 0).map_err(loader_words)
    }

    fn open(path: &Path, flags: c_int) -> Result<Self, libloading::Error> {
        // SAFETY: this is an MPI library, and the standard gives the types. Profilers replace only `MPI_` names.
        unsafe {
            let handle = ManuallyDrop::new(Handle::open(Some(path), RTLD_LAZY | flags)?);
            let initialized: Question = *handle.get(b"PMPI_Initialized\0")?;
            Ok(Self {
                // `path` may be a bare name, or a language binding that only depends on the library.
                path: file_of(initialized as *const c_void).unwrap_or_else(|| path.into()),
                initialized,
                finalized: *handle.get(b"PMPI_Finalized\0")?,
                version: *handle.get(b"PMPI_Get_library_version\0")?,
                handle,
            })
        }
    }

    pub fn phase(&self) -> Phase {
        let (mut initialized, mut finalized) = (0, 0);
        // SAFETY: any thread may ask these at any time.
        unsafe { ((self.initialized)(&mut initialized), (self.finalized)(&mut finalized)) };
        match (initialized, finalized) {
            (0, 0) => Phase::Loaded,
            (_, 0) => Phase::Running,
            _ => Phase::Finalized,
        }
    }

    /// Such as "Open MPI v5.0.11".
    pub fn version(&self) -> String {
        let mut text = vec![0_u8; 1 << 16];
        // SAFETY: any thread may ask at any time, and no `MPI_MAX_LIBRARY_VERSION_STRING` is above 8192.
        unsafe { (self.version)(text.as_mut_ptr().cast(), &mut 0) };
        let text = String::from_utf8_lossy(&text);
        super::one_line(text.split(['\0', '\n', ',']).next().unwrap_or_default())
    }

    pub fn abi(&self) -> Result<Abi> {
        // SAFETY: the symbol is not used.
        let is_open_mpi = unsafe { self.handle.get::<*const c_void>(b"ompi_mpi_comm_world\0") }.is_ok();
        let version = self.version();
        let is_mpich = ["MPICH", "MVAPICH", "Intel"].iter().any(|name| version.contains(name));
        // MPI 5's standard ABI comes under the same product names, with other handles.
        match (is_named(&self.path, "libmpi_abi"), is_open_mpi, is_mpich) {
            (false, true, _) => Ok(Abi::OpenMpi),
            (false, _, true) => Ok(Abi::Mpich),
            _ => Err(self.unusable("there are plug-ins only for the ABIs of Open MPI and MPICH")),
        }
    }

    /// Makes its symbols global. A plug-in names no library, so that it serves every file of its ABI.
    pub fn publish(&self) -> Result<()> {
        Self::open(&self.path, libc::RTLD_NOLOAD | RTLD_GLOBAL)
            .map_err(|error| self.unusable(loader_words(error)))?;
        // SAFETY: the name ends in a zero, and the address is only compared.
        let global = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"PMPI_Initialized".as_ptr()) };
        if global != self.initialized as *mut c_void {
            return Err(self.unusable("another MPI library in the process hides its symbols"));
        }
        Ok(())
    }

    pub fn unusable(&self, cause: impl Display) -> Error {
        Error::system(&format!("use {self}"), cause)
    }
}

impl Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.version(), self.path.display())
    }
}

/// The error itself says only which call failed.
pub fn loader_words(error: libloading::Error) -> String {
    std::error::Error::source(&error).unwrap_or(&error).to_string()
}

/// The loaded file that holds this code.
pub fn file_of(code: *const c_void) -> Option<PathBuf> {
    // SAFETY: zero is a valid `Dl_info`, and success leaves a C string in it.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(code, &mut info) != 0).then(|| path_from(info.dli_fname).into())
    }
}

/// Walks the dynamic loader's list, which touches no file.
fn loaded_mpi_files() -> Vec<PathBuf> {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object with a name, and the vector from below.
        let (path, files) = unsafe { (path_from((*object).dlpi_name), &mut *files.cast::<Vec<PathBuf>>()) };
        if is_named(path, "libmpi") {
            files.push(path.into());
        }
        0
    }
    let mut files = Vec::<PathBuf>::new();
    // SAFETY: `visit` takes this type.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut files).cast()) };
    files
}

/// # Safety
/// `text` must be a C string that outlives the result.
unsafe fn path_from<'a>(text: *const c_char) -> &'a Path {
    // SAFETY: as the caller promises.
    Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}
