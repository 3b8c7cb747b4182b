//! One customer, from the free allowance to an invoice.

use serde_json::json;

use super::{Shop, columns};

#[tokio::test]
async fn a_free_key_runs_out_buys_credits_and_ends_up_billed() {
    let shop = Shop::open(
        r#"
plans: {free: {}, pro: {}}
quotas:
  calls-included:
    included: 1000/PERIOD
    overrides: [{when: {plan: pro}, included: 1100/PERIOD, then: bill, price: "0.007"}]"#,
    )
    .await;
    let key = shop.sign_up("acme", "free").await;
    assert_eq!(shop.calls(&key, "/", 1001).await, [vec![200; 1000], vec![429]].concat());

    let purchase = json!({"quota": "calls-included", "amount": 500, "idempotency_key": "order-17"});
    for is_repeated in [false, true] {
        let answer = shop.ok("POST /v1/accounts/acme/credits", purchase.clone()).await;
        assert_eq!((&answer["balance"], &answer["repeated"]), (&json!(500), &json!(is_repeated)));
    }
    assert_eq!(shop.calls(&key, "/", 502).await, [vec![200; 500], vec![429; 2]].concat());

    shop.ok("PUT /v1/accounts/acme", json!({"plan": "pro"})).await;
    assert_eq!(shop.calls(&key, "/", 100 + 43).await, [200; 143]);
    let usage = shop.get("/v1/usage?account=acme").await;
    assert_eq!(
        columns(&usage["usage"], "account quota included credits billed amount"),
        json!([["acme", "calls-included", 1100, 500, 43, "0.301"]])
    );
    assert!(shop.prints("usage --account acme --csv").await.ends_with(",1100,500,43,0.301\n"));
}
