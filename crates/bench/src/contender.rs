//! The programs that are compared, and how each is started.

use std::path::PathBuf;

use crate::api::Api;
use crate::feature::Feature;

/// The contender that every ratio is taken against.
pub(crate) const OURS: &str = "tidegate";

#[derive(Debug)]
pub(crate) struct Contender {
    pub name: &'static str,
    /// Started in order on the measured core, and all counted. The last takes the requests.
    pub services: &'static [Service],
    pub api: Api,
    /// Headers that its answers must carry.
    pub headers: &'static [&'static str],
    pub feature: Feature,
}

/// One process.
#[derive(Debug)]
pub(crate) struct Service {
    /// It is ready once it listens on the port that templates know as `ports.NAME`.
    pub name: &'static str,
    pub program: &'static str,
    /// A template, split at spaces.
    pub arguments: &'static str,
    /// Names and templates of files to write in its working directory.
    pub files: &'static [(&'static str, &'static str)],
}

impl Contender {
    /// The variable that would name a program of its which nothing installs.
    pub(crate) fn absent_program(&self) -> Option<String> {
        let needs = self.services.iter().find(|service| service.program == LIMITADOR.program);
        needs.map(Service::variable).filter(|variable| std::env::var_os(variable).is_none())
    }
}

impl Service {
    pub(crate) fn path(&self) -> std::io::Result<PathBuf> {
        std::env::var_os(self.variable()).map_or_else(|| Ok(self.program.into()), std::path::absolute)
    }

    /// The environment variable that gives its program's path.
    pub(crate) fn variable(&self) -> String {
        format!("{}_BIN", self.program.to_uppercase().replace('-', "_"))
    }
}

macro_rules! configs {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../configs/", $name)))),+]
    };
}

pub(crate) const UPSTREAM: Service = Service {
    name: "upstream",
    program: "nginx",
    arguments: "-e stderr -p . -c upstream.conf",
    files: configs!["upstream.conf", "nginx-common.conf"],
};

pub(crate) const TIDEGATE: Service = Service {
    name: "tidegate",
    program: "tidegate",
    arguments: "serve -c tidegate.yaml",
    files: configs!["tidegate.yaml", "ratelimit.yaml"],
};

const NGINX: Service = Service {
    name: "nginx",
    program: "nginx",
    arguments: "-e stderr -p . -c nginx.conf",
    files: configs!["nginx.conf", "nginx-common.conf"],
};

const HAPROXY: Service = Service {
    name: "haproxy",
    program: "haproxy",
    arguments: "-db -f haproxy.cfg",
    files: configs!["haproxy.cfg", "haproxy-routes.map"],
};

const ENVOY: Service = Service {
    name: "envoy",
    program: "envoy",
    arguments: "--concurrency 1 --disable-hot-restart --log-level error -c envoy.yaml",
    files: configs!["envoy.yaml"],
};

const ENVOY_ASKING: Service = Service {
    arguments: "--concurrency 1 --disable-hot-restart --log-level error -c envoy-asking.yaml",
    files: configs!["envoy-asking.yaml"],
    ..ENVOY
};

pub(crate) const VALKEY: Service = Service {
    name: "valkey",
    program: "valkey-server",
    arguments: "--bind 127.0.0.1 --port {{ports.valkey}} --save  --loglevel warning",
    files: &[],
};

/// Its port is for gRPC unless it is asked by HTTP. Its cache must hold every counter.
const LIMITADOR: Service = Service {
    name: "limitador",
    program: "limitador-server",
    arguments: "-b 127.0.0.1 -B 127.0.0.1 {{ '-P %d -p %d' |format(ports.limitador, ports.spare) if api == 'limitador_check' \
                else '-p %d -P %d'|format(ports.limitador, ports.spare) }} limitador.yaml \
                {{ 'redis redis://127.0.0.1:%d'|format(ports.valkey) if ports.valkey else 'memory --cache 1000000' }}",
    files: configs!["limitador.yaml"],
};

const THROTTLECRAB: Service = Service {
    name: "throttlecrab",
    program: "throttlecrab-server",
    arguments: "--http --http-host 127.0.0.1 --http-port {{ports.throttlecrab}} --log-level error",
    files: &[],
};

const fn ours(api: Api, services: &'static [Service]) -> Contender {
    Contender {
        name: OURS,
        services,
        api,
        headers: &["ratelimit", "x-ratelimit-remaining"],
        feature: Feature::None,
    }
}

