//! Lists of any length. One is sent whole, a page in memory at a time, unless the caller sets a `limit`.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use http::{Response, Version};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use serde::Serialize;
use serde_json::json;
use tidegate::Problem;
use tidegate_ledger::Error;
use tracing::warn;

use super::api::with_header;
use super::call::{Call, failed, invalid};

pub(super) type Reply = Result<Response<ReplyBody>, Problem>;
pub(super) type ReplyBody = UnsyncBoxBody<Bytes, Error>;

const PAGE: usize = 1000;
const MAX_LIMIT: usize = 10_000;

pub(super) fn whole(response: Response<Bytes>) -> Response<ReplyBody> {
    response.map(|bytes| Full::new(bytes).map_err(|never: Infallible| match never {}).boxed_unsync())
}

pub(super) fn reply(body: impl Serialize) -> Reply {
    Ok(whole(super::json_response(&json!(body))))
}

pub(super) struct Page<T> {
    pub(super) rows: Vec<T>,
    pub(super) next: Option<String>,
}

impl<T> Page<T> {
    /// From sorted rows, which were asked for with one to spare to learn whether more follow.
    pub(super) fn cut(mut rows: Vec<T>, limit: usize, cursor: impl Fn(&T) -> String) -> Self {
        let next = (rows.len() > limit).then(|| cursor(&rows[limit - 1]));
        rows.truncate(limit);
        Self { rows, next }
    }
}

/// Something that can be listed.
pub(super) trait Source: Send + Sync + 'static {
    type Row: Serialize + Send;

    fn page(
        &self,
        after: Option<String>,
        limit: usize,
    ) -> impl Future<Output = Result<Page<Self::Row>, Error>> + Send;
}

/// `{"NAME": [...], "next": ...}`
pub(super) async fn as_json(call: &Call, name: &str, source: impl Source) -> Reply {
    let after = call.query.get("after").map(str::to_owned);
    if let Some(limit) = call.query.get("limit") {
        let limit = limit.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
        let limit = limit.ok_or_else(|| invalid(format!("`limit` is a number from 1 to {MAX_LIMIT}.")))?;
        let Page { rows, next } = source.page(after, limit).await.map_err(failed)?;
        return reply(json!({name: rows, "next": next}));
    }
    let (mut head, mut separator) = (format!("{{\"{name}\":["), "");
    let write = move |page: &Page<_>| {
        let mut text = std::mem::take(&mut head);
        for row in &page.rows {
            text += std::mem::replace(&mut separator, ",");
            text += &serde_json::to_string(row).expect("rows have only text for keys");
        }
        text + if page.next.is_none() { "],\"next\":null}\n" } else { "" }
    };
    let first = source.page(after, PAGE).await.map_err(failed)?;
    Ok(with_header(send(source, first, write), CONTENT_TYPE, "application/json"))
}

/// Always whole, since CSV has no place to say that more follows.
pub(super) async fn as_csv<S: Source>(
    call: &Call,
    source: S,
    mut heading: String,
    line: fn(&S::Row) -> String,
) -> Reply {
    if call.query.get("limit").or(call.query.get("after")).is_some() {
        return Err(invalid("CSV is always sent whole; leave out `limit` and `after`."));
    }
    let first = source.page(None, PAGE).await.map_err(failed)?;
    if first.next.is_some() && call.version < Version::HTTP_11 {
        return Err(invalid("Ask with HTTP/1.1: in HTTP/1.0 a report that broke off would look complete."));
    }
    let write = move |page: &Page<_>| {
        page.rows.iter().fold(std::mem::take(&mut heading), |text, row| text + &line(row))
    };
    Ok(with_header(send(source, first, write), CONTENT_TYPE, "text/csv; charset=utf-8"))
}

/// A failure after the first page breaks the connection, so that the client cannot take a part for the whole.
fn send<S: Source>(
    source: S,
    first: Page<S::Row>,
    mut write: impl FnMut(&Page<S::Row>) -> String + Send + 'static,
) -> Response<ReplyBody> {
    let start = Bytes::from(write(&first));
    if first.next.is_none() {
        return whole(Response::new(start));
    }
    let rest = stream::try_unfold((source, write, first.next), |(source, mut write, after)| async move {
        let Some(after) = after else { return Ok(None) };
        let page = source.page(Some(after), PAGE).await;
        let page = page.inspect_err(|error| warn!("a list from the admin API was broken off: {error}"))?;
        Ok(Some((Bytes::from(write(&page)), (source, write, page.next))))
    });
    let frames = stream::iter([Ok(start)]).chain(rest).map_ok(Frame::data);
    Response::new(StreamBody::new(frames).boxed_unsync())
}
