//! Invalidation by unsafe methods.

use super::*;
use crate::support::eventually;

#[tokio::test]
async fn a_write_invalidates_its_path_and_the_locations_that_it_names() {
    let policy = "routes: [{path: /items/**, method: GET, cache: true}]";
    let (origin, gateway) = Origin::behind(policy, FRESH).await;
    for (write, answer, headers, invalidates) in [
        ("PUT /items/a", 200, "", true),
        ("DELETE /Items//%61/?x=1", 204, "", true),
        ("PATCH /other/../items/a", 200, "", true),
        ("POST /new", 201, "location: /items/a", true),
        ("POST /new", 303, "location: https://API.test:8443/items/a#top", true),
        ("POST /items/b", 200, "content-location: a", true),
        ("POST /new", 201, "location: http://other.test/items/a", false),
        ("PUT /items/b", 200, "", false),
        ("PUT /items/a", 403, "", false),
        ("OPTIONS /items/a", 200, "", false),
    ] {
        origin.set(200, FRESH);
        let before = gateway.get("/items/a").await;
        origin.set(answer, headers);
        assert_eq!(ask(&gateway, write, "").await.status(), answer);
        origin.set(200, FRESH);
        assert_eq!(gateway.get("/items/a").await.text() != before.text(), invalidates, "{write} {headers}");
    }
}

#[tokio::test]
async fn an_answer_from_before_a_write_is_neither_stored_nor_given_to_later_requests() {
    let (listener, gateway) = by_hand(CACHED).await;
    let mut early = begin(&gateway, "GET /items", "").await;
    let (mut slow, _) = Wire::accept(&listener).await;
    let mut writer = begin(&gateway, "PUT /items", "").await;
    Wire::accept(&listener).await.0.send(closing("etag: \"b\"", "")).await;
    writer.message().await;

    let mut late = begin(&gateway, "GET /items", "").await;
    let (mut second, _) = Wire::accept(&listener).await;
    slow.send(closing(FRESH, "old")).await;
    assert_eq!(early.message().await.text(), "old");
    let mut later = begin(&gateway, "GET /items", "").await;
    second.send(closing(FRESH, "new")).await;
    assert_eq!([late.message().await.text(), later.message().await.text()], ["new", "new"]);
}

#[tokio::test]
async fn a_write_whose_client_leaves_may_still_have_been_made() {
    let (listener, gateway) = by_hand(CACHED).await;
    let mut first = begin(&gateway, "GET /items", "").await;
    Wire::accept(&listener).await.0.send(closing(FRESH, "old")).await;
    first.message().await;
    let writer = begin(&gateway, "DELETE /items", "").await;
    let (mut server, _) = Wire::accept(&listener).await;
    writer.close();
    server.rest().await;
    let answer = async { Wire::accept(&listener).await.0.send(closing(FRESH, "new")).await };
    tokio::join!(answer, eventually("the new response", async || items(&gateway, "").await == "new"));
}

#[tokio::test]
async fn a_location_may_have_the_upstreams_own_name_and_base_path() {
    let origin = Origin::start(FRESH).await;
    let base = format!("{}/v1", origin.server.url);
    let gateway = Tidegate::before(&base, CACHED).await;
    items(&gateway, "").await;
    origin.set(201, &format!("location: {base}/items"));
    ask(&gateway, "POST /new", "").await;
    assert_eq!(items(&gateway, "").await, "3");
}