const fn peer(name: &'static str, api: Api, services: &'static [Service]) -> Contender {
    Contender { name, services, api, headers: &[], feature: Feature::None }
}

/// Tidegate on its memory store, to show what a shared one adds.
pub(crate) const IN_MEMORY: Contender = Contender { name: "memory", ..ours(Api::Proxy, &[TIDEGATE]) };

pub(crate) const GATEWAYS: &[Contender] = &[
    ours(Api::Proxy, &[TIDEGATE]),
    peer("nginx", Api::Proxy, &[NGINX]),
    peer("haproxy", Api::Proxy, &[HAPROXY]),
    peer("envoy", Api::Proxy, &[ENVOY]),
];

pub(crate) const ALONE: &[Contender] = &[ours(Api::Proxy, &[TIDEGATE])];
pub(crate) const WITH_STORE: &[Contender] = &[ours(Api::Proxy, &[VALKEY, TIDEGATE])];
pub(crate) const WITH_AND_WITHOUT_STORE: &[Contender] = &[ours(Api::Proxy, &[VALKEY, TIDEGATE]), IN_MEMORY];

pub(crate) const SHARED_GATEWAYS: &[Contender] = &[
    ours(Api::Proxy, &[VALKEY, TIDEGATE]),
    IN_MEMORY,
    peer("limitador", Api::Proxy, &[VALKEY, LIMITADOR, ENVOY_ASKING]),
];

pub(crate) const GRPC: &[Contender] =
    &[ours(Api::Grpc, &[TIDEGATE]), peer("limitador", Api::Grpc, &[LIMITADOR])];
pub(crate) const OUR_GRPC: &[Contender] = &[ours(Api::Grpc, &[TIDEGATE])];
pub(crate) const SHARED_GRPC: &[Contender] =
    &[ours(Api::Grpc, &[VALKEY, TIDEGATE]), peer("limitador", Api::Grpc, &[VALKEY, LIMITADOR])];
pub(crate) const CHECK: &[Contender] =
    &[ours(Api::Check, &[TIDEGATE]), peer("limitador", Api::LimitadorCheck, &[LIMITADOR])];
pub(crate) const SINGLE_CHECK: &[Contender] =
    &[ours(Api::Check, &[TIDEGATE]), peer("throttlecrab", Api::Throttlecrab, &[THROTTLECRAB])];
pub(crate) const BATCH_CHECK: &[Contender] = &[ours(Api::Batch, &[TIDEGATE])];
pub(crate) const FORWARD_AUTH: &[Contender] = &[ours(Api::ForwardAuth, &[TIDEGATE])];

const fn variant(name: &'static str, api: Api, feature: Feature) -> Contender {
    Contender { name, feature, ..ours(api, &[TIDEGATE]) }
}

const fn metered(api: Api) -> [Contender; 4] {
    [
        ours(api, &[TIDEGATE]),
        variant("sqlite", api, Feature::Sqlite),
        variant("postgres", api, Feature::Postgres),
        variant("jwt", api, Feature::Jwt),
    ]
}

pub(crate) const METERED_PROXY: &[Contender] = &metered(Api::Proxy);
pub(crate) const METERED_CHECK: &[Contender] = &metered(Api::Check);
pub(crate) const WITH_KEYS: &[Contender] = &[variant(OURS, Api::Proxy, Feature::Sqlite)];
pub(crate) const OBSERVED_BATCH: &[Contender] = &[variant(OURS, Api::Batch, Feature::Sketch)];

pub(crate) const CACHES: &[Contender] = &[
    variant(OURS, Api::Proxy, Feature::Cache),
    Contender { feature: Feature::Cache, ..peer("nginx", Api::Proxy, &[NGINX]) },
    variant("control", Api::Proxy, Feature::None),
];

pub(crate) const GUARDED: &[Contender] = &[
    ours(Api::Proxy, &[TIDEGATE]),
    variant("fixed", Api::Proxy, Feature::FixedPool),
    variant("adaptive", Api::Proxy, Feature::AdaptivePool),
    variant("concurrent", Api::Proxy, Feature::Concurrent),
    variant("settled", Api::Proxy, Feature::Settled),
];

pub(crate) const OBSERVED: &[Contender] = &[
    ours(Api::Proxy, &[TIDEGATE]),
    variant("sketch", Api::Proxy, Feature::Sketch),
    variant("access-log", Api::Proxy, Feature::AccessLog),
];
