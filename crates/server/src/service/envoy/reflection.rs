//! Server reflection, so that a tool such as grpcurl needs no `.proto` files. v1 and v1alpha have the same messages.

use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, Limited};
use prost::{Message, Oneof};
use prost_reflect::FileDescriptor;

use super::grpc::{self, Framed};
use super::schema::{HEALTH, POOL, RATE_LIMIT};
use crate::runtime::RequestBody;
use crate::service::body::Reply;

/// Of all the questions on one stream.
const MOST_BYTES: usize = 64 * 1024;
const NOT_FOUND: i32 = 5;

#[derive(Clone, Message)]
struct Request {
    #[prost(string, tag = "1")]
    host: String,
    #[prost(oneof = "Wanted", tags = "3, 4, 5, 6, 7")]
    wanted: Option<Wanted>,
}

#[derive(Clone, Oneof)]
enum Wanted {
    #[prost(string, tag = "3")]
    File(String),
    #[prost(string, tag = "4")]
    Symbol(String),
    #[prost(bytes, tag = "5")]
    Extension(Vec<u8>),
    #[prost(string, tag = "6")]
    ExtensionsOf(String),
    #[prost(string, tag = "7")]
    Services(String),
}

#[derive(Message)]
struct Answer {
    #[prost(message, optional, tag = "2")]
    request: Option<Request>,
    #[prost(oneof = "Found", tags = "4, 5, 6, 7")]
    found: Option<Found>,
}

#[derive(Oneof)]
enum Found {
    #[prost(message, tag = "4")]
    Files(Encoded),
    #[prost(message, tag = "5")]
    NoExtensions(Named),
    #[prost(message, tag = "6")]
    Services(Encoded),
    #[prost(message, tag = "7")]
    Error(Failure),
}

/// A list of messages that are already encoded.
#[derive(Message)]
struct Encoded {
    #[prost(bytes, repeated, tag = "1")]
    items: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct Failure {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// A client waits for each answer before it asks again.
pub(super) fn converse(body: RequestBody) -> Response<Reply> {
    grpc::stream(async move |frames| {
        let (mut body, mut arrived) = (Limited::new(body, MOST_BYTES), Vec::new());
        loop {
            match grpc::split_message(&arrived) {
                Ok(Some((message, rest))) => {
                    let Ok(request) = Request::decode(message) else { break };
                    arrived = rest.to_vec();
                    let answer =
                        Answer { found: Some(find(request.wanted.as_ref())), request: Some(request) };
                    frames.send(Frame::data(Framed::of(&answer))).await.ok();
                }
                Ok(None) => match body.frame().await {
                    Some(Ok(frame)) => arrived.extend(frame.into_data().unwrap_or_default()),
                    None if arrived.is_empty() => return grpc::status(grpc::OK, ""),
                    _ => break,
                },
                Err(_) => break,
            }
        }
        grpc::status(grpc::INVALID_ARGUMENT, "Send whole, uncompressed messages, of at most 64 KiB in all.")
    })
}

fn find(wanted: Option<&Wanted>) -> Found {
    let found = match wanted {
        Some(Wanted::File(name)) => POOL.get_file_by_name(name).map(with_imports),
        Some(Wanted::Symbol(name)) => file_of(name).map(with_imports),
        Some(Wanted::ExtensionsOf(name)) => {
            POOL.get_message_by_name(name).map(|_| Found::NoExtensions(Named { name: name.clone() }))
        }
        Some(Wanted::Services(_)) => {
            let items = [RATE_LIMIT, HEALTH].map(|name| Named { name: name.to_owned() }.encode_to_vec());
            Some(Found::Services(Encoded { items: items.into() }))
        }
        Some(Wanted::Extension(_)) | None => None,
    };
    found.unwrap_or_else(|| Found::Error(Failure { code: NOT_FOUND, message: "not found".to_owned() }))
}

/// A method or a field is in the file of what holds it.
fn file_of(symbol: &str) -> Option<FileDescriptor> {
    let (outer, inner) = symbol.rsplit_once('.')?;
    let service = POOL.get_service_by_name(symbol).or_else(|| {
        POOL.get_service_by_name(outer)
            .filter(|service| service.methods().any(|method| method.name() == inner))
    });
    let message = POOL.get_message_by_name(symbol).or_else(|| {
        POOL.get_message_by_name(outer).filter(|message| message.get_field_by_name(inner).is_some())
    });
    (service.map(|service| service.parent_file()))
        .or(message.map(|message| message.parent_file()))
        .or(POOL.get_enum_by_name(symbol).map(|choice| choice.parent_file()))
}

fn with_imports(file: FileDescriptor) -> Found {
    let (mut files, mut next) = (vec![file], 0);
    while let Some(file) = files.get(next).cloned() {
        let imports: Vec<_> = file.dependencies().filter(|import| !files.contains(import)).collect();
        files.extend(imports);
        next += 1;
    }
    Found::Files(Encoded { items: files.iter().map(FileDescriptor::encode_to_vec).collect() })
}
