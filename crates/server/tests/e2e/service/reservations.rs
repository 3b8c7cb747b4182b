//! The table of open reservations at its capacity.

use serde_json::json;

use crate::support::Tidegate;

const CAPACITY: usize = 200_000;
const BATCH_SIZE: usize = 1000;

#[tokio::test]
async fn one_client_cannot_evict_the_reservation_of_another() {
    let service = Tidegate::service(
        "headers: none
limits: {tokens: {rate: 1000000/day, by: 'attr:team', cost: {estimate: 1, from: 'header:x-tokens'}}}",
    )
    .await;
    let reserve =
        async |team| service.check(json!({"attributes": {"team": team}})).await["reservation"].clone();
    let (other_reservation, first_flood_reservation) = (reserve("blue").await, reserve("red").await);

    let batch = json!({"checks": vec![json!({"attributes": {"team": "red"}}); BATCH_SIZE]}).to_string();
    for _ in 0..CAPACITY / BATCH_SIZE {
        assert_eq!(service.post("/v1/check/batch", &batch).await.status(), 200);
    }
    for (reservation, expected_status) in [(other_reservation, 200), (first_flood_reservation, 404)] {
        let settlement = json!({"reservation": reservation, "cost": 5}).to_string();
        assert_eq!(service.post("/v1/settle", &settlement).await.status(), expected_status);
    }
}
