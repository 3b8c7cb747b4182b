//! Countries and continents from a MaxMind-format database.

use std::net::IpAddr;
use std::path::Path;

#[cfg(feature = "geoip")]
pub(super) struct GeoDatabase(maxminddb::Reader<Vec<u8>>);

#[cfg(feature = "geoip")]
impl GeoDatabase {
    /// It is held in memory whole.
    const LARGEST: u64 = 2 << 30;

    pub(super) fn open(path: &Path) -> Result<Self, String> {
        let unreadable =
            |why: String| format!("cannot read {} as a MaxMind-format database: {why}", path.display());
        let bytes = crate::policy::source::read_named(path, Self::LARGEST);
        let bytes = bytes.map_err(|error| unreadable(error.to_string()))?;
        maxminddb::Reader::from_source(bytes).map(Self).map_err(|error| unreadable(error.to_string()))
    }

    /// The text at `record.field`.
    pub(super) fn text(&self, address: IpAddr, record: &str, field: &str) -> Option<&str> {
        self.0.lookup(address).ok()?.decode_path(&maxminddb::path![record, field]).ok()?
    }
}

#[cfg(not(feature = "geoip"))]
pub(super) enum GeoDatabase {}

#[cfg(not(feature = "geoip"))]
impl GeoDatabase {
    pub(super) fn open(_: &Path) -> Result<Self, String> {
        Err("this needs the `geoip` feature of the `tidegate` crate".to_owned())
    }

    pub(super) fn text(&self, _: IpAddr, _: &str, _: &str) -> Option<&str> {
        match *self {}
    }
}

impl std::fmt::Debug for GeoDatabase {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("GeoDatabase")
    }
}
