//! The services and messages that are served, described for reflection and for JSON. Fields that Tidegate
//! neither reads nor writes are left out.

use std::sync::LazyLock;

use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumValueDescriptorProto, FieldDescriptorProto,
    FileDescriptorProto, MethodDescriptorProto, ServiceDescriptorProto,
};
use prost_reflect::{DescriptorPool, MethodDescriptor};

pub(super) const RATE_LIMIT: &str = "envoy.service.ratelimit.v3.RateLimitService";
pub(super) const HEALTH: &str = "grpc.health.v1.Health";

const HEADER_FILE: &str = "envoy/config/core/v3/base.proto";
const UNIT_FILE: &str = "envoy/type/v3/ratelimit_unit.proto";
const DESCRIPTOR_FILE: &str = "envoy/extensions/common/ratelimit/v3/ratelimit.proto";

/// In the order of their numbers. Only an answer can have the last.
const UNITS: [&str; 8] = ["UNKNOWN", "SECOND", "MINUTE", "HOUR", "DAY", "MONTH", "YEAR", "WEEK"];

pub(super) static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let header = message("HeaderValue", &[(1, "key", "string"), (2, "value", "string")]);
    let files = [
        FileDescriptorProto { message_type: vec![header], ..file(HEADER_FILE, &[]) },
        FileDescriptorProto { enum_type: vec![choice("RateLimitUnit", &UNITS[..7])], ..file(UNIT_FILE, &[]) },
        descriptor_file(),
        service_file(),
        health_file(),
    ];
    // The global pool holds protobuf's own types.
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_protos(files).expect("the schema is consistent");
    pool
});

pub(super) fn rate_limit_call() -> MethodDescriptor {
    POOL.get_service_by_name(RATE_LIMIT)
        .and_then(|service| service.methods().next())
        .expect("it is in the schema")
}

fn descriptor_file() -> FileDescriptorProto {
    let fields = [
        (1, "entries", "repeated Entry"),
        (2, "limit", "RateLimitOverride"),
        (3, "hits_addend", ".google.protobuf.UInt64Value"),
        (4, "is_negative_hits", "bool"),
    ];
    let nested_type = vec![
        message("Entry", &[(1, "key", "string"), (2, "value", "string")]),
        message(
            "RateLimitOverride",
            &[
                (1, "requests_per_unit", "uint32"),
                (2, "unit", ".envoy.type.v3.RateLimitUnit"),
                (3, "unit_multiplier", ".google.protobuf.UInt32Value"),
            ],
        ),
    ];
    FileDescriptorProto {
        message_type: vec![DescriptorProto { nested_type, ..message("RateLimitDescriptor", &fields) }],
        ..file(DESCRIPTOR_FILE, &[UNIT_FILE, "google/protobuf/wrappers.proto"])
    }
}

fn service_file() -> FileDescriptorProto {
    let request = [
        (1, "domain", "string"),
        (2, "descriptors", "repeated .envoy.extensions.common.ratelimit.v3.RateLimitDescriptor"),
        (3, "hits_addend", "uint32"),
        (4, "quota_mode", "QuotaMode"),
    ];
    let response = [
        (1, "overall_code", "Code"),
        (2, "statuses", "repeated DescriptorStatus"),
        (3, "response_headers_to_add", "repeated .envoy.config.core.v3.HeaderValue"),
        (5, "raw_body", "bytes"),
        (8, "quota_mode", "QuotaMode"),
    ];
    let limit = [
        (1, "requests_per_unit", "uint32"),
        (2, "unit", "Unit"),
        (3, "name", "string"),
        (4, "unit_multiplier", ".google.protobuf.UInt32Value"),
    ];
    let status = [
        (1, "code", "Code"),
        (2, "current_limit", "RateLimit"),
        (3, "limit_remaining", "uint32"),
        (4, "duration_until_reset", ".google.protobuf.Duration"),
        (6, "shadow_over_limit", "bool"),
    ];
    let response = DescriptorProto {
        enum_type: vec![choice("Code", &["UNKNOWN", "OK", "OVER_LIMIT"])],
        nested_type: vec![
            DescriptorProto { enum_type: vec![choice("Unit", &UNITS)], ..message("RateLimit", &limit) },
            message("DescriptorStatus", &status),
        ],
        ..message("RateLimitResponse", &response)
    };
    FileDescriptorProto {
        message_type: vec![message("RateLimitRequest", &request), response],
        enum_type: vec![choice("QuotaMode", &["DEFAULT", "CHECK_AND_CONSUME", "CHECK", "CONSUME"])],
        service: service("RateLimitService", "RateLimit", &[("ShouldRateLimit", false)]),
        ..file(
            "envoy/service/ratelimit/v3/rls.proto",
            &[
                HEADER_FILE,
                DESCRIPTOR_FILE,
                "google/protobuf/duration.proto",
                "google/protobuf/wrappers.proto",
            ],
        )
    }
}

