//! Choosing among a host's network adapters, whether they carry TCP or a fabric.

use ccl_core::{NetworkSettings, NicPolicy};
use std::cmp::Reverse;

/// What the choice of an adapter rests on.
#[derive(Clone, Debug, Default)]
pub struct Nic {
    /// As `CCL_MNIC_NAME` matches it.
    pub name: String,
    /// The NUMA node that it hangs on.
    pub node: Option<u32>,
    /// Its speed, or 0 if that is unknown.
    pub bits_per_second: u64,
}

/// Where a rank sits on its host.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The NUMA node that it is confined to.
    pub node: Option<u32>,
    /// How many of the host's ranks come before it.
    pub index: usize,
}

/// The indices of the adapters that a rank uses, nearest first.
///
/// Only the fastest of the allowed ones count, since packets go to each in turn. Ranks that have equally near
/// ones start at different ones.
pub fn choose(nics: &[Nic], position: Position, settings: &NetworkSettings) -> Vec<usize> {
    let mut chosen = Vec::from_iter((0..nics.len()).filter(|&index| settings.allows_nic(&nics[index].name)));
    let fastest = chosen.iter().map(|&index| nics[index].bits_per_second).max().unwrap_or(0);
    chosen.retain(|&index| nics[index].bits_per_second > fastest / 2 || fastest == 0);
    let is_near = |&index: &usize| nics[index].node.zip(position.node).is_none_or(|(its, own)| its == own);
    chosen.sort_by_key(|index| Reverse(is_near(index)));
    let nearest = chosen.iter().filter(|index| is_near(index) == is_near(&chosen[0])).count();
    chosen[..nearest].rotate_left(position.index % nearest.max(1));
    chosen.truncate(match settings.nic_policy {
        NicPolicy::None => 1,
        NicPolicy::Local => nearest,
        NicPolicy::Global => nics.len(),
    });
    chosen.truncate(settings.most_nics.map_or(usize::MAX, |most| most.get().into()));
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;
    use ccl_core::Settings;

    #[test]
    fn the_nearest_fast_adapters_come_first() {
        let nics = [("eno1", 0, 1), ("ib0", 0, 200), ("ib1", 1, 200), ("ib2", 1, 200)].map(
            |(name, node, gigabits)| Nic {
                name: name.into(),
                node: Some(node),
                bits_per_second: gigabits << 30,
            },
        );
        let chosen = |index, variables: &[(&str, &str)]| {
            let settings = Settings::parse(variables.iter().copied()).unwrap().network;
            choose(&nics, Position { node: Some(1), index }, &settings)
        };
        assert_eq!([chosen(0, &[]), chosen(1, &[])], [[2], [3]]);
        assert_eq!(chosen(1, &[("CCL_MNIC", "local")]), [3, 2]);
        assert_eq!(chosen(0, &[("CCL_MNIC", "global")]), [2, 3, 1]);
        assert_eq!(chosen(0, &[("CCL_MNIC", "global"), ("CCL_MNIC_COUNT", "2")]), [2, 3]);
        assert_eq!(chosen(0, &[("CCL_MNIC", "local"), ("CCL_MNIC_NAME", "^ib")]), [0]);
        assert_eq!(chosen(0, &[("CCL_MNIC_NAME", "none")]), []);
    }
}
