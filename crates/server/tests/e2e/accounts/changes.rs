//! Changes that would do more than they seem to, or less.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::{POLICY, Shop};
use crate::support::Tidegate;

#[tokio::test]
async fn a_new_billing_day_grants_a_fresh_allowance_only_when_asked_to() {
    let shop = Shop::open("plans: {free: }\nquotas: {calls: 1/month}").await;
    // Neither comes while the test runs.
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).day();
    let [first, second] = [10, 15].map(|ahead| (today + ahead) % 28 + 1);
    let key = shop.sign_up("acme", "free").await;
    shop.prints(&format!("accounts set acme --billing-day {first}")).await;
    assert_eq!(shop.calls(&key, "/", 2).await, [200, 429]);
    shop.prints(&format!("accounts set acme --billing-day {first}")).await;

    let refused = shop.command(&["accounts", "set", "acme", "--billing-day", &second.to_string()], "").await;
    assert!(refused.code == 1 && refused.errors.contains("has used 1 of `calls`"), "{refused:?}");
    let import = json!({"accounts": [{"id": "acme", "billing_day": second}], "keys": []});
    assert_eq!(shop.send("POST /v1/keys/import", &import.to_string()).await.status(), 409);
    assert_eq!(shop.status(&key).await, 429);

    shop.prints(&format!("accounts set acme --billing-day {second} --new-period")).await;
    assert_eq!(shop.calls(&key, "/", 2).await, [200, 429]);
}

#[tokio::test]
async fn a_key_is_not_given_a_scope_that_could_grant_nothing() {
    let open = "plans: {free: }\nroutes: [{path: /edit, scopes: write}]";
    for (policy, statuses) in [(POLICY, [201, 400, 400]), (open, [201, 400, 201])] {
        let shop = Shop::open(policy).await;
        shop.sign_up("acme", "free").await;
        for (scope, status) in ["write", "Write", "reports"].into_iter().zip(statuses) {
            let answer =
                shop.send("POST /v1/accounts/acme/keys", &json!({"scopes": [scope]}).to_string()).await;
            assert_eq!(answer.status(), status, "{scope}: {}", answer.text());
        }
    }
}

#[tokio::test]
async fn accounts_on_a_plan_that_has_gone_are_logged_at_a_reload_and_at_the_start() {
    const WARNING: &str = "no plan `pro`, which leaves 2 accounts without";
    let mut shop = Shop::open("plans: {free: , pro: }").await;
    for (account, plan) in [("a", "pro"), ("b", "pro"), ("c", "free"), ("gone", "pro")] {
        shop.sign_up(account, plan).await;
    }
    shop.prints("accounts delete gone").await;
    let path = shop.gateway.policy_path();
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("pro: ", "premium: ")).unwrap();
    shop.gateway.logs(WARNING).await;
    assert_eq!(shop.gateway.log_lines("no plan `free`"), [""; 0]);

    shop.gateway.signal("TERM").await;
    shop.gateway.exit_code().await;
    let database = path.with_file_name("tidegate.db");
    let policy = format!("plans: {{free: }}\ndatabase: {}", database.display());
    Tidegate::service(&policy).await.logs(WARNING).await;
}
