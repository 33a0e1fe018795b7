//! What providers differ in, beyond what their attributes tell.

use std::path::Path;

/// Kinds of provider, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A NIC moves the data, past the kernel.
    Rdma,
    /// libfabric's own TCP.
    Tcp,
    /// The same under `ofi_rxm`, which costs a copy and can't be told which sends to acknowledge.
    LayeredTcp,
    /// Emulations, shared memory, and providers not known here.
    Other,
}

impl Kind {
    /// The kind of a provider, by its full name, on a device.
    pub fn of(provider: &str, device: &str) -> Self {
        // With `PSM3_MULTIRAIL` there is one device, named after all its NICs.
        let device = device.rsplit([':', ';']).next().unwrap_or(device);
        let is_emulated = device.starts_with("rxe") || device.starts_with("siw");
        match provider {
            "tcp" | "net" => Self::Tcp,
            "tcp;ofi_rxm" | "net;ofi_rxm" => Self::LayeredTcp,
            "verbs;ofi_rxm" | "efa" | "opx" | "cxi" | "psm2" if !is_emulated => Self::Rdma,
            // It also runs over sockets, and then its devices are network interfaces.
            "psm3" if !is_emulated && Path::new("/sys/class/infiniband").join(device).exists() => Self::Rdma,
            _ => Self::Other,
        }
    }

    pub fn is_tcp(self) -> bool {
        matches!(self, Self::Tcp | Self::LayeredTcp)
    }
}

/// Whether a completion queue's descriptor wakes for all the work that the provider has to do.
///
/// The others have none, or need polls to resend on time, or would start a thread to serve it. That of `net`
/// is always readable.
pub fn can_sleep(provider: &str) -> bool {
    matches!(provider, "tcp" | "tcp;ofi_rxm" | "verbs;ofi_rxm")
}

/// Whether all of a process's domains are one inside the provider, which must then lock it.
pub fn shares_domain(provider: &str) -> bool {
    provider.starts_with("psm")
}

/// Whether a device is a second name for others: PSM3's own choice among them, or verbs' XRC mode.
pub fn is_alias(device: &str) -> bool {
    device.starts_with("autoselect_one:") || device.ends_with("-xrc")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hardware_counts_as_rdma() {
        for (provider, device) in [("verbs;ofi_rxm", "mlx5_0"), ("efa", "rdmap0s6-rdm"), ("cxi", "cxi0")] {
            assert_eq!(Kind::of(provider, device), Kind::Rdma);
        }
        for (provider, device) in [("verbs;ofi_rxm", "rxe0"), ("psm3", "eth0"), ("udp;ofi_rxd", "eth0")] {
            assert_eq!(Kind::of(provider, device), Kind::Other);
        }
    }
}
