//! No way of changing a billing day grants a second allowance without `new_period`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use tidegate::policy::file::Digest;

use super::{Shop, tidegate};

const QUOTA: &str = "plans: {free: }\nquotas: {calls: 1/month}";

/// Two billing days from 2 to 28, neither of which occurs while the test runs.
fn pick_billing_days() -> [i8; 2] {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).day();
    [10, 15].map(|offset| (today + offset) % 27 + 2)
}

#[tokio::test]
async fn a_deleted_account_is_created_again_only_with_its_billing_day() {
    let (shop, [first, second]) = (Shop::open(QUOTA).await, pick_billing_days());
    shop.ok("PUT /v1/accounts/acme", json!({"billing_day": first})).await;
    assert_eq!(shop.calls(&shop.sign_up("acme", "free").await, "/", 2).await, [200, 429]);
    shop.prints("accounts delete acme").await;

    for account in [json!({"id": "acme"}), json!({"id": "acme", "billing_day": second})] {
        assert_eq!(shop.send("PUT /v1/accounts/acme", &account.to_string()).await.status(), 409);
        for other_count in [0, 100] {
            let others = (0..other_count).map(|index| json!({"id": format!("other-{index}")}));
            let import = json!({"accounts": Vec::from_iter(others.chain([account.clone()])), "keys": []});
            let response = shop.send("POST /v1/keys/import", &import.to_string()).await;
            assert_eq!(response.status(), 409);
            assert!(response.text().contains(&format!("under billing day {first}")), "{}", response.text());
        }
    }
    shop.ok("PUT /v1/accounts/acme", json!({"billing_day": first})).await;
    assert_eq!(shop.status(&shop.sign_up("acme", "free").await).await, 429);
}

#[tokio::test]
async fn a_listed_account_gets_a_new_billing_day_only_with_new_period() {
    const KEY: &str = "key-of-acme";
    let (digest, [first, second]) = (Digest(tidegate_ledger::digest(KEY.as_bytes())), pick_billing_days());
    let accounts = format!("accounts: {{acme: {{keys: ['{digest}'], billing_day: {first}}}}}");
    let shop = Shop::open(&format!("{QUOTA}\n{accounts}")).await;
    assert_eq!(shop.calls(KEY, "/", 2).await, [200, 429]);

    let path = shop.gateway.policy_path();
    let original = std::fs::read_to_string(&path).unwrap();
    let build_policy = |settings: String| original.replace(&format!("billing_day: {first}"), &settings);
    std::fs::write(&path, build_policy(format!("billing_day: {second}"))).unwrap();
    shop.gateway.logs("`acme` has used 1 of `calls`").await;
    assert_eq!(shop.status(KEY).await, 429);

    shop.gateway.reload(&build_policy(format!("billing_day: {second}, new_period: true"))).await;
    assert_eq!(shop.calls(KEY, "/", 2).await, [200, 429]);
    shop.gateway.reload(&build_policy(format!("billing_day: {second}"))).await;

    let mut gateway = shop.gateway;
    gateway.signal("TERM").await;
    gateway.exit_code().await;
    std::fs::write(&path, build_policy("billing_day: 1".into())).unwrap();
    let restart = tidegate(&["serve", "-c", path.to_str().unwrap()], &[], "").await;
    assert!(restart.code == 1 && restart.errors.contains("`new_period: true`"), "{restart:?}");
}
