//! Tests as a launcher's ranks. Each process runs the same tests, one at a time.

use super::settings;
use ccl::{Communicator, Settings, UniqueId};
use std::sync::LazyLock;

/// All the processes. They keep in step over TCP, apart from the transport under test.
pub struct Launched(Communicator);

impl Launched {
    pub fn get() -> Option<&'static Self> {
        static ALL: LazyLock<Option<Launched>> =
            LazyLock::new(|| ccl::is_launched().unwrap().then(Launched::join));
        ALL.as_ref()
    }

    fn join() -> Self {
        // After a failure the processes are out of step, so the launcher must end them all.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(1)
        }));
        let (id, rank, size) = ccl::launched_as().unwrap();
        let mut settings = settings(&[("CCL_ATL_TRANSPORT", "tcp"), ("CCL_LOG_LEVEL", "error")]);
        settings.timeout = None;
        Self(Communicator::join_with(&id, rank, size, &settings).unwrap())
    }

    /// Runs `work` on the first `size` processes. If there are fewer, that size is left to runs with no launcher.
    pub fn run(&self, size: usize, settings: &Settings, work: impl Fn(&Communicator)) {
        let Self(all) = self;
        if size > all.size() {
            return;
        }
        let mut id = if all.rank() == 0 { UniqueId::new().unwrap().to_bytes() } else { [0; _] };
        all.broadcast(&mut id, 0).unwrap();
        if all.rank() < size {
            work(
                &Communicator::join_with(&UniqueId::from_bytes(&id).unwrap(), all.rank(), size, settings)
                    .unwrap(),
            );
        }
        all.barrier().unwrap();
    }
}
