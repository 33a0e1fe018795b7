//! What damage does to the messages on lines.

use super::lines::{Request, Response};
use super::news::{Bulletin, Called, Fate, Note, Standing};
use crate::fuzz;
use crate::session::Message;
use ccl_core::{Error, Signature};

#[test]
fn damaged_requests_and_responses() {
    fuzz::run(&[vec![1, 0], vec![0x80, 1, 1, 3]], 5_000, |bytes| Request::decode(bytes).is_ok());
    fuzz::message(&[Response::Accepted, Response::Crossed], 5_000, drop);
}

#[test]
fn damaged_notes() {
    let seeds = [
        Note::Fate(1, Fate::Failed { reason: (&Error::argument("no")).into(), finished: 300 }),
        Note::Fate(2, Fate::Unreachable("no route".into())),
        Note::Answer(Standing { finished: 7, slept_in: Some((8, Called(Signature::default()))), sent: 9 }),
        Note::Question,
    ];
    fuzz::message(&seeds, 20_000, |note| match note {
        Note::Fate(rank, fate) => {
            let mut bulletin = Bulletin::default();
            assert!(bulletin.learn(rank, &fate) && !bulletin.learn(rank, &fate));
            _ = bulletin.failure_within(u64::MAX);
        }
        Note::Answer(standing) => _ = standing.slept_in.map(|(_, Called(signature))| signature.to_string()),
        Note::Question => {}
    });
}
