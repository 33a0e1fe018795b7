//! What damage does to the messages on lines.

use super::bulletin::Bulletin;
use super::lines::{Request, Response};
use super::news::{Fate, Item, News, Note};
use crate::fuzz;
use crate::session::Message;
use crate::{Activity, Posting};
use ccl_core::Error;

#[test]
fn damaged_requests_and_responses() {
    fuzz::run(&[vec![1, 0], vec![0x80, 1, 1, 3]], 5_000, |bytes| Request::decode(bytes).is_ok());
    fuzz::message(&[Response::Accepted, Response::Crossed], 5_000, drop);
}

#[test]
fn damaged_notes() {
    let seeds = [
        Note::News(
            1,
            News::Fate(Fate::Failed { reason: (&Error::argument("no")).into(), context: 2, finished: 300 }),
        ),
        Note::News(2, News::Fate(Fate::Unreachable("no route".into()))),
        Note::News(3, News::Within(0, Item::Surveyed(1, Activity::default()))),
        Note::News(4, News::Within(7, Item::Posted(2, Posting::default()))),
        Note::News(5, News::Within(300, Item::Left { finished: 3 })),
        Note::Answer(1, Activity::default(), 9),
        Note::Question(1),
        Note::Time(u64::MAX),
    ];
    fuzz::message(&seeds, 20_000, |note| match note {
        Note::News(rank, news) => {
            let mut bulletin = Bulletin::default();
            assert!(bulletin.learn(rank, &news) && !bulletin.learn(rank, &news));
            _ = (bulletin.word_of(rank, 0), bulletin.losses().count(), bulletin.digest().count());
        }
        Note::Answer(_, activity, _) => _ = activity.to_string(),
        Note::Question(_) | Note::Heard | Note::TimeWanted | Note::Time(_) => {}
    });
}
