#[path = "../../../capi-types/tests/sample/mod.rs"]
mod sample;

use serde_json::json;

use self::sample::decode;
use super::*;

#[test]
fn a_claim_and_its_address() {
    let claim: IPAddressClaim = decode(&json!({"status": {"addressRef": {"name": "a"}}}));
    assert_eq!((claim.address_name(), IPAddressClaim::default().address_name()), (Some("a"), None));
    let ip: IPAddress =
        decode(&json!({"spec": {"address": "127.0.0.9", "prefix": 8, "gateway": "127.0.0.1"}}));
    assert_eq!((&*ip.spec.address, ip.spec.prefix, &*ip.spec.gateway), ("127.0.0.9", Some(8), "127.0.0.1"));
}

#[test]
#[ignore = "needs KEELSON_UPSTREAM"]
fn the_samples_match_upstreams_schemas() {
    sample::check_against_upstream(&[a_claim_and_its_address]);
}