fn health_file() -> FileDescriptorProto {
    let response = DescriptorProto {
        enum_type: vec![choice("ServingStatus", &["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"])],
        ..message("HealthCheckResponse", &[(1, "status", "ServingStatus")])
    };
    FileDescriptorProto {
        message_type: vec![message("HealthCheckRequest", &[(1, "service", "string")]), response],
        service: service("Health", "HealthCheck", &[("Check", false), ("Watch", true)]),
        ..file("grpc/health/v1/health.proto", &[])
    }
}

/// Its package is its folder.
fn file(path: &str, imports: &[&str]) -> FileDescriptorProto {
    FileDescriptorProto {
        name: Some(path.to_owned()),
        package: path.rsplit_once('/').map(|(folder, _)| folder.replace('/', ".")),
        dependency: imports.iter().map(|import| (*import).to_owned()).collect(),
        syntax: Some("proto3".to_owned()),
        ..FileDescriptorProto::default()
    }
}

/// Each method takes a `{stem}Request`, and answers with one `{stem}Response` or a stream of them.
fn service(name: &str, stem: &str, methods: &[(&str, bool)]) -> Vec<ServiceDescriptorProto> {
    let method = methods.iter().map(|(name, streams)| MethodDescriptorProto {
        name: Some((*name).to_owned()),
        input_type: Some(format!("{stem}Request")),
        output_type: Some(format!("{stem}Response")),
        server_streaming: streams.then_some(true),
        ..MethodDescriptorProto::default()
    });
    vec![ServiceDescriptorProto { name: Some(name.to_owned()), method: method.collect(), options: None }]
}

fn message(name: &str, fields: &[(i32, &str, &str)]) -> DescriptorProto {
    let field = fields.iter().map(|(number, name, written)| {
        let (label, kind) = written
            .strip_prefix("repeated ")
            .map_or((Label::Optional, *written), |kind| (Label::Repeated, kind));
        let scalar = Type::from_str_name(&format!("TYPE_{}", kind.to_uppercase()));
        FieldDescriptorProto {
            name: Some((*name).to_owned()),
            number: Some(*number),
            label: Some(label.into()),
            r#type: scalar.map(Into::into),
            type_name: scalar.is_none().then(|| kind.to_owned()),
            ..FieldDescriptorProto::default()
        }
    });
    DescriptorProto { name: Some(name.to_owned()), field: field.collect(), ..DescriptorProto::default() }
}

fn choice(name: &str, values: &[&str]) -> EnumDescriptorProto {
    let value = (0..).zip(values).map(|(number, name)| EnumValueDescriptorProto {
        name: Some((*name).to_owned()),
        number: Some(number),
        options: None,
    });
    EnumDescriptorProto {
        name: Some(name.to_owned()),
        value: value.collect(),
        ..EnumDescriptorProto::default()
    }
}
