//! The calls that need the token. `openapi.json` describes each.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Method, Response};
use percent_encoding::percent_decode_str;

use super::api::{with_header, wrong_method};
use super::call::{Call, Query, invalid, no_such_path};
use super::dashboard::{self, Monitor};
use super::listing::{Reply, whole};
use super::{accounts, cache, credits, database, import, keys, offer, signals, standing, usage};
use crate::gateway::Snapshot;
use crate::runtime::RequestBody;

const DOCUMENT: &str = include_str!("openapi.json");

struct Route {
    method: Method,
    path: &'static str,
    parameters: &'static [&'static str],
    run: fn(Call) -> LocalBoxFuture<'static, Reply>,
}

macro_rules! routes {
    ($($method:ident $path:literal [$($parameter:ident)*] => $run:path,)*) => {
        static ROUTES: &[Route] = &[$(Route {
            method: Method::$method,
            path: $path,
            parameters: &[$(stringify!($parameter)),*],
            run: |call| Box::pin($run(call)),
        }),*];
    };
}

routes! {
    GET "/openapi.json" [] => document,
    GET "/v1/accounts" [prefix limit after] => accounts::list,
    GET "/v1/accounts/{id}" [] => accounts::get,
    PUT "/v1/accounts/{id}" [] => accounts::put,
    DELETE "/v1/accounts/{id}" [] => accounts::delete,
    GET "/v1/accounts/{id}/quotas" [] => standing::show,
    GET "/v1/accounts/{id}/keys" [limit after] => keys::list,
    POST "/v1/accounts/{id}/keys" [] => keys::create,
    GET "/v1/accounts/{id}/credits" [] => credits::balances,
    POST "/v1/accounts/{id}/credits" [] => credits::add,
    GET "/v1/accounts/{id}/credits/history" [limit after] => credits::history,
    POST "/v1/keys/import" [] => import::import,
    GET "/v1/keys/{id}" [] => keys::get,
    DELETE "/v1/keys/{id}" [] => keys::revoke,
    POST "/v1/keys/{id}/rotate" [] => keys::rotate,
    GET "/v1/usage" [account quota month from to current by format limit after] => usage::report,
    GET "/v1/database" [] => database::marks,
    GET "/v1/plans" [] => offer::plans,
    GET "/v1/quotas" [] => offer::quotas,
    POST "/v1/cache/purge" [] => cache::purge,
    GET "/v1/live" [find rows name] => dashboard::live,
    GET "/v1/signals" [] => signals::list,
    PUT "/v1/signals/{name}" [] => signals::report,
}

async fn document(_: Call) -> Reply {
    Ok(with_header(whole(Response::new(DOCUMENT.into())), CONTENT_TYPE, "application/json"))
}

impl Route {
    /// What stands for `{id}` or `{name}` in `path`, if the path is this route's.
    fn id_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, after)) = self.path.split_once("{id}").or_else(|| self.path.split_once("{name}"))
        else {
            return (self.path == path).then_some("");
        };
        path.strip_prefix(before)?.strip_suffix(after).filter(|id| !id.is_empty() && !id.contains('/'))
    }
}

pub(super) async fn dispatch(
    snapshot: Arc<Snapshot>,
    monitor: &Arc<Monitor>,
    request: &Parts,
    body: RequestBody,
) -> Reply {
    let on_path = || ROUTES.iter().filter_map(|route| Some((route, route.id_in(request.uri.path())?)));
    let Some((route, id)) = on_path().find(|(route, _)| route.method == request.method) else {
        let allowed: Vec<_> = on_path().map(|(route, _)| route.method.as_str()).collect();
        if allowed.is_empty() {
            return Err(no_such_path());
        }
        return Ok(whole(wrong_method(&allowed.join(", "))));
    };
    let id = percent_decode_str(id).decode_utf8().map_err(|_| invalid("The id in the path is not UTF-8."))?;
    let query = Query::parse(request.uri.query().unwrap_or_default(), route.parameters)?;
    let (monitor, id) = (Arc::clone(monitor), id.into_owned());
    (route.run)(Call { snapshot, monitor, id, query, version: request.version, body }).await
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    #[test]
    fn the_document_lists_every_route_with_its_parameters() {
        let document: Value = serde_json::from_str(super::DOCUMENT).unwrap();
        for route in super::ROUTES {
            let operation = &document["paths"][route.path][route.method.as_str().to_lowercase()];
            assert!(operation.is_object(), "{} {}", route.method, route.path);
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let parameters =
                parameters.map(|it| document.pointer(&it["$ref"].as_str().unwrap()[1..]).unwrap());
            let names: Vec<_> =
                parameters.filter(|it| it["in"] == "query").map(|it| it["name"].as_str().unwrap()).collect();
            assert_eq!(names, route.parameters, "{}", route.path);
        }
    }
}
