//! Reads and writes `spec.providerID`. It must equal the Node's provider ID, so it is never rewritten.

use keelson_core::Failure;

use crate::api::{PacketMachine, non_blank_field};
use crate::metal::Id;

const PREFIX: &str = "equinixmetal://";
/// The prefix in clusters that run the older cloud provider.
const OLD_PREFIX: &str = "packet://";

pub fn of(device: &Id) -> String {
    format!("{PREFIX}{device}")
}

/// The ID of the device in `spec.providerID`, if that field is set.
pub fn device_of(machine: &PacketMachine) -> Result<Option<Id>, Failure> {
    non_blank_field(machine.spec.provider_id.as_ref()).map(parse).transpose()
}

fn parse(text: &str) -> Result<Id, Failure> {
    let id = [PREFIX, OLD_PREFIX].iter().find_map(|prefix| text.strip_prefix(prefix)?.parse().ok());
    id.ok_or_else(|| {
        let cause = format!(
            "{text:?} is not {PREFIX}UUID or {OLD_PREFIX}UUID; correct it, or clear it to search by tags"
        );
        Failure::new("read spec.providerID", cause).permanent()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const UUID: &str = "0a1b2c3d-0000-4000-8000-000000000001";

    #[test]
    fn only_a_uuid_with_one_of_the_two_prefixes_is_a_provider_id() {
        for prefix in [PREFIX, OLD_PREFIX] {
            assert_eq!(parse(&format!("{prefix}{UUID}")).unwrap().as_str(), UUID);
        }
        for text in [UUID, "equinixmetal://", &format!("aws://{UUID}"), &format!("{PREFIX}{UUID}/ips")] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_parses_is_written_back_the_same(id in "[0-9a-fA-Gé/]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{11,12}") {
            let text = format!("{PREFIX}{id}");
            prop_assert!(parse(&text).map_or(true, |id| of(&id) == text.to_lowercase() && id.as_str().is_ascii()));
        }
    }
}
