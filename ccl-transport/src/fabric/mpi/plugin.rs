//! Finding and loading the plug-in for an MPI library.

use super::library::{Abi, Library, file_of, loader_words};
use super::table::{Table, VERSION};
use ccl_core::Result;
use libloading::os::unix::{Library as Handle, RTLD_LAZY, RTLD_NOW};
use std::env;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

/// The plug-in stays loaded.
pub fn load(library: &Library) -> Result<&'static Table> {
    let (name, handle_bytes) = match library.abi()? {
        Abi::OpenMpi => ("libccl-openmpi.so", size_of::<*const c_void>()),
        Abi::Mpich => ("libccl-mpich.so", size_of::<c_int>()),
    };
    let candidates: Vec<_> = directories().map(|directory| directory.join(name)).collect();
    let Some(path) = candidates.iter().find(|path| path.exists()) else {
        let tried: String =
            candidates.iter().map(|path| format!("; there is no {}", path.display())).collect();
        return Err(library.unusable(format_args!(
            "its plug-in is missing: install ccl-rs with this MPI, or set CCL_ROOT to a prefix that has \
             lib/ccl/{name}{tried}"
        )));
    };
    library.publish()?;
    // SAFETY: the file is our plug-in, and is never unloaded.
    let table = unsafe {
        Handle::open(Some(path), RTLD_NOW)
            .and_then(|plugin| Ok(*ManuallyDrop::new(plugin).get::<*const Table>(b"CCL_MPI_PLUGIN\0")?))
    };
    let table = table.map_err(|error| library.unusable(loader_words(error)))?;
    // SAFETY: every version of the table starts with its number, and the rest is read only if that is ours.
    unsafe { (*table.cast::<u32>() == VERSION).then(|| &*table) }
        .filter(|table| table.handle_bytes == handle_bytes)
        .ok_or_else(|| {
            library.unusable(format_args!("{} is for another ABI or release of ccl-rs", path.display()))
        })
}

/// `lib/ccl` under `CCL_ROOT`, and under the prefix in which this code is installed.
fn directories() -> impl Iterator<Item = PathBuf> {
    let root = env::var_os("CCL_ROOT").filter(|root| !root.is_empty());
    let own_file = own_library().map_or_else(env::current_exe, |library| library.canonicalize());
    let installed = own_file.ok().and_then(|file| directory_beside(file.parent()?));
    root.map(|root| Path::new(&root).join("lib/ccl")).into_iter().chain(installed)
}

/// Follows the installed layout, and no other, so that a stray file near a program is never loaded.
fn directory_beside(own: &Path) -> Option<PathBuf> {
    match own.file_name()?.to_str()? {
        "bin" => Some(own.with_file_name("lib/ccl")),
        "lib" | "lib64" => Some(own.join("ccl")),
        _ => own.parent().filter(|_| own.ends_with("ccl/nccl")).map(Into::into),
    }
}

/// The shared library that holds this code, unless the program itself does.
fn own_library() -> Option<PathBuf> {
    // SAFETY: it has no preconditions.
    let program = file_of(unsafe { libc::getauxval(libc::AT_ENTRY) } as *const c_void);
    file_of(own_library as *const c_void).filter(|own| Some(own) != program.as_ref())
}

/// Keeps `dlclose` from removing code that `MPI_Finalize` and `exit` will call.
pub fn pin_own_code() {
    if let Some(library) = own_library() {
        // SAFETY: nothing is loaded, so no initialiser runs.
        _ = unsafe { Handle::open(Some(library), RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_installed_files_have_plug_ins_beside_them() {
        for own in ["/a b/bin", "/a b/lib", "/a b/lib/ccl/nccl"] {
            assert_eq!(directory_beside(own.as_ref()), Some("/a b/lib/ccl".into()));
        }
        for own in ["/", "/tmp/job", "/tmp/nccl"] {
            assert_eq!(directory_beside(own.as_ref()), None);
        }
    }
}
