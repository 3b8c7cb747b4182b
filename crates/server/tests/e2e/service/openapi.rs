//! The OpenAPI document against real calls and answers.

use serde_json::{Value, json};
use tidegate::policy::file::Digest;

use crate::support::{Message, ReservedPort, Tidegate};

/// Whether a value fits the schema at a pointer into the document.
fn fits(document: &Value, pointer: &str, value: &Value) -> Result<(), String> {
    let mut document = document.clone();
    // Clients must allow for new members, but the document has to name every one that is sent today.
    for schema in document["components"]["schemas"].as_object_mut().unwrap().values_mut() {
        schema["additionalProperties"] = false.into();
    }
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:tidegate:openapi", document).unwrap();
    let schema = compiler.compile(&format!("urn:tidegate:openapi#{pointer}"), &mut schemas).unwrap();
    schemas.validate(value, schema).map_err(|error| format!("{error:#}"))
}

fn assert_described(document: &Value, path: &str, answer: &Message) {
    let listed = format!("/paths/{}/post/responses/{}", path.replace('/', "~1"), answer.status());
    let shared = document.pointer(&listed).expect(&listed)["$ref"].as_str();
    let response = shared.map_or(&*listed, |shared| &shared[1..]);
    let media_type = answer.header("content-type").unwrap().replace('/', "~1");
    fits(document, &format!("{response}/content/{media_type}/schema"), &answer.json()).unwrap();
}

#[tokio::test]
async fn describes_every_answer() {
    let dead_store = ReservedPort::new();
    let service = Tidegate::service(&format!(
        "networks: {{deny: 192.0.2.66}}
stores: {{dead: 'redis://{}'}}
limits:
  api: 1/hour
  strict: {{rate: 1/hour, by: global, store: dead, on_store_failure: deny, when: {{path: /strict}}}}",
        dead_store.address
    ))
    .await;
    let document = service.get("/openapi.json").await.json();
    let example = &document["components"]["schemas"]["Check"]["examples"][0];
    let valid = [
        example.clone(),
        example.clone(),
        json!({"ip": "::1", "cost": 2, "host": "a", "headers": {"a": ["b"]}, "dry_run": true}),
        json!({"ip": "192.0.2.66"}),
        json!({"path": "/strict"}),
    ];
    let invalid = [json!({"cost": -1}), json!({"path": "/".repeat(70_000)})];
    let batch = json!({"checks": valid});
    let calls =
        valid.iter().chain(&invalid).map(|body| ("/v1/check", body)).chain([("/v1/check/batch", &batch)]);

    let mut statuses = Vec::new();
    for (path, body) in calls {
        let answer = service.post(path, &body.to_string()).await;
        assert_described(&document, path, &answer);
        statuses.push(answer.status());
    }
    assert_eq!(statuses, [200, 429, 429, 403, 503, 400, 413, 200]);
    fits(&document, "/components/schemas/Batch", &batch).unwrap();
    assert!(fits(&document, "/components/schemas/Check", &invalid[0]).is_err());
}

#[tokio::test]
async fn describes_identities_and_settlements() {
    let digest = Digest(tidegate_ledger::digest(b"a-key"));
    let service = Tidegate::service(&format!(
        "accounts: {{ann: {{keys: ['{digest}']}}}}
quotas: {{words: {{included: 9/year, purchase_url: 'https://example.com', cost: {{from: 'header:x-cost'}}}}}}"
    ))
    .await;
    let document = service.get("/openapi.json").await.json();
    let call = async |path, schema: &str, body: Value, status| {
        fits(&document, &format!("/components/schemas/{schema}"), &body).unwrap();
        let answer = service.post(path, &body.to_string()).await;
        assert_eq!(answer.status(), status);
        assert_described(&document, path, &answer);
        answer.json()
    };
    call("/v1/check", "Check", json!({}), 401).await;
    let headers = json!({"x-api-key": "a-key"});
    call("/v1/check", "Check", json!({"headers": headers, "cost": 10}), 429).await;
    let check = json!({"headers": headers, "body": "", "settle_within_ms": 600_000});
    let reservation = &call("/v1/check", "Check", check, 200).await["reservation"];
    let report = json!({"reservation": reservation, "cost": 1, "costs": {"words": 2}, "status": 200});
    call("/v1/settle", "Settlement", report, 200).await;
    call("/v1/settle", "Settlement", json!({"reservation": "none"}), 404).await;
}
