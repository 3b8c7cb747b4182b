//! A set of networks.

use std::net::IpAddr;

use ipnet::IpNet;

/// Sorted and disjoint, so that a list of any length takes one binary search.
#[derive(Clone, Debug, Default)]
pub(crate) struct Networks(Vec<(u128, u128)>);

impl Networks {
    pub(crate) fn new<'a>(networks: impl Iterator<Item = &'a IpNet>) -> Self {
        let merged = IpNet::aggregate(&networks.copied().collect());
        let mut ranges: Vec<_> =
            merged.iter().map(|net| (position(net.network()), position(net.broadcast()))).collect();
        ranges.sort_unstable();
        Self(ranges)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let address = position(address);
        self.0[..self.0.partition_point(|(first, _)| *first <= address)]
            .last()
            .is_some_and(|(_, last)| address <= *last)
    }
}

impl super::Policy {
    /// The network whose clients share a counter with this address.
    #[inline]
    pub fn client_network(&self, address: IpAddr) -> IpNet {
        self.locator.group(address)
    }

    /// The first address of the network of the client behind `peer`. `None` if only trusted proxies are named.
    #[doc(hidden)]
    #[inline]
    pub fn identify_client_network(&self, peer: IpAddr, headers: &http::HeaderMap) -> Option<IpAddr> {
        let client = self.locator.locate(Some(peer), headers).client?;
        (!self.locator.trusts(client)).then(|| self.client_network(client).addr())
    }
}

/// IPv4 comes first and IPv6 after it, so that `::/0` holds no IPv4 client. The top of IPv6, which
/// this squeezes, is multicast.
#[inline]
fn position(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits().saturating_add(1 << 32),
    }
}
