//! Which provider is opened, what is said if none is, and what opening leaves behind.

use crate::process::{Setup, in_each};
use crate::station::{open, open_with};
use ccl_core::ErrorKind;
use ccl_transport::fabric::ofi;
use std::fs;

fn refusal(variables: &[(&str, &str)]) -> String {
    open_with(&[variables, &[("CCL_ATL_TRANSPORT", "ofi")]].concat()).err().unwrap().to_string()
}

#[test]
fn auto_takes_no_provider_that_is_not_for_rdma() {
    let named = ["tcp", "shm", "sockets", "udp", "unheard-of"].map(Setup::provider);
    in_each(named, || assert!(open_with(&[]).unwrap().is_none()));
}

#[test]
fn auto_does_not_load_the_library_on_a_host_with_no_adapter() {
    in_each([Setup::default().with_no_devices()], || {
        assert!(open_with(&[]).unwrap().is_none());
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("libfabric.so"));
    });
}

#[test]
fn rdma_wins_though_tcp_is_listed_first() {
    in_each([Setup::strict()], || {
        for opened in [open_with(&[]).unwrap().unwrap(), open()] {
            assert_eq!((opened.provider(), opened.is_rdma()), ("cxi", true));
            assert_eq!(opened.bits_per_second(), 200_000_000_000);
        }
        assert!(ofi::describe().unwrap().contains(" (cxi, tcp"));
        assert!(open_with(&[("CCL_MNIC_NAME", "rail")]).unwrap().is_none());
    });
}

#[test]
fn with_no_rdma_the_default_is_plain_tcp_on_one_real_nic() {
    in_each([Setup::default()], || {
        let opened = open();
        assert!(["tcp", "net"].contains(&opened.provider()) && !opened.is_rdma());
        let ip = |opened: ofi::Opened| opened.addresses().concat()[8..12].to_vec();
        assert_eq!(opened.addresses().len(), 1);
        assert_eq!(ip(opened), [10, 9, 0, 1]);
        for (name, expected) in [("^rail0", [10, 9, 1, 1]), ("lo", [127, 0, 0, 1])] {
            let opened = open_with(&[("CCL_ATL_TRANSPORT", "ofi"), ("CCL_MNIC_NAME", name)]);
            assert_eq!(ip(opened.unwrap().unwrap()), expected);
        }
    });
}

#[test]
fn a_name_that_matches_no_nic_is_refused() {
    in_each([Setup::provider("tcp")], || {
        let error = open_with(&[("CCL_ATL_TRANSPORT", "ofi"), ("CCL_MNIC_NAME", "ib")]).err().unwrap();
        assert_eq!(error.to_string(), "CCL_MNIC_NAME matches none of libfabric's NICs: lo, rail0, rail1");
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    });
}

#[test]
fn a_missing_provider_is_named() {
    in_each([Setup::provider("unheard-of")], || {
        assert!(refusal(&[]).ends_with("endpoints with FI_PROVIDER=unheard-of"));
        assert!(ofi::describe().unwrap().ends_with(" (no usable provider)"));
    });
}

#[test]
fn an_old_library_is_refused() {
    in_each([Setup::strict().with("STRICT_IS_OLD", "1")], || {
        assert_eq!(refusal(&[]), "cannot use libfabric: it is version 1.12, and 1.13 is needed");
        assert!(open_with(&[]).unwrap().is_none());
    });
}

#[test]
fn a_library_that_does_not_load_gives_the_loaders_words() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libfabric.so.1"), "").unwrap();
    in_each([Setup::provider("tcp").with("LD_LIBRARY_PATH", folder.path().to_str().unwrap())], || {
        assert!(refusal(&[]).ends_with("libfabric.so.1: file too short"));
        assert!(open_with(&[]).unwrap().is_none() && ofi::describe().is_none());
    });
}

#[test]
fn signals_and_affinity_are_as_before() {
    let state = || {
        let handler = |signal| {
            // SAFETY: zeros are a valid `sigaction`, and the call only writes it.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                action.sa_sigaction
            }
        };
        (Vec::from_iter((1..32).map(handler)), ccl_transport::machine::allowed_cpus())
    };
    in_each(Setup::all(), || {
        let before = state();
        let opened = open();
        assert_eq!(state(), before);
        drop(opened);
        assert_eq!(state(), before);
    });
}
