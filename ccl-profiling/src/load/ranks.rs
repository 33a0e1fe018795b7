//! Telling which members of different communicators are one rank, and numbering the ranks.

use super::file::Source;
use crate::format;
use crate::trace::{Communicator, Member, Rank, Trace};
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

/// Adds the job's communicators, members and ranks. Members are in the order of the files and of their numbers there.
pub fn add_all(trace: &mut Trace, sources: &[Source]) {
    let (mut communicators, mut seats) = (HashMap::new(), HashSet::new());
    for (process, source) in sources.iter().enumerate() {
        let first_rank = trace.ranks.len();
        for (about, rank) in source.members.values().zip(identify(source)) {
            trace.ranks.resize_with(trace.ranks.len().max(first_rank + rank + 1), || Rank {
                process,
                ..Rank::default()
            });
            // A copy of a file must not count as the same rank again.
            let is_copy = !seats.insert((about.communicator, about.rank));
            let key = (about.communicator, about.size, is_copy.then_some(process));
            let communicator = *communicators.entry(key).or_insert(trace.communicators.len());
            if communicator == trace.communicators.len() {
                trace.communicators.push(Communicator { size: about.size as usize, members: Vec::new() });
            }
            trace.communicators[communicator].members.push(trace.members.len());
            let time = |time| trace.processes[process].time_of(time).unwrap_or(0);
            let (joining, joined, rank) = (time(about.joining), time(about.joined), first_rank + rank);
            trace.members.push(Member { about: about.clone(), communicator, rank, joining, joined });
        }
    }
    for communicator in &mut trace.communicators {
        communicator.members.sort_by_key(|&member| trace.members[member].about.rank);
    }
}

/// Which of the process's ranks each of a file's members is.
///
/// A process is one rank, unless it is in one communicator twice. Then a member is the rank that it was split from, or
/// else the one whose thread joined, or else the one that has had its place before.
fn identify(source: &Source) -> Vec<usize> {
    let members = &source.members;
    if HashSet::<_>::from_iter(members.values().map(|it| it.communicator)).len() == members.len() {
        return vec![0; members.len()];
    }
    let (mut by_number, mut by_thread, mut by_place) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut taken, mut count) = (HashSet::new(), 0);
    // A thread that joins as several ranks of one communicator is none of them in particular.
    let mut joins = HashSet::new();
    let is_again = |it: &&format::Member| !joins.insert((it.thread, it.communicator));
    let shared_threads = HashSet::<_>::from_iter(members.values().filter(is_again).map(|it| it.thread));
    let identify = |(&number, member): (&u32, &format::Member)| {
        let place = (member.rank, member.size);
        let thread = Some(member.thread).filter(|thread| !shared_threads.contains(thread));
        let parent = member.parent.and_then(|parent| by_number.get(&parent));
        let known = [parent, thread.and_then(|it| by_thread.get(&it)), by_place.get(&place)];
        let free =
            known.into_iter().flatten().copied().find(|&rank| !taken.contains(&(member.communicator, rank)));
        let rank = free.unwrap_or(count);
        count = count.max(rank + 1);
        taken.insert((member.communicator, rank));
        by_number.insert(number, rank);
        by_thread.extend(thread.map(|thread| (thread, rank)));
        by_place.entry(place).or_insert(rank);
        rank
    };
    members.iter().map(identify).collect()
}

/// Puts communicators in the order of their making, and numbers the ranks and puts them in order. The times of
/// joining must be on one clock.
///
/// Ranks get their numbers in the widest communicator that was not made from another. One that is not in it keeps the
/// number with which it joined, if no other has that.
pub fn number_all(trace: &mut Trace) {
    let members = &mut trace.members;
    trace.communicators.sort_by_cached_key(|it| {
        let lowest = it.members.iter().map(|&member| members[member].rank).min();
        (it.members.iter().map(|&member| members[member].joined).min(), lowest)
    });
    for (index, communicator) in trace.communicators.iter().enumerate() {
        communicator.members.iter().for_each(|&member| members[member].communicator = index);
    }
    let mut order = Vec::from_iter(&trace.communicators);
    order.sort_by_key(|communicator| {
        let is_derived = communicator.members.iter().any(|&member| members[member].about.parent.is_some());
        Reverse((!is_derived).then_some(communicator.size))
    });
    let (mut numbers, mut taken) = (vec![None; trace.ranks.len()], BTreeSet::new());
    for (index, communicator) in order.iter().enumerate() {
        for member in communicator.members.iter().map(|&member| &members[member]) {
            numbers[member.rank].get_or_insert_with(|| {
                let own = member.about.rank as usize;
                let number = taken.last().filter(|_| taken.contains(&own)).map_or(own, |last| last + 1);
                taken.insert(number);
                number
            });
        }
        // Those of ranks that left no file stay theirs.
        taken.extend(0..if index == 0 { communicator.size } else { 0 });
    }
    let mut ranks = Vec::from_iter(trace.ranks.drain(..).enumerate());
    ranks.iter_mut().for_each(|(index, rank)| rank.number = numbers[*index].expect("each rank is a member"));
    ranks.sort_by_key(|(_, rank)| rank.number);
    let places = HashMap::<_, _>::from_iter(ranks.iter().enumerate().map(|(new, (old, _))| (*old, new)));
    members.iter_mut().for_each(|member| member.rank = places[&member.rank]);
    trace.ranks.extend(ranks.into_iter().map(|(_, rank)| rank));
}
