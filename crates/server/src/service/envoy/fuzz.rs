//! Envoy's calls are read as protobuf's own decoder reads them, and every answer fits the schema.

use futures_util::FutureExt;
use http::HeaderMap;
use prost::Message;
use prost_reflect::DynamicMessage;
use tidegate::{Limiter, Policy, VirtualClock};

use super::{Question, grpc, response, schema};

#[test]
fn grpc_calls() {
    let policy = "limits: {users: {rate: 5/min, by: 'attr:user'}, clients: {rate: 9/10s, overdraw: true}}";
    let limiter = Limiter::with_clock(Policy::from_yaml(policy).unwrap(), &VirtualClock::new()).unwrap();
    let call = schema::rate_limit_call();
    let seeds = [
        r#"{"domain": "shop", "hitsAddend": 2, "descriptors": [{"entries": [{"key": "user", "value": "ann"}]}]}"#,
        r#"{"domain": "d", "descriptors": [{"hitsAddend": 9, "limit": {"requestsPerUnit": 3, "unit": "YEAR"}},
            {"entries": [{"key": "remote_address", "value": "::1"}]}]}"#,
        r#"{"domain": "d", "quotaMode": "CONSUME", "descriptors": [{"limit": {"unit": "DAY", "unitMultiplier": 3}}]}"#,
    ];
    let seeds = seeds.map(|json| {
        let message =
            DynamicMessage::deserialize(call.input(), &mut serde_json::Deserializer::from_str(json));
        message.unwrap().encode_to_vec()
    });
    tidegate_testbed::fuzz(&seeds, |message| {
        if let Ok(Some((first, rest))) = grpc::split_message(message) {
            assert_eq!(5 + first.len() + rest.len(), message.len());
        }
        let Ok(question) = Question::read(message) else { return };
        let entries = question.entries();
        let descriptors = question.descriptors(&entries);
        if let Ok(decoded) = DynamicMessage::decode(call.input(), message) {
            let field = |name| decoded.get_field_by_name(name).unwrap();
            assert_eq!(field("domain").as_str(), Some(&*question.domain));
            assert_eq!(field("descriptors").as_list().unwrap().len(), descriptors.len());
        }
        if let Ok(ruling) = limiter.decide_descriptors(&question.domain, &descriptors).now_or_never().unwrap()
        {
            let mut reply = grpc::Framed::new();
            response::write(&ruling, &question, &mut HeaderMap::new(), &mut reply.0);
            let reply = reply.finish();
            let reply = DynamicMessage::decode(call.output(), grpc::only_message(&reply).unwrap()).unwrap();
            serde_json::to_vec(&reply).unwrap();
        }
    });
}
