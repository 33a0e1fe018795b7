//! How ranks come together, or fail to.

use crate::support::{Child, die, settings, spawn};
use ccl::{Communicator, ErrorKind, UniqueId};
use std::time::Duration;

fn errors(claims: &[(usize, usize)], timeout: &str) -> Vec<ccl::Error> {
    let (id, settings) = (UniqueId::new().unwrap(), settings(&[("CCL_TIMEOUT", timeout)]));
    spawn(claims.len(), |i| Communicator::join_with(&id, claims[i].0, claims[i].1, &settings).unwrap_err())
}

#[test]
fn a_rank_never_comes() {
    for error in errors(&[(1, 4), (3, 4)], "1") {
        assert!(
            error.kind() == ErrorKind::Timeout && error.to_string().contains("rank 0, rank 2 did not"),
            "{error}"
        );
    }
}

#[test]
fn two_claim_one_rank() {
    for error in errors(&[(0, 3), (1, 3), (1, 3)], "60") {
        assert_eq!(error.to_string(), "rank 1 joined twice");
    }
}

#[test]
fn ranks_disagree_on_their_number() {
    for error in errors(&[(0, 2), (1, 3)], "60") {
        assert!(error.to_string().contains("one of 2") && error.to_string().contains("one of 3"), "{error}");
    }
}

#[test]
fn a_rank_dies_while_joining() {
    let id = UniqueId::new().unwrap();
    let victim = Child::fork(|| {
        std::thread::spawn(|| (std::thread::sleep(Duration::from_secs(2)), die()));
        _ = Communicator::join_with(&id, 2, 3, &settings(&[]));
    });
    let error = Communicator::join_with(&id, 0, 3, &settings(&[])).unwrap_err();
    assert_eq!(error.to_string(), "rank 2 died while joining");
    assert!(!victim.succeeds());
}
