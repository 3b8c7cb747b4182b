//! The admin API's OpenAPI document against real calls and answers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{POLICY, Shop, text};

#[tokio::test]
async fn every_documented_call_answers_as_documented() {
    let shop = Shop::open(&format!(
        "{POLICY}limits: {{api: 1000/s}}\naccounts: {{house: {{plan: pro}}}}\nsignals: {{db: {{target: 1}}}}"
    ))
    .await;
    let mut document = shop.get("/openapi.json").await;
    // The document has to name every member that is sent.
    for schema in document["components"]["schemas"].as_object_mut().unwrap().values_mut() {
        schema["additionalProperties"] = false.into();
    }
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:admin", document.clone()).unwrap();
    let mut check = |pointer: String, value: &Value| {
        let pointer = pointer.replace('{', "%7B").replace('}', "%7D");
        let schema = compiler.compile(&format!("urn:admin#{pointer}/schema"), &mut schemas).unwrap();
        schemas.validate(value, schema).unwrap_or_else(|error| panic!("{pointer}: {error:#}"));
    };

    shop.calls(&shop.sign_up("acme", "pro").await, "/", 3).await;
    let key = text(&shop.get("/v1/accounts/acme/keys").await["keys"][0]["id"]);
    let bodies = json!({
        "putAccount": {"plan": "pro", "name": "Acme", "billing_day": 1, "disabled": false},
        "createKey": {"name": "ci", "expires": "2200-01-01", "scopes": ["read"]},
        "rotateKey": {"overlap": "1h"},
        "addCredits": {"quota": "calls", "amount": 5, "idempotency_key": "k"},
        "importKeys": {"accounts": [{"id": "old", "plan": "free"}], "keys": [{"account": "old", "key": "old-key"}]},
        "reportSignal": {"value": 0.9},
        "purgeCache": {"all": true},
    });
    let mut operations = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys() {
            // Changes come first so that lists have rows, and deletions last.
            let turn = ["put", "post", "get", "delete"].iter().position(|known| known == method).unwrap();
            operations.insert((turn, method, path));
        }
    }
    for (_, method, path) in operations {
        let pointer = format!("/paths/{}/{method}", path.replace('/', "~1"));
        let operation = document.pointer(&pointer).unwrap();
        let body = &bodies[text(&operation["operationId"])];
        assert_eq!(body.is_null(), operation["requestBody"].is_null(), "{pointer}");
        if !body.is_null() {
            check(format!("{pointer}/requestBody/content/application~1json"), body);
        }
        let query = match (&**method, &**path) {
            ("put", "/v1/counters/block") => "?ip=192.0.2.1&for=1h",
            (_, "/v1/counters" | "/v1/counters/block") => "?ip=192.0.2.1",
            (_, "/v1/usage") => "?by=key,route,region",
            (_, "/v1/live") => "?name=api",
            _ => "",
        };
        let path = path.replace("{name}", "db");
        let target = path.replace("{id}", if path.starts_with("/v1/keys") { &key } else { "acme" }) + query;
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = shop.send(&format!("{} {target}", method.to_uppercase()), &body).await;
        let response = &operation["responses"][answer.target()];
        assert!(response.is_object(), "{pointer}: {}", answer.text());
        let media_type = answer.header("content-type").map(|full| full.split(';').next().unwrap());
        assert!(
            media_type.map_or(response["content"].is_null(), |kind| response["content"][kind].is_object())
        );
        if media_type == Some("application/json") {
            let value = serde_json::from_slice(&answer.body).unwrap();
            check(format!("{pointer}/responses/{}/content/application~1json", answer.status()), &value);
        }

        let url = format!("{}{target}", shop.admin);
        let without_token = crate::support::curl(&["-X", &method.to_uppercase(), &url]).await;
        assert_eq!(
            without_token.status(),
            if operation["security"].is_null() { 401 } else { 200 },
            "{pointer}"
        );
    }
    let problem = serde_json::from_slice(&shop.send("GET /v1/accounts/acme", "").await.body).unwrap();
    check("/components/responses/Problem/content/application~1problem+json".into(), &problem);
}
