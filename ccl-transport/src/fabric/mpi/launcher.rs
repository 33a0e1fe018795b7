//! Which MPI belongs to the launcher that started this process.

use super::Mpi;
use super::library::{Abi, Library};
use crate::launcher::ancestors;
use ccl_core::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The variables in which launchers give the number of ranks. An `mpirun` may run under Slurm, so it comes first.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Variables that only one family's launcher sets. Slurm starts either.
const MARKS: [(&str, Abi); 2] = [("OMPI_COMM_WORLD_SIZE", Abi::OpenMpi), ("MPI_LOCALNRANKS", Abi::Mpich)];

/// The programs that start ranks on a host.
const DAEMONS: [&str; 6] = ["prterun", "prted", "orterun", "orted", "hydra_pmi_proxy", "pmi_proxy"];

const FILES: [(&str, Abi); 3] =
    [("libmpi.so.40", Abi::OpenMpi), ("libmpi.so.12", Abi::Mpich), ("libmpich.so.12", Abi::Mpich)];

/// What the environment says of the launcher.
pub struct Launcher {
    variable: &'static str,
    size: usize,
    abi: Option<Abi>,
}

impl Launcher {
    pub fn detect() -> Self {
        let size_in = |variable| Some((variable, env::var(variable).ok()?.trim().parse().ok()?));
        let (variable, size) = SIZES.into_iter().find_map(size_in).unwrap_or(("", 1));
        let abi = MARKS.into_iter().find_map(|(mark, abi)| env::var_os(mark).map(|_| abi));
        Self { variable, size, abi }
    }

    /// Loads the library that the user names, or the one beside the launcher, or one on the loader's path.
    pub fn load_library(&self) -> Result<Library> {
        if let Some(path) = env::var_os("CCL_MPI_LIBRARY_PATH").filter(|path| !path.is_empty()) {
            return Library::load(path.as_ref())
                .map_err(|error| Error::argument(format_args!("CCL_MPI_LIBRARY_PATH: {error}")));
        }
        let names = FILES.iter().filter(|(_, abi)| self.abi.is_none_or(|own| own == *abi)).map(|it| it.0);
        let directories =
            daemon_prefix().map(|prefix| ["lib", "lib64", "lib/release"].map(|it| prefix.join(it)));
        let beside = directories.iter().flatten().flat_map(|it| names.clone().map(|name| it.join(name)));
        let mut failures = Vec::new();
        for path in beside.filter(|path| path.exists()).chain(names.clone().map(PathBuf::from)) {
            match Library::load(&path) {
                Ok(library) => return Ok(library),
                Err(error) => failures.push(error),
            }
        }
        Err(Error::system("load an MPI library, which CCL_MPI_LIBRARY_PATH can name", failures.join("; ")))
    }

    /// Some libraries end the process if they are initialised under a launcher that they don't know.
    pub fn check_library(&self, library: &Library) -> Result<()> {
        let abi = library.abi()?;
        if self.size > 1 && self.abi.is_some_and(|own| own != abi) {
            return Err(self.stranger(&library.to_string()));
        }
        Ok(())
    }

    /// The others make a world of one rank in each process, and say nothing.
    pub fn check_world(&self, mpi: &Mpi) -> Result<()> {
        if mpi.world.size == 1 && self.size > 1 { Err(self.stranger(&mpi.version)) } else { Ok(()) }
    }

    fn stranger(&self, library: &str) -> Error {
        let Self { variable, size, .. } = self;
        Error::new(
            ErrorKind::InvalidUsage,
            format_args!(
                "the launcher started {size} ranks ({variable}), but {library} doesn't belong to it and cannot \
                 see them: use that MPI's own launcher"
            ),
        )
    }
}

/// Where the launcher is installed. Scripts may stand between its daemon and this process.
fn daemon_prefix() -> Option<PathBuf> {
    ancestors()
        .filter_map(|process| fs::read_link(format!("/proc/{process}/exe")).ok())
        .find(|program| DAEMONS.iter().any(|daemon| program.ends_with(daemon)))
        .and_then(|daemon| daemon.ancestors().nth(2).map(Path::to_owned))
}
