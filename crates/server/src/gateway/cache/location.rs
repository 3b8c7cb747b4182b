//! Reading `Location` and `Content-Location`, in which an upstream speaks of its own name and base path.

use std::collections::BTreeSet;

use http::Uri;
use tidegate::Policy;

use super::resource::host_name;

/// Those of all pools together. A wrong match costs one needless miss.
#[derive(Debug, Default)]
pub(super) struct Aliases {
    hosts: BTreeSet<String>,
    base_paths: BTreeSet<String>,
}

impl Aliases {
    pub(super) fn of(policy: &Policy) -> Self {
        let (file, mut aliases) = (policy.file(), Self::default());
        let named = file.upstream.iter().chain(file.routes.iter().flat_map(|route| &route.upstream));
        let servers = file.upstreams.values().flat_map(|pool| pool.servers.iter());
        for url in named.chain(servers).filter_map(|url| url.parse::<Uri>().ok()) {
            aliases.hosts.extend(url.scheme().and(url.host()).map(|host| host_name(host.as_bytes())));
            let base_path = url.path().trim_end_matches('/');
            aliases.base_paths.extend((!base_path.is_empty()).then(|| base_path.to_owned()));
        }
        for pool in file.upstreams.values() {
            let set = pool.set_headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("host"));
            let hosts = set.map(|(_, host)| host.as_bytes()).chain(pool.host.iter().map(|it| it.as_bytes()));
            aliases.hosts.extend(hosts.map(host_name));
        }
        aliases
    }

    /// The paths on `host` that a reference may mean, in the answer to a request for `base`.
    pub(super) fn paths(&self, reference: &str, host: &str, base: &str) -> Vec<String> {
        let Some(path) = self.resolve(reference, host, base) else { return Vec::new() };
        let below = self.base_paths.iter().filter_map(|base_path| path.strip_prefix(base_path));
        below.chain([path.as_str()]).map(str::to_owned).collect()
    }

    fn resolve(&self, reference: &str, host: &str, base: &str) -> Option<String> {
        let reference = reference.split(['?', '#']).next().filter(|path| !path.is_empty())?;
        let has_scheme = reference.split('/').next().is_some_and(|first| first.ends_with(':'));
        if has_scheme || reference.starts_with("//") {
            let url: Uri = format!("http://{}", reference.split_once("//")?.1).parse().ok()?;
            let named = host_name(url.host()?.as_bytes());
            return (named == host || self.hosts.contains(&named)).then(|| url.path().to_owned());
        }
        let folder = if reference.starts_with('/') { "" } else { &base[..=base.rfind('/')?] };
        Some(format!("{folder}{reference}"))
    }
}
